"""Cutting trajectories into the pieces that the operator steps through."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.observation import Observation
from pdeherd.models.operator.grid import Fields
from pdeherd.models.operator.statistics import Frames

Transitions = Float[Tensor, "*row_transition_3_channel_space"]  # each is the previous frame, a frame and the next
FITTED_POINTS, FEWEST_TRANSITIONS, MOST_TRANSITIONS = 1 << 14, 4, 32  # what a forecast fits its code to
FORCED_TRANSITIONS = 9  # consecutive ones, over which forcing is told from the system's own change


def piece(values: Frames, first: int, steps: int) -> Frames:
    """Frame `first` and the `steps` after it, behind the frame before, which is NaN if there is none."""
    previous = values[first - 1 : first] if first else torch.full_like(values[:1], torch.nan)
    return torch.cat([previous, values[first : first + steps + 1]])


def consecutive(values: Frames, first: int, steps: int) -> Transitions:
    return piece(values, first, steps).unfold(0, 3, 1).movedim(-1, 1)


def showing_the_system(trajectories: Sequence[Observation]) -> list[Observation]:
    """Those of the examples and the history that a code is fitted to. Told parameters overrule the history's past."""
    return [each for each in trajectories[: -1 if trajectories[-1].parameters else None] if len(each.values) > 1]


def to_fit(trajectories: Sequence[Observation], points: int, is_forced: bool) -> Transitions:
    """Those that a code is fitted to: at even intervals, or else the first of the longest trajectory."""
    if is_forced:
        longest = max((each.values for each in trajectories), key=len)
        return consecutive(longest, 0, min(len(longest) - 1, FORCED_TRANSITIONS))
    every = [(own, first) for own in map(Observation.with_given, trajectories) for first in range(len(own) - 1)]
    count = min(len(every), int(np.clip(FITTED_POINTS // points, FEWEST_TRANSITIONS, MOST_TRANSITIONS)))
    return torch.stack([piece(*every[at], 1) for at in np.linspace(0, len(every), count, False).astype(int)])


def miss(guess: Fields, truth: Fields, start: Fields) -> Fields:
    """Zero wherever the truth or the start is masked."""
    return torch.where((truth + start).isnan(), 0, guess - truth)
