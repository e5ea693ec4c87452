"""How well whole new trajectories follow the physics, and how their distribution matches the data's."""

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pdeherd.data.dataset import Dataset
from pdeherd.evaluation.cases import Cases
from pdeherd.evaluation.metrics import finite
from pdeherd.evaluation.plots import principal_components_figure
from pdeherd.models.model import Model
from pdeherd.nn.losses import relative_l2
from pdeherd.physics.generate import GeneratedSplit
from pdeherd.runtime.world import World

PER_EXAMPLE = 10
Trajectories = Float[Tensor, "trajectory time channel *space"]


def wasserstein(first: Trajectories, second: Trajectories) -> float:
    """The exact 1-Wasserstein distance between equally many of each, under the L2 norm."""
    count = min(len(first), len(second))
    costs = torch.cdist(first[:count].flatten(1).double(), second[:count].flatten(1).double()).numpy()
    return float(costs[linear_sum_assignment(costs)].mean())


def diversity(samples: Float[Tensor, "case sample *rest"]) -> float:
    """The mean relative L2 between two samples of one case."""
    pairs = [relative_l2(samples, samples.roll(shift, 1), lead=2) for shift in range(1, samples.shape[1])]
    return torch.stack(pairs).mean().item()


def fidelity(generated: Trajectories, rows: list[int], solver: GeneratedSplit) -> float | None:
    """Relative L2 against the solver, started from each generated first frame with the example's true physics."""
    start = solver.equation.start_from(generated[:, 0])
    if start is None:
        return None
    equation = solver.equation.model_copy(update={"frames": generated.shape[1]})
    truth = equation.solve(start, solver.parameters(rows, generated.device))
    error = relative_l2(generated[:, 1:], truth[:, 1:]).mean()
    return error.item() if error.isfinite() else None


def evaluate_generation(
    model: Model, windows: Cases, count: int, validation: Dataset, solver: GeneratedSplit | None, world: World
) -> tuple[dict[str, Any], Figure]:
    """On the trajectories that fill the window, and at the points that none of them masks."""
    frames = windows.frames
    cases = windows.where(lambda each: windows.dataset.frames[windows.row(each)] >= frames)
    cases = cases.at_most(max(1, count // PER_EXAMPLE))

    def sample(cases: Cases) -> Float[Tensor, "case sample time channel *space"]:
        def work(part: slice) -> np.ndarray:
            runs = groupby(
                (case.problem for case in cases.load(part)), lambda each: [len(x.values) for x in each.examples]
            )
            return np.concatenate([model.generate_all(list(alike), frames, PER_EXAMPLE) for _, alike in runs])

        return torch.from_numpy(np.concatenate(world.share("Generating", cases.batches(PER_EXAMPLE), work)))

    def real(dataset: Dataset) -> Trajectories:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(dataset.frames >= frames))
        values = [dataset.read(row)[:frames] for row in rows[: len(cases) * PER_EXAMPLE]]
        return torch.from_numpy(np.reshape(values, (len(values), frames, *dataset.frame_shape)))

    samples, reference, others = sample(cases), real(cases.dataset), real(validation)
    is_masked = torch.cat([reference, others]).isnan().any(1).any(0)
    noise = torch.randn(reference.shape, generator=torch.Generator().manual_seed(0))
    noise = noise * reference[..., ~is_masked].std() + reference[..., ~is_masked].mean()
    samples, reference, others, noise, unprompted = (
        each.masked_fill(is_masked, 0)
        for each in (samples, reference, others, noise, sample(replace(cases, examples=0)))
    )
    generated, rows = samples.flatten(0, 1), [cases.row(each) for each in cases.rollouts for _ in range(PER_EXAMPLE)]
    figures = {
        "fidelity": fidelity(generated, rows, solver) if solver else None,
        "diversity": diversity(samples),
        "wasserstein": wasserstein(generated, reference),
        "wasserstein_unconditional": wasserstein(unprompted.flatten(0, 1), reference),
        "wasserstein_validation": wasserstein(others, reference) if len(others) else None,
        "wasserstein_noise": wasserstein(noise, reference),
    }
    figures = {"trajectories": len(generated)} | {name: finite(value) for name, value in figures.items()}
    return figures, principal_components_figure(reference.numpy(), generated.numpy())
