"""Time the spectral solvers beside exponax at equal accuracy. It needs `pip install exponax`.

The truth is our solver in float64 with four times the steps. exponax gets the fewest steps, at the better of its orders
2 and 4, that are as accurate as our recipe. Its compilation is not counted.
"""

import math
from collections.abc import Callable
from typing import Any

import exponax
import jax
import numpy as np
import torch
from machine import describe
from timing import race

from pdeherd.acceleration import keep_freed_memory
from pdeherd.compose import compose
from pdeherd.evaluation.metrics import relative_l2
from pdeherd.physics.generate import GeneratedSplit

TRAJECTORIES = {"combined": 512, "vorticity": 8}
CHECKED = {"combined": 64, "vorticity": 2}


def stepper(name: str, equation: Any, own: dict[str, Any], step: float, order: int) -> Any:
    if name == "vorticity":
        grid = 2, 2 * math.pi, equation.solver_points, step
        return exponax.stepper.NavierStokesVorticity(*grid, diffusivity=own["viscosity"], order=order)
    terms = {"convection_scale": 2 * own["alpha"], "diffusivity": own["beta"], "dispersivity": own["gamma"]}
    grid = 1, equation.length, equation.points, step
    return exponax.stepper.KortewegDeVries(*grid, **terms, hyper_diffusivity=0, conservative=True, order=order)


def peer(name: str, equation: Any, substeps: int, order: int) -> Callable[..., torch.Tensor]:
    def solve(start: Any, own: dict[str, Any]) -> Any:
        frame = exponax.RepeatedStepper(stepper(name, equation, own, equation.frame_time / substeps, order), substeps)
        return exponax.rollout(frame, equation.frames - 1, include_init=True)(start[None])

    fast = jax.jit(jax.vmap(solve))

    def run(starts: torch.Tensor, parameters: dict[str, torch.Tensor]) -> torch.Tensor:
        frames = torch.tensor(np.asarray(fast(starts.numpy(), {key: each.numpy() for key, each in parameters.items()})))
        block = frames.shape[-1] // equation.points
        return frames if block == 1 else torch.nn.functional.avg_pool3d(frames, (1, block, block))

    return run


def compare(name: str) -> None:
    split, rows = GeneratedSplit.of(compose({"data": name, "size": "base"}).data, "train"), TRAJECTORIES[name]
    equation, parameters = split.equation, split.parameters(range(0, 10 * rows, 10), torch.device("cpu"))
    starts = torch.tensor(np.array([equation.draw_start(np.random.default_rng(row)) for row in range(rows)])).float()
    few = starts[: CHECKED[name]], {key: values[: CHECKED[name]] for key, values in parameters.items()}
    finer = equation.model_copy(update={"substeps": 4 * equation.substeps})
    truth = finer.solve(few[0].double(), {key: values.double() for key, values in few[1].items()})
    error = relative_l2(equation.solve(*few), truth).mean()
    contenders = {f"ours, {equation.substeps} steps": lambda: equation.solve(starts, parameters)}
    for order in (4, 2):
        for substeps in (round(equation.substeps * 2 ** (half / 2)) for half in range(-4 if order == 4 else 0, 4)):
            if relative_l2((run := peer(name, equation, substeps, order))(*few), truth).mean() <= error:
                contenders[f"exponax of order {order}, {substeps} steps"] = lambda run=run: run(starts, parameters)
                break
        else:
            print(f"{name}: exponax of order {order} is still less accurate at {substeps} steps")
    print(f"{name}, at a relative error of {error:.1e}:")
    for label, seconds in race(contenders, 2).items():
        print(f"  {label}: {rows / seconds:.1f} trajectories a second")


if __name__ == "__main__":
    keep_freed_memory()
    print(describe())
    for name in TRAJECTORIES:
        compare(name)
