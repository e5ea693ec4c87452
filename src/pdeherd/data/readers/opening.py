"""The entry point of the readers: opens files, globs, xarray objects and arrays as datasets."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.overrides import check
from pdeherd.config.settings import FileSettings
from pdeherd.data.alignment import aligned
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Labels
from pdeherd.data.readers.arrays import Grids, read_arrays
from pdeherd.data.readers.containers import ROW_TIMES, Container
from pdeherd.data.readers.decoding import as_real, decoded, is_real
from pdeherd.data.readers.finding import files_by_split, files_of
from pdeherd.data.readers.given import with_given_apart
from pdeherd.data.readers.joining import side_by_side
from pdeherd.data.readers.keys import choose_keys, matches, read_by_key, split_keys, with_key
from pdeherd.data.readers.labelled import is_labelled
from pdeherd.data.readers.layouts import public_layout
from pdeherd.data.readers.parameters import grouped_by_parameters
from pdeherd.data.readers.plain import stated_axes
from pdeherd.data.readers.reader import reader_of
from pdeherd.data.readers.series import Sensors
from pdeherd.data.readers.tables import TABLE_SUFFIXES
from pdeherd.runtime.errors import PdeherdError, unknown

# A path, a glob, an xarray Dataset or DataArray, a pdeherd Dataset, an array, or a list of these.
Source = Any


def open_dataset(
    source: Source = None,
    key: str | None = None,
    axes: str | None = None,
    per_environment: int | None = None,
    periodic: bool | Sequence[bool] | Sequence[str] | None = None,
    stride: int = 1,
    inputs: str | None = None,
    points: str | None = None,
    series_rows: int = FileSettings().series_rows,
    options: dict[str, Any] | None = None,
    *,
    path: Source = None,
    parameters: str | Sequence[str] | None = None,
    static: str | Sequence[str] | None = None,
    forcing: str | Sequence[str] | None = None,
) -> Dataset:
    """Open trajectories from a path, a glob, an xarray object, a `datasets.Dataset`, an array, or a list of these.

    Of a folder that holds splits, it opens the training one. `key` names the fields, with commas, and `axes` the
    axes of a bare array, as in "n t c x". Each is needed only where the source is ambiguous. Environments are blocks
    of `per_environment` trajectories, or else come from the file; failing that, each run of files is one. `periodic`
    is one flag, a flag for each axis, or the names of the periodic axes. `inputs` names the input fields of a
    steady problem, and `points` the array with the coordinates of scattered points. `parameters` names the known
    numbers of each run, and `static` and `forcing` the fields that are given and not forecast.
    `options` are the settings of a plugin's reader, and `path` is another name for `source`.
    """
    chosen: dict[str, Any] = {"key": key, "axes": axes, "inputs": inputs, "points": points, "stride": stride}
    chosen |= {"per_environment": per_environment, "series_rows": series_rows, "options": options or {}}
    chosen |= {"parameters": parameters, "static": static, "forcing": forcing}
    settings = check(FileSettings, chosen | {"periodic": [periodic] if isinstance(periodic, str) else periodic})
    return read_source(path if source is None else source, settings)


def read_source(source: Source, settings: FileSettings) -> Dataset:
    """Files are joined by their coordinates. The objects of a list stay trajectories of their own."""
    if files := _files(source, settings):
        return read_dataset(files, settings)
    items = _items(source)
    if not any(isinstance(item, Dataset | str | PathLike) for item in items):
        containers = _containers(source, settings)
        name = containers[0].name if len(containers) == 1 else "the data"
        dataset = read_by_key(lambda own: read_arrays(name, containers, own, apart=True), settings)
        return _with_overrides(dataset, settings)
    if len(items) == 1:
        return _with_overrides(items[0].strided(settings.stride), settings)
    first, *others = (read_source(item, settings.model_copy(update={"per_environment": None})) for item in items)
    datasets = [first, *(aligned(other, FrameFormat.of(first), first.name, strict=True) for other in others)]
    if settings.parameters:  # these alone then tell the environments apart
        datasets = [replace(each, environment=0 * each.environment) for each in datasets]
    owners = [None if settings.parameters else at for at in range(len(items))]
    return _with_overrides(side_by_side(first.name, datasets, owners), settings)


def read_dataset(files: list[Path], settings: FileSettings) -> Dataset:
    reader = reader_of(files, settings)
    return _with_overrides(read_by_key(lambda own: reader.read(files, own), settings), settings)


def says_its_axes(source: Source, settings: FileSettings) -> bool:
    """Whether `read_source` knows the axes from labels, a layout or `settings`. If not, see `bare_arrays`."""
    if settings.axes or isinstance(_items(source)[0], Dataset):
        return True
    first = _items(source)[0]
    if (files := _files(first, settings)) and not isinstance(reader := reader_of(files, settings), Grids):
        return not isinstance(reader, Sensors)
    arrays = (container := _containers(first, settings)[0]).arrays()
    if is_labelled(arrays) or public_layout(container, with_key(settings, [])) or "*" in (settings.key or ""):
        return True
    keys = [name for key in split_keys(settings.key) for name in matches(arrays, key)] or list(arrays)
    return any(stated_axes(arrays, key, settings) for key in keys)


def contradicts_axes(source: Source, settings: FileSettings) -> bool:
    """Whether the source has its own time axis, and `settings.axes` do not fit it or make another axis time."""

    def time_name(axes: str | None) -> str | None:
        with suppress(PdeherdError):
            time = read_source(source, settings.model_copy(update={"axes": axes})).labels.time
            return time.name if time else None
        return None

    return bool(settings.axes and (own := time_name(None)) and own != time_name(settings.axes))


def axes_named_as(source: Source, settings: FileSettings, labels: Labels) -> str | None:
    """Return `axes` for a source whose dimensions are named as in `labels`. One further dimension is trajectories."""
    arrays = _containers(_items(source)[0], settings)[0].arrays()
    if not (is_labelled(arrays) and labels.space):
        return None
    dims = max((array.dims for array in arrays.values()), key=len)
    letters = dict(zip((axis.name for axis in labels.space), "xyz", strict=False))
    is_whole = set(letters) <= set(dims)
    letters |= {labels.time.name: "t"} if labels.time else {}
    return " ".join(letters.get(dim, "n") for dim in dims) if is_whole and len({*dims} - {*letters}) < 2 else None


def bare_arrays(source: Source, settings: FileSettings) -> list[np.ndarray]:
    """Return the arrays that `settings.key` chooses from each source, as stored but with NaN for missing values.

    A complex array gives its real part, and then its imaginary part unless that is negligible.
    """
    found = []
    for container in _containers(source, settings):
        if Path(container.name).suffix.lower() in TABLE_SUFFIXES:
            found.append(_bare_table(container))
            continue
        arrays = container.arrays()
        keys = [key if matches(arrays, key) else key.removesuffix("_real") for key in split_keys(settings.key)]
        for key in choose_keys(container.name, arrays, ",".join(keys) or None):
            values = decoded(arrays[key])
            found += [values.real, values.imag] if np.iscomplexobj(values) and not is_real(values) else [values.real]
    return [as_real(values) for values in found]


def _bare_table(container: Container) -> np.ndarray:
    """A single column is a 1D array, as NumPy writes one. Rows that have times are sorted by them."""
    arrays = container.arrays()
    values = next(iter(arrays.values()))
    if ROW_TIMES in arrays and values.shape[1] > 1:
        dataset = read_arrays(container.name, [container], FileSettings(axes="t x"))
        if len(dataset) > 1:
            raise PdeherdError(f"The times of {container.name} have a gap. Give frames that are one step apart.")
        return dataset.read(0)[:, 0]
    return values[:, 0].copy() if values.shape[1] == 1 else values.copy()


def _items(source: Source) -> list[Any]:
    """Nested lists of numbers are one array."""
    if not isinstance(source, list | tuple):
        return [source]
    if not source:
        raise PdeherdError("The list of data is empty. Give a path, an xarray object or an array.")
    return [source] if isinstance(source[0], list | tuple | int | float | np.number) else list(source)


def _files(source: Source, settings: FileSettings) -> list[Path]:
    if isinstance(source, str | PathLike):
        return files_by_split(Path(source), settings.key, used=["train"])["train"]
    if all(isinstance(item, str | PathLike) for item in _items(source)):
        return list(dict.fromkeys(file for item in source for file in files_of(Path(item))))
    return []


def _containers(source: Source, settings: FileSettings) -> list[Container]:
    items, containers = _items(source), []
    for at, item in enumerate(items):
        name = "the data" if len(items) == 1 else f"item {at} of the data"
        containers += [*map(Container.of_file, _files(item, settings))] or [Container.in_memory(item, name)]
    return containers


def _with_overrides(dataset: Dataset, settings: FileSettings) -> Dataset:
    """Apply the settings that override what any format says of its boundaries and environments."""
    if settings.periodic is not None:
        dataset = replace(dataset, periodic=_periodic(dataset, settings.periodic))
    if settings.per_environment is not None:
        if len(dataset) % settings.per_environment:
            raise PdeherdError(
                f"{dataset.name} has {len(dataset)} trajectories, which is not a multiple of "
                f"per_environment={settings.per_environment}. Check that setting and the axes."
            )
        dataset = replace(dataset, environment=np.arange(len(dataset)) // settings.per_environment)
    return grouped_by_parameters(with_given_apart(dataset, settings), split_keys(settings.parameters))


def _periodic(dataset: Dataset, asked: bool | list[bool] | list[str]) -> tuple[bool, ...]:
    count = len(dataset.grid)
    if isinstance(asked, bool) or not count:
        return (bool(asked),) * count
    if asked and isinstance(asked[0], bool):
        if len(asked) != count:
            raise PdeherdError(f"periodic={asked} needs a flag for each of the {count} axes of {dataset.name}.")
        return tuple(map(bool, asked))
    space = dataset.labels.space
    places = {axis.letter: at for at, axis in enumerate(space) if axis.letter}
    places |= {"lon": places["x"]} if any("lon" in axis.name.lower() and axis.letter == "x" for axis in space) else {}
    places |= {name.lower(): at for at, name in enumerate([axis.name for axis in space] or "xyz"[:count])}
    if wrong := [str(name) for name in asked if str(name).lower() not in places]:
        raise unknown("axis in periodic", wrong[0], places)
    return tuple(at in {places[str(name).lower()] for name in asked} for at in range(count))
