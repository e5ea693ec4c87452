"""Finds the axes of arrays without named dimensions, from `data.axes`, an attribute, or the arrays beside them."""

import math
from fnmatch import fnmatchcase

from pdeherd.config.settings import FileSettings
from pdeherd.data.labels import Axis
from pdeherd.data.readers import axes
from pdeherd.data.readers.containers import Arrays, Container, Unnamed, whole
from pdeherd.data.readers.decoding import text, text_attributes, texts
from pdeherd.data.readers.given import given_arrays, given_variable
from pdeherd.data.readers.joining import one_after_another
from pdeherd.data.readers.keys import choose_keys, listing, split_keys
from pdeherd.data.readers.part import Part
from pdeherd.data.readers.reader import natural_order
from pdeherd.data.readers.timing import as_steps
from pdeherd.data.readers.variables import ENVIRONMENT_NAMES, Variable, assemble, environment_numbers
from pdeherd.runtime.errors import PdeherdError


def plain_parts(container: Container, settings: FileSettings, may_be_step: bool) -> list[Part]:
    """If the file `may_be_step` of a run, its arrays need no axis of time."""
    arrays, source = container.arrays(), container.name
    if settings.key and "*" in settings.key:
        return _matching_parts(container, settings, split_keys(settings.key.lower()))
    inputs, places = (choose_keys(source, arrays, keys) if keys else [] for keys in (settings.inputs, settings.points))
    given = given_arrays(arrays, settings)
    others = {name: array for name, array in arrays.items() if name not in (*inputs, *places, *given)}
    keys = inputs + choose_keys(source, others, settings.key)
    variables = [_variable(source, arrays, key, settings, may_be_step) for key in keys]
    variables += [given_variable(arrays, key, kind, variables[-1]) for key, kind in given.items()]
    return [_part(container, arrays, "arrays", variables, settings, len(inputs))]


def _matching_parts(container: Container, settings: FileSettings, patterns: list[str]) -> list[Part]:
    """Each match of a key with * is a trajectory, or a time step if it has no axis of time."""
    arrays, parts = container.arrays(), []
    names, may_be_step = sorted(arrays, key=natural_order), patterns[0].count("*") == 1
    matches = [[name for name in names if fnmatchcase(name.lower(), pattern)] for pattern in patterns]
    if not matches[0] or len(set(map(len, matches))) > 1:
        raise PdeherdError(f"key={settings.key} must match equally many arrays for each field. {listing(arrays)}")
    words = ("t", "time", "times", "x", "y", "z", *ENVIRONMENT_NAMES)
    names_fields = all("*" not in pattern.rpartition("/")[2] for pattern in patterns)
    for keys in zip(*matches, strict=True):
        nearby = [*keys, *words, *(f"{keys[0].rpartition('/')[0]}/{word}" for word in words)]
        beside = {name: arrays[name] for name in nearby if name in arrays}
        variables = [_variable(container.name, beside, key, settings, may_be_step) for key in keys]
        has_time = "t" in variables[0].axes
        layout = f"an array for each {'trajectory' if has_time else 'step'}"
        parts.append(_part(container, beside, layout, variables, settings).with_labels(names_fields=names_fields))
    if len(parts) == 1 or has_time or settings.inputs:
        return parts
    return [one_after_another([step.aligned(parts[0]) for step in as_steps(parts, matches[0])])]


def _part(
    container: Container,
    arrays: Arrays,
    layout: str,
    variables: list[Variable],
    settings: FileSettings,
    inputs: int = 0,
) -> Part:
    """The coordinates and environment labels are looked for among `arrays`."""
    main = max(variables, key=lambda each: len(each.axes))
    lengths = dict(zip(main.axes, arrays[main.key].shape, strict=True))
    order = "".join(dict.fromkeys(letter for each in (main, *variables) for letter in each.axes if letter in "xyz"))
    space, clock, environment = tuple[Axis, ...](), "", None
    if stated_axes(arrays, main.key, settings):
        found = {letter: _coordinate(arrays, main.key, letter, lengths.get(letter)) for letter in "t" + order}
        clock = found.pop("t")
        space = tuple(axes.space_axis(key.rpartition("/")[2] or at, at, arrays.get(key)) for at, key in found.items())
    label_keys = [f"{main.key.rpartition('/')[0].lower()}/{name}".lstrip("/") for name in ENVIRONMENT_NAMES]
    for labels in (environment_numbers(whole(array)) for key, array in arrays.items() if key.lower() in label_keys):
        if "e" not in lengths or len(labels) == lengths["e"]:
            environment = labels.repeat(lengths.get("n", 1)) if "e" in lengths else labels
    return assemble(
        container,
        layout,
        variables,
        inputs,
        environment,
        order,
        periodic=getattr(arrays[main.key], "attrs", {}).get("periodic", tuple(map(axes.closes_circle, space))),
        times=axes.numbers_of(arrays.get(clock)),
        shares_environments=environment is not None,
    ).with_labels(
        space=space,
        time=Axis(clock.rpartition("/")[2], attributes=text_attributes(arrays[clock])) if clock else None,
        names_fields=not isinstance(arrays, Unnamed) or bool(main.names),
    )


