"""Fitting a system's code to frames of it."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.operator.network import Codes

Misses = Callable[[Float[Tensor, "row trial code"]], Float[Tensor, "row trial number"]]
ITERATIONS = 4
FIRST_TRIALS, DIFFERENCE = 1.2, 0.02  # deviations of the known codes
EVIDENCE = 30.0  # the independent numbers that the frames count as, since a model's misses are far from independent


@torch.no_grad()
def fitted_codes(misses: Misses, known: Float[Tensor, "system code"], rows: int) -> Codes:
    """Gauss-Newton steps on EVIDENCE log |misses|^2 + |z|^2, with slopes by differences.

    z is the code in deviations of the `known` ones from their mean. So the code stays at that mean in any direction
    of which the frames say nothing, or in which the known systems do not differ.
    """
    mean, eye = known.mean(0), torch.eye(known.shape[1], device=known.device)
    variances, directions = torch.linalg.eigh((known - mean).T @ (known - mean) / len(known))
    axes = (directions * variances.clamp(min=0).sqrt()).T
    starts, offsets = FIRST_TRIALS * torch.cat([0 * eye[:1], eye, -eye]), DIFFERENCE * torch.cat([0 * eye[:1], eye])
    z = starts[misses((mean + starts @ axes).expand(rows, -1, -1)).square().sum(-1).argmin(1)]
    for _ in range(ITERATIONS):
        miss, nearby = misses(mean + (z[:, None] + offsets) @ axes).split([1, len(eye)], 1)
        slopes = (nearby - miss) / DIFFERENCE
        gram = slopes @ slopes.mT
        prior = miss.square().sum(-1) / EVIDENCE + 1e-6 * gram.amax((1, 2))[:, None] + 1e-20
        z = z - torch.linalg.solve(gram + prior[..., None] * eye, (slopes * miss).sum(-1) + prior * z)
    return mean + z @ axes
