"""NetCDF, Zarr and xarray data, which name their variables and dimensions."""

import re
from typing import Any

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.labels import Axis
from pdeherd.data.readers.axes import parse_axes
from pdeherd.data.readers.containers import Labelled, whole
from pdeherd.data.readers.decoding import decoded, text, text_attributes
from pdeherd.data.readers.dimensions import (
    SPACE,
    axis_of,
    closes_circle,
    coordinate_of,
    known_roles,
    resolve,
    role_of,
    scalar_time,
)
from pdeherd.data.readers.keys import choose_keys, listing
from pdeherd.data.readers.reading import ENVIRONMENT_NAMES, Field, Reading, environment_numbers
from pdeherd.runtime.errors import PdeherdError

_SPACE = ("x", "y", "z", SPACE)


def is_labelled(arrays: Any) -> bool:
    """xarray makes up names for the dimensions of an array that was given none."""
    return isinstance(arrays, Labelled) and not all(
        re.fullmatch(r"(phony_)?dim_\d+", dim) for dim in arrays.dataset.dims
    )


def labelled_reading(source: str, arrays: Labelled, settings: FileSettings) -> Reading:
    dataset, known = arrays.dataset, known_roles(arrays.dataset)
    given, places = (choose_keys(source, arrays, keys) if keys else [] for keys in (settings.inputs, settings.points))
    names = choose_keys(source, arrays, settings.key) if settings.key else _fields(dataset, given + places)
    if not names:
        raise PdeherdError(f"{source} has no variable that could be a field. {listing(arrays)} Name one with key.")

    def rank(name: str) -> tuple[int, ...]:
        letters = [known[dim] for dim in arrays[name].dims]
        space = sum(letter in (*_SPACE, "") for letter in letters)
        return space > 0, "t" in letters, space, len(letters)

    main = max(names, key=rank)
    where, dims = f"'{main}' in {source}", arrays[main].dims
    if named := settings.axes or arrays[main].attrs.get("axes"):
        roles = dict(zip(dims, parse_axes(text(named), arrays[main].shape, where, steady=True), strict=True))
    else:
        roles = resolve(dataset, main, where, steady=bool(given))
    space, time = [dim for dim in dims if roles[dim] in _SPACE], next((dim for dim in dims if roles[dim] == "t"), None)
    if not settings.key:
        peers = [name for name in names if rank(name)[:3] == rank(main)[:3] or {*space, time} <= {*arrays[name].dims}]
        names = [name for name in peers if time is None or time in arrays[name].dims]
    letters = {dim: "c" for dim, role in known.items() if role == "c" or dataset.sizes[dim] == 1}
    letters |= {dim: role for dim, role in known.items() if role in ("e", "n") and role not in roles.values()}
    letters |= roles | dict(zip(space, "xyz", strict=False))
    for name in given + names:
        if not set(arrays[name].dims) <= set(letters):
            raise PdeherdError(
                f"'{name}' has the dimensions {arrays[name].dims} and {where} has {dims}. "
                "Choose fields on one grid with key (data.key= on the command line)."
            )
    is_alone = len(given + names) == 1
    fields = [_field(dataset, name, letters, is_alone) for name in given + names]
    reading = Reading("labelled arrays", fields, inputs=len(given), order="xyz"[: len(space)])
    own = [known[dim] if known[dim] in _SPACE else roles[dim] for dim in space]
    own = own if len(set(own)) == len(own) else [SPACE] * len(own)
    reading.space = tuple(axis_of(dim, at.strip(SPACE), arrays.get(dim)) for dim, at in zip(space, own, strict=True))
    reading.periodic = arrays[main].attrs.get("periodic", tuple(map(closes_circle, reading.space)))
    if clock := coordinate_of(dataset, time) if time else scalar_time(dataset):
        if arrays[clock].dtype.kind in "iuf":
            reading.times = decoded(arrays[clock]).astype(float).ravel()
        reading.time = Axis(clock, attributes=text_attributes(arrays[clock]))
    elif time:
        reading.time = Axis(time)
    reading.names_fields = arrays.names_variables or bool(fields[0].names)
    _label_environments(reading, arrays, letters)
    scalars = {name: each for name, each in dataset.coords.items() if each.size == 1 and role_of(name, each) != "t"}
    reading.scalars = tuple(sorted((name, text(each.values.item())) for name, each in scalars.items()))
    if len(space) == 1 and not settings.points:
        along = {role_of(name, each): name for name, each in arrays.items() if each.dims == (space[0],) != (name,)}
        if {"x", "y"} <= set(along):
            reading.points = ",".join(along[letter] for letter in "xyz" if letter in along)
    return reading


def _fields(dataset: Any, taken: list[str]) -> list[str]:
    """Every numeric variable but the coordinates and the bounds of their cells."""
    bounds = [text(each.attrs.get(to, "")) for each in dataset.variables.values() for to in ("bounds", "climatology")]
    others = {*taken, *bounds, *ENVIRONMENT_NAMES}
    return [
        name
        for name, variable in dataset.data_vars.items()
        if variable.ndim and variable.dtype.kind in "biufc" and name not in others
        if not re.search("_(bnds|bounds|vertices)$", name) and name.lower() not in ("x", "y", "lon", "lat")
    ]


def _field(dataset: Any, name: str, letters: dict[str, str], is_alone: bool) -> Field:
    """A dimension of channels may name them."""
    variable, names = dataset.variables[name], np.atleast_1d(dataset[name].attrs.get("fields", []))
    channels = [dim for dim in variable.dims if letters[dim] == "c" and dataset.sizes[dim] > 1]
    if len(channels) == 1 and dataset[channels[0]].dtype.kind in "OSUT":
        labels = [text(label) for label in dataset[channels[0]].values]
        names = np.array(labels if is_alone and not set(labels) <= set("xyz") else [f"{name}_{at}" for at in labels])
    return Field(name, "".join(letters[dim] for dim in variable.dims), tuple(map(text, names)))


def _label_environments(reading: Reading, arrays: Labelled, letters: dict[str, str]) -> None:
    used = {dim for field in reading.fields for dim in arrays[field.key].dims}
    runs = {dim: arrays.dataset.sizes[dim] for letter in "en" for dim in used if letters[dim] == letter}
    for name, variable in arrays.items():
        if name.lower() in ENVIRONMENT_NAMES and set(variable.dims) <= set(runs):
            reading.environment = environment_numbers(whole(variable.set_dims(runs)))
            reading.names_environments = True
