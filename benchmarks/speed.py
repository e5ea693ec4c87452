"""Time training, decoding and forecasting beside the stock transformers Llama, at Zebra's published sizes.

Each row's peer is the fastest of several stock configurations, with the same parameters and the same number of
tokens. Each contender has a process of its own. They compile together, are then timed in turns, and each is credited
with its best round. The train and decode rows compare two implementations of one model. The forecast and unet rows
compare different models at the same job.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import write_results
from isolated import Contender, Seconds, in_turns, warmed_up
from machine import describe
from stock_llama import DEVICE, GENERATION_PEERS, ON_GPU, TRAINING_PEERS
from timing import Work

from pdeherd.config.compose import compose
from pdeherd.config.settings import Settings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import Symmetries
from pdeherd.models.backbone.cached_decoder import PASSES_TO_REPAY_A_CAPTURE
from pdeherd.models.backbone.layout import row_length
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.backbone.stock import llama_config
from pdeherd.models.backbone.task import PretrainTask, Source, sequences_of
from pdeherd.models.grid_model import GridModel
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.context_encoder import ContextEncoder
from pdeherd.models.heads.head import HeadConfig
from pdeherd.models.heads.unet import UNet
from pdeherd.runtime.world import World
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer
from pdeherd.training.loop import start_engine

WINDOW, CONTEXT = 10, 8192
Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    contenders: list[Contender]
    rounds: int
    rows: Callable[[Seconds], list[Row]]


def untrained(settings: Settings) -> GridModel:
    grid = (256,) if settings.recipe.endswith("1d") else (64, 64)
    shape = settings.tokenizer
    if shape.kind == "continuous":
        shape = shape.model_copy(
            update={"code_size": min(shape.code_size, int(np.prod(grid)) // shape.cells ** len(grid))}
        )
    with torch.device(DEVICE):
        tokenizer = ConvolutionalTokenizer(FrameFormat(("u",), grid, True), shape)
        backbone = new_backbone(settings.model, tokenizer.tokens, CONTEXT)
    return GridModel(tokenizer, RolloutSampler(backbone.to(DEVICE), WINDOW, 1))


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


def our_training(settings: Settings) -> dict[str, Work]:
    """One step on each of the recipe's packs."""
    model = untrained(settings)
    backbone, packs = model.backbone.train(), [tuple(pack) for pack in settings.train.packs]
    frame = backbone.tokens
    shape, rng = (settings.train.batch, sum(packs[0]), WINDOW, frame.cell_count, frame.code), np.random.default_rng(0)
    sampler: Any = RandomTokens(
        packs, rng.integers(frame.codebook, size=shape) if frame.codebook else rng.random(shape, np.float32)
    )
    task = PretrainTask(
        backbone, [Source({"train": sampler}, model.tokenizer, Symmetries(model.frame))], settings.train
    )
    engine = start_engine(task, settings.train, World(), {})
    return {"ours": lambda: [engine.step(step, 1e-4) for step in range(len(packs))]}


def our_decoding(settings: Settings, name: str, draws: int = 1, **options: Any) -> dict[str, Work]:
    """One example and a first frame, then nine frames."""
    backbone = untrained(settings).backbone
    frame, sampler = backbone.tokens, RolloutSampler(backbone, WINDOW, 1, **options)
    ids = torch.randint(frame.codebook, (1, 1, WINDOW, frame.cell_count, frame.code), device=DEVICE)
    return {name: lambda: list(sampler.windows(frame, ids[:, 0, :1], ids, 1, WINDOW - 1, [0.1] * draws, [0]))}


def random_example(frame: FrameFormat) -> np.ndarray:
    return np.random.default_rng(0).random((1, WINDOW, *frame.shape), np.float32)


def herd_forecasts(zebra: Settings) -> dict[str, Work]:
    """A frame per pass with no operator: from a Llama as large as Zebra's, and from the default one."""
    recipe = zebra.recipe.replace("zebra", "herd")
    as_large = {"model": zebra.model.model_copy(update={"objective": "next_frame"})}
    herd = untrained(compose({"recipe": recipe, "size": "base"}).model_copy(update=as_large))
    default, frames = untrained(compose({"recipe": recipe})), random_example(herd.frame)
    return {
        "forecast ours": lambda: herd.forecast(frames[0, :1], frames, samples=1),
        "forecast with_16_samples": lambda: herd.forecast(frames[0, :1], frames),
        "forecast default_size": lambda: default.forecast(frames[0, :1], frames, samples=1),
        "forecast default_size_with_16_samples": lambda: default.forecast(frames[0, :1], frames),
    }


