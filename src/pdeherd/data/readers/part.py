"""The trajectories of one file, before they are joined with others and put in order of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from pdeherd.data.alignment import Alignment
from pdeherd.data.dataset import Dataset, Times, Values, require_same_frames
from pdeherd.data.frame_format import FrameFormat
from pdeherd.runtime.errors import PdeherdError

Frames = Int[np.ndarray, " time"]


@dataclass(frozen=True, eq=False)
class Part:
    """Its trajectories share their times. `read` takes a row and some frames, and reads no more than it must."""

    data: Dataset
    read: Callable[[int, Frames], Values]
    times: Times | None = None  # as they are stored
    path: str = ""  # with the folders, which may tell runs apart
    names_environments: bool = False  # whether its environment numbers mean the same in other files
    scalars: tuple[tuple[str, str], ...] = ()

    @property
    def length(self) -> int:
        return int(self.data.frames[0])

    def changed(
        self, read: Callable[[int, Frames], Values], times: Times | None, length: int = 0, **changes: Any
    ) -> "Part":
        """`changes` are those of the dataset."""
        frames = np.arange((length or self.length) if times is None else len(times))
        lengths = np.full(len(self.data), len(frames))
        data = replace(self.data, frames=lengths, read=lambda row: read(row, frames), **changes)
        return replace(self, data=data, read=read, times=times)

    def during(self, kept: Frames) -> "Part":
        times = None if self.times is None else self.times[kept]
        return self.changed(lambda row, frames: self.read(row, kept[frames]), times, len(kept))

    def aligned(self, like: Dataset, fields: Sequence[str] | None = None) -> "Part":
        """On the axes of `like`, with its fields or else these. What reordering cannot mend is refused."""
        own, fields = self.data, tuple(fields or like.fields)
        own.labels.require_same_units(like.labels, own.name, like.name)
        if not like.labels.names_fields and not own.labels.names_fields and len(fields) == len(own.fields):
            fields = own.fields
        if (own.fields, own.grid, own.labels.space) == (fields, like.grid, like.labels.space):
            return self
        wanted = replace(FrameFormat.of(like), fields=fields)
        given = FrameFormat(own.fields, own.grid, own.periodic, labels=own.labels)
        alignment = Alignment.between(given, wanted, own.name, like.name)
        if alignment.differences:
            raise PdeherdError(f"{alignment.differences[0]} Use files with the same fields on the same grid.")
        part = self.changed(
            lambda row, frames: alignment.apply(self.read(row, frames)),
            self.times,
            fields=tuple(own.fields[channel] for channel in alignment.channels),
            grid=tuple(own.grid[axis] for axis in alignment.axes),
            periodic=like.periodic,
            labels=replace(own.labels, space=like.labels.space),
        )
        require_same_frames(replace(like, fields=fields), part.data)
        return part
