"""Users' files as datasets."""

import math
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from pdeherd.config.overrides import check
from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Points, concatenate
from pdeherd.data.points import as_points
from pdeherd.data.readers.axes import infer_axes, parse_axes
from pdeherd.data.readers.containers import TABLE_SUFFIXES, Arrays, is_zarr, open_arrays, whole
from pdeherd.data.readers.finding import files_by_split
from pdeherd.data.readers.layouts import LAYOUTS, text
from pdeherd.data.readers.mesh_graph_nets import mesh_graph_nets
from pdeherd.data.readers.mesh_layouts import IN_ONE_FILE, geo_fno
from pdeherd.data.readers.reading import Field, Reading, assemble, labels_of, natural_order
from pdeherd.data.readers.series import read_table
from pdeherd.data.readers.vtk_files import VTK_SUFFIXES, read_series
from pdeherd.runtime.errors import PdeherdError


def open_dataset(
    path: str | Path,
    key: str | None = None,
    axes: str | None = None,
    per_environment: int | None = None,
    periodic: bool | None = None,
    stride: int = 1,
    inputs: str | None = None,
    points: str | None = None,
) -> Dataset:
    """Open a file, or a folder of files, of trajectories. Of a folder that holds splits, it opens the training one.

    `key` names the array (several, with commas, become channels) and `axes` its axes, as in "n t c x". Each is
    needed only where the file is ambiguous. Environments are blocks of `per_environment` trajectories, or else come
    from the file; failing that, each file is one environment. `inputs` names the arrays that a steady problem is
    given, and `points` one with the coordinates of scattered points.
    """
    options = {"key": key, "axes": axes, "per_environment": per_environment, "periodic": periodic, "stride": stride}
    settings = check(FileSettings, options | {"inputs": inputs, "points": points})
    return read_dataset(files_by_split(Path(path), key)["train"], settings)


def _read_together(files: list[Path], settings: FileSettings) -> Dataset:
    if files[0].is_dir() and not is_zarr(files[0]):
        from pdeherd.aero.airfrans import read_cases

        return read_cases(files)
    if files[0].suffix.lower() in (".pvd", *VTK_SUFFIXES):
        return read_series(files, settings)
    if not settings.axes and (dataset := geo_fno(files, settings)):
        return dataset
    parts = [_read_file(file, settings) for file in files]
    if not (files[0].parent / "dataset.json").exists():  # only the pieces of a generated set share their numbering
        offsets = np.cumsum([0, *(part.environment.max() + 1 for part in parts[:-1])])
        parts = [replace(part, environment=part.environment + at) for part, at in zip(parts, offsets, strict=True)]
    return concatenate(files[0].name if len(files) == 1 else files[0].resolve().parent.name, parts)


