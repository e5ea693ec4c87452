"""The scales that the operator takes from its training data."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeherd.data.dataset import Dataset
from pdeherd.models.operator.grid import SpectralGrid
from pdeherd.nn.masks import filled

Frames = Float[Tensor, "time channel *space"]
Pairs = Float[Tensor, "pair 2 channel *space"]
MOST_PAIRS, FEWEST_PAIRS, MOST_NUMBERS = 256, 4, 1 << 21
FEWEST_SYSTEMS, FEWEST_TRAJECTORIES = 8, 5
EMPTY_SHARE = 1e-9  # of the energy, in the modes that count as empty
CONSERVED = 1e-3  # of a field's typical change, which the change of its mean stays below
REPRODUCIBLE = 0.7  # the correlation between two halves of the data, from which a map counts as a property of the place


def sampled_pairs(dataset: Dataset) -> Pairs:
    """Consecutive frames from all over the dataset, in its order."""
    count = int(np.clip(MOST_NUMBERS // math.prod(dataset.frame_shape), FEWEST_PAIRS, MOST_PAIRS))
    rows, rng = np.linspace(0, len(dataset), count, endpoint=False).astype(int), np.random.default_rng(0)
    firsts = rng.integers(dataset.frames[rows] - 1)
    return torch.stack([torch.tensor(dataset.read(row)[at : at + 2]) for row, at in zip(rows, firsts, strict=True)])


def sampled_systems(dataset: Dataset, systems: int, trajectories: int, frames: int) -> list[list[Frames]]:
    """The first frames of a few trajectories of environments from all over the dataset. Large frames give fewer."""
    room = MOST_NUMBERS // (math.prod(dataset.frame_shape) * frames * FEWEST_SYSTEMS)
    trajectories, groups = int(np.clip(room, min(trajectories, FEWEST_TRAJECTORIES), trajectories)), dataset.groups
    count = min(len(groups), int(np.clip(FEWEST_SYSTEMS * room // trajectories, FEWEST_SYSTEMS, systems)))
    chosen = (groups[at * len(groups) // count][:trajectories] for at in range(count))
    return [[torch.tensor(dataset.read(int(row))[:frames]) for row in rows] for rows in chosen]


@dataclass(frozen=True)
class Statistics:
    """Of fields that have mean zero and deviation one."""

    change: float  # the root mean square, from one frame to the next
    roughness: float  # the change of the gradients, over the gradients
    typical_wavenumber: float  # of the change, in radians a point
    highest_wavenumber: float
    energy: Float[Tensor, " mode"]  # the share of each mode
    extent: Float[Tensor, " channel"]
    is_conserved: Bool[Tensor, " channel"]  # whether the field's mean over space never changes
    maps: Float[Tensor, "map *space"]  # the mean of each field and the size of the change; zero if places are alike
    frames: Float[Tensor, "frame channel *space"]  # with their masks filled

    @classmethod
    def of(cls, pairs: Pairs, grid: SpectralGrid) -> "Statistics":
        whole = filled(pairs.flatten(0, 1), grid.frame.periodic).view_as(pairs)
        size = grid.wavenumbers().norm(dim=0)
        energy, of_change = (
            grid.modes(part).abs().double().square().sum((0, 1)) + 1e-30
            for part in (whole[:, 1], whole.diff(dim=1)[:, 0])
        )
        lowest = float(size[size > 0].min())
        typical = max(lowest, float((of_change * size**2).sum() / of_change.sum()) ** 0.5)
        roughness = float((of_change * size**2).sum() / (energy * size**2).sum()) ** 0.5
        energy, order = energy / energy.sum(), size.argsort(descending=True)
        highest = float(size[order[energy[order].cumsum(0) >= EMPTY_SHARE]][0])
        change = float(pairs.diff(dim=1).square().nanmean().sqrt().nan_to_num().clamp(min=1e-6))
        values = whole.movedim(2, 0).flatten(1)
        extent = (values.amax(1) - values.amin(1)).clamp(min=1)
        changes = pairs.diff(dim=1).flatten(3)
        is_conserved = changes.nanmean(3).abs().amax((0, 1)) < CONSERVED * changes.square().nanmean((0, 1, 3)).sqrt()
        wavenumbers = typical, max(highest, 2 * typical)
        return cls(
            change, roughness, *wavenumbers, energy.float(), extent, is_conserved, _maps(whole), whole.flatten(0, 1)
        )


def _maps(pairs: Pairs) -> Float[Tensor, "map *space"]:
    def centred(part: Pairs) -> Float[Tensor, "map point"]:
        activity = part.diff(dim=1).square().mean((0, 1, 2)).sqrt()
        maps = torch.cat([part.mean((0, 1)), activity[None] / activity.mean().clamp(min=1e-12)]).flatten(1)
        return maps - maps.mean(1, keepdim=True)

    first, second = map(centred, pairs.chunk(2))
    agreement = torch.cosine_similarity(first, second)
    return (centred(pairs) * (agreement.max() > REPRODUCIBLE)).unflatten(1, pairs.shape[3:])
