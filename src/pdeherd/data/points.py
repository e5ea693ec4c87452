"""Turns a dataset on a grid into one on points, and subsamples its points."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Dataset, Points, Trajectory
from pdeherd.runtime.errors import PdeherdError


@lru_cache(8)
def grid_points(grid: tuple[int, ...]) -> Points:
    """Point i of n lies at i / n."""
    return (np.indices(grid).reshape(len(grid), -1).T / np.array(grid)).astype(np.float32)


def points_of(trajectory: Trajectory) -> Points:
    return grid_points(trajectory.values.shape[2:]) if trajectory.points is None else trajectory.points


def as_points(dataset: Dataset, observed: float = 1.0, seed: int = 0) -> Dataset:
    """Flatten the grid. A point that is masked in any frame or field of a trajectory is left out of it.

    Each trajectory then keeps a random fraction `observed` of its points, the same in all frames.
    """
    all_points = dataset.points or (lambda row: grid_points(dataset.grid))

    @lru_cache(int(dataset.masked))  # with a mask, `points` needs the values that `read` has just loaded
    def all_values(row: int) -> Float[np.ndarray, "time channel point"]:
        return (values := dataset.read(row)).reshape(*values.shape[:2], -1)

    def kept(row: int, count: int) -> np.ndarray | slice:
        if observed == 1 and not dataset.masked:
            return slice(None)
        known = np.flatnonzero(~np.isnan(all_values(row)).any((0, 1))) if dataset.masked else np.arange(count)
        if not len(known):
            raise PdeherdError(
                f"No point of {dataset.name_of(row)} has values in all its frames and fields. Use a recipe for grids."
            )
        order = np.random.default_rng([seed, 5, row]).permutation(known)
        return np.sort(order[: max(1, round(observed * len(known)))])

    def read(row: int) -> Float[np.ndarray, "time channel point"]:
        return (values := all_values(row))[..., kept(row, values.shape[-1])]

    def points(row: int) -> Points:
        return (places := all_points(row))[kept(row, len(places))]

    return replace(dataset, grid=(), periodic=(), read=read, points=points, masked=False)
