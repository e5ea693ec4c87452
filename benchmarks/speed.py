"""Time training, decoding and forecasting beside the stock transformers Llama, at Zebra's published sizes.

Each row's peer is the fastest of several stock configurations, with the same parameters and the same number of
tokens. Contenders take turns, and each is credited with its best round. The train and decode rows compare two
implementations of one model. The forecast and unet rows compare different models at the same job.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from machine import describe
from timing import Work, race
from transformers import CompileConfig, LlamaForCausalLM

from pdeherd.config.compose import compose
from pdeherd.config.settings import Settings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import Symmetries
from pdeherd.models.backbone.continuation import Continuation
from pdeherd.models.backbone.layout import row_length
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.models.backbone.session import PASSES_TO_REPAY_A_CAPTURE
from pdeherd.models.backbone.stock import llama_config
from pdeherd.models.backbone.task import PretrainTask, Source, sequences_of
from pdeherd.models.grid_model import GridModel
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.context_encoder import ContextEncoder
from pdeherd.models.heads.head import HeadConfig
from pdeherd.models.heads.unet import UNet
from pdeherd.runtime.acceleration import default_device, keep_freed_memory, matmul_dtype
from pdeherd.runtime.files import write_text
from pdeherd.runtime.world import World
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer
from pdeherd.training.loop import start_engine

DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
WINDOW = 10


def config_of(backbone: Backbone) -> Any:
    return llama_config(backbone.settings, backbone.tokens, backbone.context)


def untrained(settings: Settings) -> GridModel:
    grid = (256,) if settings.recipe.endswith("1d") else (64, 64)
    shape = settings.tokenizer
    if shape.kind == "continuous":
        shape = shape.model_copy(
            update={"code_size": min(shape.code_size, int(np.prod(grid)) // shape.cells ** len(grid))}
        )
    with torch.device(DEVICE):
        tokenizer = ConvolutionalTokenizer(FrameFormat(("u",), grid, True), shape)
        backbone = new_backbone(settings.model, tokenizer.tokens, 8192)
    return GridModel(tokenizer, Continuation(backbone.to(DEVICE), WINDOW, 1))


@dataclass
class RandomTokens:
    """Stands in for the shards, whose speed benchmarks/scaling.py measures."""

    packs: list[tuple[int, ...]]
    tokens: np.ndarray
    window: int = WINDOW
    seed: int = 0

    def pack(self, step: int) -> tuple[int, ...]:
        return self.packs[step % len(self.packs)]

    def read(self, step: int, rows: range) -> tuple[np.ndarray, np.ndarray]:
        return self.tokens[: len(rows)], np.ones((len(rows), self.tokens.shape[1]), bool)


def our_training(settings: Settings) -> tuple[Work, int, int, Any]:
    """One pass over all of the recipe's packs, its number of steps, the tokens in a row, and the backbone."""
    model = untrained(settings)
    backbone, packs = model.backbone.train(), [tuple(pack) for pack in settings.train.packs]
    frame = backbone.tokens
    shape, rng = (settings.train.batch, sum(packs[0]), WINDOW, frame.cell_count, frame.code), np.random.default_rng(0)
    sampler: Any = RandomTokens(
        packs, rng.integers(frame.codebook, size=shape) if frame.codebook else rng.random(shape, np.float32)
    )
    engine = start_engine(
        PretrainTask(backbone, [Source({"train": sampler}, model.tokenizer, Symmetries(model.frame))], settings.train),
        settings.train,
        World(),
        {},
    )
    length = min(row_length(sequences_of(pack, WINDOW), frame.per_frame) for pack in packs)
    return lambda: [engine.step(step, 1e-4) for step in range(len(packs))], len(packs), length, backbone


