"""Any dataset as values at points."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Dataset, Points, Trajectory


@lru_cache(8)
def grid_points(grid: tuple[int, ...]) -> Points:
    """Point i of n lies at i / n."""
    return (np.indices(grid).reshape(len(grid), -1).T / np.array(grid)).astype(np.float32)


def points_of(trajectory: Trajectory) -> Points:
    return grid_points(trajectory.values.shape[2:]) if trajectory.points is None else trajectory.points


def as_points(dataset: Dataset, observed: float = 1.0, seed: int = 0) -> Dataset:
    """A grid becomes its points. Each trajectory shows a share `observed` of its points, the same in all frames."""
    all_points = dataset.points or (lambda row: grid_points(dataset.grid))

    def shown(row: int, count: int) -> np.ndarray | slice:
        if observed == 1:
            return slice(None)
        return np.sort(np.random.default_rng([seed, 5, row]).permutation(count)[: max(1, round(observed * count))])

    def read(row: int) -> Float[np.ndarray, "time channel point"]:
        values = dataset.read(row)
        values = values.reshape(*values.shape[:2], -1)
        return values[..., shown(row, values.shape[-1])]

    def points(row: int) -> Points:
        return (places := all_points(row))[shown(row, len(places))]

    return replace(dataset, grid=(), periodic=False, read=read, points=points)
