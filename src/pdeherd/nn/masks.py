"""Fields that are NaN where they are masked."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

Frames = Float[Tensor, "frame channel *space"]
SWEEPS = 4  # of smoothing, on each grid


def filled(frames: Frames, periodic: Sequence[bool]) -> Frames:
    """With a smooth continuation of each field in place of its NaN. A field that is all NaN becomes zero.

    The holes are filled on a grid of half the size first, and then relaxed towards a solution of Laplace's equation.
    Shapes are static and nothing waits for the device.
    """
    grid, is_known = frames.shape[2:], ~frames.isnan()
    known = torch.where(is_known, frames, 0)
    if max(grid) == 1:
        return known
    half = [(points + 1) // 2 for points in grid]
    total, share = (F.interpolate(part, half, mode="area") for part in (known, is_known.to(known)))
    coarse = filled(torch.where(share > 0, total / share.clamp(min=1e-6), torch.nan), periodic)
    guess = F.interpolate(coarse, grid, mode=("linear", "bilinear", "trilinear")[len(grid) - 1])
    guess = torch.where(is_known, known, guess)
    for _ in range(SWEEPS):
        for axis, closes in enumerate(periodic, 2):
            guess = blurred(guess, axis, closes)
        guess = torch.where(is_known, known, guess)
    return guess


def blurred(frames: Frames, axis: int, periodic: bool) -> Frames:
    """The mean of each point and its two neighbours along one axis."""
    first, last = frames.narrow(axis, 0, 1), frames.narrow(axis, -1, 1)
    padded = torch.cat([last, frames, first] if periodic else [first, frames, last], axis)
    return (padded.narrow(axis, 0, frames.shape[axis]) + frames + padded.narrow(axis, 2, frames.shape[axis])) / 3
