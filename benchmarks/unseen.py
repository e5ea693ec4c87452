"""A foundation model on other grids and amplitudes than it was trained on, and on the solutions of the PINN paper."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from machine import describe

import pdeherd
from pdeherd.compose import compose
from pdeherd.data.splits import Splits
from pdeherd.evaluation.cases import Cases
from pdeherd.evaluation.metrics import relative_l2
from pdeherd.world import World

GRIDS = {128: 1e-6, 200: 1.0, 256: 1.0, 512: 1e6}  # and the amplitude on each
PUBLISHED = {"KdV.mat": ("uu", (1, 4, 10)), "burgers_shock.mat": ("usol", (1, 2, 5))}  # the array, and the strides
FRAMES = 10


def built_in(model: Any, name: str, split: str) -> None:
    errors = []
    for points, amplitude in GRIDS.items():
        data = Splits(compose({"data": name, "data.physics.points": str(points)}).data, World())[split]
        cases = Cases.of(data, 1, 1, FRAMES).load(slice(None))
        shown = amplitude * cases.history, amplitude * cases.examples
        guess = model.ensemble(*shown, FRAMES - 1, 1, cases.seeds, model.sampling)[:, 0] / amplitude
        errors.append(f"{relative_l2(guess, cases.truth).mean():.4f} on {points} points at {amplitude:g}")
    print(f"{name}: {', '.join(errors)}")


def published(model: Any, path: Path, key: str, stride: int) -> None:
    """The first ten frames are the example, and the forecast goes on from the last of them."""
    values = pdeherd.open_dataset(path, key=key, axes="x t", stride=stride)[0].values
    example, truth = values[:FRAMES], values[FRAMES : 2 * FRAMES - 1]
    guesses = model.forecast(example[-1:], example[None], len(truth), samples=1).mean, example[-1:]
    error, repeated = (np.linalg.norm(guess - truth) / np.linalg.norm(truth) for guess in guesses)
    print(f"{path.name}, every {stride} frames: {error:.4f} (the last frame repeated: {repeated:.4f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="herd-1d")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--pinns", type=Path, help="the folder with KdV.mat and burgers_shock.mat")
    arguments = parser.parse_args()
    model = pdeherd.load(arguments.model)
    print(describe())
    for name in ("heat", "advection"):
        built_in(model, name, arguments.split)
    for name, (key, strides) in PUBLISHED.items() if arguments.pinns else ():
        for stride in strides:
            published(model, arguments.pinns / name, key, stride)


if __name__ == "__main__":
    main()
