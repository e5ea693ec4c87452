"""How short the substeps of a forecast have to be."""

import torch

from pdeherd.models.operator.network import Codes, Frames, Operator

NOISE, STEPS = 1e-4, 3
MOST_REFINEMENT = 8
SATURATED = 100.0  # a growth that may have been cut short by the bounds, so that two such cannot be compared
HARMLESS_GROWTH, UNSTABLE = 1.0, 3.0  # the latter is the factor by which shorter substeps must lower the growth


@torch.no_grad()
def stable_refinement(operator: Operator, start: Frames, codes: Codes) -> int:
    """What to multiply the substeps by, so that faint noise grows only as fast as the learnt equation makes it grow.

    A system that is stiffer than those of the training data needs more substeps than they did.
    """
    noise = NOISE * torch.randn(start.shape[1:], generator=torch.Generator().manual_seed(0)).to(start)
    pair = torch.cat([start, start + noise])

    def growth(finer: int) -> float:
        plain, noisy = operator(pair * torch.nan, pair, codes.repeat(2, 1), STEPS, finer).chunk(2)
        return float((noisy - plain).flatten(2).norm(dim=2).max() / noise.norm())

    if (first := growth(1)) < HARMLESS_GROWTH:
        return 1
    growths = {1: first, 2: growth(2)}
    if first < UNSTABLE * growths[2] and first < SATURATED:
        return 1
    growths |= {finer: growth(finer) for finer in (4, MOST_REFINEMENT)}
    allowed = UNSTABLE * max(growths[MOST_REFINEMENT], HARMLESS_GROWTH)
    return next(finer for finer, each in growths.items() if not each > allowed)
