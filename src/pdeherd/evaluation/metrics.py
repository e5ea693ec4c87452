"""Accuracy and calibration of forecasts."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

Ensemble = Float[Tensor, "case sample *rest"]
Truth = Float[Tensor, "case *rest"]
LEVELS = torch.linspace(0, 1, 100, dtype=torch.float64)


def field_squares(guess: Float[Tensor, "*lead time channel point"], truth: Tensor) -> Float[Tensor, "*lead 2 channel"]:
    """The mean square of each field's error, and of its departure from its own mean."""
    miss, truth = (guess - truth).double(), truth.double()
    return torch.stack([miss.square().mean((-3, -1)), truth.var((-3, -1), correction=0)], -2)


def by_field(fields: Sequence[str], squares: Float[Tensor, "case 2 channel"]) -> dict[str, float | None]:
    """Unlike relative L2, this is flattered neither by an offset nor by a larger field beside a small one."""
    error, variation = squares.sum(0).sqrt()
    return {name: finite_mean(ratio[None]) for name, ratio in zip(fields, error / variation, strict=True)}


def finite_mean(values: Tensor) -> float | None:
    """A truth of zeros has no relative error, and is left out."""
    mean = values.double()[~values.isinf()].mean()
    return mean.item() if mean.isfinite() else None


def correlation(guess: Float[Tensor, "step *rest"], truth: Float[Tensor, "step *rest"]) -> Float[Tensor, " step"]:
    first, second = (part.flatten(1).double() for part in (guess, truth))
    return torch.cosine_similarity(first - first.mean(1, True), second - second.mean(1, True), eps=1e-150)


def crps(samples: Ensemble, truth: Truth) -> Truth:
    """The continuous ranked probability score of each point, without bias from the ensemble's size."""
    count = samples.shape[1]
    ranks = 2 * torch.arange(count, dtype=samples.dtype) - count + 1
    spread = (samples - truth[:, None]).movedim(1, -1).sort().values @ ranks / (count * (count - 1))
    return (samples - truth[:, None]).abs().mean(1) - spread


def calibration_sums(samples: Ensemble, truth: Truth) -> dict[str, Tensor]:
    """Sums over points, which add across batches and ranks."""
    samples, truth = samples.double(), truth.double()
    miss, deviation = (samples.mean(1) - truth).abs(), samples.std(1)
    # The level of the narrowest central Gaussian interval that holds the truth.
    needed = torch.erf((miss / deviation).nan_to_num(0.0) / 2**0.5)
    return {
        "points": torch.tensor(truth.numel()),
        "crps": crps(samples, truth).sum(),
        "variance": deviation.square().sum(),
        "squared_error": miss.square().sum(),
        "within_three": (miss <= 3 * deviation).sum(),
        "within_level": torch.bucketize(needed.flatten(), LEVELS).bincount(minlength=len(LEVELS)).cumsum(0),
    }


def calibration(parts: list[dict[str, Tensor]]) -> dict[str, float]:
    total = {name: torch.stack([part[name] for part in parts]).sum(0).double() for name in parts[0]}
    figures = {
        "crps": total["crps"] / total["points"],
        "rmsce": (total["within_level"] / total["points"] - LEVELS).square().mean().sqrt(),
        "spread_over_error": (total["variance"] / total["squared_error"].clamp(min=1e-300)).sqrt(),
        "coverage_3_sigma": total["within_three"] / total["points"],
    }
    return {name: value.item() for name, value in figures.items()}
