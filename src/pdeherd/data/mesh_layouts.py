"""The public datasets on meshes: Geo-FNO's, MeshGraphNets', and the shallow water of DINo and CORAL."""

import json
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.data.containers import Arrays, open_arrays, whole
from pdeherd.data.dataset import SERIES, Dataset, Points, Values
from pdeherd.data.layouts import text
from pdeherd.data.points import grid_points
from pdeherd.data.reading import natural_order
from pdeherd.errors import PdeherdError, extra, unknown
from pdeherd.settings import FileSettings

GEO_FNO_FIELDS = {5: ("density", "vx", "vy", "pressure", "mach"), 3: ("vx", "vy", "pressure")}
SHALLOW_WATER_GAINS, SHALLOW_WATER_FRAMES = {"height": 3000, "vorticity": 2}, 40


def _on_points(
    path: Path,
    layout: str,
    fields: tuple[str, ...],
    frames: list[int],
    read: Callable[[int], np.ndarray],
    points: Callable[[int], np.ndarray],
    inputs: int = 0,
) -> Dataset:
    def values(row: int) -> Values:
        found = np.asarray(read(row), np.float32).reshape(frames[row], len(fields), -1)
        if not np.isfinite(found).all():
            raise PdeherdError(f"Trajectory {row} of {path} has NaN or infinite values. Mend or remove it.")
        return found

    return Dataset(
        path.name, fields, (), False, np.zeros(len(frames), int), np.array(frames), values, layout, points, inputs
    )


def _picked(names: tuple[str, ...], key: str | None, default: list[int]) -> list[int]:
    asked = [name.strip() for name in key.split(",")] if key else []
    if wrong := [name for name in asked if name not in names]:
        raise unknown("field", wrong[0], names)
    return [names.index(name) for name in asked] or default


def geo_fno(files: list[Path], settings: FileSettings) -> Dataset | None:
    """A shape is a deformation of one reference mesh: the points are that mesh, and x and y the given fields."""

    def array(ending: str) -> Any:
        file = next((file for file in files if re.search(rf"_{ending}(_\d+)?\.npy$", file.name)), None)
        return file and next(iter(open_arrays(file).values()))

    folder, (x, y, q, xy, stress) = files[0].parent, map(array, ("X", "Y", "Q", "XY", "sigma"))
    if x is not None and y is not None and q is not None and len(q.shape) == 4 and q.shape[1] in GEO_FNO_FIELDS:
        names = GEO_FNO_FIELDS[q.shape[1]]
        picked = _picked(names, settings.key, [4 if "mach" in names else 0])
        fields, reference = ("x", "y", *(names[index] for index in picked)), grid_points(tuple(x.shape[1:]))

        def read(row: int) -> np.ndarray:
            return np.stack([x[row], y[row], *q[row][picked]])

        return _on_points(folder, "Geo-FNO", fields, [1] * x.shape[0], read, lambda row: reference, 2)
    if xy is not None and stress is not None:
        cases = np.concatenate([whole(xy), whole(stress)[:, None]], 1).T  # the sample axis is stored last
        mean = cases[:, :2].mean(0).T.astype(np.float32)
        return _on_points(
            folder, "Geo-FNO", ("x", "y", "stress"), [1] * len(cases), cases.__getitem__, lambda row: mean, 2
        )
    return None


def plasticity(path: Path, arrays: Arrays, settings: FileSettings) -> Dataset | None:
    """Time is a third coordinate, and the die's profile the given field."""
    die, output = arrays.get("input"), arrays.get("output")
    if die is None or output is None or len(output.shape) != 5 or die.shape != output.shape[:2]:
        return None
    grid = tuple(output.shape[1:4])

    def read(row: int) -> np.ndarray:
        profile = np.broadcast_to(whole(die)[row][:, None, None], grid)
        return np.stack([profile, *np.moveaxis(output[(row, *[slice(None)] * 4)], -1, 0)])

    fields = ("die", *(f"output_{index}" for index in range(output.shape[4])))
    return _on_points(path, "Geo-FNO", fields, [1] * die.shape[0], read, lambda row: grid_points(grid), 1)


def sphere_points(longitudes: np.ndarray, colatitudes: np.ndarray) -> Points:
    """On the unit sphere, with colatitude running fastest."""
    around, down = np.meshgrid(longitudes, colatitudes, indexing="ij")
    return (
        np.stack([np.sin(down) * np.cos(around), np.sin(down) * np.sin(around), np.cos(down)], -1)
        .reshape(-1, 3)
        .astype(np.float32)
    )


