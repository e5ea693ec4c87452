"""From a network's sampled paths to an ensemble whose spread matches the error."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.nn.masks import Frames, blurred

Deviations = Float[Tensor, "sample step channel point"]
ByStep = Float[Tensor, "step channel"]
SLOWEST_GROWTH, FASTEST_GROWTH = 0.5, 1.0  # powers of the step: errors that add at random, and errors that add up
ROUNDING = 4 * torch.finfo(torch.float32).eps  # of a field's largest value; no error bar is narrower
GRADIENT_BLURS = 3  # an error lies near a front, and not exactly on it


@dataclass(frozen=True)
class Calibration:
    """Chosen on validation data, in the model's units. A foundation model has one column for all channels."""

    temperature: float = 1.0
    centred: bool = True  # whether the ensemble is moved so that its mean is the central forecast
    spread: Sequence[Sequence[float]] = ((1.0,),)  # by step and channel: the error over the network's own spread
    # Of each channel of a deterministic grid model: the share of the variance that follows the squared gradient of
    # the forecast, and the mean of that squared gradient.
    gradient_share: Sequence[float] = ()
    usual_gradient: Sequence[float] = ()
    extent: Sequence[float] = (0.0,)  # of each channel, from its least value to its greatest
    surprise: float = 2.0  # the self-test's error over the spread, which few familiar systems exceed
    blend: str | None = None  # which of the model's `blends` makes its forecast
    # Of a model that takes parameters or examples: the `spread` when it has only the ones, or only the others.
    spread_by_information: dict[str, Sequence[Sequence[float]]] = field(default_factory=dict)
    inference: Sequence[float] = ()  # of each parameter: the error of its scaled estimate on validation data
    is_fitted: bool = False  # a run stores its model before it calibrates it


def squared_gradient(frames: Frames, periodic: Sequence[bool]) -> Float[Tensor, "frame channel point"]:
    """By central differences, and smoothed over a few points. A difference to a masked point counts as zero."""
    squares = torch.zeros_like(frames := frames.double())
    axes = [(axis, closes) for axis, closes in enumerate(periodic, 2) if frames.shape[axis] > 1]
    for axis, _ in axes:
        squares += torch.gradient(frames, dim=axis)[0].nan_to_num().square()
    for axis, closes in axes * GRADIENT_BLURS:
        squares = blurred(squares, axis, closes)
    return squares.flatten(2)


def local_factors(mean: Frames, periodic: Sequence[bool], fitted: Calibration) -> Float[Tensor, "step channel point"]:
    """What the standard deviation is multiplied by at each point: sqrt(1 - share + share gradient / usual)."""
    share, usual = torch.tensor([fitted.gradient_share, fitted.usual_gradient], dtype=torch.float64)[..., None]
    return (1 - share + share * squared_gradient(mean, periodic) / usual).sqrt().float()


def at_steps(table: ByStep, steps: int) -> ByStep:
    """The last row stands for the steps after it."""
    return table[torch.arange(steps).clamp(max=len(table) - 1)]


def extrapolated(errors: ByStep, steps: int, ceiling: Float[Tensor, " channel"]) -> ByStep:
    """Past its last step an error goes on growing as it did, until the forecast could be anything in the range."""
    known = len(errors)
    half = (known + 1) // 2
    power = ((errors[-1] / errors[half - 1]).log() / np.log(max(known, 2) / half)).nan_to_num(0)
    growth = (torch.arange(1, steps + 1)[:, None] / known).clamp(min=1) ** power.clamp(SLOWEST_GROWTH, FASTEST_GROWTH)
    kept = at_steps(errors, steps)
    return (kept * growth).minimum((2 * kept).maximum(ceiling))


def gaussian_levels(samples: int) -> Deviations:
    """Quantiles of mean zero and deviation one, which stand in for the draws of a deterministic network."""
    levels = torch.special.ndtri((torch.arange(samples) + 0.5) / samples)
    return (levels / levels.std() if samples > 1 else levels).view(-1, 1, 1, 1)


def spread_of(deviations: Deviations) -> ByStep:
    """The root mean square of the ensemble's standard deviation. Masked points are NaN."""
    return (deviations.double().square().sum(0).nanmean(-1) / max(1, len(deviations) - 1)).sqrt().nan_to_num().float()


def above_rounding(deviations: Deviations, mean: Float[Tensor, "step channel point"]) -> Deviations:
    """Samples that are closer together than float32 can tell would claim that the forecast is exact."""
    least = ROUNDING * mean.nan_to_num().abs().amax((0, 2))[:, None]
    is_narrow = deviations.square().sum(0) < (len(deviations) - 1) * least.square()
    return torch.where(is_narrow, gaussian_levels(len(deviations)) * least, deviations)


def widened(deviations: Deviations, wanted: ByStep) -> Deviations:
    """Where the spread is below `wanted`, the missing variance is added evenly, since its place is not known."""
    missing = (wanted.double().square() - spread_of(deviations).double().square()).clamp(min=0)[..., None]
    if not missing.any():
        return deviations
    variance = deviations.double().var(0)
    directions = torch.where(variance > 0, deviations / variance.sqrt(), gaussian_levels(len(deviations)))
    return torch.where(missing > 0, directions * (variance + missing).sqrt(), deviations).float()
