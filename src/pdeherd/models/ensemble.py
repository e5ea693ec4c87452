"""From a network's paths to a calibrated ensemble: its mean, and then the samples' deviations from that."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from pdeherd.models.bounds import Bounds, Paths
from pdeherd.models.error_bars import (
    above_rounding,
    at_steps,
    extrapolated,
    gaussian_levels,
    local_factors,
    spread_of,
    widened,
)
from pdeherd.models.problem import Problem, Prompt

if TYPE_CHECKING:
    from pdeherd.models.model import Model


def _masked_points(problem: Problem, inputs: int) -> Bool[Tensor, "#channel #point"]:
    """Those that no frame of the history shows, or where a steady case lacks a given field."""
    if problem.queries is not None:
        return torch.zeros(1, 1, dtype=torch.bool)
    is_missing = torch.from_numpy(np.isnan(problem.history.values[:, : inputs or None]).all(0)).flatten(1)
    return is_missing.any(0, keepdim=True) if inputs else is_missing


def extrapolating(model: "Model", problem: Problem, prompt: Prompt, ensemble: Paths) -> Paths:
    """Widen the ensemble of known inputs that lie outside the training range by the share e of its width.

    The forecast differs from that of the nearest trained inputs by about e, and what the model misses grows as e
    squared. So e times that difference is added to the spread, and at most all of it.
    """
    if (
        not (excess := model.known.excess(problem.history.parameters, problem.history.given))
        or not model.calibration.is_fitted
    ):
        return ensemble
    nearest = model.known.nearest_trained(prompt.history)
    (path,) = model.sample_paths([replace(prompt, history=nearest)], ensemble.shape[1], [0.0])
    added = min(excess, 1.0) * spread_of(ensemble[:1] - path.float().cpu())
    return torch.cat([ensemble[:1], widened(ensemble[1:], spread_of(ensemble[1:]).hypot(added))])


def ensemble_of(
    model: "Model", problem: Problem, prompt: Prompt, paths: Paths, samples: int, temperature: float | None
) -> tuple[Paths, list[str]]:
    """The mean and then the deviations, with a list of warnings. Masked points are NaN."""
    calibration, frame, steps = model.calibration, model.frame, paths.shape[1]
    is_masked, of_mean = _masked_points(problem, frame.inputs), 1 if calibration.centred else samples
    known = torch.cat([each.values.transpose(0, 1).flatten(1) for each in (prompt.history, *prompt.examples)], 1)
    extent = torch.tensor([torch.inf] if model.is_single else calibration.extent).float()
    bounds = Bounds.of(known[frame.inputs :], extent)
    paths, warnings = bounds.held(torch.where(is_masked, bounds.middle, paths), of_mean)
    mean = paths[:of_mean].mean(0, keepdim=True).masked_fill(is_masked, torch.nan)
    if samples == 1:
        return torch.cat([mean, torch.zeros_like(mean)]), warnings
    if not calibration.is_fitted:
        warnings.append("The model's run has not finished, so its error bars are not calibrated. Do not trust them.")
    drawn = paths[1:] if calibration.centred else paths
    deviations = drawn - drawn.mean(0) if len(drawn) else gaussian_levels(samples).expand(-1, *paths.shape[1:])
    table = torch.tensor(calibration.spread_by_information.get(problem.information, calibration.spread)).float()
    deviations = (deviations * at_steps(table, steps)[..., None]).masked_fill(is_masked, torch.nan)
    if not model.temperatures:
        if calibration.is_fitted and steps > len(table):  # calibration has to see the spread as it is
            validated = spread_of(deviations[:, : len(table)])
            deviations = widened(deviations, extrapolated(validated, steps, bounds.width[:, 0] / 2))
        deviations *= 1.0 if temperature is None else temperature
    if any(calibration.gradient_share):
        deviations *= local_factors(mean[0].unflatten(-1, frame.grid), frame.periodic, calibration)
    if temperature != 0:
        deviations = above_rounding(deviations, mean[0])
    return torch.cat([mean, deviations.masked_fill(is_masked, torch.nan)]), warnings