def _variable(source: str, arrays: Arrays, key: str, settings: FileSettings, may_be_step: bool) -> Variable:
    shape, where = arrays[key].shape, f"'{key}' in {source}"
    names = texts(getattr(arrays[key], "attrs", {}).get("fields", []))
    if stated := stated_axes(arrays, key, settings):
        return Variable(key, axes.parse_axes(stated, shape, where, steady=may_be_step or bool(settings.inputs)), names)
    if settings.inputs:
        raise PdeherdError(f"Name the axes of {where}, of shape {shape}, as in data.axes='n x y'.")
    return Variable(key, _usual_axes(arrays, key, where), names)


def stated_axes(arrays: Arrays, key: str, settings: FileSettings) -> str | None:
    """Return the axes that the user or an attribute names, or that the lengths of the coordinates tell apart."""
    if stated := settings.axes or getattr(arrays[key], "attrs", {}).get("axes"):
        return text(stated)
    letters = _by_coordinates(arrays, key)
    return letters if axes.are_valid(letters) and "n" not in letters else None


def _usual_axes(arrays: Arrays, key: str, where: str) -> str:
    """Recognise the few shapes that have only one usual meaning, and refuse the rest with a suggestion.

    Another array that lacks a single axis holds the initial conditions, so that axis is time. It is second in
    neuraloperator's files, and last in FNO's.
    """
    shape, others = arrays[key].shape, [array.shape for array in arrays.values()]
    if 4 <= len(shape) <= 6 and shape[2] == 1 and min(shape[3:]) > 1:
        return "ntcxyz"[: len(shape)]
    lacking = [axis for axis in range(len(shape)) if shape[:axis] + shape[axis + 1 :] in others]
    if len(shape) == 3 and lacking == [1]:
        return "ntx"
    if len(shape) == 4 and lacking == [3] and shape[1] == shape[2] and (1, shape[3]) in others:
        return "nxyt"
    by_rank = {1: ("t x", "x t"), 2: ("t x", "x t"), 3: ("n t x", "t x y"), 4: ("n t c x", "n t x y")}
    usual, other = by_rank.get(len(shape), ("n t c x y", "n c x y t"))
    if len(shape) == 4 and shape[2] > axes.MOST_USUAL_CHANNELS:
        usual, other = other, usual
    if axes.are_valid(letters := _by_coordinates(arrays, key)) and usual != " ".join(letters):
        usual, other = " ".join(letters), usual
    raise PdeherdError(
        f"The axes of {where}, of shape {shape}, could be '{usual}' or '{other}', among others. "
        f"Name them with axes (data.axes='{usual}' on the command line): {axes.LEGEND}."
    )


def _coordinates(arrays: Arrays, key: str) -> dict[str, tuple[str, int]]:
    """The letter and the length of each vector beside `key` that is named after time or an axis of space."""
    found = {}
    for name, array in arrays.items():
        word = name.rpartition("/")[2].lower()
        letter = "t" if word in ("tt", "times") else axes.letter_of(word) if len(word) > 1 else word
        if name != key and letter in set("txyz") and math.prod(array.shape) == max(array.shape, default=1):
            found[name] = letter, math.prod(array.shape)
    return found


def _by_coordinates(arrays: Arrays, key: str) -> str:
    """For each axis of an array, the letter of the only coordinate that has its length, or else n."""
    shape, coordinates, letters = arrays[key].shape, _coordinates(arrays, key).values(), ""
    for length in shape:
        fitting = {letter for letter, own in coordinates if own == length > 1}
        letters += fitting.pop() if len(fitting) == 1 and shape.count(length) == 1 else "n"
    return letters


def _coordinate(arrays: Arrays, key: str, letter: str, length: int | None) -> str:
    """The name of an axis' coordinate array: the one in the field's own group, or else the only one."""
    found = [name for name, own in _coordinates(arrays, key).items() if own == (letter, length)]
    found = [name for name in found if arrays[name].dtype.kind in "iuf"]
    found = [name for name in found if name.rpartition("/")[0] == key.rpartition("/")[0]] or found
    return found[0] if len(found) == 1 else ""
