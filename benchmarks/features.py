"""Seconds for every feature through the scripts, the command and Python, on a small input and on ten times as much.

The inputs are made here, in sizes that no recipe has. Training is cut to a few steps, so a row shows what surrounds
it: start-up, reading, calibration, evaluation and the report. Python rows are warm calls.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from machine import describe
from scipy.io import savemat
from timing import race

import pdeherd
from pdeherd.config.compose import compose

ROOT, SCALES = Path(__file__).parents[1], (1, 10)
SCRIPTS = {"tokenize": "tokenizers/train.py", "shard": "tokenizers/shard.py"}
SCRIPTS |= {"pretrain": "pretrain/train.py", "finetune": "finetune/train.py"}
LINES = "data.path=lines.h5", "data.axes=n t c x", "data.per_environment=4"
CLOUDS = "data.path=clouds.npz", "data.key=u", "data.points=xy", "data.axes=n t c x", "data.per_environment=4"
STEADY = "data.path=clouds.npz", "data.inputs=a", "data.key=b", "data.points=xy", "data.axes=n x"
HEADS = {
    "zebra_unet": (*LINES, "backbone=runs/herd_1d"),
    "coral_dynamics": CLOUDS,
    "aroma_dynamics": CLOUDS,
    "ipot_dynamics": CLOUDS,
    "coral_geometry": STEADY,
    "ipot_steady": STEADY,
    "timeflow": ("data.path=sensors.csv",),
}
Rows = Iterator[tuple[str, str, float]]


def brief(recipe: str | None = None) -> list[str]:
    """Twenty steps of each stage that the recipe trains."""
    stages = [""]
    if recipe:
        settings = compose({"recipe": recipe})
        stages += ["tokenizer."] * settings.tokenizer.is_trained + ["operator."] * settings.has_operator
    return [f"{stage}train.{key}" for stage in stages for key in ("steps=20", "compile=false")]


def waves(count: int, places: np.ndarray) -> np.ndarray:
    """[count, 13, 1, point]"""
    rng, times = np.random.default_rng(0), np.arange(13)[:, None, None]
    speed, phase = rng.uniform(-0.4, 0.4, -(-count // 4)).repeat(4)[:count], rng.uniform(0, 6, count)
    return np.sin(2 * np.pi * places + phase[:, None, None, None] - speed[:, None, None, None] * times, dtype="f")


def write_inputs(scale: int) -> None:
    lines, points = waves(200 * scale, np.arange(300) / 300), np.random.default_rng(0).random((700 * scale, 2))
    with h5py.File("lines.h5", "w") as file:
        file["u"] = lines
    np.save("lines.npy", lines)
    savemat("lines.mat", {"u": lines})
    torch.save({"u": torch.from_numpy(lines)}, "lines.pt")
    clouds = waves(80, points.sum(1))
    np.savez("clouds.npz", u=clouds, xy=points, a=clouds[:, 0, 0], b=clouds[:, 5, 0])
    hours = np.arange(3000 * scale)
    table = np.column_stack([hours, *(np.sin(hours / 4 + sensor) for sensor in range(5))])
    np.savetxt("sensors.csv", table, "%g", ",", header="hour,a,b,c,d,e", comments="")
    example = waves(2, np.arange(300 * scale) / (300 * scale))
    np.save("start.npy", example[0, :1])
    np.save("example.npy", example[1:])


def launch(*words: Any) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def command(*words: str) -> float:
    return launch("-m", "pdeherd", *words)


def script(stage: str, *words: str) -> float:
    return launch(ROOT / SCRIPTS[stage], *words)


def call(work: Callable[[], Any]) -> float:
    return race({"": work}, 3)[""]


def start_up(scale: int) -> Rows:
    yield "`--help`", "command", command("--help")
    yield "`--help`", "script", script("pretrain", "--help")
    yield "`recipes recipe=zebra_2d`", "command", command("recipes", "recipe=zebra_2d")
    first = "import numpy, pdeherd; pdeherd.load('herd-1d').forecast(*map(numpy.load, ['start.npy', 'example.npy']))"
    yield "First forecast of `herd-1d`", "new Python", launch("-c", first)
    files = "history=start.npy", "examples=example.npy"
    yield "The same, with its picture", "command", command("forecast", "model=herd-1d", *files)
    forecast = partial(pdeherd.load("herd-1d").forecast, np.load("start.npy"), np.load("example.npy"))
    yield "A later one", "Python", call(forecast)
    yield "A later one, of many steps", "Python", call(partial(forecast, steps=30 * scale))


def generation(scale: int) -> Rows:
    for name, environments in (("burgers", 12), ("combined", 120), ("vorticity", 1), ("plate", 2)):
        counts = f"data.environments={environments * scale}", "data.trajectories=7", "data.held_out_environments=1"
        sizes = *counts, "data.held_out_trajectories=1", "data.shifted={}"
        yield f"Generating `{name}`", "command", command("generate", f"data={name}", *sizes)


def reading(scale: int) -> Rows:
    def read(name: str) -> None:
        for _ in pdeherd.open_dataset(name, axes=None if name.endswith("csv") else "n t c x"):
            pass

    for name in ("lines.h5", "lines.npy", "lines.mat", "lines.pt", "sensors.csv"):
        yield f"Reading `{Path(name).suffix}`", "Python", call(partial(read, name))
    yield "`inspect`", "command", command("inspect", *LINES)


def backbones(scale: int) -> Rows:
    for recipe, stage in (("herd_1d", script), ("zebra_1d", command)):
        for name in ("tokenize", "shard", "pretrain"):
            yield (
                f"`{name} recipe={recipe}`",
                stage.__name__,
                stage(name, f"recipe={recipe}", *LINES, *brief(recipe), f"output=runs/{recipe}"),
            )
        lines = np.load("lines.npy")
        forecast = partial(pdeherd.load(f"runs/{recipe}").forecast, lines[0, :1], lines[1:2], 9 * scale)
        yield f"A forecast of `{recipe}`", "Python", call(forecast)
    yield "`evaluate`, with the report", "command", command("evaluate", "model=runs/herd_1d")
    yield "Adapting `herd-1d`", "command", command("finetune", "backbone=herd-1d", *LINES, *brief())


def heads(scale: int) -> Rows:
    lines, clouds = np.load("lines.npy"), np.load("clouds.npz")
    hours = np.arange(500 * scale)
    for recipe, data in HEADS.items():
        yield (
            f"Training `{recipe}`",
            "script",
            script("finetune", f"recipe={recipe}", *data, *brief(recipe), f"output=runs/{recipe}"),
        )
        model = pdeherd.load(f"runs/{recipe}")
        if data is CLOUDS:
            work = partial(model.forecast, clouds["u"][0, :1], steps=9, points=clouds["xy"])
        elif data is STEADY:
            work = partial(model.predict, clouds["a"][:1], points=clouds["xy"])
        elif recipe == "timeflow":
            work = partial(model.impute, hours, np.where(hours % 3, np.sin(hours / 4), np.nan))
        else:
            work = partial(model.forecast, lines[0, :1], lines[1:2], 9 * scale)
        yield f"A prediction of `{recipe}`", "Python", call(work)


GROUPS = {group.__name__: group for group in (start_up, generation, reading, backbones, heads)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="heads needs backbones")
    parser.add_argument("--folder", type=Path, help="an empty folder, to keep the inputs and runs in")
    arguments = parser.parse_args()
    print(describe())
    found: dict[tuple[str, str], list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.folder or Path(scratch)).resolve()
        for scale in SCALES:
            (folder := root / str(scale)).mkdir(parents=True)
            os.chdir(folder)
            os.environ["PDEHERD_CACHE"] = str(folder / "cache")
            write_inputs(scale)
            for feature, interface, seconds in (row for name in arguments.only for row in GROUPS[name](scale)):
                print(f"{scale} x {feature}: {seconds:.3f} s", file=sys.stderr)
                found.setdefault((feature, interface), []).append(seconds)
    print("| Feature | Through | Small | Tenfold |\n|---|---|---|---|")
    for names, times in found.items():
        print(
            "|",
            " | ".join([*names, *(f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}" for seconds in times)]),
            "|",
        )


if __name__ == "__main__":
    main()