def read_dataset(files: list[Path], settings: FileSettings) -> Dataset:
    dataset = _read_together(files, settings)
    if settings.periodic is not None:
        dataset = replace(dataset, periodic=settings.periodic)
    if settings.per_environment is None:
        return dataset
    if len(dataset) % settings.per_environment:
        raise PdeherdError(
            f"{dataset.name} has {len(dataset)} trajectories, which is not a multiple of "
            f"per_environment={settings.per_environment}. Check that setting and the axes."
        )
    return replace(dataset, environment=np.arange(len(dataset)) // settings.per_environment)


def _read_file(path: Path, settings: FileSettings) -> Dataset:
    if path.suffix.lower() == ".tfrecord":
        return mesh_graph_nets(path, settings)
    if path.suffix.lower() in TABLE_SUFFIXES and not settings.axes:
        return read_table(path, settings)
    arrays = open_arrays(path)
    for layout_on_points in () if settings.axes else IN_ONE_FILE:
        if dataset := layout_on_points(path, arrays, settings):
            return dataset
    readings = (
        None if settings.axes or settings.inputs else next(filter(None, (layout(arrays) for layout in LAYOUTS)), None)
    )
    if readings and settings.key:
        readings = [_narrowed(path, arrays, reading, settings.key) for reading in readings]
    readings = readings or _plain_readings(path, arrays, settings)
    dataset = concatenate(path.name, [assemble(path, reading, settings.stride) for reading in readings])
    return _with_points(dataset, path, arrays, settings.points) if settings.points else dataset


def _with_points(dataset: Dataset, path: Path, arrays: Arrays, key: str) -> Dataset:
    """One array of [point, axis], or one for each axis; either may have a leading axis of trajectories."""
    keys, count = choose_keys(path, arrays, key), math.prod(dataset.grid)
    shape = arrays[keys[0]].shape
    axes = shape[-1] if len(keys) == 1 and len(shape) > 1 and shape[-1] <= 3 else 1
    if math.prod(shape) not in (axes * count, axes * count * len(dataset)) or any(
        arrays[each].shape != shape for each in keys
    ):
        raise PdeherdError(
            f"points={key} has shape {shape}, but must be [{count}, axis] or [{len(dataset)}, {count}, axis]."
        )

    def points(row: int) -> Points:
        at = () if math.prod(shape) == axes * count else (row,)
        found = np.hstack([np.asarray(open_arrays(path)[each][at], float).reshape(count, axes) for each in keys])
        if not np.isfinite(found).all():
            raise PdeherdError(f"points={key} in {path} has NaN or infinite values. Mend them.")
        return found

    return replace(as_points(dataset), points=points)


def _narrowed(path: Path, arrays: Arrays, reading: Reading, asked: str) -> Reading:
    """Some of a known layout's fields, or other arrays that have the same axes."""
    known = {source.key: source for source in reading.fields}
    keys = choose_keys(path, arrays, asked)
    given = reading.fields[: reading.inputs]
    return replace(reading, fields=given + [known.get(key, Field(key, reading.fields[-1].axes)) for key in keys])


def _plain_readings(path: Path, arrays: Arrays, settings: FileSettings) -> list[Reading]:
    def field(key: str) -> Field:
        shape, attributes, where = arrays[key].shape, getattr(arrays[key], "attrs", {}), f"'{key}' in {path.name}"
        names = tuple(text(name) for name in np.atleast_1d(attributes.get("fields", [])))
        if named := settings.axes or attributes.get("axes"):
            return Field(key, parse_axes(text(named), shape, where, steady=bool(settings.inputs)), names)
        if settings.inputs:
            raise PdeherdError(f"Name the axes of {where}, of shape {shape}, as in data.axes='n x y'.")
        where += f" with dimensions {arrays[key].dims}" if hasattr(arrays[key], "set_dims") else ""
        return Field(key, infer_axes(shape, where, {name: other.shape for name, other in arrays.items()}), names)

    if settings.key and "*" in settings.key:  # an array for each trajectory, which may differ in length
        patterns = [pattern.strip().lower() for pattern in settings.key.split(",")]
        names = sorted(arrays, key=natural_order)
        matches = [[name for name in names if fnmatchcase(name.lower(), pattern)] for pattern in patterns]
        if not matches[0] or len(set(map(len, matches))) > 1:
            raise PdeherdError(f"key={settings.key} must match equally many arrays for each field. {_listing(arrays)}")
        return [Reading("an array for each trajectory", [*map(field, keys)]) for keys in zip(*matches, strict=True)]
    given, places = (choose_keys(path, arrays, keys) if keys else [] for keys in (settings.inputs, settings.points))
    others = {name: array for name, array in arrays.items() if name not in given + places}
    fields = [field(key) for key in given + choose_keys(path, others, settings.key)]
    periodic = bool(getattr(arrays[fields[0].key], "attrs", {}).get("periodic", False))
    environment = None if "e" in fields[0].axes else _labelled_environments(arrays, fields[0].key)
    return [Reading("arrays", fields, environment, periodic, inputs=len(given))]


def choose_keys(path: Path, arrays: Arrays, asked: str | None) -> list[str]:
    """The arrays that were asked for, in any case and without their group; or the only ones that could be meant."""
    numeric = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc"}
    if asked is not None:
        return [_find(path, arrays, list(numeric), key.strip().removeprefix("/")) for key in asked.split(",")]
    ranks = {name: sum(length > 1 for length in shape) for name, shape in numeric.items() if math.prod(shape) != 1}
    labelled = [name for name in numeric if "axes" in getattr(arrays[name], "attrs", {})]
    if len({numeric[name] for name in labelled}) == 1:
        return labelled
    keys = [name for name in ranks if ranks[name] == max(ranks.values())]
    if len(keys) != 1:
        raise PdeherdError(
            f"Cannot tell which array of {path} holds the trajectories. {_listing(arrays)} Name one with key "
            "(data.key= on the command line), several channels with commas, or one array a trajectory with a *."
        )
    return keys


def _find(path: Path, arrays: Arrays, names: list[str], key: str) -> str:
    found = [key] if key in names else [name for name in names if f"/{name}".lower().endswith(f"/{key}".lower())]
    if len(found) != 1:
        raise PdeherdError(f"key={key} names {len(found)} numeric arrays of {path}, and not one. {_listing(arrays)}")
    return found[0]


def _listing(arrays: Arrays) -> str:
    shown = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20]) or "no arrays"
    return f"It holds: {shown}{', and more' * (len(arrays) > 20)}."


def _labelled_environments(arrays: Arrays, key: str) -> np.ndarray | None:
    group = key.rpartition("/")[0].lower()
    for name, array in arrays.items():
        if name.lower() in (f"{group}/{label}".lstrip("/") for label in ("environment", "env")):
            labels = whole(array).ravel()
            is_numbered = labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 2**31
            return labels.astype(np.int64) if is_numbered else labels_of(labels.astype(str))
    return None
