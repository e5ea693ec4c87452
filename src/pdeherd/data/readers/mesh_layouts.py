"""The readers of known datasets on points: Geo-FNO, MeshGraphNets, DINo's shallow water, and pdeherd's own."""

import json
import re
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import SERIES, Dataset, Points, Values, component_names
from pdeherd.data.points import grid_points
from pdeherd.data.readers.containers import Arrays, Labelled, is_case_folder, open_arrays, whole
from pdeherd.data.readers.decoding import as_real, require_finite, texts
from pdeherd.data.readers.joining import side_by_side
from pdeherd.data.readers.keys import picked
from pdeherd.data.readers.parameters import stored_numbers
from pdeherd.data.readers.part import numbers_at
from pdeherd.data.readers.reader import Reader, name_of, natural_order
from pdeherd.runtime.errors import PdeherdError, extra

GEO_FNO_FIELDS = {5: ("density", "vx", "vy", "pressure", "mach"), 3: ("vx", "vy", "pressure")}
SHALLOW_WATER_GAINS, SHALLOW_WATER_FRAMES = {"height": 3000, "vorticity": 2}, 40
ByRow = Callable[[int], np.ndarray]


def points_dataset(
    path: Path, layout: str, fields: tuple[str, ...], frames: list[int], read: ByRow, points: ByRow, inputs: int = 0
) -> Dataset:
    """Make a dataset of one environment. `read` may leave the points in the shape of a grid."""

    def values(row: int) -> Values:
        found = as_real(np.asarray(read(row))).reshape(frames[row], len(fields), -1)
        return require_finite(found, f"trajectory {row} of {path.name}")

    environment = np.zeros(len(frames), int)
    return Dataset(path.name, fields, (), (), environment, np.array(frames), values, layout, points, inputs)


class GeoFno(Reader):
    """Each shape is a deformation of one reference mesh. The points are that mesh, and x and y are input fields."""

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        x, y, q, xy, stress = cls._arrays(files)
        is_grid = x and y and q and len(q.shape) == 4 and q.shape[1] in GEO_FNO_FIELDS
        return not settings.axes and bool(is_grid or (xy and stress))

    @staticmethod
    def _arrays(files: list[Path]) -> list[Any]:
        patterns = (re.compile(rf"_{ending}(_\d+)?\.npy$") for ending in ("X", "Y", "Q", "XY", "sigma"))
        found = [next((file for file in files if pattern.search(file.name)), None) for pattern in patterns]
        return [file and next(iter(open_arrays(file).values())) for file in found]

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        folder, (x, y, q, xy, stress) = files[0].parent, self._arrays(files)
        if xy and stress:  # Elasticity, whose axis of samples is last
            cases = np.concatenate([whole(xy), whole(stress)[:, None]], 1).T
            mean, frames = cases[:, :2].mean(0).T.astype(np.float32), [1] * len(cases)
            return points_dataset(folder, "Geo-FNO", ("x", "y", "stress"), frames, cases.__getitem__, lambda _: mean, 2)
        known = GEO_FNO_FIELDS[q.shape[1]]
        names = picked("field", known, settings.key) or ["mach" if "mach" in known else "vx"]

        def read(row: int) -> np.ndarray:
            return np.stack([x[row], y[row], *q[row][[*map(known.index, names)]]])

        reference = grid_points(tuple(x.shape[1:]))
        return points_dataset(folder, "Geo-FNO", ("x", "y", *names), [1] * x.shape[0], read, lambda _: reference, 2)


class CasesOnPoints(Reader):
    """The layouts on points that keep everything in one file."""

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return not settings.axes and not is_case_folder(files[0]) and cls._read(files[0]) is not None

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        datasets, owners = [], []
        for file in files:
            if (dataset := self._read(file)) is None:
                raise PdeherdError(f"{file} is not laid out as {files[0].name} is. Read them apart.")
            if settings.parameters:
                numbers = stored_numbers(open_arrays(file), dataset.environment)
                dataset = replace(dataset, parameters=partial(numbers_at, numbers))
            datasets.append(dataset)
            owners.append(None if "environment" in open_arrays(file) else file)
        return side_by_side(name_of(files), datasets, owners).strided(settings.stride)

    @staticmethod
    def _read(path: Path) -> Dataset | None:
        if isinstance(arrays := open_arrays(path), Labelled):
            return None
        return _generated(path, arrays) or _shallow_water(path, arrays) or _plasticity(path, arrays)


def _generated(path: Path, arrays: Arrays) -> Dataset | None:
    """pdeherd's own files have a group for each trajectory, with `values` and `points`."""
    if not (keys := sorted((key for key in arrays if re.fullmatch(r"cases/\d+/values", key)), key=natural_order)):
        return None
    attributes = arrays[keys[0]].file.attrs
    dataset = points_dataset(
        path,
        SERIES if attributes.get("is_series") else "cases on points",
        texts(attributes["fields"]),
        [len(arrays[key]) for key in keys],
        lambda row: whole(open_arrays(path)[keys[row]]),
        lambda row: whole(open_arrays(path)[keys[row].replace("values", "points")]),
        int(attributes.get("inputs", 0)),
    )
    return replace(dataset, environment=dataset.environment + whole(arrays.get("environment", np.array(0))))