def stock_training(config: Any, ids: torch.Tensor, bf16: bool, compiled: bool) -> Work:
    model = LlamaForCausalLM(config).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    run: Any = torch.compile(model, mode="reduce-overhead" if ON_GPU else None, dynamic=False) if compiled else model

    def step() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
            loss = run(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return step


def stock_generation(config: Any, prompt: int, new: int, dtype: torch.dtype, compiled: bool) -> Work:
    config.eos_token_id = None
    model = LlamaForCausalLM(config).to(DEVICE, dtype).eval()  # type: ignore[arg-type, call-arg]
    ids, options = torch.randint(256, (1, prompt), device=DEVICE), {}
    if compiled:
        compilation = CompileConfig(mode="reduce-overhead" if ON_GPU else "default", dynamic=False)
        compilation._compile_all_devices = True
        options = {"cache_implementation": "static", "compile_config": compilation}
    sampling = {"do_sample": True, "temperature": 0.1, "top_k": 0, "pad_token_id": 0}
    return lambda: model.generate(ids, max_new_tokens=new, **sampling, **options)


def row(name: str, unit: str, ours: float, peers: dict[str, float], model: str = "", **notes: Any) -> dict[str, Any]:
    """`model` names our model where it is not the peer's."""
    best = (min if unit == "seconds" else max)(peers, key=lambda peer: peers[peer])
    ratio = peers[best] / ours if unit == "seconds" else ours / peers[best]
    between = f"DIFFERENT MODELS: {model}, against a Llama that decodes token by token" if model else "the same model"
    print(f"{name:12} ours {ours:10.4g}  peer {peers[best]:10.4g} {unit} ({best})  ratio {ratio:.2f} ({between})")
    print(*(f"{'':12} {note}: {value:.4g}\n" for note, value in notes.items()), sep="", end="", flush=True)
    figures = {"ours": ours, "peer": peers[best], "ratio": ratio, "ratio_between": between}
    return {"name": name, **figures, "unit": unit, "peers": peers, **notes}


def zebra(dims: str, **overrides: str) -> Settings:
    return compose(
        {"recipe": f"zebra_{dims}", "size": "paper", "data": {"1d": "heat", "2d": "vorticity"}[dims]} | overrides
    )


def train(dims: str) -> list[dict[str, Any]]:
    rows = 4 if dims == "1d" else 2 if ON_GPU else 1
    ours, steps, length, backbone = our_training(zebra(dims, **{"train.batch": str(rows), "train.accumulation": "1"}))
    ids, bf16 = torch.randint(256, (rows, length), device=DEVICE), matmul_dtype("auto", DEVICE) == torch.bfloat16
    name = "bf16" if bf16 else "fp32"
    peers = {
        f"{name}{', compiled' * fast}": stock_training(config_of(backbone), ids, bf16, fast) for fast in (False, True)
    }
    # Ours warms up last: the peer's capture clears cuBLAS workspaces, which an earlier CUDA graph may point to.
    seconds = race({**peers, "ours": ours}, 2, calls=20 if ON_GPU else 1, warm_up=5 if ON_GPU else 1)
    rates = {name: ids.numel() / time for name, time in seconds.items()}
    return [row(f"train_{dims}", "tokens/s", steps * rates.pop("ours"), rates)]


def generate(dims: str) -> list[dict[str, Any]]:
    """One example and a first frame, then nine frames."""
    backbone = untrained(zebra(dims)).backbone
    frame, new = backbone.tokens, (WINDOW - 1) * backbone.tokens.per_frame
    ids = torch.randint(256, (1, 1, WINDOW, frame.cell_count, frame.code), device=DEVICE)

    def decoding(draws: int = 1, **options: Any) -> Work:
        continuation = Continuation(backbone, WINDOW, 1, **options)
        return lambda: list(continuation.windows(frame, ids[:, 0, :1], ids, 1, WINDOW - 1, [0.1] * draws, [0]))

    ours = {"ours": decoding()} | (
        {"each_of_16_samples": decoding(16)} if ON_GPU else {"compiled": decoding(compile=True)}
    )
    first_call = race({"ours": ours["ours"]}, 1, warm_up=0)["ours"]
    prompt, peers = row_length(((WINDOW, 1),), frame.per_frame) - 2, {}
    for dtype in (torch.bfloat16,) if ON_GPU else (torch.bfloat16, torch.float32):
        for fast in (True,) if ON_GPU and dims == "2d" else (False, True):  # eager is five times as slow on a GPU
            name = f"{str(dtype).removeprefix('torch.')}{', static cache and compiled' * fast}"
            peers[name] = stock_generation(config_of(backbone), prompt, new, dtype, fast)
    if ON_GPU:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every cache length, which would slow the peer
    seconds = race(ours | peers, 2 if dims == "1d" else 1, warm_up=2 if ON_GPU else 1)
    torch.backends.cuda.enable_cudnn_sdp(True)
    own = {name: new / seconds.pop(name) for name in ours}
    rates = {name: new / time for name, time in seconds.items()}
    rows = [row(f"decode_{dims}", "tokens/s", own.pop("ours"), rates, **own, first_call_seconds=first_call)]

    default = untrained(compose({"recipe": f"herd_{dims}"}))
    equal = compose({"recipe": f"herd_{dims}", "size": "base"}).model_copy(
        update={"model": backbone.settings.model_copy(update={"objective": "next_frame"})}
    )
    herd, frames = untrained(equal), np.random.default_rng(0).random((1, WINDOW, *default.frame.shape), np.float32)
    forecasts = {
        "ours": lambda: herd.forecast(frames[0, :1], frames, samples=1),
        "with_16_samples": lambda: herd.forecast(frames[0, :1], frames),
        "default_size": lambda: default.forecast(frames[0, :1], frames, samples=1),
        "default_size_with_16_samples": lambda: default.forecast(frames[0, :1], frames),
    }
    times = race(forecasts, 5, warm_up=PASSES_TO_REPAY_A_CAPTURE + 2 if ON_GPU else 1)
    rows.append(row(f"forecast_{dims}", "seconds", times.pop("ours"), seconds, "a frame per pass", **times))
    times = unet_forecasts(dims, frames)
    return [*rows, row(f"unet_{dims}", "seconds", times.pop("ours"), seconds, "a UNet head", **times)]


def unet_forecasts(dims: str, frames: np.ndarray) -> dict[str, float]:
    """Zebra of the published size reads the example, and the recipe's UNet makes the nine frames."""
    reader, own = untrained(zebra(dims)), compose({"recipe": "zebra_unet"})
    unet = UNet(HeadConfig(own.head, reader.frame, own.tokenizer, WINDOW, reader.backbone.settings.width), None)
    model, whole = (
        HeadModel(unet.to(DEVICE), ContextEncoder(reader.backbone, reader.tokenizer, 1, read or WINDOW).to(DEVICE))
        for read in (own.finetune.example_frames, None)
    )
    embedding = model.embed(frames)
    forecasts = {
        "ours": lambda: model.forecast(frames[0, :1], frames, samples=1),
        "reading_all_frames": lambda: whole.forecast(frames[0, :1], frames, samples=1),
        "with_a_kept_embedding": lambda: model.forecast(frames[0, :1], samples=1, embedding=embedding),
    }
    return race(forecasts, 5)


def large(peak_tflops: float) -> dict[str, Any]:
    """The share of the card's dense bf16 peak that `size=large` reaches, on one GPU's part of a batch for eight.

    Attention is counted only where it is done. Muon's time is counted, and its arithmetic is not.
    """
    fitted = {"train.batch": "8", "train.accumulation": "4", "train.packs": "[[3]]"}
    fitted |= {"train.activation_checkpointing": "false"}
    settings = compose({"recipe": "zebra_2d", "size": "large"} | fitted)
    work, _, length, backbone = our_training(settings)
    rate = settings.train.batch * length / race({"ours": work}, 2, calls=2, warm_up=5)["ours"]
    matrices = sum(weight.numel() for weight in (*backbone.model.layers.parameters(), backbone.lm_head.weight))
    flops = rate * (6 * matrices + 6 * settings.model.depth * settings.model.width * length)
    return row("train_large", "TFLOP/s", flops / 1e12, {"dense bf16 peak": peak_tflops})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = ["train_1d", "train_2d", "decode_1d", "decode_2d"]
    parser.add_argument(
        "--rows", nargs="*", default=jobs, choices=jobs, help="a decode row brings its forecast and unet rows"
    )
    parser.add_argument("--large", type=float, metavar="PEAK_TFLOPS", help="also time size=large; an H100 has 989")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    keep_freed_memory()
    print(describe())
    rows = []
    for job, dims in (name.split("_") for name in arguments.rows):
        torch.compiler.reset()
        rows += {"train": train, "decode": generate}[job](dims)
    rows += [large(arguments.large)] if arguments.large else []
    if arguments.json:
        write_text(arguments.json, json.dumps([each | {"machine": describe()} for each in rows], indent=2) + "\n")


if __name__ == "__main__":
    main()
