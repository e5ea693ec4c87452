"""Accuracy and calibration of forecasts, in float64. Points where the truth is NaN do not count."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Values

Ensemble = Float[Tensor, "case sample *rest"]
Truth = Float[Tensor, "case *rest"]
ByStep = Float[np.ndarray, "step channel"]
LEVELS = torch.linspace(0, 1, 100, dtype=torch.float64)
ENSEMBLE_SCORES = ("relative_l2", "crps", "rmsce", "spread_over_error", "coverage_3_sigma")


def ratio(above: Any, below: Any) -> Any:
    """NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def finite(value: Any) -> float | None:
    """None in place of NaN and infinity, which JSON lacks."""
    return float(value) if value is not None and math.isfinite(value) else None


def mean_of(values: Iterable[float | None]) -> float | None:
    """Values that are None or NaN are left out. An infinite one makes the mean infinite, which is returned as None."""
    defined = [value for value in values if value is not None and not math.isnan(value)]
    return finite(np.mean(defined)) if defined else None


@dataclass(frozen=True)
class Errors:
    """Of one rollout. Those of a failed forecast are infinite, and those of a missing one are NaN."""

    squares: ByStep  # of the error, summed over the points
    true_squares: ByStep
    points: ByStep
    variance: Float[np.ndarray, " channel"]  # of the truth, over all steps and points

    @classmethod
    def of_each(cls, guesses: Iterable[Values | None], truth: Values) -> list["Errors"]:
        true = truth.reshape(*truth.shape[:2], -1).astype(np.float64)
        is_masked = np.isnan(true)
        points, true[is_masked] = true.shape[2] - is_masked.sum(2), 0

        def squares(guess: np.ndarray) -> ByStep:
            miss = guess - true
            miss[is_masked] = 0
            return np.einsum("scp,scp->sc", miss, miss)

        def errors(guess: Values | None) -> ByStep:
            if guess is None:
                return np.full(points.shape, np.nan)
            found = squares(guess.reshape(*guess.shape[:2], -1))
            return found if np.isfinite(found).all() else np.full(points.shape, np.inf)

        variance = ratio(squares(ratio(true.sum((0, 2)), points.sum(0))[:, None]).sum(0), points.sum(0))
        size = squares(np.zeros(1))
        return [cls(errors(guess), size, points, variance) for guess in guesses]

    @property
    def has_failed(self) -> bool:
        return bool(np.isinf(self.squares).any())

    @property
    def is_missing(self) -> bool:
        return bool(np.isnan(self.squares).all())

    def relative_l2(self, steps: slice = slice(None)) -> float:
        return float(np.sqrt(ratio(self.squares[steps].sum(), self.true_squares[steps].sum())))

    def mse(self, steps: slice = slice(None)) -> float:
        return float(ratio(self.squares[steps].sum(), self.points[steps].sum()))

    def by_step(self) -> Float[np.ndarray, " step"]:
        return np.sqrt(ratio(self.squares.sum(1), self.true_squares.sum(1)))


def by_field(fields: Sequence[str], errors: Sequence[Errors]) -> dict[str, float | None]:
    """Unlike relative L2, this is flattered neither by an offset nor by a larger field beside a small one."""
    shape = len(errors), len(fields)
    squares = np.reshape([ratio(each.squares.sum(0), each.points.sum(0)) for each in errors], shape)
    variance = np.where(np.isnan(squares), 0, np.reshape([each.variance for each in errors], shape))
    return dict(zip(fields, map(finite, np.sqrt(ratio(np.nansum(squares, 0), variance.sum(0)))), strict=True))


def mean_by_step(lines: Sequence[Float[np.ndarray, " step"]], steps: int) -> list[float | None]:
    """Over the rollouts that reach each step."""
    table = np.full((len(lines), steps), np.nan)
    for row, line in zip(table, lines, strict=True):
        row[: len(line)] = line
    return [*map(finite, ratio(np.nansum(table, 0), (~np.isnan(table)).sum(0)))]


def spatial_means(values: Values, truth: Values) -> ByStep:
    counts = ~np.isnan(truth).reshape(*truth.shape[:2], -1)
    return ratio(np.where(counts, values.reshape(counts.shape), 0).sum(2, np.float64), counts.sum(2))


def correlation(guess: Values, truth: Values) -> Float[np.ndarray, " step"]:
    """Pearson's, over all fields and points of each step."""
    counts = ~np.isnan(truth).reshape(len(truth), -1)
    first, second = (np.where(counts, part.reshape(counts.shape), 0).astype(np.float64) for part in (guess, truth))
    first, second = (counts * (part - ratio(part.sum(1), counts.sum(1))[:, None]) for part in (first, second))
    return ratio((first * second).sum(1), np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1))


def crps(samples: Ensemble, truth: Truth) -> Truth:
    """The continuous ranked probability score of each point, without bias from the ensemble's size."""
    count = samples.shape[1]
    ranks = 2 * torch.arange(count, dtype=samples.dtype) - count + 1
    spread = (samples - truth[:, None]).movedim(1, -1).sort().values @ ranks / (count * (count - 1))
    return (samples - truth[:, None]).abs().mean(1) - spread


def calibration_sums(samples: Ensemble | np.ndarray, truth: Truth | np.ndarray) -> dict[str, Tensor]:
    """Sums over points, which add across batches and ranks. Samples that are not finite miss at every level."""
    counts = ~torch.as_tensor(truth).isnan()
    drawn, true = torch.as_tensor(samples).movedim(1, -1)[counts].double(), torch.as_tensor(truth)[counts].double()
    miss, deviation = (drawn.mean(1) - true).abs(), drawn.std(1)
    # The level of the narrowest central Gaussian interval that holds the truth.
    needed = torch.erf(torch.where(miss == 0, 0, miss / deviation) / 2**0.5).nan_to_num(1.0)
    return {
        "points": torch.tensor(len(true)),
        "crps": crps(drawn, true).sum(),
        "variance": deviation.square().sum(),
        "squared_error": miss.square().sum(),
        "within_three": (miss <= 3 * deviation).sum(),
        "within_level": torch.bucketize(needed, LEVELS).bincount(minlength=len(LEVELS)).cumsum(0),
    }


def calibration(parts: list[dict[str, Tensor]]) -> dict[str, float]:
    """The scores of ensembles, from their `calibration_sums`."""
    total = {name: torch.stack([part[name] for part in parts]).sum(0).double() for name in parts[0]}
    figures = {
        "crps": total["crps"] / total["points"],
        "rmsce": (total["within_level"] / total["points"] - LEVELS).square().mean().sqrt(),
        "spread_over_error": (total["variance"] / total["squared_error"].clamp(min=1e-300)).sqrt(),
        "coverage_3_sigma": total["within_three"] / total["points"],
    }
    return {name: value.item() for name, value in figures.items()}
