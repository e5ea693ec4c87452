"""A series of snapshots on one mesh is a trajectory, and a snapshot alone a steady case."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Points, Times, Values, component_names
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.readers.decoding import NEGLIGIBLE, as_real
from pdeherd.data.readers.joining import join
from pdeherd.data.readers.keys import UnknownKey, split_keys
from pdeherd.data.readers.part import Frames, Part
from pdeherd.data.readers.reading import require_finite
from pdeherd.data.readers.timing import numbered_times
from pdeherd.runtime.errors import PdeherdError

FLAT = 1e-6  # of the mesh's largest extent


@dataclass(frozen=True)
class Snapshot:
    name: str
    points: Points
    is_real: dict[str, bool]  # of each array; whole numbers mark materials and the like, and are read only on request
    array: Callable[[str], Float[np.ndarray, "point *component"]]

    def components(self, name: str) -> Float[np.ndarray, "component point"]:
        if name not in self.is_real:
            raise UnknownKey(f"{self.name} has no array '{name}'. It holds: {', '.join(self.is_real) or 'none'}.", name)
        values = np.reshape(self.array(name), (len(self.points), -1)).T
        # A solver's rounding in one component of a vector would otherwise be scaled up into a field of noise.
        peaks = np.nan_to_num(np.abs(values)).max(1, keepdims=True)
        return values * (peaks >= np.finfo(float).eps * peaks.max())


@dataclass(frozen=True)
class Series:
    files: list[Path]
    name: str
    length: int
    snapshot: Callable[[int], Snapshot]
    times: Times | None = None
    clock: str = "time"


def numbered_series(files: list[Path], read: Callable[[Path], Snapshot], is_steady: bool) -> list[Series]:
    """The files of a series differ only in their last number."""
    by_stem: dict[object, list[Path]] = {}
    for file in files:
        by_stem.setdefault(file if is_steady else (file.parent, re.sub(r"[\d.]+$", "", file.stem)), []).append(file)
    return [_by_number(members, read) for members in by_stem.values()]


def _by_number(files: list[Path], read: Callable[[Path], Snapshot]) -> Series:
    times = numbered_times([file.stem for file in files])
    order = times.argsort(kind="stable")
    ordered = [files[at] for at in order]
    name = f"{ordered[0].name} to {ordered[-1].name}" if len(files) > 1 else files[0].name
    return Series(
        ordered, name, len(files), lambda at: read(ordered[at]), times[order] if len(files) > 1 else None, "step"
    )


def read_meshes(name: str, layout: str, series: list[Series], settings: FileSettings) -> Dataset:
    """A flat mesh is 2D, and its vectors lose their third component unless that varies."""
    first, given = series[0].snapshot(0), split_keys(settings.inputs)
    sought = split_keys(settings.key) or [
        each for each, is_real in first.is_real.items() if is_real and each not in given
    ]
    if not sought:
        raise PdeherdError(f"{first.name} holds no field of real numbers. Name one with data.key.")
    extent = np.ptp(first.points, axis=0)
    axes = np.flatnonzero(extent > FLAT * extent.max())
    samples = [first, *([series[0].snapshot(series[0].length - 1)] if series[0].length > 1 else [])]
    kept = {
        each: _kept_components(np.stack([sample.components(each) for sample in samples]), axes)
        for each in given + sought
    }
    names = {each: component_names(each, len(components)) for each, components in kept.items()}
    fields, inputs = tuple(field for each in names.values() for field in each), sum(len(names[each]) for each in given)
    space = tuple(Axis("xyz"[axis], "xyz"[axis]) for axis in axes)

    @lru_cache(2)
    def opening(at: int) -> Snapshot:
        return series[at].snapshot(0)

    def part(at: int, own: Series) -> Part:
        def read(row: int, frames: Frames) -> Values:
            values = []
            for frame in frames:
                snapshot = own.snapshot(frame) if frame else opening(at)
                if not np.array_equal(snapshot.points, opening(at).points):
                    raise PdeherdError(
                        f"The points of {snapshot.name} differ from those of {opening(at).name}. Use one mesh."
                    )
                values.append(np.concatenate([snapshot.components(each)[rows] for each, rows in kept.items()]))
            return require_finite(as_real(np.array(values)), own.name, frames)

        data = Dataset(
            own.name,
            fields,
            (),
            (),
            np.zeros(1, int),
            np.array([own.length]),
            lambda row: read(row, np.arange(own.length)),
            layout,
            lambda row: opening(at).points[:, axes],
            inputs,
            Labels(space, None if own.times is None else Axis(own.clock), names_fields=True),
            source=lambda row: own.name,
        )
        return Part(data, read, own.times, str(own.files[0]), names_environments=True)

    return join(name, [part(at, own) for at, own in enumerate(series)], settings.stride, apart=True)


def _kept_components(samples: Float[np.ndarray, "sample component point"], axes: np.ndarray) -> np.ndarray:
    spread = np.ptp(np.nan_to_num(samples.astype(float)), axis=2).max(0)
    is_in_plane = len(spread) == 3 and (np.delete(spread, axes) <= NEGLIGIBLE * spread.max()).all()
    return axes if is_in_plane else np.arange(len(spread))