def unet_forecasts(zebra: Settings) -> dict[str, Work]:
    """Zebra reads the example, and the recipe's UNet makes the nine frames."""
    reader, own = untrained(zebra), compose({"recipe": "zebra_unet"})
    unet = UNet(HeadConfig(own.head, reader.frame, own.tokenizer, WINDOW, reader.backbone.settings.width), None)
    model, whole = (
        HeadModel(unet.to(DEVICE), ContextEncoder(reader.backbone, reader.tokenizer, 1, read or WINDOW).to(DEVICE))
        for read in (own.finetune.example_frames, None)
    )
    embedding = model.embed(frames := random_example(reader.frame))
    return {
        "unet ours": lambda: model.forecast(frames[0, :1], frames, samples=1),
        "unet reading_all_frames": lambda: whole.forecast(frames[0, :1], frames, samples=1),
        "unet with_a_kept_embedding": lambda: model.forecast(frames[0, :1], samples=1, embedding=embedding),
    }


def row(name: str, unit: str, own: dict[str, float], peers: dict[str, float], model: str = "") -> Row:
    """`own` has our figure under `ours`, and any variants. `model` names our model where it is not the peer's."""
    figures: Row = {"name": name, "unit": unit, **own, "peers": peers, "machine": describe()}
    if "ours" in own and peers:
        peer = (min if unit == "seconds" else max)(peers.values())
        ratio = peer / own["ours"] if unit == "seconds" else own["ours"] / peer
        between = f"DIFFERENT MODELS: {model}, against decoding token by token" if model else "the same model"
        figures |= {"peer": peer, "ratio": ratio, "ratio_between": between}
        print(f"{name:12} ours {own['ours']:10.4g}  peer {peer:10.4g} {unit}  ratio {ratio:.2f} ({between})")
    else:
        print(f"{name:12} has no ratio, since one side was lost ({unit})")
    details = own | {f"peer, {peer}": value for peer, value in peers.items()}
    print(*(f"{'':12} {label}: {value:.4g}" for label, value in details.items()), sep="\n", flush=True)
    return figures


def under(prefix: str, figures: dict[str, float]) -> dict[str, float]:
    return {name.removeprefix(prefix): value for name, value in figures.items() if name.startswith(prefix)}


def zebra(dims: str, size: str, **overrides: Any) -> Settings:
    data = {"1d": "heat", "2d": "vorticity"}[dims]
    return compose({"recipe": f"zebra_{dims}", "size": size, "data": data} | overrides)


def sequence_lengths(settings: Settings, per_frame: int) -> list[list[int]]:
    """Of each pack. Packs differ by a few markers, and all are cut to the shortest, which is what is counted."""
    packs = [sequences_of(tuple(pack), WINDOW) for pack in settings.train.packs]
    total = min(row_length(pack, per_frame) for pack in packs)
    leading = [[row_length((sequence,), per_frame) for sequence in pack[:-1]] for pack in packs]
    return [[*lengths, total - sum(lengths)] for lengths in leading]


def train(dims: str, size: str) -> Comparison:
    batch = 4 if dims == "1d" else 2 if ON_GPU else 1
    settings = zebra(dims, size, **{"train.batch": batch, "train.accumulation": 1})
    frame = untrained(settings).backbone.tokens
    config, packs = llama_config(settings.model, frame, CONTEXT), sequence_lengths(settings, frame.per_frame)
    builds = {str(peer): partial(peer.build, config, batch, packs) for peer in TRAINING_PEERS}
    builds["ours"] = partial(our_training, settings)

    def rows(seconds: Seconds) -> list[Row]:
        rates = {name: batch * sum(map(sum, packs)) / time for name, time in seconds.items()}
        own = {"ours": rates.pop("ours")} if "ours" in rates else {}
        return [row(f"train_{dims}", "tokens/s", own, rates)]

    warm_up, calls = (6, 5) if ON_GPU else (1, 1)
    contenders = [Contender(f"train_{dims}, {name}", build, warm_up, calls) for name, build in builds.items()]
    return Comparison(contenders, 3 if ON_GPU else 2, rows)


