"""From a caller's arguments to trajectories in the model's order, with warnings where they are unusual."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.data.alignment import Alignment, is_even
from pdeherd.data.dataset import Dataset, Points, Trajectory, component_names
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.given_parser import GivenParser
from pdeherd.models.inputs import Given, as_numbers, channel_count, is_source, opened, trajectories, unbroken
from pdeherd.models.known_inputs import KnownInputs
from pdeherd.runtime.errors import PdeherdError

BEYOND_THE_GRID = 0.05


def format_of(trajectory: Trajectory) -> FrameFormat:
    values, on_points = trajectory.values, trajectory.points is not None
    fields = trajectory.fields or tuple(component_names("", values.shape[1]))
    return FrameFormat(fields, () if on_points else values.shape[2:], (), labels=trajectory.labels)


@dataclass
class InputParser:
    """It parses the input of one call. `any_axes` are the numbers of space axes that a foundation model takes."""

    frame: FrameFormat
    most_examples: int
    window: int
    any_axes: tuple[int, ...] = ()
    known: KnownInputs = field(default_factory=KnownInputs)
    warnings: list[str] = field(default_factory=list)

    def points(self, points: Any, name: str) -> Points | None:
        if points is None:
            return None
        if not self.frame.axes:
            raise PdeherdError(f"This model works on grids, and takes no {name}.")
        given = opened(points, name)
        places = as_numbers(given[0] if isinstance(given, list) else None, name).astype(np.float64)
        places = places[:, None] if places.ndim == 1 and self.frame.axes == 1 else places
        if places.ndim != 2 or places.shape[1] != self.frame.axes or len(places) == 0:
            raise PdeherdError(f"{name} has shape {list(places.shape)}, but must be [point, {self.frame.axes}].")
        space = self.frame.labels.space
        if any(axis.coordinates for axis in space) and np.abs(places - 0.5).max() > 0.5 + BEYOND_THE_GRID:
            raise PdeherdError(
                f"{name} lie outside the grid that the model was trained on, where point i of n is at i / n. Give "
                f"{', '.join(axis.name for axis in space)} as such fractions, between 0 and 1."
            )
        return places

    def _space_axes(self, given: Given, points: Points | None) -> int:
        if points is not None:
            return 1
        if len(self.any_axes) > 1 and isinstance(given, list):
            return max(1, given[0].ndim - 2)
        return self.any_axes[0] if self.any_axes else self.frame.axes or len(self.frame.grid)

    def read(
        self,
        history: Any,
        examples: Any,
        points: Any = None,
        key: str | None = None,
        parameters: Any = None,
        static: Any = None,
        forcing: Any = None,
    ) -> tuple[Trajectory, Trajectory, Alignment, list[Trajectory]]:
        """Returns the history as given, the history in the model's order, their alignment, and the examples.

        `parameters`, `static` and `forcing` take the place of those that the history holds.
        """
        self.known.require_known(told := {} if parameters is None else parameters)
        untold = [name for name in self.known.names if name not in told]
        places, given = self.points(points, "points"), self._open(history, "history", key, untold)
        sources, axes = self._opened(examples, key), self._space_axes(given, places)
        is_array_of_points = isinstance(given, list) and not is_source(history) and given[0].ndim == 3
        if self.frame.axes > 1 and places is None and is_array_of_points:
            raise PdeherdError(
                f"history has shape {list(np.shape(history))}. With points= it is [time, channel, point], and without "
                f"them it must be [time, channel] and {self.frame.axes} axes of a grid."
            )
        channels = self.frame.inputs or len(self.frame.fields)
        channels = channel_count(given, sources, axes) if self.any_axes else channels
        if channels == 1 and isinstance(examples, str | PathLike) and isinstance(arrays := sources[0], list):
            from pdeherd.data.readers.finding import files_of

            if len(files_of(Path(examples))) == len(arrays):  # each file is an example, and not a field
                sources = [[array] for array in arrays]
        stretches = self._named(trajectories(given, "history", axes, channels), given, key)
        own = self._latest(stretches, places)
        if self.any_axes:
            self.frame = self.frame_for(format_of(own), "history")
        known, alignment = self._aligned(own, "history", static, forcing, len(stretches[-1].values) - len(own.values))
        known = replace(known, parameters=self.known.checked(known.parameters | dict(told), is_required=False))
        return own, known, alignment, self._examples(sources, axes, places, known, key)

    def examples(self, examples: Any, points: Any = None, key: str | None = None) -> list[Trajectory]:
        """The examples of a call that has no history."""
        places = self.points(points, "points")
        return self._examples(self._opened(examples, key), self._space_axes([], places), places, None, key)

    def frame_for(self, given: FrameFormat, source: str) -> FrameFormat:
        """A foundation model takes data in their own order, unless it was adapted to these very fields and axes."""
        grid, channels = given.grid, len(given.fields)
        if len(grid) not in self.any_axes:
            raise PdeherdError(
                f"{source} has {len(grid)} axes of space, but the model was trained on "
                f"{' and '.join(map(str, self.any_axes))}. Adapt it to such data."
            )
        if channels > math.prod(grid):
            raise PdeherdError(
                f"{source} has {channels} channels on {math.prod(grid)} point(s). "
                "Channels come before space: [time, channel, *space]."
            )
        own = self.frame
        is_own = sorted(grid) == sorted(own.grid) and channels == len(own.fields)
        if is_own and own.labels.names_fields and set(given.fields) == set(own.fields) and not own.is_by_letter:
            return replace(
                own, masked=True, labels=replace(own.labels, time_step=None, attributes=given.labels.attributes)
            )
        for axis in given.labels.space:
            if not is_even(axis):
                raise _uneven(axis.name, source)
        return replace(given, masked=True, labels=replace(given.labels, time_step=None))

    def alignment(self, given: FrameFormat, source: str) -> Alignment:
        """How to reorder the given frames for the model. It refuses frames that the model cannot take."""
        frame = self.frame
        alignment = Alignment.between(given, frame, source)
        if not given.grid and not frame.axes:
            raise PdeherdError(f"{source} lies on scattered points, and this model works on grids.")
        count = len(frame.fields) if len(alignment.channels) == frame.inputs else len(alignment.channels)
        frame.require((count, *(given.grid[at] for at in alignment.axes)), source)
        if given.grid and frame.axes and len(given.grid) != frame.axes:
            raise PdeherdError(f"{source} has {len(given.grid)} axes of space, but must be given on {frame.axes}.")
        if not any(axis.coordinates for axis in frame.labels.space) and given.grid:
            for axis in (axis for axis in given.labels.space if not is_even(axis)):
                if not frame.is_by_letter:
                    raise _uneven(axis.name, source)
                self.warnings.append(f"{axis.name} is unevenly spaced, and the model does not say if its data were.")
        self.warnings += [text for text in alignment.differences if text not in self.warnings]
        return alignment

    def _open(self, source: Any, name: str, key: str | None, parameters: Sequence[str] = ()) -> Given:
        known = self.known
        return opened(
            source, name, key, self.frame.labels, parameters=parameters, static=known.static, forcing=known.forcing
        )

    def _opened(self, examples: Any, key: str | None) -> list[Given]:
        if examples is None:
            return []
        is_list = isinstance(examples, list | tuple)
        if not (is_list and all(is_source(each) or hasattr(each, "shape") for each in examples)):
            return [self._open(examples, "examples", key)]
        return [self._open(each, f"examples[{index}]", key) for index, each in enumerate(examples)]

    def _named(self, found: list[Trajectory], given: Given, key: str | None) -> list[Trajectory]:
        """Bare arrays that `key` calls by the names of the model's fields are matched by those."""
        names = tuple(name.strip() for name in (key or "").split(","))
        is_named = isinstance(given, list) and len(given) == len(names) and sorted(names) == sorted(self.frame.fields)
        if not is_named:
            return found
        return [replace(each, fields=names) if each.values.shape[1] == len(names) else each for each in found]

    def _latest(self, given: list[Trajectory], points: Points | None) -> Trajectory:
        """Of a run with gaps, only what follows the last gap is history."""
        pairs = [(before.times, after.times) for before, after in pairwise(given)]
        if not all(before is not None and after is not None and before[-1] < after[0] for before, after in pairs):
            raise PdeherdError(f"history holds {len(given)} trajectories. Give one.")
        history = given[-1] if given[-1].points is not None else replace(given[-1], points=points)
        if history.values.size == 0:
            raise PdeherdError(f"history has no frames or no points: its shape is {list(history.values.shape)}.")
        if np.isnan(history.values[-1]).reshape(len(history.values[-1]), -1).all(1).any():
            raise PdeherdError("A field is NaN all over the last frame of history. End the history before that frame.")
        return unbroken(history)[-1]

    def _aligned(
        self, trajectory: Trajectory, source: str, static: Any = None, forcing: Any = None, skipped: int = 0
    ) -> tuple[Trajectory, Alignment]:
        frame, points = self.frame, trajectory.points
        if points is not None:
            if trajectory.values.ndim != 3 or trajectory.values.shape[2] != len(points):
                raise PdeherdError(
                    f"{source} has values at {trajectory.values.shape[-1]} points, but {len(points)} points were given."
                )
            points = self.points(points, "points")
        alignment = self.alignment(format_of(trajectory), source)
        values = alignment.apply(trajectory.values)
        if not (frame.masked or frame.axes) and np.isnan(values).any():
            raise PdeherdError(
                f"{source} has NaN, first at index {np.argwhere(np.isnan(trajectory.values))[0].tolist()}, and the "
                "model was trained without masks. Fill them in, or train on masked data."
            )
        if source != "history" and values.shape[1] != len(frame.fields):
            raise PdeherdError(f"{source} lacks its solution: it needs all of {', '.join(frame.fields)}.")
        trajectory = replace(trajectory, values=values, points=points, fields=frame.fields)
        given = GivenParser(frame, self.known, trajectory, alignment, source, skipped).given(static, forcing)
        return replace(trajectory, given=given, given_names=self.known.given_names), alignment

    def _examples(
        self, sources: list[Given], axes: int, points: Points | None, history: Trajectory | None, key: str | None
    ) -> list[Trajectory]:
        found: list[Trajectory] = []
        for given in sources:
            if isinstance(given, Dataset) and len(given) > (room := self.most_examples - len(found)) > 0:
                self.warnings.append(f"Of the {len(given)} examples in {given.name}, the model reads the first {room}.")
                given = given.select(range(room))
            found += self._named(trajectories(given, "examples", axes, len(self.frame.fields)), given, key)
        examples = []
        for example in found:
            if not (stretches := unbroken(example)):
                raise PdeherdError("An example has no frame that holds all of its fields.")
            example = max(stretches, key=lambda stretch: len(stretch.values))
            example = example if example.points is not None else replace(example, points=points)
            example = replace(example, parameters=history.parameters if history else {})  # it shows the same system
            examples.append(self._in_step(self._aligned(example, "examples")[0], history))
        return examples

    def _in_step(self, example: Trajectory, history: Trajectory | None) -> Trajectory:
        """An example that covers the history's times starts when the history does, since they may share a forcing."""
        if history is None:
            return example
        if ratio := example.labels.step_ratio(history.labels):
            raise PdeherdError(f"The time step of the examples is {ratio:.3g} times the history's. Give both the same.")
        if example.times is None or history.times is None or example.labels.time != history.labels.time:
            return example
        first = np.flatnonzero(np.abs(example.times - history.times[0]) < 0.01 * (example.labels.time_step or 0))
        has_enough = len(first) and len(example.values) - first[0] >= min(self.window, len(example.values))
        return example.during(slice(int(first[0]), None)) if has_enough else example


def _uneven(name: str, source: str) -> PdeherdError:
    return PdeherdError(
        f"The points along {name} are unevenly spaced in {source}, and the model takes an even grid. Interpolate to "
        "one, for example with xarray's interp. If the model was trained on this very grid, give plain arrays."
    )
