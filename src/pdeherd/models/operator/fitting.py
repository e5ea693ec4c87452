"""Fitting a system's code to frames of it."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.operator.network import Codes

Misses = Callable[[Float[Tensor, "row trial code"]], Float[Tensor, "row trial group number"]]
ITERATIONS, TOLERANCE = 4, 0.01  # the latter in the cost, for rounding
FIRST_TRIALS, DIFFERENCE = 1.2, 0.02  # deviations of the known codes
PARTS = 32  # of the misses, which count as independent
EVIDENCE = 30.0  # the independent numbers that the frames count as, since a model's misses are far from independent


def _noise(misses: Float[Tensor, "row trial group number"]) -> Float[Tensor, "row trial group"]:
    """The variance of one independent number of each group."""
    return (misses.square().sum(-1) * misses.shape[2] / EVIDENCE).nan_to_num(torch.inf).clamp(min=1e-30)


def _cost(
    misses: Float[Tensor, "row trial group number"], z: Float[Tensor, "#row trial code"]
) -> Float[Tensor, "row trial"]:
    return EVIDENCE * _noise(misses).log().mean(-1) + z.square().sum(-1)


def _slopes(
    found: Float[Tensor, "row trial group number"],
) -> tuple[Float[Tensor, "row 1 number"], Float[Tensor, "row code number"]]:
    """The first trial's misses over their noise, and their slopes towards the other trials."""
    weighted = (found * _noise(found[:, :1]).rsqrt()[..., None]).flatten(2)
    return weighted[:, :1], (weighted[:, 1:] - weighted[:, :1]) / DIFFERENCE


@torch.no_grad()
def deviations_at(misses: Misses, best: Float[Tensor, " code"]) -> Float[Tensor, " code"]:
    """Of one row's fit, by the sandwich estimator: from how much parts of the misses disagree about it.

    Where the frames say nothing, they are one.
    """
    eye = torch.eye(len(best), device=best.device)
    miss, slopes = (
        each[0].double() for each in _slopes(misses(best + DIFFERENCE * torch.cat([0 * eye[:1], eye])[None]))
    )
    pulls = torch.stack([part.sum(1) for part in (slopes * miss).tensor_split(PARTS, 1)], 1)
    inverse = torch.linalg.inv(slopes @ slopes.T + eye)
    return (inverse @ (pulls @ pulls.T + eye) @ inverse).diagonal().sqrt().float()


@torch.no_grad()
def fitted_codes(misses: Misses, known: Float[Tensor, "system code"], rows: int, known_starts: int = 0) -> Codes:
    """Gauss-Newton steps on |z|^2 + EVIDENCE times the mean over the groups of log |misses|^2.

    Each group of misses has a noise of its own, whose size is not known. z is the code in deviations of the `known`
    ones from their mean. So the code stays at that mean in any direction of which the frames say nothing, or in which
    the known systems do not differ. The search starts from the best of the mean and of `known_starts` known codes,
    or else of a few around the mean. Slopes are taken by differences, and a step that raises the cost is halved.
    """
    mean, eye = known.mean(0), torch.eye(known.shape[1], device=known.device)
    variances, directions = torch.linalg.eigh((known - mean).T @ (known - mean) / len(known))
    axes = (directions * variances.clamp(min=0).sqrt()).T
    if not axes.any():
        return mean.expand(rows, -1)
    offsets, around = DIFFERENCE * torch.cat([0 * eye[:1], eye]), FIRST_TRIALS * torch.cat([eye, -eye])
    if known_starts:  # at even intervals along the direction in which they differ most
        own = (known - mean) @ torch.linalg.pinv(axes, rtol=1e-4)
        around = own[own[:, -1].argsort()[torch.linspace(0, len(own) - 1, min(known_starts, len(own))).long()]]
    starts = torch.cat([0 * eye[:1], around])[None]
    least, at = _cost(misses((mean + starts @ axes).expand(rows, -1, -1)), starts).min(1)
    best = z = starts[0, at]
    for _ in range(ITERATIONS):
        found = misses(mean + (z[:, None] + offsets) @ axes)
        cost = _cost(found[:, :1], z[:, None])[:, 0]
        is_better = (cost < least + TOLERANCE)[:, None]
        best, least = torch.where(is_better, z, best), least.minimum(cost)
        miss, slopes = _slopes(found)
        gram = slopes @ slopes.mT
        prior = 1 + 1e-6 * gram.amax((1, 2))[:, None]
        step = torch.linalg.solve(gram + prior[..., None] * eye, (slopes * miss).sum(-1) + prior * z)
        z = torch.where(is_better, z - step, (z + best) / 2)
    is_better = _cost(misses(mean + z[:, None] @ axes), z[:, None]) < least[:, None] + TOLERANCE
    return mean + torch.where(is_better, z, best) @ axes
