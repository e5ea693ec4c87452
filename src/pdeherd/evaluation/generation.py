"""How well whole new trajectories follow the physics, and how their distribution matches the data's."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pdeherd.data.dataset import Dataset
from pdeherd.evaluation.cases import CaseBatch, Cases
from pdeherd.evaluation.plots import principal_components_figure
from pdeherd.evaluation.protocol import Evaluator
from pdeherd.nn.losses import relative_l2
from pdeherd.physics.generate import GeneratedSplit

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
    evaluator: Evaluator, test: Dataset, validation: Dataset, solver: GeneratedSplit | None
) -> tuple[dict[str, Any], Figure]:
    model, count = evaluator.model, evaluator.settings.generated
    cases = evaluator.cases(test, max(1, count // PER_EXAMPLE))

    def sample(cases: Cases) -> Float[Tensor, "case sample time channel *space"]:
        def work(batch: CaseBatch) -> Tensor:
            return model.paths(batch.history[:, :0], batch.examples, cases.window, [1.0] * PER_EXAMPLE, batch.seeds)

        return torch.cat(evaluator.over("Generating", cases, PER_EXAMPLE, work))

    def real(dataset: Dataset) -> Trajectories:
        rows = np.random.default_rng(0).permutation(len(dataset))[: len(cases) * PER_EXAMPLE]
        return torch.from_numpy(np.array([dataset[row].values[: cases.window] for row in rows]))

    samples, reference = sample(cases), real(test)
    generated, rows = samples.flatten(0, 1), [cases.row(*query) for query in cases.queries for _ in range(PER_EXAMPLE)]
    noise = torch.randn(reference.shape, generator=torch.Generator().manual_seed(0))
    figures = {
        "trajectories": len(generated),
        "fidelity": fidelity(generated, rows, solver) if solver else None,
        "diversity": diversity(samples),
        "wasserstein": wasserstein(generated, reference),
        "wasserstein_unconditional": wasserstein(sample(replace(cases, examples=0)).flatten(0, 1), reference),
        "wasserstein_validation": wasserstein(real(validation), reference),
        "wasserstein_noise": wasserstein(noise * reference.std() + reference.mean(), reference),
    }
    return figures, principal_components_figure(reference.numpy(), generated.numpy())
