"""The one dataset type: trajectories of named fields on a grid or on points, in environments, read lazily."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from jaxtyping import Float, Int

from pdeherd.runtime.errors import PdeherdError

Values = Float[np.ndarray, "time channel *space"]
Points = Float[np.ndarray, "point axis"]
SERIES = "time series"
CACHED_BYTES = 1 << 30


@dataclass(frozen=True)
class Trajectory:
    values: Values
    environment: int = 0
    points: Points | None = None  # without them, the values lie on a grid


@dataclass(frozen=True, eq=False)
class Dataset:
    """On points, `grid` is empty and values are [time, channel, point].

    A steady problem has one frame, whose first `inputs` fields are given and whose others are sought.
    """

    name: str
    fields: tuple[str, ...]
    grid: tuple[int, ...]
    periodic: bool
    environment: Int[np.ndarray, " trajectory"]
    frames: Int[np.ndarray, " trajectory"]
    read: Callable[[int], Values]
    layout: str = "arrays"  # how the file was understood
    points: Callable[[int], Points] | None = None
    inputs: int = 0

    def __len__(self) -> int:
        return len(self.environment)

    def __getitem__(self, index: int) -> Trajectory:
        index = range(len(self))[index]
        return Trajectory(self.read(index), int(self.environment[index]), self.points(index) if self.points else None)

    def __repr__(self) -> str:
        frames = " to ".join(str(count) for count in sorted({self.frames.min(), self.frames.max()}))
        given, sought = ", ".join(self.fields[: self.inputs]), ", ".join(self.fields[self.inputs :])
        content = f"from {given} to {sought}" if self.inputs else f"{frames} frames of {sought}"
        where = f"{'x'.join(map(str, self.grid))} points, {'periodic' if self.periodic else 'not periodic'}"
        if self.points:
            where = "points in {1}D, {0} in the first".format(*self.points(0).shape)
        one, many = ("steady case", "steady cases") if self.inputs else ("trajectory", "trajectories")
        kind, groups = one if len(self) == 1 else many, len(self.groups)
        return f"{self.name}: {len(self)} {kind} in {groups} environment{'s' * (groups > 1)}, {content} on {where}"

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return len(self.fields), *self.grid

    @cached_property
    def groups(self) -> list[Int[np.ndarray, " member"]]:
        return group_rows(self.environment)

    @cached_property
    def repeats_end(self) -> bool:
        """Whether a periodic grid holds its first point again as its last, along every axis."""
        if not self.periodic or min(self.grid, default=0) < 4:
            return False
        values = np.concatenate([self.read(0), self.read(len(self) - 1)])
        lines = [np.moveaxis(values, axis, 0) for axis in range(2, values.ndim)]
        return all(np.abs(line[0] - line[-1]).max() < 1e-3 * np.abs(line[0] - line[-2]).max() for line in lines)

    def cached(self) -> "Dataset":
        """Keeps about CACHED_BYTES of what it has read, for training that comes back to it."""
        first = self[0]
        remember = lru_cache(max(1, CACHED_BYTES // (first.values.nbytes + getattr(first.points, "nbytes", 0))))
        return replace(self, read=remember(self.read), points=self.points and remember(self.points))

    @property
    def is_series(self) -> bool:
        """Whether its points are times."""
        return self.layout == SERIES

    def during(self, first: int, end: int) -> "Dataset":
        return replace(self, frames=self.frames.clip(max=end) - first, read=lambda index: self.read(index)[first:end])

    def in_pieces(self, length: int) -> "Dataset":
        """Each trajectory cut into consecutive ones of its environment, in order of time, less any remainder."""
        pieces = [(row, first) for first in range(0, self.frames.max(), length) for row in range(len(self))]
        rows, firsts = np.array([(row, first) for row, first in pieces if first + length <= self.frames[row]]).T
        cut = replace(self, read=lru_cache(len(self))(self.read)).select(rows)
        return replace(
            cut, frames=np.full_like(rows, length), read=lambda index: cut.read(index)[firsts[index] :][:length]
        )

    def from_first_to_last(self) -> "Dataset":
        """The initial value problem, as a steady one."""

        def read(index: int) -> Values:
            return np.concatenate(self.read(index)[[0, -1]])[None]

        fields = (*(f"initial_{name}" for name in self.fields), *self.fields)
        return replace(self, fields=fields, inputs=len(self.fields), frames=np.ones_like(self.frames), read=read)

    def select(self, rows: Sequence[int] | np.ndarray) -> "Dataset":
        chosen, points = np.asarray(rows), self.points
        return replace(
            self,
            environment=self.environment[chosen],
            frames=self.frames[chosen],
            read=lambda index: self.read(int(chosen[index])),
            points=points and (lambda index: points(int(chosen[index]))),
        )


def component_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]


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

    def read(what: str, index: int) -> np.ndarray:
        part = int(np.searchsorted(starts, index, side="right")) - 1
        return getattr(parts[part], what)(index - int(starts[part]))

    environment = np.concatenate([part.environment for part in parts])
    frames = np.concatenate([part.frames for part in parts])
    points = first.points and partial(read, "points")
    return replace(first, name=name, environment=environment, frames=frames, read=partial(read, "read"), points=points)


def require_same_frames(first: Dataset, other: Dataset) -> None:
    if other.frame_shape != first.frame_shape:
        raise PdeherdError(
            f"Frames are [channel, *space] = {list(first.frame_shape)} in {first.name} but "
            f"{list(other.frame_shape)} in {other.name}. Use files with the same fields on the same grid."
        )
