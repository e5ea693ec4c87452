"""The Llama's layers for decoding: fused weights, few operations, and a fixed key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pdeherd.models.backbone.attention import Heads
from pdeherd.models.backbone.llama import Backbone, Hidden
from pdeherd.models.backbone.positions import Positions, tagged
from pdeherd.runtime.acceleration import matmul_dtype

Cache = Float[Tensor, "2 row head position size"]


class Linear:
    """Multiplies by one fixed matrix."""

    def __init__(self, matrix: Float[Tensor, "output input"]) -> None:
        self.matrix = matrix
        # oneDNN would otherwise rearrange the matrix at every call, which for a few tokens is half the work.
        on_x86 = matrix.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        is_native = matrix.dtype in (torch.float32, matmul_dtype("auto", matrix.device))
        self.packed = torch.ops.mkldnn._reorder_linear_weight(matrix, 16) if on_x86 and is_native else None

    def __call__(self, inputs: Hidden) -> Hidden:
        matrix, is_compiling = self.matrix, torch.compiler.is_compiling()
        if is_compiling and inputs.shape[:2] == (1, 1):
            # As a sum, the matmul of one token fuses with its neighbours into few kernels.
            return (inputs[..., None, :].float() * matrix.float()).sum(-1).to(matrix.dtype)
        if is_compiling or self.packed is None:
            return F.linear(inputs.to(matrix.dtype), matrix)
        return torch.ops.mkldnn._linear_pointwise(inputs.to(matrix.dtype), self.packed, None, "none", [], "")


@dataclass(frozen=True)
class FusedLayer:
    """The norms' gains are folded into the matrices that follow them."""

    query_key_value: Linear
    output: Linear
    gate_up: Linear
    down: Linear


class FusedLlama:
    def __init__(self, backbone: Backbone, dtype: torch.dtype) -> None:
        self.heads, self.dtype = backbone.settings.heads, dtype
        self.head_size = backbone.settings.width // self.heads
        self.scale = self.head_size**-0.5
        self.layers = []
        for layer in backbone.layers:
            attention, mlp = layer.self_attn, layer.mlp
            matrices = (
                torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
                * layer.input_layernorm.weight,
                attention.o_proj.weight,
                torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]) * layer.post_attention_layernorm.weight,
                mlp.down_proj.weight,
            )
            self.layers.append(FusedLayer(*(Linear(matrix.detach().to(dtype)) for matrix in matrices)))

    def new_caches(self, rows: int, positions: int, dtype: torch.dtype | None = None) -> list[Cache]:
        like = self.layers[0].output.matrix
        return [like.new_zeros(2, rows, self.heads, positions, self.head_size, dtype=dtype) for _ in self.layers]

    def __call__(
        self,
        hidden: Hidden,
        tables: Positions,
        caches: list[Cache],
        positions: Int[Tensor, " new"],
        visible: Bool[Tensor, "new position"] | None,
        prompts: Sequence[Cache] = (),
    ) -> Hidden:
        """Add these positions to the caches, and attend to whatever of the caches is visible (None: all).

        `prompts` stand for the caches' first positions, with one row for each run of neighbouring rows.
        """
        rows, count, width = hidden.shape
        cos, sin = tables.cos, tables.sin
        sin = torch.cat([-sin[..., : self.head_size // 2], sin[..., self.head_size // 2 :]], -1)
        for depth, (layer, cache) in enumerate(zip(self.layers, caches, strict=True)):
            projected = layer.query_key_value(F.rms_norm(hidden, (width,), eps=1e-6)).to(cache.dtype)
            projected = projected.view(rows, count, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            turned = projected[:2].float()
            turned = torch.addcmul(turned * cos, turned.roll(self.head_size // 2, -1), sin)
            if tables.tags is None:
                projected[:2] = turned
            else:
                projected[0], projected[1] = tagged(turned[0], turned[1], tables.tags)
            cache[:, :, :, positions] = projected[1:]
            if prompts:
                mixed = self._attend_after(projected[0], prompts[depth], cache)
            else:
                mixed = self._attend(projected[0], cache[0], cache[1], visible)
            hidden = hidden + layer.output(mixed.transpose(1, 2).flatten(2))
            gate, up = layer.gate_up(F.rms_norm(hidden, (width,), eps=1e-6)).chunk(2, -1)
            hidden = hidden + layer.down(F.silu(gate) * up)
        return hidden

    def _attend(self, query: Heads, keys: Heads, values: Heads, visible: Tensor | None) -> Heads:
        if query.shape[2] == 1 and visible is not None and torch.compiler.is_compiling():
            # Attention kernels share out queries, and with only one most of the device would idle.
            scores = (query.float() * keys.float()).sum(-1) * self.scale
            weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
            return (weights[..., None] * values.float()).sum(2, keepdim=True)
        return F.scaled_dot_product_attention(query, keys, values, visible, scale=self.scale)

    def _attend_after(self, query: Float[Tensor, "row head 1 size"], prompt: Cache, cache: Cache) -> Heads:
        """A prompt is read once for all of its draws, in one matmul."""

        def by_case(part: Heads) -> Heads:
            return part.unflatten(0, (prompt.shape[1], -1))[:, :, :, 0].transpose(1, 2)

        def by_row(part: Heads) -> Heads:
            return part.transpose(1, 2).flatten(0, 1)[:, :, None]

        length, query = prompt.shape[3], query * self.scale
        keys, values = cache[:, :, :, length:]
        weights = torch.cat([by_row(by_case(query) @ prompt[0].mT), query @ keys.mT], -1).softmax(-1)
        return by_row(by_case(weights[..., :length]) @ prompt[1]) + weights[..., length:] @ values
