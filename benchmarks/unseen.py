"""A foundation model on other grids and amplitudes, on closed forms, and on the solutions of the PINN paper."""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from machine import describe

import pdeherd
from pdeherd.config.compose import compose
from pdeherd.config.settings import DataSettings, EvaluationSettings
from pdeherd.evaluation.protocol import Protocol
from pdeherd.evaluation.scores import Outcome
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.world import World

GRIDS = {128: 1e-6, 200: 1.0, 256: 1.0, 512: 1e6}  # and the amplitude on each
PUBLISHED = {"KdV.mat": ("uu", (1, 4, 10)), "burgers_shock.mat": ("usol", (1, 2, 5))}  # the array, and the strides
LAWS = ("advection", "heat", "heat between held walls", "heat between insulating walls")
FRAMES = 10


def built_in(model: Any, name: str, split: str) -> None:
    errors = []
    for points, amplitude in GRIDS.items():
        data = Splits(compose({"data": name, "data.physics.points": str(points)}).data, World())[split]
        scaled = replace(data, read=lambda row, data=data, amplitude=amplitude: amplitude * data.read(row))
        cases = Protocol(EvaluationSettings(), DataSettings(equation=name), 1).cases(scaled, FRAMES).load(slice(None))
        forecasts = model.forecast_all([case.problem for case in cases], FRAMES - 1, 1)
        each = [Outcome.of(case, own).errors["forecast"] for case, own in zip(cases, forecasts, strict=True)]
        errors.append(f"{np.mean([own.relative_l2() for own in each]):.4f} on {points} points at {amplitude:g}")
    print(f"{name}: {', '.join(errors)}")


def closed_form(law: str, start: str, points: int, rng: np.random.Generator) -> np.ndarray:
    """Two trajectories of one system, [2, time, 1, x]. No generator of the package has a part in them."""
    k, t, has_walls = np.arange(1, 41)[:, None], np.arange(FRAMES)[:, None, None], "walls" in law
    x = np.linspace(0, 1, points, endpoint=has_walls)
    rate = -2j * np.pi * k * rng.uniform(-0.1, 0.1) if law == "advection" else -(k**2) * 10 ** rng.uniform(-3, -1)
    pair = []
    for _ in range(2):
        if start == "sines":  # three of eight, so the example mostly lacks the query's
            weights = np.isin(k, rng.choice(8, 3, replace=False) + 1) * (rng.normal(size=(40, 2)) @ [[1], [1j]])
        else:
            weights = np.exp(
                -((k / rng.uniform(3, 10)) ** 2) - 2j * np.pi * k * rng.uniform(0.1, 0.4 if has_walls else 1)
            )
        shapes = np.exp((1 if has_walls else 2) * 1j * np.pi * k * x)
        waves = {"held": weights.imag * shapes.imag, "insulating": weights.real * shapes.real}.get(
            law.split()[-2] if has_walls else "", weights * shapes
        )
        pair.append((waves * np.exp(rate * t)).real.sum(1, keepdims=True))
    return np.array(pair)


def written_down(model: Any, law: str, start: str, seed: int) -> None:
    rng, errors = np.random.default_rng(seed), []
    for points, amplitude in [*GRIDS.items()] * 25:
        example, query = amplitude * closed_form(law, start, points, rng)
        miss = model.forecast(query[:1], example[None], samples=1).mean - query[1:]
        errors.append(np.linalg.norm(miss) / np.linalg.norm(query[1:]))
    print(f"{law}, from {start}: {np.mean(errors):.4f} (median {np.median(errors):.4f})")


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
    for law, start in product(LAWS, ("sines", "bumps")):
        written_down(model, law, start, seed=int(arguments.split == "test"))
    for name, (key, strides) in PUBLISHED.items() if arguments.pinns else ():
        for stride in strides:
            published(model, arguments.pinns / name, key, stride)


if __name__ == "__main__":
    main()
