"""The one dataset type: trajectories of named fields on a grid, grouped into environments, read lazily."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from pdeherd.errors import PdeherdError

Values = Float[np.ndarray, "time channel *space"]


@dataclass(frozen=True)
class Trajectory:
    values: Values
    environment: int


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    fields: tuple[str, ...]
    grid: tuple[int, ...]
    periodic: bool
    environment: Int[np.ndarray, " trajectory"]
    frames: Int[np.ndarray, " trajectory"]
    read: Callable[[int], Values]
    layout: str = "arrays"  # how the file was understood

    def __len__(self) -> int:
        return len(self.environment)

    def __getitem__(self, index: int) -> Trajectory:
        index = range(len(self))[index]
        return Trajectory(self.read(index), int(self.environment[index]))

    def __repr__(self) -> str:
        frames = " to ".join(str(count) for count in sorted({self.frames.min(), self.frames.max()}))
        return (
            f"{self.name}: {len(self)} trajectories in {len(self.groups)} environments, {frames} frames of "
            f"{', '.join(self.fields)} on {'x'.join(map(str, self.grid))} points, "
            f"{'periodic' if self.periodic else 'not periodic'}"
        )

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return len(self.fields), *self.grid

    @cached_property
    def groups(self) -> list[Int[np.ndarray, " member"]]:
        return group_rows(self.environment)

    def select(self, rows: Sequence[int] | np.ndarray) -> "Dataset":
        chosen = np.asarray(rows)
        return replace(
            self,
            environment=self.environment[chosen],
            frames=self.frames[chosen],
            read=lambda index: self.read(int(chosen[index])),
        )


def group_rows(environment: Int[np.ndarray, " trajectory"]) -> list[Int[np.ndarray, " member"]]:
    """The trajectories of each environment."""
    order = np.argsort(environment, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(environment[order])) + 1)


def concatenate(name: str, parts: Sequence[Dataset]) -> Dataset:
    """Join datasets, keeping their environment numbers."""
    first = parts[0]
    for part in parts:
        require_same_frames(first, part)
    starts = np.cumsum([0, *map(len, parts)])

    def read(index: int) -> Values:
        part = int(np.searchsorted(starts, index, side="right")) - 1
        return parts[part].read(index - int(starts[part]))

    environment = np.concatenate([part.environment for part in parts])
    frames = np.concatenate([part.frames for part in parts])
    return replace(first, name=name, environment=environment, frames=frames, read=read)


def require_same_frames(first: Dataset, other: Dataset) -> None:
    if other.frame_shape != first.frame_shape:
        raise PdeherdError(
            f"Frames are [channel, *space] = {list(first.frame_shape)} in {first.name} but "
            f"{list(other.frame_shape)} in {other.name}. Use files with the same fields on the same grid."
        )
