"""The stock transformers Llama, set up in the ways in which it is fastest."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from timing import Work
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask
from transformers import AttentionInterface, CompileConfig, LlamaConfig, LlamaForCausalLM
from transformers.integrations.flex_attention import flex_attention_forward
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from pdeherd.runtime.acceleration import default_device, matmul_dtype

DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
COMPILE_MODE = "reduce-overhead" if ON_GPU else "default"  # the first adds CUDA graphs


def _flex_in_one_dtype(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Any:
    """Under autocast, the rotary positions leave queries and keys in fp32."""
    return flex_attention_forward(module, query.to(value.dtype), key.to(value.dtype), value, *rest, **options)


# Under a name that it does not know, transformers makes no mask. Under its own name, a compiled model would get a
# dense one, and lose the fused causal kernel.
AttentionInterface.register("causal_kernel", sdpa_attention_forward)
AttentionInterface.register("block_mask", _flex_in_one_dtype)


@dataclass(frozen=True)
class StockTraining:
    """`packing` says how the sequences of a row are treated.

    With `flex` and `separate`, attention skips the other sequences, as pdeherd's does. `ignored` is what many training
    scripts do: it attends across them, which is more arithmetic, in the fastest kernel.
    """

    packing: Literal["ignored", "flex", "separate"]
    compiled: Literal["nothing", "layers", "model"]

    def __str__(self) -> str:
        attention = {"ignored": "causal across sequences", "flex": "FlexAttention", "separate": "a call per sequence"}
        return f"{attention[self.packing]}, {self.compiled} compiled"

    def _calls(self, rows: int, lengths: list[int]) -> list[dict[str, Any]]:
        """The arguments of each forward pass of one step. Masks are made once, outside the timing."""
        ids = torch.randint(100, (rows, sum(lengths)), device=DEVICE)
        if self.packing != "flex":
            parts = ids.split(lengths, 1) if self.packing == "separate" else [ids]
            return [{"input_ids": part.contiguous(), "labels": part.contiguous()} for part in parts]
        positions = torch.cat([torch.arange(length, device=DEVICE) for length in lengths])
        first = torch.arange(len(positions), device=DEVICE) - positions

        def is_visible(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (first[query] <= key) & (key <= query)

        mask = create_block_mask(is_visible, None, None, len(first), len(first), device=DEVICE)
        return [{"input_ids": ids, "labels": ids, "position_ids": positions[None], "attention_mask": mask}]

    def build(self, config: LlamaConfig, rows: int, packs: list[list[int]]) -> dict[str, Work]:
        """One step on each pack, which lists the lengths of a row's sequences."""
        config._attn_implementation = "block_mask" if self.packing == "flex" else "causal_kernel"
        model = LlamaForCausalLM(config).to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        torch._dynamo.config.recompile_limit = 256
        for module in {"nothing": [], "layers": model.model.layers, "model": [model]}[self.compiled]:
            module.compile(mode=COMPILE_MODE if module is model else None, dynamic=False)
        steps, in_bf16 = [self._calls(rows, pack) for pack in packs], matmul_dtype("auto", DEVICE) == torch.bfloat16

        def work() -> None:
            for calls in steps:
                with torch.autocast(DEVICE.type, torch.bfloat16, enabled=in_bf16):
                    loss = sum(model(**call, use_cache=False).loss for call in calls)
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
                optimizer.step()
                optimizer.zero_grad()

        return {str(self): work}


@dataclass(frozen=True)
class StockGeneration:
    dtype: torch.dtype
    compiled: bool

    def __str__(self) -> str:
        return str(self.dtype).removeprefix("torch.") + ", static cache and compiled" * self.compiled

    def build(self, config: LlamaConfig, prompt: int, new: int) -> dict[str, Work]:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every cache length, which would slow the peer
        config.eos_token_id = None
        model = LlamaForCausalLM(config).to(DEVICE, self.dtype).eval()
        ids = torch.randint(100, (1, prompt), device=DEVICE)
        options: dict[str, Any] = {"do_sample": True, "temperature": 0.1, "top_k": 0, "pad_token_id": 0}
        if self.compiled:
            compilation = CompileConfig(mode=COMPILE_MODE, dynamic=False)
            compilation._compile_all_devices = True
            options |= {"cache_implementation": "static", "compile_config": compilation}
        return {str(self): lambda: model.generate(ids, max_new_tokens=new, **options)}


# FlexAttention has no backward pass on a CPU.
TRAINING_PEERS = [
    StockTraining("ignored", "nothing"),
    StockTraining("ignored", "model"),
    StockTraining("separate", "layers"),
    StockTraining("flex", "model") if ON_GPU else StockTraining("separate", "nothing"),
]
# On a GPU, generation without CUDA graphs is five times as slow.
GENERATION_PEERS = (
    [StockGeneration(torch.bfloat16, True)]
    if ON_GPU
    else [StockGeneration(dtype, compiled) for dtype in (torch.bfloat16, torch.float32) for compiled in (False, True)]
)
