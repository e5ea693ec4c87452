"""How well error bars hold on familiar and unfamiliar systems, with and without the model's self-test.

Give it the run of `make demo`. It also trains a model of shallow water whose gravity g lies between 0.5 and 2.
The systems are solved here, and not by the package's generators.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from machine import describe
from numpy.fft import irfft, rfft
from scipy.integrate import solve_ivp

import pdeherd

RNG = np.random.default_rng(0)
FRAMES = 10


def forced_heat(systems: int, diffusivities: tuple[float, float] = (1e-3, 5), step: float = 0.1606) -> np.ndarray:
    """[system, 2, time, 1, x]: the closed form, for the forcings and starts that the demo knows."""
    x, t = 2 * np.pi * np.arange(256) / 256, step * np.arange(FRAMES)[:, None, None]

    def waves(*lead: int) -> tuple[np.ndarray, np.ndarray]:
        shape = systems, *lead, 1, 5, 1
        mode, phase = RNG.integers(1, 4, shape), RNG.uniform(0, 2 * np.pi, shape)
        return RNG.uniform(-0.5, 0.5, shape) * np.exp(1j * (mode * x + phase)), diffusivity * (mode * np.pi / 8) ** 2

    diffusivity = np.exp(RNG.uniform(*np.log(diffusivities), (systems, 1, 1, 1, 1)))
    (forcing, damping), (start, decay) = waves(1), waves(2)
    turn = 1j * RNG.uniform(-0.4, 0.4, damping.shape)
    driven = forcing * (np.exp(turn * t) - np.exp(-damping * t)) / (turn + damping)
    return (driven + start * np.exp(-decay * t)).imag.sum(-2, keepdims=True)


def shallow_water(gravities: Any, runs: int = 2, step: float = 0.02, frames: int = FRAMES) -> np.ndarray:
    """[system, run, time, 2, x]: the depth and the velocity, with a viscosity of 0.002."""
    x, k, mode = np.arange(128) / 128, 2j * np.pi * np.arange(65), np.arange(1, 5)[:, None]
    shape, times = (2, len(gravities), runs, 4, 1), step * np.arange(frames)
    start = 0.08 * (RNG.normal(size=shape) / mode * np.sin(2 * np.pi * mode * x + RNG.uniform(0, 6.3, shape))).sum(-2)
    start[0] += 1

    def slope(_: float, state: np.ndarray) -> np.ndarray:
        depth, speed = fields = state.reshape(start.shape)
        flux = np.stack([depth * speed, speed**2 / 2 + np.reshape(gravities, (-1, 1, 1)) * depth])
        return irfft(2e-3 * k**2 * rfft(fields) - k * rfft(flux)).ravel()

    solved = solve_ivp(slope, times[[0, -1]], start.ravel(), t_eval=times, rtol=1e-6, atol=1e-8).y
    return solved.reshape(*start.shape, frames).transpose(1, 2, 4, 0, 3).astype(np.float32)


def noisy(values: np.ndarray) -> np.ndarray:
    return values + 0.08 * values.std((0, 1, 2, 4), keepdims=True) * RNG.normal(size=values.shape)


def row(name: str, model: Any, pairs: np.ndarray) -> None:
    cells = []
    for self_test in (False, True):
        outs = [
            model.forecast(query[:1], [shown], seed=at, self_test=self_test) for at, (query, shown) in enumerate(pairs)
        ]
        miss, std = np.array([out.mean for out in outs]) - pairs[:, 0, 1:], np.array([out.std for out in outs])
        cells.append(f"{np.mean(np.abs(miss) <= 3 * std):.0%}, {np.linalg.norm(std) / np.linalg.norm(miss):.2f}")
    print(f"| {name} | {' | '.join(cells)} | {np.mean([bool(out.warnings) for out in outs]):.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path)
    parser.add_argument("--output", type=Path, default=Path("runs/error-bars"))
    arguments = parser.parse_args()
    settings = {"data.axes": "e n t c x", "data.periodic": True, "size": "cpu", "train.steps": 2500}
    training = shallow_water(np.linspace(0.5, 2, 20), runs=8, frames=41)
    water, demo = pdeherd.train(training, "herd_1d", arguments.output, settings), pdeherd.load(arguments.demo)
    print(f"{describe()}\nEach cell has the share of points within three deviations, and the spread over the error.")
    print("| System | Without the self-test | With it | Warned |\n|---|---|---|---|")
    row("Forced heat, as trained", demo, forced_heat(400))
    row("the same, diffusivities from 0.1 to 2 only", demo, forced_heat(100, (0.1, 2)))
    row("the same, twice the time step", demo, forced_heat(100, step=0.3212))
    row("the same, 8% noise", demo, noisy(forced_heat(40)))
    row("Shallow water, as trained", water, shallow_water(RNG.uniform(0.5, 2, 40)))
    row("the same, g = 3", water, shallow_water([3.0] * 20))
    row("the same, twice the time step", water, shallow_water(RNG.uniform(0.5, 2, 20), step=0.04))
    row("the same, 8% noise", water, noisy(shallow_water(RNG.uniform(0.5, 2, 20))))


if __name__ == "__main__":
    main()
