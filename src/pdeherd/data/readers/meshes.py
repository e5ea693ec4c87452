"""Turns snapshots on a mesh into a dataset, for the readers of VTK, XDMF and ParaView's CSV files."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Points, Times, component_names
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.readers.decoding import NEGLIGIBLE, as_real, require_finite
from pdeherd.data.readers.joining import join
from pdeherd.data.readers.keys import UnknownKey, split_keys
from pdeherd.data.readers.part import Part
from pdeherd.data.readers.timing import numbered_times
from pdeherd.runtime.errors import PdeherdError

FLAT = 1e-6  # of the mesh's largest extent


@dataclass(frozen=True)
class Snapshot:
    name: str
    points: Points
    is_float: dict[str, bool]  # of each array; integers mark materials and the like, and are read only on request
    at_points: Callable[[str], Float[np.ndarray, "point *component"]]

    def components(self, name: str) -> Float[np.ndarray, "component point"]:
        if name not in self.is_float:
            held = ", ".join(self.is_float) or "none"
            raise UnknownKey(f"{self.name} has no array '{name}'. It holds: {held}.", name)
        values = np.reshape(self.at_points(name), (len(self.points), -1)).T
        # A solver's rounding in one component of a vector would otherwise be scaled up into a field of noise.
        peaks = np.nan_to_num(np.abs(values)).max(1, keepdims=True)
        return values * (peaks >= np.finfo(float).eps * peaks.max())


@dataclass(frozen=True)
class Series:
    """The snapshots of one trajectory, or the single snapshot of a steady case."""

    files: list[Path]
    name: str
    length: int
    snapshot: Callable[[int], Snapshot]
    times: Times | None = None
    clock: str = "time"


def numbered_series(files: list[Path], read: Callable[[Path], Snapshot], is_steady: bool) -> list[Series]:
    """Group the files whose names differ only in their last number. In a steady problem each file stands alone."""
    by_stem: dict[object, list[Path]] = {}
    for file in files:
        by_stem.setdefault(file if is_steady else (file.parent, re.sub(r"[\d.]+$", "", file.stem)), []).append(file)
    return [_by_number(members, read) for members in by_stem.values()]


def _by_number(files: list[Path], read: Callable[[Path], Snapshot]) -> Series:
    times = numbered_times([file.stem for file in files])
    order = times.argsort(kind="stable")
    ordered = [files[at] for at in order]
    if len(files) == 1:
        return Series(files, files[0].name, 1, lambda at: read(files[0]))
    name = f"{ordered[0].name} to {ordered[-1].name}"
    return Series(ordered, name, len(files), lambda at: read(ordered[at]), times[order], "step")


def read_meshes(name: str, layout: str, series: list[Series], settings: FileSettings) -> Dataset:
    """A flat mesh is 2D, and its vectors lose their third component unless that varies."""
    first, inputs = series[0].snapshot(0), split_keys(settings.inputs)
    floats = [each for each, is_float in first.is_float.items() if is_float and each not in inputs]
    if not (targets := split_keys(settings.key) or floats):
        raise PdeherdError(f"{first.name} holds no field of real numbers. Name one with data.key.")
    extent = np.ptp(first.points, axis=0)
    axes = np.flatnonzero(extent > FLAT * extent.max())
    samples = [first, series[0].snapshot(series[0].length - 1)] if series[0].length > 1 else [first]
    kept = {each: _kept_components([sample.components(each) for sample in samples], axes) for each in inputs + targets}
    fields = tuple(field for each, components in kept.items() for field in component_names(each, len(components)))
    space = tuple(Axis("xyz"[axis], "xyz"[axis]) for axis in axes)

    @lru_cache(2)
    def start_of(at: int) -> Snapshot:
        return series[at].snapshot(0)

    def part(at: int, own: Series) -> Part:
        def read_frame(frame: int) -> Float[np.ndarray, "channel point"]:
            snapshot, start = own.snapshot(frame) if frame else start_of(at), start_of(at)
            if not np.array_equal(snapshot.points, start.points):
                raise PdeherdError(f"The points of {snapshot.name} differ from those of {start.name}. Use one mesh.")
            return np.concatenate([snapshot.components(each)[rows] for each, rows in kept.items()])

        return Part(
            own.name,
            str(own.files[0]),
            layout,
            fields,
            grid=(),
            length=own.length,
            environment=np.zeros(1, int),
            read=lambda _, frames: require_finite(as_real(np.array([*map(read_frame, frames)])), own.name, frames),
            inputs=sum(len(kept[each]) for each in inputs),
            labels=Labels(space, None if own.times is None else Axis(own.clock), names_fields=True),
            points=lambda _: start_of(at).points[:, axes],
            times=own.times,
            shares_environments=True,
        )

    return join(name, [part(at, own) for at, own in enumerate(series)], settings.stride, apart=True)


def _kept_components(samples: list[Float[np.ndarray, "component point"]], axes: np.ndarray) -> np.ndarray:
    spread = np.ptp(np.nan_to_num(np.array(samples, float)), axis=2).max(0)
    is_in_plane = len(spread) == 3 and (np.delete(spread, axes) <= NEGLIGIBLE * spread.max()).all()
    return axes if is_in_plane else np.arange(len(spread))
