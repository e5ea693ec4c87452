"""Estimating the size of the error bars, and how they vary from place to place, from a few validation rollouts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pdeherd.evaluation.metrics import ByStep, ratio

ByPoint = Float[np.ndarray, "step channel point"]
# None is one, since a forecast can also be wrong where it is flat.
GRADIENT_SHARES = (0.0, 0.3, 0.6, 0.8, 0.9, 0.95)


class Squares(NamedTuple):
    """Of one rollout, as means over the points. Both are zero where there is no truth."""

    system: int
    error: ByStep
    variance: ByStep


def _factor(rollouts: Sequence[Squares]) -> ByStep:
    return ratio(sum(each.error for each in rollouts), sum(each.variance for each in rollouts))


def variance_factor(validation: Sequence[Squares], training: Sequence[Squares] = ()) -> ByStep:
    """The mean squared error over the mean variance, up to the last step that a validation rollout reaches.

    A few validation systems give a noisy figure, so rollouts of training systems count too. They are left out if
    they err less than every validation system does, which is a sign of overfitting.
    """
    factor = _factor(validation)
    reached = 1 + np.flatnonzero(np.isfinite(factor).any(1)).max(initial=0)

    def relative(rollouts: Sequence[Squares]) -> float:
        return float(np.ma.masked_invalid(ratio(_factor(rollouts), factor)).mean() or 0)

    systems = {each.system for each in validation}
    least = min(relative([each for each in validation if each.system == system]) for system in systems)
    if training and relative(training) >= least:
        factor = _factor([*validation, *training])
    return np.nan_to_num(factor[:reached])


def gradient_dependence(errors: Sequence[ByPoint], gradients: Sequence[ByPoint]) -> tuple[list[float], list[float]]:
    """The s and the g of each channel in: variance ~ 1 - s + s gradient / g. Errors and gradients are squared.

    g is the mean gradient. s has the highest Gaussian likelihood, where each frame's variance has a free factor.
    """
    error = np.ma.masked_invalid(np.concatenate(errors))
    gradient = np.ma.array(np.concatenate(gradients), mask=error.mask)
    usual = gradient.mean((0, 2)).filled(0)
    usual[usual == 0] = 1

    def misfit(share: float) -> Float[np.ndarray, " channel"]:
        variance = 1 - share + share * gradient / usual[:, None]
        return (np.ma.log((error / variance).mean(2)) + np.ma.log(variance).mean(2)).sum(0).filled(0)

    best = np.argmin([misfit(share) for share in GRADIENT_SHARES], 0)
    return [GRADIENT_SHARES[at] for at in best], usual.tolist()
