"""Batches of point clouds, and the random sampling of points from trajectories."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Dataset, Points, Trajectory
from pdeherd.data.points import points_of

Coordinates = Float[Tensor, "row point axis"]
PointValues = Float[Tensor, "row point channel"]
POINTS_PER_PIECE = 1 << 13  # over all rows; the activations then stay in cache
SAMPLED_TRAJECTORIES, SAMPLED_POINTS = 256, 1 << 15


@dataclass(frozen=True)
class Cloud:
    """A batch of values at points. Padding has zero weight."""

    points: Coordinates
    values: PointValues
    weights: Float[Tensor, "row point"]  # they add up to one in each row

    @classmethod
    def of(cls, values: Float[Tensor, "row channel point"], points: Float[Tensor, "point axis"]) -> "Cloud":
        weights = values.new_full((len(values), len(points)), 1 / len(points))
        return cls(points.expand(len(values), -1, -1), values.mT, weights)

    def pieces(self) -> list["Cloud"]:
        size = max(256, POINTS_PER_PIECE // len(self.values))
        return [Cloud(*parts) for parts in zip(*(part.split(size, 1) for part in vars(self).values()), strict=True)]

    def misfit(self, guess: PointValues) -> Float[Tensor, " row"]:
        """The root mean square error."""
        return (((guess - self.values).square().mean(-1) * self.weights).sum(1) + 1e-12).sqrt()


@dataclass(frozen=True)
class Samples:
    """Points and values sampled across a dataset, from which a model takes its normalisation."""

    points: Float[Tensor, "point axis"]
    values: Float[Tensor, "point channel"]
    most_points: int  # in one trajectory

    @classmethod
    def of(cls, dataset: Dataset, seed: int) -> "Samples":
        rng, points, values, most = np.random.default_rng(seed), [], [], 0
        rows = np.sort(rng.permutation(len(dataset))[:SAMPLED_TRAJECTORIES])
        for trajectory in (dataset[row] for row in rows):
            flat = trajectory.values.reshape(*trajectory.values.shape[:2], -1)
            frames, _, count = flat.shape
            places = points_of(trajectory)
            extremes = [*places.argmin(0), *places.argmax(0)]
            chosen = np.concatenate([rng.permutation(count)[: SAMPLED_POINTS // len(rows)], extremes])
            points.append(places[chosen])
            values.append(flat[rng.integers(frames, size=len(chosen)), :, chosen])
            most = max(most, count)
        return cls(torch.from_numpy(np.concatenate(points)), torch.from_numpy(np.concatenate(values)), most)


class Drawn(NamedTuple):
    points: Points
    values: Float[np.ndarray, "time point channel"]
    weights: Float[np.ndarray, " point"]


def draw_points(trajectory: Trajectory, frames: slice, count: int, rng: np.random.Generator) -> Drawn:
    """Draw `count` distinct points. If there are fewer, the rest is padding with zero weight."""
    available = trajectory.values.shape[-1]
    chosen = np.resize(rng.choice(available, min(count, available), replace=False, shuffle=False), count)
    weights = (np.arange(count) < available).astype(np.float32)
    values = trajectory.values[frames][..., chosen].swapaxes(1, 2)
    return Drawn(points_of(trajectory)[chosen], values, weights / weights.sum())


def farthest_first(items: Tensor, count: int, apart: Callable[[Tensor, Tensor], Float[Tensor, " item"]]) -> Tensor:
    """Farthest point sampling: choose `count` items, each the furthest from those before it."""
    chosen, gaps = [], torch.full((len(items),), torch.inf)
    for _ in range(count):
        chosen.append(items[gaps.argmax()])
        gaps = gaps.minimum(apart(items, chosen[-1]))
    return torch.stack(chosen)


def stacked(rows: list[tuple[np.ndarray, ...]], names: tuple[str, ...]) -> dict[str, Tensor]:
    columns = zip(*rows, strict=True)
    return {name: torch.from_numpy(np.stack(column)) for name, column in zip(names, columns, strict=True)}
