"""The trajectories of one file, before they are joined with those of other files and sorted by time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdeherd.data.alignment import Alignment
from pdeherd.data.dataset import Dataset, Parameters, Points, Times, Values, require_same_frames
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Labels
from pdeherd.runtime.errors import PdeherdError

Frames = Int[np.ndarray, " time"]
Numbers = dict[str, Float[np.ndarray, " trajectory"]]


def numbers_at(numbers: Numbers, row: int) -> Parameters:
    return {name: float(values[row]) for name, values in numbers.items()}


@dataclass(frozen=True, eq=False)
class Part:
    """Like a Dataset, but all trajectories have the same times, and `read(row, frames)` loads only those frames."""

    name: str
    path: str  # includes the folders, whose names may tell runs apart
    layout: str
    fields: tuple[str, ...]
    grid: tuple[int, ...]
    length: int  # frames in a trajectory
    environment: Int[np.ndarray, " trajectory"]
    read: Callable[[int, Frames], Values]
    inputs: int = 0
    labels: Labels = field(default_factory=Labels)
    periodic: Any = False  # one flag, or one for each axis
    points: Callable[[int], Points] | None = None
    times: Times | None = None  # as stored, so possibly unsorted or repeated
    failed: Sequence[int] = ()  # trajectories to leave out
    shares_environments: bool = False  # whether its environment numbers mean the same in other files
    scalars: tuple[tuple[str, str], ...] = ()  # scalar coordinates, which tell runs apart
    parameters: Numbers = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.environment)

    def name_of(self, row: int) -> str:
        return self.name if len(self) == 1 else f"trajectory {row} of {self.name}"

    def with_labels(self, **changes: Any) -> "Part":
        return replace(self, labels=replace(self.labels, **changes))

    def during(self, kept: Frames) -> "Part":
        times = None if self.times is None else self.times[kept]
        return replace(self, read=lambda row, frames: self.read(row, kept[frames]), times=times, length=len(kept))

    def to_dataset(self, spans: list[Frames]) -> Dataset:
        """Make a trajectory of each span of frames in each row."""
        rows = np.delete(np.arange(len(self)), list(self.failed)).repeat(len(spans)).tolist()
        frames, times, points = spans * (len(rows) // len(spans)), self.times, self.points

        def source(index: int) -> str:
            start = f" from time {times[frames[index][0]]:.10g}" if len(spans) > 1 and times is not None else ""
            return self.name_of(rows[index]) + start

        return Dataset(
            self.name,
            self.fields,
            self.grid,
            self.periodic,
            self.environment[rows],
            np.array([len(span) for span in frames]),
            lambda index: self.read(rows[index], frames[index]),
            self.layout,
            points and (lambda index: points(rows[index])),
            self.inputs,
            self.labels,
            None if times is None else lambda index: times[frames[index]],
            source,
            parameters=(lambda index: numbers_at(self.parameters, rows[index])) if self.parameters else None,
        )

    @cached_property
    def _frame_format(self) -> FrameFormat:
        return FrameFormat.of(self.to_dataset([np.arange(self.length)]))

    def aligned(self, like: "Part", fields: tuple[str, ...] = ()) -> "Part":
        """Reorder to the axes of `like`, and to its fields unless `fields` are given. Refuse any other difference."""
        fields = fields or like.fields
        self.labels.require_same_units(like.labels, self.name, like.name)
        if not like.labels.names_fields and not self.labels.names_fields and len(fields) == len(self.fields):
            fields = self.fields
        if (self.fields, self.grid, self.labels.space) == (fields, like.grid, like.labels.space):
            return self
        given = FrameFormat(self.fields, self.grid, self.periodic, labels=self.labels)
        alignment = Alignment.between(given, replace(like._frame_format, fields=fields), self.name, like.name)
        if alignment.differences:
            raise PdeherdError(f"{alignment.differences[0]} Use files with the same fields on the same grid.")
        part = replace(
            self.with_labels(space=like.labels.space),
            read=lambda row, frames: alignment.apply(self.read(row, frames)),
            fields=tuple(self.fields[channel] for channel in alignment.channels),
            grid=tuple(self.grid[axis] for axis in alignment.axes),
            periodic=like.periodic,
        )
        require_same_frames(replace(like, fields=fields), part)
        return part
