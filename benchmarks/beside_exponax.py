"""The spectral solvers beside exponax on the CPU, at equal accuracy.

Each solver gets the fewest steps that bring it within TOLERANCE of its own solution in float64 with many steps. Both
are of fourth order, and exponax's compilation is not counted.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox
import exponax
import jax
import numpy as np
import torch
from timing import race

from pdeherd.config.compose import compose
from pdeherd.nn.losses import relative_l2
from pdeherd.physics.generate import GeneratedSplit

TRAJECTORIES = {"combined": 512, "vorticity": 8}
TOLERANCE = 2e-5
CHECKED = {"combined": 256, "vorticity": 2}


def with_complex_weights(made: Any, exponent: Any, step: float) -> Any:
    """exponax 0.2.0 keeps the real part of Cox and Matthews' weights, and with dispersion is then of first order."""
    z = exponent[..., None] + np.exp(2j * math.pi * (np.arange(16) + 0.5) / 16)
    phi = [jax.numpy.exp(z)]
    for index in range(3):
        phi.append((phi[-1] - 1 / math.factorial(index)) / z)
    half, (_, first, second, third) = (jax.numpy.exp(z / 2) - 1) / z, phi
    weights = [half, half, half, first - 3 * second + 4 * third, second - 2 * third, 4 * third - second]
    means = [step * each.mean(-1) for each in weights]
    return equinox.tree_at(lambda tree: [getattr(tree._integrator, f"_coef_{at + 1}") for at in range(6)], made, means)


def stepper(name: str, equation: Any, own: dict[str, Any], step: float) -> Any:
    if name == "vorticity":
        grid = 2, 2 * math.pi, equation.solver_points, step
        terms = {"diffusivity": own["viscosity"], "vorticity_convection_scale": -1}  # it counts vorticity clockwise
        return exponax.stepper.NavierStokesVorticity(*grid, **terms, order=4)
    terms = {"convection_scale": 2 * own["alpha"], "diffusivity": own["beta"], "dispersivity": own["gamma"]}
    grid = 1, equation.length, equation.points, step
    made = exponax.stepper.KortewegDeVries(*grid, **terms, hyper_diffusivity=0, conservative=True, order=4)
    k = 2 * math.pi / equation.length * np.arange(equation.points // 2 + 1)
    return with_complex_weights(made, step * (1j * own["gamma"] * k**3 - own["beta"] * k**2)[None], step)


def peer(name: str, equation: Any, substeps: int) -> Callable[..., torch.Tensor]:
    def solve(start: Any, own: dict[str, Any]) -> Any:
        frame = exponax.RepeatedStepper(stepper(name, equation, own, equation.frame_time / substeps), substeps)
        return exponax.rollout(frame, equation.frames - 1, include_init=True)(start[None])

    fast = jax.jit(jax.vmap(solve))

    def run(starts: torch.Tensor, parameters: dict[str, torch.Tensor]) -> torch.Tensor:
        frames = torch.tensor(np.asarray(fast(starts.numpy(), {key: each.numpy() for key, each in parameters.items()})))
        block = frames.shape[-1] // equation.points
        return frames if block == 1 else torch.nn.functional.avg_pool3d(frames, (1, block, block))

    return run


def ours(name: str, equation: Any, substeps: int) -> Callable[..., torch.Tensor]:
    return equation.model_copy(update={"substeps": substeps}).solve


def compare(name: str) -> None:
    split, rows = GeneratedSplit.of(compose({"data": name, "size": "base"}).data, "train"), TRAJECTORIES[name]
    equation, parameters = split.equation, split.parameters(range(0, 10 * rows, 10), torch.device("cpu"))
    starts = torch.tensor(np.array([equation.draw_start(np.random.default_rng(row)) for row in range(rows)])).float()
    few = starts[: CHECKED[name]], {key: values[: CHECKED[name]] for key, values in parameters.items()}
    precise = few[0].double(), {key: values.double() for key, values in few[1].items()}
    contenders, truths = {}, []
    for label, solver in (("pdeherd", ours), ("exponax", peer)):
        with jax.enable_x64():
            truths.append(solver(name, equation, 4 * equation.substeps)(*precise))
        for substeps in range(equation.substeps // 3, 2 * equation.substeps):
            if relative_l2((run := solver(name, equation, substeps))(*few), truths[-1]).mean() <= TOLERANCE:
                contenders[f"{label}, {substeps} steps"] = partial(run, starts, parameters)
                break
    print(f"{name}, where the two converged solutions are {relative_l2(*truths).mean():.0e} apart:")
    for label, seconds in race(contenders, 3).items():
        print(f"  {label}: {rows / seconds:.1f} trajectories a second")