def decode(dims: str, size: str) -> Comparison:
    settings = zebra(dims, size)
    frame = untrained(settings).backbone.tokens
    prompt, new = row_length(((WINDOW, 1),), frame.per_frame) - 2, (WINDOW - 1) * frame.per_frame
    config = llama_config(settings.model, frame, CONTEXT)
    variants = {"ours": {}} | ({"each_of_16_samples": {"draws": 16}} if ON_GPU else {"compiled": {"compile": True}})
    builds = {str(peer): partial(peer.build, config, prompt, new) for peer in GENERATION_PEERS}
    builds |= {name: partial(our_decoding, settings, f"decode {name}", **options) for name, options in variants.items()}

    def rows(seconds: Seconds) -> list[Row]:
        stock = {name: seconds[name] for name in map(str, GENERATION_PEERS) if name in seconds}
        rates = ({name: new / time for name, time in side.items()} for side in (under("decode ", seconds), stock))
        return [
            row(f"decode_{dims}", "tokens/s", *rates),
            row(f"forecast_{dims}", "seconds", under("forecast ", seconds), stock, "a frame per pass"),
            row(f"unet_{dims}", "seconds", under("unet ", seconds), stock, "a UNet head"),
        ]

    until_captured = PASSES_TO_REPAY_A_CAPTURE + 2 if ON_GPU else 1
    contenders = [Contender(f"decode_{dims}, {name}", build, 1 + ON_GPU) for name, build in builds.items()]
    contenders.append(Contender(f"forecast_{dims}", partial(herd_forecasts, settings), until_captured, 3))
    contenders.append(Contender(f"unet_{dims}", partial(unet_forecasts, settings), 2, 3))
    return Comparison(contenders, 2, rows)


def large(peak_tflops: float) -> Comparison:
    """The share of the card's dense bf16 peak that `size=large` reaches, on one GPU's part of a batch for eight.

    Attention is counted only where it is done. Muon's time is counted, and its arithmetic is not.
    """
    fitted = {"train.batch": 8, "train.accumulation": 4, "train.packs": [[3]], "train.activation_checkpointing": False}
    settings = compose({"recipe": "zebra_2d", "size": "large"} | fitted)
    backbone = untrained(settings).backbone
    ((length,),) = sequence_lengths(settings, backbone.tokens.per_frame)
    matrices = sum(weight.numel() for weight in (*backbone.model.layers.parameters(), backbone.lm_head.weight))
    per_token = 6 * matrices + 6 * settings.model.depth * settings.model.width * length

    def rows(seconds: Seconds) -> list[Row]:
        own = {name: settings.train.batch * length * per_token / time / 1e12 for name, time in seconds.items()}
        return [row("train_large", "TFLOP/s", own, {"dense bf16 peak": peak_tflops})]

    return Comparison([Contender("train_large", partial(our_training, settings), 5, 2)], 2, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = ["train_1d", "train_2d", "decode_1d", "decode_2d"]
    parser.add_argument(
        "--rows", nargs="*", default=jobs, choices=jobs, help="a decode row brings its forecast and unet rows"
    )
    parser.add_argument("--large", type=float, metavar="PEAK_TFLOPS", help="also time size=large; an H100 has 989")
    parser.add_argument("--size", default="paper", help="smoke tries the script out")
    parser.add_argument(
        "--patience", type=float, default=3600, help="seconds to compile in, after which a contender is left out"
    )
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    print(describe(), flush=True)
    named = (name.split("_") for name in arguments.rows)
    comparisons = [{"train": train, "decode": decode}[job](dims, arguments.size) for job, dims in named]
    # A GPU has the memory for all rows at once, and its host the cores to compile them.
    groups = [comparisons] if ON_GPU else [[each] for each in comparisons]
    rows = []
    for group in groups + ([[large(arguments.large)]] if arguments.large else []):
        with warmed_up([contender for each in group for contender in each.contenders], arguments.patience) as workers:
            for each in group:
                own = [workers[contender] for contender in each.contenders]
                rows += each.rows(in_turns(own, each.rounds, arguments.patience))
                if arguments.json:
                    write_results(arguments.json, rows)


if __name__ == "__main__":
    main()
