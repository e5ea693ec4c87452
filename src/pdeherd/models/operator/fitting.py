"""Fitting a system's code to frames of it."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.operator.network import Codes

Misses = Callable[[Float[Tensor, "row trial code"]], Float[Tensor, "row trial number"]]
DIFFERENCE = 0.03
EVIDENCE = 30.0  # the independent numbers that the frames count as, since a model's misses are far from independent


def solved(matrices: Float[Tensor, "row n n"], right: Float[Tensor, "row n"]) -> Float[Tensor, "row n"]:
    """Gauss-Jordan elimination for positive definite matrices. Unlike torch's solver, it never waits for a GPU."""
    table = torch.cat([matrices, right[..., None]], -1)
    for at, unit in enumerate(torch.eye(right.shape[1], device=right.device)):
        pivot_row = table[:, at, None] / table[:, at, at, None, None]
        table = table - (table[:, :, at] - unit)[..., None] * pivot_row
    return table[..., -1]


@torch.no_grad()
def fitted_codes(misses: Misses, mean: Codes, iterations: int) -> Codes:
    """Gauss-Newton steps on EVIDENCE log |misses|^2 + |code - mean|^2, with slopes by differences.

    The second term keeps the code at the mean in directions of which the frames say nothing.
    """
    codes, eye = mean, torch.eye(mean.shape[1], device=mean.device)
    offsets = torch.cat([0 * eye[:1], DIFFERENCE * eye])
    for _ in range(iterations):
        miss, nearby = misses(codes[:, None] + offsets).split([1, len(eye)], 1)
        slopes = (nearby - miss) / DIFFERENCE
        gram = slopes @ slopes.mT
        prior = miss.square().sum(-1) / EVIDENCE + 1e-6 * gram.amax((1, 2))[:, None] + 1e-20
        codes = codes - solved(gram + prior[..., None] * eye, (slopes * miss).sum(-1) + prior * (codes - mean))
    return codes
