"""Arrays without named dimensions, whose axes come from `data.axes`, an attribute, or the arrays beside them."""

import math
from fnmatch import fnmatchcase

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.labels import Axis
from pdeherd.data.readers.axes import axes_by_coordinates, coordinate_letter, infer_axes, parse_axes
from pdeherd.data.readers.containers import Arrays, Unnamed, whole
from pdeherd.data.readers.decoding import decoded, text, text_attributes
from pdeherd.data.readers.dimensions import axis_of, closes_circle
from pdeherd.data.readers.keys import choose_keys, listing, split_keys
from pdeherd.data.readers.reading import ENVIRONMENT_NAMES, Field, Reading, environment_numbers, natural_order
from pdeherd.runtime.errors import PdeherdError


def plain_readings(source: str, arrays: Arrays, settings: FileSettings, may_be_step: bool) -> list[Reading]:
    """An array that `may_be_step` needs no axis of time."""
    if settings.key and "*" in settings.key:  # an array for each trajectory, or for each step
        names, patterns = sorted(arrays, key=natural_order), split_keys(settings.key.lower())
        matches = [[name for name in names if fnmatchcase(name.lower(), pattern)] for pattern in patterns]
        if not matches[0] or len(set(map(len, matches))) > 1:
            raise PdeherdError(f"key={settings.key} must match equally many arrays for each field. {listing(arrays)}")
        groups = [list(keys) for keys in zip(*matches, strict=True)]
        readings = [
            _reading(source, _beside(arrays, keys), keys, settings, patterns[0].count("*") == 1) for keys in groups
        ]
        for reading in readings:
            reading.layout = f"an array for each {'trajectory' if 't' in reading.fields[0].axes else 'step'}"
            reading.names_fields = all("*" not in pattern.rpartition("/")[2] for pattern in patterns)
        return readings
    given, places = (choose_keys(source, arrays, keys) if keys else [] for keys in (settings.inputs, settings.points))
    others = {name: array for name, array in arrays.items() if name not in given + places}
    reading = _reading(source, arrays, given + choose_keys(source, others, settings.key), settings, may_be_step)
    reading.inputs = len(given)
    return [reading]


def _beside(arrays: Arrays, keys: list[str]) -> Arrays:
    """These arrays, and the coordinates and labels in their group or at the top of the file."""
    group, words = keys[0].rpartition("/")[0], ("t", "time", "times", "x", "y", "z", *ENVIRONMENT_NAMES)
    names = [*keys, *words, *(f"{group}/{word}" for word in words)]
    return {name: arrays[name] for name in names if name in arrays}


def stated_axes(arrays: Arrays, key: str, settings: FileSettings) -> str | None:
    """What the user or the file says of an array's axes."""
    shapes = {name: array.shape for name, array in arrays.items() if name != key}
    named = settings.axes or getattr(arrays[key], "attrs", {}).get("axes")
    return text(named) if named else axes_by_coordinates(arrays[key].shape, shapes)


def _reading(source: str, arrays: Arrays, keys: list[str], settings: FileSettings, may_be_step: bool) -> Reading:
    def field(key: str) -> Field:
        shape, where = arrays[key].shape, f"'{key}' in {source}"
        names = tuple(map(text, np.atleast_1d(getattr(arrays[key], "attrs", {}).get("fields", []))))
        if named := stated_axes(arrays, key, settings):
            return Field(key, parse_axes(named, shape, where, steady=may_be_step or bool(settings.inputs)), names)
        if settings.inputs:
            raise PdeherdError(f"Name the axes of {where}, of shape {shape}, as in data.axes='n x y'.")
        return Field(key, infer_axes(shape, where, {name: other.shape for name, other in arrays.items()}), names)

    fields = [field(key) for key in keys]
    main = max(fields, key=lambda each: len(each.axes))
    lengths = dict(zip(main.axes, arrays[main.key].shape, strict=True))
    letters = "".join(each.axes for each in (main, *fields))
    reading = Reading("arrays", fields, order="".join(dict.fromkeys(at for at in letters if at in "xyz")))
    reading.names_fields = not isinstance(arrays, Unnamed) or bool(main.names)
    if stated_axes(arrays, main.key, settings):
        found = {letter: _coordinate(arrays, main.key, letter, length) for letter, length in lengths.items()}
        named = {at: found.get(at) or "" for at in reading.order}
        reading.space = tuple(axis_of(key.rpartition("/")[2] or at, at, arrays.get(key)) for at, key in named.items())
        if clock := found.get("t"):
            reading.time = Axis(clock.rpartition("/")[2], attributes=text_attributes(arrays[clock]))
            reading.times = decoded(arrays[clock]).astype(float).ravel()
    closed = tuple(map(closes_circle, reading.space))
    reading.periodic = getattr(arrays[main.key], "attrs", {}).get("periodic", closed)
    group = main.key.rpartition("/")[0].lower()
    for name, array in arrays.items():
        if name.lower() in (f"{group}/{label}".lstrip("/") for label in ENVIRONMENT_NAMES):
            labels, members = environment_numbers(whole(array)), lengths.get("n", 1)
            if "e" not in lengths or len(labels) == lengths["e"]:
                reading.environment = labels.repeat(members) if "e" in lengths else labels
                reading.names_environments = True
    return reading


def _coordinate(arrays: Arrays, key: str, letter: str, length: int) -> str | None:
    """The array of this axis' coordinates: the one in the field's own group, or else the only one."""
    found = [
        name
        for name, array in arrays.items()
        if name != key and coordinate_letter(name) == letter and array.dtype.kind in "iuf"
        if math.prod(array.shape) == max(array.shape, default=1) == length
    ]
    found = [name for name in found if name.rpartition("/")[0] == key.rpartition("/")[0]] or found
    return found[0] if len(found) == 1 else None
