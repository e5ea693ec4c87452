"""The dataset type: labelled trajectories of fields on a grid or on points, grouped into environments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdeherd.data.labels import Labels
from pdeherd.data.summary import as_html, frame_facts
from pdeherd.data.units import Units
from pdeherd.runtime.errors import PdeherdError

Values = Float[np.ndarray, "time channel *space"]  # float32, or float64 if the file is. NaN where masked
Points = Float[np.ndarray, "point axis"]
Times = Float[np.ndarray, " time"]
Parameters = dict[str, float]  # the known numbers of a run
SERIES = "time series"
CACHED_BYTES = 1 << 30
_BY_ROW = ("read", "points", "times", "source", "parameters", "given")


@dataclass(frozen=True)
class Trajectory:
    values: Values
    environment: int = 0
    points: Points | None = None  # without them, the values lie on a grid
    fields: tuple[str, ...] = ()
    labels: Labels = field(default_factory=Labels, repr=False)
    times: Times | None = field(default=None, repr=False)
    parameters: Parameters = field(default_factory=dict)
    # Static fields and then forcing, from the first frame on. They may go on beyond the last; one frame stands for all.
    given: Values | None = field(default=None, repr=False)
    given_names: tuple[str, ...] = ()

    def during(self, frames: slice) -> "Trajectory":
        times, given = None if self.times is None else self.times[frames], self.given
        if given is not None and len(given) > 1:
            given = given[frames.indices(len(self.values))[0] :: frames.step]
        return replace(self, values=self.values[frames], times=times, given=given)


def by_axis(flags: bool | Sequence[bool], grid: tuple[int, ...]) -> tuple[bool, ...]:
    """Expand a single flag, or an empty sequence, to one flag for each axis."""
    return tuple(map(bool, flags)) if np.ndim(flags) and np.size(flags) else (bool(np.any(flags)),) * len(grid)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Trajectories that are read on demand. On points, `grid` is empty and values are [time, channel, point].

    A steady problem has one frame, whose first `inputs` fields are its inputs and whose others are its targets.
    """

    name: str
    fields: tuple[str, ...]
    grid: tuple[int, ...]
    periodic: tuple[bool, ...]  # of each axis
    environment: Int[np.ndarray, " trajectory"]
    frames: Int[np.ndarray, " trajectory"]
    read: Callable[[int], Values]
    layout: str = "arrays"  # the kind of file that it was read from
    points: Callable[[int], Points] | None = None
    inputs: int = 0
    labels: Labels = field(default_factory=Labels)
    times: Callable[[int], Times] | None = None  # rising evenly, in the units of `labels.time`
    source: Callable[[int], str] | None = None  # where a trajectory came from, for messages
    masked: bool = False  # whether some points are NaN. It is set by Survey
    units: Units = field(default_factory=Units)  # the offsets and scales that have been removed from the values
    parameters: Callable[[int], Parameters] | None = None
    given: Callable[[int], Values] | None = None  # the static fields and then the forcing, which are never forecast
    static: tuple[str, ...] = ()
    forcing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "periodic", by_axis(self.periodic, self.grid))

    def __len__(self) -> int:
        return len(self.environment)

    def __getitem__(self, index: int) -> Trajectory:
        index = range(len(self))[index]
        points, times = (lookup(index) if lookup else None for lookup in (self.points, self.times))
        described = self.fields, self.labels, times, self.parameters(index) if self.parameters else {}
        given = self.given(index) if self.given else None, self.static + self.forcing
        return Trajectory(self.read(index), int(self.environment[index]), points, *described, *given)

    def __repr__(self) -> str:
        frames = " to ".join(str(count) for count in sorted({self.frames.min(), self.frames.max()}))
        inputs, targets = ", ".join(self.fields[: self.inputs]), ", ".join(self.fields[self.inputs :])
        content = f"from {inputs} to {targets}" if self.inputs else f"{frames} frames of {targets}"
        content += f", given {', '.join(self.static + self.forcing)}," if self.given else ""
        if self.points:
            where = "points in {1}D, {0} in the first".format(*self.points(0).shape)
        else:
            names = [axis.name for axis in self.labels.space] or [f"axis {at + 1}" for at in range(len(self.grid))]
            closed = " and ".join(name for name, closes in zip(names, self.periodic, strict=True) if closes)
            boundary = "periodic" if all(self.periodic) else f"periodic in {closed}" if closed else "not periodic"
            named = f" ({', '.join(names)})" if len(self.labels.space) > 1 else ""
            where = f"{'x'.join(map(str, self.grid))} points{named}, {boundary}"
        one, many = ("steady case", "steady cases") if self.inputs else ("trajectory", "trajectories")
        kind, groups = one if len(self) == 1 else many, len(self.groups)
        return f"{self.name}: {len(self)} {kind} in {groups} environment{'s' * (groups > 1)}, {content} on {where}"

    def _repr_html_(self) -> str:
        return as_html(repr(self), frame_facts(self.fields, self.grid, self.labels))

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return len(self.fields), *self.grid

    @cached_property
    def groups(self) -> list[Int[np.ndarray, " member"]]:
        return group_rows(self.environment)

    @cached_property
    def repeats_end(self) -> tuple[bool, ...]:
        """For each axis, whether it is periodic and holds its first point again as its last."""
        if not any(self.periodic):
            return self.periodic
        values = np.nan_to_num(np.concatenate([self.read(0), self.read(len(self) - 1)]))

        def repeats(axis: int) -> bool:
            line = np.moveaxis(values, 2 + axis, 0)
            return len(line) > 3 and bool(np.abs(line[0] - line[-1]).max() < 1e-3 * np.abs(line[0] - line[-2]).max())

        return tuple(is_periodic and repeats(axis) for axis, is_periodic in enumerate(self.periodic))

    @property
    def is_series(self) -> bool:
        """Whether it holds time series, whose points are times."""
        return self.layout == SERIES

    def name_of(self, row: int) -> str:
        return self.source(row) if self.source else f"trajectory {row} of {self.name}"

    def parameter_table(self) -> dict[str, Float[np.ndarray, " trajectory"]]:
        rows = [*map(self.parameters, range(len(self)))] if self.parameters else [{}]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def spaced_rows(self, count: int) -> list[int]:
        """Return at least one row and at most `count`, evenly spaced from the first to the last."""
        return np.linspace(0, len(self) - 1, np.clip(count, 1, len(self))).astype(int).tolist()

    def cached(self) -> "Dataset":
        """Keep about CACHED_BYTES of the trajectories that were read last in memory."""
        first = self[0]
        size = sum(part.nbytes for part in (first.values, first.points, first.given) if part is not None)
        remember = lru_cache(max(1, CACHED_BYTES // size))
        points, given = (lookup and remember(lookup) for lookup in (self.points, self.given))
        return replace(self, read=remember(self.read), points=points, given=given)

    def in_units(self, units: Units) -> "Dataset":
        """Remove these offsets and scales, and convert to float32, as training needs."""
        return replace(self, units=units, read=lambda row: units.remove(self.read(row)))

    def select(self, rows: Sequence[int] | np.ndarray) -> "Dataset":
        chosen, named = np.asarray(rows, int), replace(self, source=self.name_of)

        def look_up(what: str, index: int) -> Any:
            return getattr(named, what)(int(chosen[index]))

        lookups: dict[str, Any] = {what: partial(look_up, what) for what in _BY_ROW if getattr(named, what)}
        return replace(self, environment=self.environment[chosen], frames=self.frames[chosen], **lookups)

    def pieces(self, spans: Sequence[Sequence[int]] | Int[np.ndarray, "piece 3"]) -> "Dataset":
        """Make a trajectory of each (row, first frame, end frame), in that row's environment."""
        rows, firsts, ends = np.array(spans, int).reshape(-1, 3).T
        whole = replace(self, read=lru_cache(2)(self.read), given=self.given and lru_cache(2)(self.given)).select(rows)
        ends = np.minimum(ends, whole.frames)

        def cut(lookup: Callable[[int], np.ndarray], index: int) -> np.ndarray:
            return lookup(index)[firsts[index] : ends[index]]

        times, given = (lookup and partial(cut, lookup) for lookup in (whole.times, whole.given))
        return replace(whole, frames=ends - firsts, read=partial(cut, whole.read), times=times, given=given)

    def strided(self, stride: int) -> "Dataset":
        """Keep every `stride`-th frame."""
        times, given, step = self.times, self.given, self.labels.time_step
        return replace(
            self,
            frames=-(-self.frames // stride),
            read=lambda row: np.ascontiguousarray(self.read(row)[::stride]),
            times=times and (lambda row: times(row)[::stride]),
            given=given and (lambda row: given(row)[::stride]),
            labels=replace(self.labels, time_step=step and step * stride),
        )

    def during(self, first: int, end: int) -> "Dataset":
        return self.pieces([(row, first, end) for row in range(len(self))])

    def from_first_to_last(self) -> "Dataset":
        """Make a steady problem whose inputs are the first frame and whose targets are the last."""

        def read(index: int) -> Values:
            return np.concatenate(self.read(index)[[0, -1]])[None]

        fields, once = (*(f"initial_{name}" for name in self.fields), *self.fields), np.ones_like(self.frames)
        return replace(self, fields=fields, inputs=len(self.fields), frames=once, read=read, times=None)


def component_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]


def group_rows(environment: Int[np.ndarray, " trajectory"]) -> list[Int[np.ndarray, " member"]]:
    """Return the rows of each environment."""
    order = np.argsort(environment, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(environment[order])) + 1)


def concatenate(name: str, parts: Sequence[Dataset]) -> Dataset:
    """Join datasets that are aligned already, keeping their environment numbers."""
    first, parts = parts[0], [replace(part, source=part.name_of) for part in parts]
    for part in parts:
        require_same_frames(first, part)
    starts = np.cumsum([0, *map(len, parts)])

    def look_up(what: str, index: int) -> Any:
        part = int(np.searchsorted(starts, index, side="right")) - 1
        return getattr(parts[part], what)(index - int(starts[part]))

    lookups: dict[str, Any] = {
        what: partial(look_up, what) if all(getattr(part, what) for part in parts) else None for what in _BY_ROW
    }
    environment = np.concatenate([part.environment for part in parts])
    frames, masked = np.concatenate([part.frames for part in parts]), any(part.masked for part in parts)
    return replace(first, name=name, environment=environment, frames=frames, masked=masked, **lookups)


def require_same_frames(first: Any, other: Any) -> None:
    """Compare two datasets, or anything else with their `name`, `fields` and `grid`."""
    shapes = [[len(each.fields), *each.grid] for each in (first, other)]
    if shapes[0] != shapes[1]:
        raise PdeherdError(
            f"Frames are [channel, *space] = {shapes[0]} in {first.name} but {shapes[1]} in {other.name}. "
            "Use files with the same fields on the same grid."
        )