def _plasticity(path: Path, arrays: Arrays) -> Dataset | None:
    """In Geo-FNO's Plasticity, time is a third coordinate, and the profile of the die is the input field."""
    die, output = arrays.get("input"), arrays.get("output")
    if die is None or output is None or len(output.shape) != 5 or die.shape != output.shape[:2]:
        return None
    grid = tuple(output.shape[1:4])

    def read(row: int) -> np.ndarray:
        profile = np.broadcast_to(die[row, :][:, None, None], grid)
        return np.stack([profile, *np.moveaxis(output[row, :, :, :, :], -1, 0)])

    fields = ("die", *(f"output_{index}" for index in range(output.shape[4])))
    return points_dataset(path, "Geo-FNO", fields, [1] * die.shape[0], read, lambda _: grid_points(grid), 1)


def sphere_points(longitudes: np.ndarray, colatitudes: np.ndarray) -> Points:
    """Return points on the unit sphere, with colatitude running fastest."""
    phi, theta = np.meshgrid(longitudes, colatitudes, indexing="ij")
    points = np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], -1)
    return points.reshape(-1, 3).astype(np.float32)


def _shallow_water(path: Path, arrays: Arrays) -> Dataset | None:
    """As the authors of DINo and CORAL load it: every second point, scaled by their gains, in pieces of 40 frames."""
    group = "tasks/" if "tasks/height" in arrays else ""
    height = arrays.get(f"{group}height")
    if height is None or f"{group}vorticity" not in arrays or len(height.shape) != (3 if group else 4):
        return None
    count, frames = (1, *height.shape)[-4:-2]
    is_transposed, (short, long) = height.shape[-1] > height.shape[-2], sorted(height.shape[-2:])
    if short * 2 != long:
        return None
    angles = [2 * np.pi * np.arange(long) / long, np.pi * (np.arange(short)[::-1] + 0.5) / short]
    if group and all(map(len, list(height.dims)[1:])):
        angles = sorted((whole(height.dims[axis][0]) for axis in (1, 2)), key=len, reverse=True)
    points = sphere_points(*(line[::2] for line in angles))
    length = frames if frames % SHALLOW_WATER_FRAMES else SHALLOW_WATER_FRAMES
    pieces = frames // length

    def read(row: int) -> np.ndarray:
        during = slice(row % pieces * length, (row % pieces + 1) * length)
        at = during if group else (row // pieces, during)
        values = np.stack([gain * open_arrays(path)[group + name][at] for name, gain in SHALLOW_WATER_GAINS.items()], 1)
        return (values.swapaxes(-1, -2) if is_transposed else values)[..., ::2, ::2]

    return points_dataset(path, "DINo", tuple(SHALLOW_WATER_GAINS), [length] * (count * pieces), read, lambda _: points)


class MeshGraphNets(Reader):
    suffixes = (".tfrecord",)

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        datasets = [_tfrecords(file, settings.key) for file in files]
        return side_by_side(name_of(files), datasets, files).strided(settings.stride)


def _record_spans(path: Path) -> list[tuple[int, int]]:
    """The offset and length of each record, which has its length and a checksum before it, and a checksum after it."""
    spans, at, size = [], 0, path.stat().st_size
    with path.open("rb") as file:
        while at + 12 <= size:
            file.seek(at)
            spans.append((at + 12, length := struct.unpack("<Q", file.read(8))[0]))
            at += length + 16
    if at != size or not spans:
        raise PdeherdError(f"{path} is not a whole TFRecord file. Download it again.")
    return spans


def _tfrecords(path: Path, key: str | None) -> Dataset:
    example = extra("tfrecord.example_pb2", "mesh").Example
    try:
        features = json.loads(path.with_name("meta.json").read_bytes())["features"]
    except (OSError, ValueError, KeyError) as error:
        raise PdeherdError(f"{path} needs the meta.json of its dataset beside it ({error!r}).") from error
    dynamic = [name for name, feature in features.items() if feature["type"] == "dynamic"]
    names, spans = picked("field", dynamic, key) or dynamic, _record_spans(path)

    @lru_cache(2)
    def record(row: int) -> Any:
        with path.open("rb") as file:
            file.seek(spans[row][0])
            return example.FromString(file.read(spans[row][1])).features.feature

    def array(row: int, name: str) -> np.ndarray:
        dtype = re.findall(r"\w+\d\d", features[name]["dtype"])[0]
        return np.frombuffer(record(row)[name].bytes_list.value[0], dtype).reshape(features[name]["shape"])

    def read(row: int) -> np.ndarray:
        return np.concatenate([array(row, name) for name in names], -1).swapaxes(1, 2)

    fields = tuple(each for name in names for each in component_names(name, features[name]["shape"][-1]))
    frames = [features[names[0]]["shape"][0]] * len(spans)
    return points_dataset(path, "MeshGraphNets", fields, frames, read, lambda row: array(row, "mesh_pos")[0].copy())
