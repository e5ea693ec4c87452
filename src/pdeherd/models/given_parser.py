"""From a caller's static fields and forcing to the `given` channels of a trajectory, in the model's order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from pdeherd.data.alignment import Alignment
from pdeherd.data.dataset import Dataset, Trajectory, Values
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Axis
from pdeherd.models.inputs import as_numbers, is_source, opened
from pdeherd.models.known_inputs import KnownInputs
from pdeherd.runtime.errors import PdeherdError, unknown

Channels = dict[str, Float[np.ndarray, "time *space"]]
SAME_TIME = 0.01  # of a step


@dataclass(frozen=True)
class GivenParser:
    """For one trajectory, whose values `alignment` has brought to the model's order."""

    frame: FrameFormat
    known: KnownInputs
    trajectory: Trajectory
    alignment: Alignment
    source: str
    skipped: int = 0  # the frames of the caller's history before this trajectory

    def given(self, static: Any = None, forcing: Any = None) -> Values | None:
        """From the trajectory's first frame for as long as the forcing lasts. Arguments overrule what it holds."""
        from pdeherd.data.readers.given import require_given

        found = self._held
        for kind, argument in (("static", static), ("forcing", forcing)):
            names = getattr(self.known, kind)
            if argument is not None and not names:
                raise PdeherdError(f"This model was trained without data.{kind}, and takes no {kind}=. Leave it out.")
            found = found if argument is None else found | self._read(argument, kind, names)
            if lacking := [name for name in names if name not in found]:
                remedy = f"{kind}=, or labelled data that hold it" if self.source == "history" else "labelled data"
                raise PdeherdError(f"The model needs {', '.join(lacking)} beside the {self.source}. Give {remedy}.")
        if not self.known.given:
            return None
        length = min((len(found[name]) for name in self.known.forcing), default=1)
        channels = [found[name][:1] for name in self.known.static] + [
            found[name][:length] for name in self.known.forcing
        ]
        given = np.stack(np.broadcast_arrays(*channels), 1)
        require_given(given, self.trajectory.values, self.known.given_names, self.source)
        return given

    @property
    def _held(self) -> Channels:
        own = self.trajectory
        if own.given is None:
            return {}
        return dict(zip(own.given_names, self.alignment.apply_space(own.given).swapaxes(0, 1), strict=True))

    def _read(self, argument: Any, kind: str, names: tuple[str, ...]) -> Channels:
        if isinstance(argument, dict):
            found: Channels = {}
            for name, each in argument.items():
                if not (own := tuple(one for one in names if name in (one, one.rpartition("_")[0]))):
                    raise unknown(f"name in {kind}", str(name), names)
                found |= self._read(each, kind, (name,) if name in names else own)
            return found
        if isinstance(argument, Dataset | Trajectory):
            raise PdeherdError(f"{kind} must be an array, an xarray object, a path, or a dict of those by name.")
        if not is_source(argument):
            return self._plain(as_numbers(argument, kind, gaps=True), kind, names)
        source = self._with_space(argument, kind, names)
        is_bare = isinstance(source, str | PathLike) and Path(source).suffix.lower() in (".npy", ".csv", ".txt")
        read = opened(source, kind, None if is_bare else ",".join(names), self.frame.labels)
        if isinstance(read, Dataset):
            return self._labelled(read, kind, names)
        assert isinstance(read, list)
        return self._read(dict(zip(names, read, strict=True)) if len(read) == len(names) else read[0], kind, names)

    def _plain(self, values: np.ndarray, kind: str, names: tuple[str, ...]) -> Channels:
        """[time, channel, *space] in the history's order. Static fields have no time, and numbers no space."""
        grid = self.alignment.undo_space(self.trajectory.values[:1]).shape[2:]
        given, values = list(values.shape), values[None] if kind == "static" else values
        for channels, space in ((c, s) for s in (grid, ()) for c in ((len(names),), *[()] * (len(names) == 1))):
            if values.ndim and values.shape[1:] == (*channels, *space):
                values = values.reshape(len(values), len(names), *(space or [1] * len(grid)))
                values = np.broadcast_to(values, (len(values), len(names), *grid))[self.skipped * (kind == "forcing") :]
                return dict(zip(names, self.alignment.apply_space(values).swapaxes(0, 1), strict=True))
        wanted = ", ".join(map(str, [*["time"] * (kind == "forcing"), *[len(names)] * (len(names) > 1), *grid]))
        raise PdeherdError(
            f"{kind} has shape {given}, but {', '.join(names)} must be [{wanted}], or lack the axes of space."
        )

    def _with_space(self, source: Any, kind: str, names: tuple[str, ...]) -> Any:
        """Labelled data with all the axes of space, which the readers need, and a lone array under its name."""
        from pdeherd.data.readers.containers import Labelled, open_arrays

        if isinstance(source, str | PathLike) and Path(source).expanduser().is_file():
            arrays = open_arrays(Path(source).expanduser())
            source = arrays.dataset if isinstance(arrays, Labelled) else source
        if hasattr(source, "to_dataset"):
            stem = names[0].rpartition("_")[0] if len(names) > 1 else names[0]
            source = source.to_dataset(name=stem or source.name or kind)
        if not isinstance(source, Mapping):
            return source
        space = self.frame.labels.space or [Axis(letter) for letter in "xyz"[: len(self.frame.grid)]]
        lines = {
            axis.name: list(axis.coordinates or ()) or size for axis, size in zip(space, self.frame.grid, strict=True)
        }
        dataset: Any = source
        for name in (name for name in names if name in dataset):
            variable = dataset[name]
            if sum(dim not in lines for dim in variable.squeeze().dims) <= (kind == "forcing"):
                lacking = {
                    dim: dataset.indexes.get(dim, line) for dim, line in lines.items() if dim not in variable.dims
                }
                dataset = dataset.assign({name: variable.expand_dims(lacking)})
        return dataset

    def _labelled(self, dataset: Dataset, kind: str, names: tuple[str, ...]) -> Channels:
        if len(dataset) != 1:
            raise PdeherdError(f"{kind} holds {len(dataset)} runs, or times with gaps. Give one run.")
        wanted = replace(self.frame, fields=names)
        alignment = Alignment.between(FrameFormat.of(dataset), wanted, kind)
        values = alignment.apply(dataset.read(0))
        wanted.require(values.shape[1:], kind)
        if alignment.differences:
            raise PdeherdError(f"{alignment.differences[0]} Give {kind} on the model's grid.")
        found = dict(zip(names, values.swapaxes(0, 1), strict=True))
        if kind == "static":
            return found
        if (first := self._first_frame(dataset[0], ", ".join(names))) >= 0:
            return {name: each[first:] for name, each in found.items()}
        if not set(names) <= set(self._held):
            raise PdeherdError(
                f"The forcing {', '.join(names)} begins after the history does. Give its earlier frames."
            )
        return {name: np.concatenate([self._held[name][:-first], each]) for name, each in found.items()}

    def _first_frame(self, forcing: Trajectory, name: str) -> int:
        """The forcing's frame at the history's first time. It is negative if the forcing begins within the history."""
        from pdeherd.data.readers.timing import converted_times

        history = self.trajectory
        if ratio := forcing.labels.step_ratio(self.frame.labels):
            raise PdeherdError(f"The time step of the forcing {name} is {ratio:.3g} times the model's. Interpolate it.")
        if forcing.times is None or history.times is None or not (forcing.labels.time and history.labels.time):
            return self.skipped
        times = converted_times(forcing.times, forcing.labels.time, history.labels.time, "forcing", "history")
        near = SAME_TIME * np.diff(times).min() if len(times) > 1 else 0
        if len(at := np.flatnonzero(np.abs(times - history.times[-1]) <= near)) != 1:
            raise PdeherdError(
                f"The forcing {name} runs from {times[0]:.10g} to {times[-1]:.10g}, and has no frame at the history's "
                f"last time, {history.times[-1]:.10g}. Give it at the times of the frames."
            )
        return int(at[0]) - (len(history.times) - 1)
