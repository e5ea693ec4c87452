"""The public datasets on meshes: Geo-FNO's, and the shallow water of DINo and CORAL."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import SERIES, Dataset, Points
from pdeherd.data.points import grid_points, picked_fields, points_dataset
from pdeherd.data.readers.containers import Arrays, open_arrays, whole
from pdeherd.data.readers.decoding import text
from pdeherd.data.readers.reading import natural_order

GEO_FNO_FIELDS = {5: ("density", "vx", "vy", "pressure", "mach"), 3: ("vx", "vy", "pressure")}
SHALLOW_WATER_GAINS, SHALLOW_WATER_FRAMES = {"height": 3000, "vorticity": 2}, 40


def geo_fno(files: list[Path], settings: FileSettings) -> Dataset | None:
    """A shape is a deformation of one reference mesh: the points are that mesh, and x and y the given fields."""

    def array(ending: str) -> Any:
        file = next((file for file in files if re.search(rf"_{ending}(_\d+)?\.npy$", file.name)), None)
        return file and next(iter(open_arrays(file).values()))

    folder, (x, y, q, xy, stress) = files[0].parent, map(array, ("X", "Y", "Q", "XY", "sigma"))
    if x is not None and y is not None and q is not None and len(q.shape) == 4 and q.shape[1] in GEO_FNO_FIELDS:
        names = GEO_FNO_FIELDS[q.shape[1]]
        picked = picked_fields(names, settings.key, [4 if "mach" in names else 0])
        fields, reference = ("x", "y", *(names[index] for index in picked)), grid_points(tuple(x.shape[1:]))

        def read(row: int) -> np.ndarray:
            return np.stack([x[row], y[row], *q[row][picked]])

        return points_dataset(folder, "Geo-FNO", fields, [1] * x.shape[0], read, lambda row: reference, 2)
    if xy is not None and stress is not None:
        cases = np.concatenate([whole(xy), whole(stress)[:, None]], 1).T  # the sample axis is stored last
        mean = cases[:, :2].mean(0).T.astype(np.float32)
        return points_dataset(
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
    return points_dataset(path, "Geo-FNO", fields, [1] * die.shape[0], read, lambda row: grid_points(grid), 1)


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
    return points_dataset(path, "DINo", tuple(SHALLOW_WATER_GAINS), lengths, read, lambda row: points)


def generated(path: Path, arrays: Arrays, settings: FileSettings) -> Dataset | None:
    """A group for each trajectory, with `values` and `points`."""
    keys = sorted((key for key in arrays if re.fullmatch(r"cases/\d+/values", key)), key=natural_order)
    if not keys:
        return None
    attributes = arrays[keys[0]].file.attrs
    dataset = points_dataset(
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


IN_ONE_FILE = (generated, shallow_water, plasticity)
