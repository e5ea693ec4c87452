"""How well a model infers the parameters of trajectories whose true ones are known."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pdeherd.data.dataset import Dataset
from pdeherd.models.inference import Fit, inference_of
from pdeherd.models.model import Model
from pdeherd.runtime.world import World

MOST_TRAJECTORIES = 32
TWO_DEVIATIONS = 0.977  # the share of a normal distribution below them
FEWEST_DEGREES = 3  # of freedom; with fewer, Student's distribution has no variance


def _fitted(model: Model, dataset: Dataset, row: int) -> Fit:
    return model.fit_parameters([replace(dataset[row], parameters={})])


def _rows(dataset: Dataset, count: int) -> list[int]:
    return [row for row in dataset.spaced_rows(min(count, MOST_TRAJECTORIES)) if dataset.frames[row] > 1]


def usual_errors(model: Model, validation: Dataset, count: int, world: World) -> list[float]:
    """The root mean square of each scaled parameter's error.

    The runs of one system err alike, so few of the cases are independent. Student's distribution allows for that.
    """
    known, rows = model.known, _rows(validation, count)

    def error(row: int) -> np.ndarray:
        truth = known.scaled(known.values(validation[row].parameters))
        return (_fitted(model, validation, row).estimate - truth).numpy()

    errors = np.array(world.share("Inference", rows, error))
    systems = max(FEWEST_DEGREES, len(np.unique(validation.environment[rows])))
    return (np.sqrt(np.square(errors).mean(0)) * stdtrit(systems, TWO_DEVIATIONS) / 2).tolist()


def inference_figures(model: Model, test: Dataset, count: int, world: World) -> dict[str, dict[str, Any]]:
    def inferred(row: int) -> list[tuple[float, float]]:
        return [*inference_of(_fitted(model, test, row), model.known, model.calibration.inference).values()]

    if not model.can_infer:
        return {}
    rows, table, figures = _rows(test, count), test.parameter_table(), {}
    found = np.array(world.share("Inference", rows, inferred)).transpose(1, 2, 0)
    for name, (values, deviations) in zip(model.known.names, found, strict=True):
        errors = np.abs(values - table[name][rows])
        figures[name] = {
            "trajectories": len(rows),
            "mean_error": float(errors.mean()),
            "largest_error": float(errors.max()),
            "mean_deviation": float(deviations.mean()),
            "coverage_2_sigma": float((errors <= 2 * deviations).mean()),
        }
    return figures
