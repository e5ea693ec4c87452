"""Inverse design: gradient steps on a shape, through a surrogate."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.aero.forces import Wall
from pdeherd.aero.training_range import mirrored, thickness
from pdeherd.runtime.console import progress

START_WEIGHT, LEARNING_RATE = 0.9, 0.15


def optimise(
    start: Wall,
    known: Float[Tensor, "shape point 2"],
    merit: Callable[[Wall], Tensor],
    least_thickness: float,
    steps: int,
) -> Wall:
    """Find the convex combination of the start and the known shapes that has the highest merit.

    Such a shape never crosses itself, and stays near the training data, where the surrogate's errors are small.
    """
    shapes = torch.cat([start[None], known])
    weights = torch.tensor([START_WEIGHT, *[(1 - START_WEIGHT) / len(known)] * len(known)])
    logits = weights.log().to(start).requires_grad_()
    optimizer = torch.optim.Adam([logits], LEARNING_RATE)

    def thick_enough(wall: Wall) -> Wall:
        middle = (wall + mirrored(wall)) / 2
        return middle + (wall - middle) * (least_thickness / thickness(wall)).clamp(min=1)

    best = thick_enough(start)
    most = merit(best).item()
    with progress("Designing") as show, torch.enable_grad():
        for step in range(steps):
            score = merit(wall := thick_enough(torch.tensordot(logits.softmax(0), shapes, 1)))
            if score.item() > most:
                best, most = wall.detach(), score.item()
            (logits.grad,) = torch.autograd.grad(-score, logits)
            optimizer.step()
            show(step + 1, steps, f"{most:.4g}")
    return best