def shallow_water(path: Path, arrays: Arrays, settings: FileSettings) -> Dataset | None:
    """As the authors load it: every second point, their gains, and pieces of 40 frames."""
    group = "tasks/" if "tasks/height" in arrays else ""
    height = arrays.get(f"{group}height")
    if height is None or f"{group}vorticity" not in arrays or len(height.shape) != (3 if group else 4):
        return None
    count, frames = (1, *height.shape)[-4:-2]
    is_turned, (short, long) = height.shape[-1] > height.shape[-2], sorted(height.shape[-2:])
    if short * 2 != long:
        return None
    angles = [2 * np.pi * np.arange(long) / long, np.pi * (np.arange(short)[::-1] + 0.5) / short]
    if group and all(map(len, list(height.dims)[1:])):
        angles = sorted((whole(height.dims[axis][0]) for axis in (1, 2)), key=len, reverse=True)
    points, length = (
        sphere_points(*(line[::2] for line in angles)),
        frames if frames % SHALLOW_WATER_FRAMES else SHALLOW_WATER_FRAMES,
    )
    pieces = frames // length

    def read(row: int) -> np.ndarray:
        during = slice(row % pieces * length, (row % pieces + 1) * length, settings.stride)
        at = during if group else (row // pieces, during)
        values = np.stack([gain * open_arrays(path)[group + name][at] for name, gain in SHALLOW_WATER_GAINS.items()], 1)
        return (values.swapaxes(-1, -2) if is_turned else values)[..., ::2, ::2]

    lengths = [len(range(0, length, settings.stride))] * (count * pieces)
    return _on_points(path, "DINo", tuple(SHALLOW_WATER_GAINS), lengths, read, lambda row: points)


def generated(path: Path, arrays: Arrays, settings: FileSettings) -> Dataset | None:
    """A group for each trajectory, with `values` and `points`."""
    keys = sorted((key for key in arrays if re.fullmatch(r"cases/\d+/values", key)), key=natural_order)
    if not keys:
        return None
    attributes = arrays[keys[0]].file.attrs
    dataset = _on_points(
        path,
        SERIES if attributes.get("is_series") else "cases on points",
        tuple(map(text, attributes["fields"])),
        [len(range(0, len(arrays[key]), settings.stride)) for key in keys],
        lambda row: open_arrays(path)[keys[row]][:: settings.stride],
        lambda row: whole(open_arrays(path)[keys[row].replace("values", "points")]),
        int(attributes.get("inputs", 0)),
    )
    dataset.environment[:] = whole(arrays["environment"]) if "environment" in arrays else 0
    return dataset


def _record_spans(path: Path) -> list[tuple[int, int]]:
    """Each record has its length and a checksum before it, and a checksum after it."""
    spans, at, size = [], 0, path.stat().st_size
    with path.open("rb") as file:
        while at + 12 <= size:
            file.seek(at)
            spans.append((at + 12, length := struct.unpack("<Q", file.read(8))[0]))
            at += length + 16
    if at != size or not spans:
        raise PdeherdError(f"{path} is not a whole TFRecord file. Download it again.")
    return spans


def mesh_graph_nets(path: Path, settings: FileSettings) -> Dataset:
    example = extra("tfrecord.example_pb2", "mesh").Example
    try:
        features = json.loads(path.with_name("meta.json").read_bytes())["features"]
    except (OSError, ValueError, KeyError) as error:
        raise PdeherdError(f"{path} needs the meta.json of its dataset beside it ({error!r}).") from error
    dynamic = tuple(name for name, feature in features.items() if feature["type"] == "dynamic")
    names = [dynamic[index] for index in _picked(dynamic, settings.key, list(range(len(dynamic))))]
    spans = _record_spans(path)

    @lru_cache(2)
    def record(row: int) -> dict[str, np.ndarray]:
        with path.open("rb") as file:
            file.seek(spans[row][0])
            stored = example.FromString(file.read(spans[row][1])).features.feature
        arrays = {}
        for name in (*names, "mesh_pos"):
            dtype = re.findall(r"\w+\d\d", features[name]["dtype"])[0]
            arrays[name] = np.frombuffer(stored[name].bytes_list.value[0], dtype).reshape(features[name]["shape"])
        return arrays

    def read(row: int) -> np.ndarray:
        return np.concatenate([record(row)[name][:: settings.stride] for name in names], -1).swapaxes(1, 2)

    counts = {name: features[name]["shape"][-1] for name in names}
    fields = tuple(name if count == 1 else f"{name}_{axis}" for name, count in counts.items() for axis in range(count))
    frames = [len(range(0, features[names[0]]["shape"][0], settings.stride))] * len(spans)
    return _on_points(path, "MeshGraphNets", fields, frames, read, lambda row: record(row)["mesh_pos"][0].copy())


IN_ONE_FILE = (generated, shallow_water, plasticity)
