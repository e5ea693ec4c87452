"""The scales that the operator takes from its training data."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Dataset
from pdeherd.models.operator.grid import SpectralGrid
from pdeherd.nn.masks import filled

Pairs = Float[Tensor, "pair 2 channel *space"]
MOST_PAIRS, FEWEST_PAIRS, MOST_NUMBERS = 256, 4, 1 << 21
EMPTY_SHARE = 1e-9  # of the energy, in the modes that count as empty
REPRODUCIBLE = 0.7  # the correlation between two halves of the data, from which a map counts as a property of the place


def sampled_pairs(dataset: Dataset) -> Pairs:
    """Consecutive frames from all over the dataset, in its order."""
    count = int(np.clip(MOST_NUMBERS // math.prod(dataset.frame_shape), FEWEST_PAIRS, MOST_PAIRS))
    rows, rng = np.linspace(0, len(dataset), count, endpoint=False).astype(int), np.random.default_rng(0)
    firsts = rng.integers(dataset.frames[rows] - 1)
    return torch.stack([torch.tensor(dataset.read(row)[at : at + 2]) for row, at in zip(rows, firsts, strict=True)])


@dataclass(frozen=True)
class Statistics:
    """Of fields that have mean zero and deviation one."""

    change: float  # the root mean square, from one frame to the next
    typical_wavenumber: float  # of that change, in radians a point
    highest_wavenumber: float
    extent: Float[Tensor, " channel"]
    maps: Float[Tensor, "map *space"]  # the mean of each field and the size of the change; zero if places are alike

    @classmethod
    def of(cls, pairs: Pairs, grid: SpectralGrid) -> "Statistics":
        whole = filled(pairs.flatten(0, 1), grid.frame.periodic).view_as(pairs)
        size, order = grid.wavenumbers().norm(dim=0).sort()
        energy, of_change = (
            grid.modes(part).abs().double().square().sum((0, 1))[order] + 1e-30
            for part in (whole[:, 1], whole.diff(dim=1)[:, 0])
        )
        lowest = float(size[size > 0][0])
        typical = max(lowest, float((of_change * size**2).sum() / of_change.sum()) ** 0.5)
        highest = float(size[energy.flip(0).cumsum(0).flip(0) >= EMPTY_SHARE * energy.sum()][-1])
        change = float(pairs.diff(dim=1).square().nanmean().sqrt().nan_to_num().clamp(min=1e-6))
        values = whole.movedim(2, 0).flatten(1)
        extent = (values.amax(1) - values.amin(1)).clamp(min=1)
        return cls(change, typical, max(highest, 2 * typical), extent, _maps(whole))


def _maps(pairs: Pairs) -> Float[Tensor, "map *space"]:
    def centred(part: Pairs) -> Float[Tensor, "map point"]:
        activity = part.diff(dim=1).square().mean((0, 1, 2)).sqrt()
        maps = torch.cat([part.mean((0, 1)), activity[None] / activity.mean().clamp(min=1e-12)]).flatten(1)
        return maps - maps.mean(1, keepdim=True)

    agreement = torch.cosine_similarity(*map(centred, pairs.chunk(2)))
    return (centred(pairs) * (agreement.max() > REPRODUCIBLE)).unflatten(1, pairs.shape[3:])
