"""Lazy reading of stored arrays as trajectories, once the meaning of each of their axes is known."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int

from pdeherd.data.dataset import Points, Values, component_names
from pdeherd.data.labels import Labels
from pdeherd.data.readers.containers import Arrays, ColumnMajor, Container, unreadable
from pdeherd.data.readers.decoding import as_real, decoded, is_real, require_finite, text, text_attributes
from pdeherd.data.readers.keys import choose_keys
from pdeherd.data.readers.part import Frames, Part
from pdeherd.runtime.errors import PdeherdError

SLAB_NUMBERS = 1 << 25
SAMPLED_FRAMES = 16
ENVIRONMENT_NAMES = ("environment", "env")
Environments = Int[np.ndarray, " trajectory"]


@dataclass(frozen=True)
class Variable:
    """A stored array with a letter for each axis. It is repeated along axes it lacks, and every `c` is channels."""

    key: str
    axes: str
    names: tuple[str, ...] = ()  # of its channels


def labels_of(*columns: np.ndarray) -> Environments:
    """Number the distinct rows of some parameters."""
    codes = [np.unique(column.reshape(len(column), -1), axis=0, return_inverse=True)[1].ravel() for column in columns]
    return np.unique(np.stack(codes, 1), axis=0, return_inverse=True)[1].ravel()


def environment_numbers(labels: np.ndarray) -> Environments:
    """Give each label a number that is the same in every file and exact in JSON. Integers keep their value."""

    def number(label: str) -> int:
        if labels.dtype.kind in "iuf" and 0 <= (value := float(label)) < 2**52:
            return int(value) if value.is_integer() else int(np.float64(value).view(np.int64)) >> 11
        return int.from_bytes(hashlib.sha256(label.encode()).digest()[:6])

    return np.array([number(text(label).strip()) for label in labels.ravel()], np.int64)


def assemble(
    container: Container,
    layout: str,
    variables: list[Variable],
    inputs: int = 0,
    environment: Environments | None = None,
    order: str = "xyz",
    **others: Any,
) -> Part:
    """Stack the variables as channels. The first `inputs` of them are the inputs of a steady problem.

    `order` has the letters of space in the order that the frames get, and `others` are further fields of the Part.
    """
    arrays, name = container.arrays(), container.name
    size = _sizes(name, variables, arrays)
    count = size["e"] * size["n"]
    environment = np.arange(count) // size["n"] if environment is None else environment
    if len(environment) not in (1, count):
        raise PdeherdError(f"{name} has {len(environment)} environment labels for {count} trajectories.")
    if inputs and size["t"] > 1:
        raise PdeherdError(f"data.inputs makes a steady problem, but {name} has {size['t']} frames. Check the axes.")
    grid = {axis: size[axis] for axis in order if axis in size}
    readers = {variable: _reader(container, variable, size["n"], grid) for variable in variables}
    sampled = np.arange(0, size["t"], math.ceil(size["t"] / SAMPLED_FRAMES))
    is_complex = {
        variable: arrays[variable.key].dtype.kind == "c"
        and not all(is_real(readers[variable](row, sampled)) for row in {0, count - 1})
        for variable in variables
    }

    def read(row: int, frames: Frames) -> Values:
        blocks = []
        for variable in variables:
            values = readers[variable](row, frames)
            if np.iscomplexobj(values) and not is_complex[variable] and not is_real(values):
                raise PdeherdError(
                    f"'{variable.key}' is complex in {part.name_of(row)}, and real elsewhere. "
                    "Save its real and imaginary parts as two arrays."
                )
            blocks += [values.real, values.imag] if is_complex[variable] else [values.real]
        dtype = np.result_type(*(as_real(block[:0]) for block in blocks))
        values = np.empty((len(frames), len(fields), *grid.values()), dtype)
        return require_finite(np.concatenate(blocks, 1, out=values, casting="unsafe"), part.name_of(row), frames)

    names = [_channel_names(variable, arrays[variable.key], is_complex[variable]) for variable in variables]
    fields = tuple(channel for channels in names for channel in channels)
    attributes = {
        channel: described
        for variable, channels in zip(variables, names, strict=True)
        if (described := text_attributes(arrays[variable.key]))
        for channel in channels
    }
    others |= {"inputs": sum(map(len, names[:inputs])), "labels": Labels(attributes=attributes)}
    environment = np.resize(environment, count)
    part = Part(name, container.path, layout, fields, tuple(grid.values()), size["t"], environment, read, **others)
    return part


def _sizes(name: str, variables: list[Variable], arrays: Arrays) -> dict[str, int]:
    size = {"e": 1, "n": 1, "t": 1}
    for variable in variables:
        shape = arrays[variable.key].shape
        if 0 in shape or len(shape) != len(variable.axes):
            raise PdeherdError(f"'{variable.key}' in {name} has shape {shape}, but should hold axes '{variable.axes}'.")
        for axis, length in zip(variable.axes, shape, strict=True):
            if axis != "c" and length > 1 and size.get(axis, 1) not in (1, length):
                raise PdeherdError(f"The fields of {name} differ along axis {axis}: {size[axis]} and {length}.")
            size[axis] = max(length, size.get(axis, 1))
    return size


def _channel_names(variable: Variable, array: Any, is_complex: bool) -> list[str]:
    channels = math.prod(length for axis, length in zip(variable.axes, array.shape, strict=True) if axis == "c")
    stem = variable.key.rpartition("/")[2]
    names = list(variable.names) if len(variable.names) == channels else component_names(stem, channels)
    return [f"{name}_{part}" for part in ("real", "imag") for name in names] if is_complex else names


def _reader(
    container: Container, variable: Variable, per_environment: int, grid: dict[str, int]
) -> Callable[[int, Frames], np.ndarray]:
    """Return a function that reads some frames of one trajectory of the variable, as [time, channel, *space]."""
    axes, order = variable.axes, ["e", "n", "t", "c", *grid]
    slab = _rows_per_read(axes, container.arrays()[variable.key])

    def read_slab(environment: int, first: int, span: range) -> np.ndarray:
        at = {"e": slice(environment, environment + 1), "n": slice(first, first + slab)}
        at["t"] = slice(span.start, span.stop, span.step)
        array = container.arrays()[variable.key]
        lengths = zip(axes, array.shape, strict=True)
        try:
            return decoded(array, tuple(at[axis] if axis in at and size > 1 else slice(None) for axis, size in lengths))
        except OSError as error:
            raise unreadable(container.name, error) from error

    def read(row: int, frames: Frames) -> np.ndarray:
        environment, member = divmod(row, per_environment)
        span = range(frames.min(), frames.max() + 1, np.gcd.reduce(frames - frames.min()) or 1)
        if slab == 1:
            values = read_slab(environment, member, span)
        else:
            values = _cached(read_slab, environment, member - member % slab, span)
            values = values.take([member % slab], axes.index("n"))
        length = dict(zip(axes, values.shape, strict=True))
        values = values.transpose(sorted(range(values.ndim), key=lambda at: order.index(axes[at])))
        values = values.reshape(length.get("t", 1), -1, *(length.get(axis, 1) for axis in grid))
        values = np.broadcast_to(values, (len(span), values.shape[1], *grid.values()))
        return values if np.array_equal(frames, span) else values[(frames - span.start) // span.step]

    return read


def _rows_per_read(axes: str, array: Any) -> int:
    """Where trajectories are interleaved on disk, reading one costs as much as reading many."""
    stored = axes[::-1] if isinstance(array, ColumnMajor) else axes
    if "n" not in stored or stored.lstrip("e").startswith("n") or array.shape[axes.index("n")] == 1:
        return 1
    return max(1, SLAB_NUMBERS * array.shape[axes.index("n")] // math.prod(array.shape))


@lru_cache(maxsize=6)  # shared by all files, so that memory does not grow with their number
def _cached(read: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    return read(*arguments)


def at_points(part: Part, container: Container, key: str, place: int = 0, siblings: int = 1) -> Part:
    """Turn the part's grid into scattered points. It is number `place` of the file's `siblings` parts.

    `key` names one array of [point, axis], or an array for each axis. They may have a leading axis of trajectories.
    """
    arrays, rows, count = container.arrays(), len(part) * siblings, math.prod(part.grid)
    keys = choose_keys(container.name, arrays, key)
    shape = arrays[keys[0]].shape
    axes = shape[-1] if len(keys) == 1 and len(shape) > 1 and shape[-1] <= 3 else 1
    if math.prod(shape) not in (axes * count, axes * count * rows) or any(arrays[each].shape != shape for each in keys):
        raise PdeherdError(f"points={key} has shape {shape}, but must be [{count}, axis] or [{rows}, {count}, axis].")

    def points(row: int) -> Points:
        at = () if math.prod(shape) == axes * count else (place * len(part) + row,)
        found = np.hstack([np.asarray(container.arrays()[each][at], float).reshape(count, axes) for each in keys])
        if not np.isfinite(found).all():
            raise PdeherdError(f"points={key} in {container.name} has NaN or infinite values. Mend them.")
        return found

    def read(row: int, frames: Frames) -> Values:
        return part.read(row, frames).reshape(len(frames), -1, count)

    return replace(part.with_labels(space=()), read=read, grid=(), periodic=(), points=points)
