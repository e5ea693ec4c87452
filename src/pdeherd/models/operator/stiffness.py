"""How short the substeps of a forecast have to be."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pdeherd.models.operator.network import Codes, Frames, Given, Operator

NOISE, STEPS = 1e-4, 3
REFINEMENTS = (1, 2, 4, 8)
SATURATED = 100.0  # a growth that may have been cut short by the bounds, so that two such cannot be compared
HARMLESS_GROWTH, UNSTABLE = 1.0, 3.0  # the latter is the factor by which shorter substeps must lower the growth


@torch.no_grad()
def stable_refinement(
    operator: Operator, start: Frames, codes: Codes, given: Given | None = None
) -> Int[Tensor, " row"]:
    """What to multiply the substeps by, so that faint noise grows only as fast as the learnt equation makes it grow.

    A system that is stiffer than those of the training data needs more substeps than they did.
    """
    noise = NOISE * torch.randn(start.shape[1:], generator=torch.Generator().manual_seed(0)).to(start)
    pair = torch.cat([start, start + noise])

    held = None if given is None else torch.cat([given[:, :1]] * 2).expand(-1, STEPS + 1, *given.shape[2:])

    def growth(finer: int) -> Float[Tensor, " row"]:
        plain, noisy = operator(pair * torch.nan, pair, codes.repeat(2, 1), STEPS, finer, given=held).chunk(2)
        return ((noisy - plain).flatten(2).norm(dim=2).amax(1) / noise.norm()).cpu()

    first, plain = growth(1), torch.ones(len(start), dtype=torch.long)
    if (is_stable := first < HARMLESS_GROWTH).all():
        return plain
    second = growth(2)
    if (is_stable := is_stable | (first < (UNSTABLE * second).clamp(max=SATURATED))).all():
        return plain
    growths = torch.stack([first, second, *map(growth, REFINEMENTS[2:])])
    is_too_fast = growths > UNSTABLE * growths[-1].clamp(min=HARMLESS_GROWTH)
    return torch.where(is_stable, plain, torch.tensor(REFINEMENTS)[is_too_fast.int().argmin(0)])
