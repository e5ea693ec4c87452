"""Estimating the size of the error bars, and how they vary from place to place, from a few validation rollouts."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from pdeherd.evaluation.metrics import ratio

ByRollout = Float[np.ndarray, "rollout step channel"]
ByPoint = Float[np.ndarray, "step channel point"]
# None is one, since a forecast can also be wrong where it is flat.
GRADIENT_SHARES = (0.0, 0.3, 0.6, 0.8, 0.9, 0.95)


def variance_factor(
    errors: ByRollout, variances: ByRollout, systems: Int[np.ndarray, " rollout"] | None = None
) -> Float[np.ndarray, "step channel"]:
    """The mean squared error over the mean variance, up to the last step that a rollout reaches.

    A few rollouts make most of the squared error, so a small sample usually has too little. With `systems`, the
    factor is raised by its standard error over the rollouts or over their systems, whichever is larger.
    """
    reached = 1 + np.flatnonzero(variances.any((0, 2))).max(initial=0)
    errors, variances = errors[:, :reached], variances[:, :reached]
    total = variances.sum(0)
    factor = np.nan_to_num(ratio(errors.sum(0), total))
    if systems is None:
        return factor
    residuals = errors - factor * variances
    by_system = np.stack([residuals[systems == system].sum(0) for system in np.unique(systems)])
    of_sum = [np.square(each).sum(0) * len(each) / max(1, len(each) - 1) for each in (residuals, by_system)]
    return factor + np.nan_to_num(ratio(np.sqrt(np.maximum(*of_sum)), total))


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
