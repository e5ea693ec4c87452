"""What was understood of a file, and the lazy trajectories that follow from it."""

import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int

from pdeherd.data.dataset import Dataset, Times, Values, component_names
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.readers.containers import ColumnMajor, Container, unreadable
from pdeherd.data.readers.decoding import as_real, decoded, is_real, text, text_attributes
from pdeherd.data.readers.part import Frames, Part
from pdeherd.runtime.errors import PdeherdError

SLAB_NUMBERS = 1 << 25
SAMPLED_FRAMES = 16
ENVIRONMENT_NAMES = ("environment", "env")


@dataclass(frozen=True)
class Field:
    """An array, with a letter for each axis. It is repeated along the axes it lacks, and every `c` is channels."""

    key: str
    axes: str
    names: tuple[str, ...] = ()


@dataclass
class Reading:
    layout: str
    fields: list[Field]
    environment: Int[np.ndarray, " trajectory"] | None = None
    periodic: Any = False  # one flag, or one for each axis
    backwards: bool = False  # the frames were stored last first
    failed: list[int] = field(default_factory=list)  # trajectories to leave out
    inputs: int = 0  # the leading fields that a steady problem is given
    order: str = "xyz"  # the letters of space, in the file's order
    space: tuple[Axis, ...] = ()
    time: Axis | None = None
    times: Times | None = None  # as they are stored
    names_fields: bool = False
    names_environments: bool = False  # whether `environment` means the same in other files
    scalars: tuple[tuple[str, str], ...] = ()  # scalar coordinates, which tell runs apart
    points: str | None = None  # the arrays that hold the coordinates of scattered points


def labels_of(*columns: np.ndarray) -> Int[np.ndarray, " trajectory"]:
    """One label for each distinct row of parameters."""
    codes = [np.unique(column.reshape(len(column), -1), axis=0, return_inverse=True)[1].ravel() for column in columns]
    return np.unique(np.stack(codes, 1), axis=0, return_inverse=True)[1].ravel()


def environment_numbers(labels: np.ndarray) -> Int[np.ndarray, " trajectory"]:
    """A label gives the same number in every file. Whole numbers stand for themselves, and JSON holds all exactly."""

    def number(label: str) -> int:
        if labels.dtype.kind in "iuf" and 0 <= (value := float(label)) < 2**52:
            return int(value) if value.is_integer() else int(np.float64(value).view(np.int64)) >> 11
        return int.from_bytes(hashlib.sha256(label.encode()).digest()[:6])

    return np.array([number(text(label).strip()) for label in labels.ravel()], np.int64)


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sorts run_2 before run_10."""
    return [(int(digits or -1), rest) for digits, rest in re.findall(r"(\d*)(\D*)", name)]


def assemble(container: Container, reading: Reading) -> Part:
    arrays, name = container.arrays(), container.name
    size = _sizes(name, reading.fields, arrays)
    count, space = size["e"] * size["n"], [axis for axis in reading.order if axis in size]
    grid, order = tuple(size[axis] for axis in space), "entc" + reading.order
    slabs = {source: _rows_per_read(source, arrays[source.key]) for source in reading.fields}

    def read_rows(source: Field, environment: int, first: int, rows: int, frames: range) -> np.ndarray:
        at = {"e": slice(environment, environment + 1), "n": slice(first, first + rows)}
        at["t"] = slice(frames.start, frames.stop, frames.step)
        array = container.arrays()[source.key]
        lengths = zip(source.axes, array.shape, strict=True)
        return decoded(array, tuple(at[axis] if axis in at and length > 1 else slice(None) for axis, length in lengths))

    def read_field(source: Field, row: int, frames: Frames) -> np.ndarray:
        (environment, member), slab = divmod(row, size["n"]), slabs[source]
        span = range(frames.min(), frames.max() + 1, np.gcd.reduce(frames - frames.min()) or 1)
        try:
            if slab == 1:
                values = read_rows(source, environment, member, 1, span)
            else:
                values = _kept(read_rows, source, environment, member - member % slab, slab, span)
                values = values.take([member % slab], source.axes.index("n"))
        except OSError as error:
            raise unreadable(name, error) from error
        values = values.transpose(sorted(range(values.ndim), key=lambda axis: order.index(source.axes[axis])))
        length = dict(zip(sorted(source.axes, key=order.index), values.shape, strict=True))
        values = values.reshape(length.get("t", 1), -1, *(length.get(axis, 1) for axis in space))
        values = np.broadcast_to(values, (len(span), values.shape[1], *grid))
        return values if np.array_equal(frames, span) else values[(frames - span.start) // span.step]

    sampled = np.arange(0, size["t"], -(-size["t"] // SAMPLED_FRAMES))
    has_two_parts = {
        source: arrays[source.key].dtype.kind == "c"
        and not all(is_real(read_field(source, row, sampled)) for row in {0, count - 1})
        for source in reading.fields
    }

    def source_of(row: int) -> str:
        return name if count == 1 else f"trajectory {row} of {name}"

    def read(row: int, frames: Frames) -> Values:
        parts = []
        for source in reading.fields:
            values = read_field(source, row, size["t"] - 1 - frames if reading.backwards else frames)
            if np.iscomplexobj(values) and not has_two_parts[source] and not is_real(values):
                raise PdeherdError(
                    f"'{source.key}' is complex in {source_of(row)}, and real elsewhere. "
                    "Save its real and imaginary parts as two arrays."
                )
            parts += [values.real, values.imag] if has_two_parts[source] else [values.real]
        is_double = any(as_real(part[:0]).dtype == np.float64 for part in parts)
        values = np.empty((len(frames), sum(part.shape[1] for part in parts), *grid), "d" if is_double else "f")
        return require_finite(np.concatenate(parts, 1, out=values, casting="unsafe"), source_of(row), frames)

    environment = np.arange(count) // size["n"] if reading.environment is None else reading.environment
    environment = environment.repeat(count) if len(environment) == 1 else environment
    if len(environment) != count:
        raise PdeherdError(f"{name} has {len(environment)} environment labels for {count} trajectories.")
    if reading.inputs and size["t"] > 1:
        raise PdeherdError(f"data.inputs makes a steady problem, but {name} has {size['t']} frames. Check the axes.")
    names = [_channel_names(source, arrays[source.key], has_two_parts[source]) for source in reading.fields]
    attributes = {
        channel: described
        for source, channels in zip(reading.fields, names, strict=True)
        for channel in channels
        if (described := text_attributes(arrays[source.key]))
    }
    rows = np.delete(np.arange(count), reading.failed).tolist()
    dataset = Dataset(
        name,
        tuple(channel for channels in names for channel in channels),
        grid,
        reading.periodic,
        environment[rows],
        np.full(len(rows), size["t"]),
        lambda row: read(rows[row], np.arange(size["t"])),
        reading.layout,
        inputs=sum(map(len, names[: reading.inputs])),
        labels=Labels(reading.space, reading.time, None, reading.names_fields, attributes),
        source=lambda row: source_of(rows[row]),
    )
    part = Part(dataset, lambda row, frames: read(rows[row], frames), reading.times, container.path)
    return replace(part, names_environments=reading.names_environments, scalars=reading.scalars)


def require_finite(values: Values, source: str, frames: Frames | None = None) -> Values:
    """NaN is a mask, but an infinity is a failed solve."""
    if (is_infinite := np.isinf(values)).any():
        frame = int(is_infinite.reshape(len(values), -1).any(1).argmax())
        frame = frame if frames is None else frames[frame]
        raise PdeherdError(f"There are infinite values in {source}, first in frame {frame}. Mend or remove it.")
    return values


def _sizes(name: str, fields: list[Field], arrays: dict[str, Any]) -> dict[str, int]:
    size = {"e": 1, "n": 1, "t": 1}
    for source in fields:
        shape = arrays[source.key].shape
        if 0 in shape or len(shape) != len(source.axes):
            raise PdeherdError(f"'{source.key}' in {name} has shape {shape}, but should hold axes '{source.axes}'.")
        for axis, length in zip(source.axes, shape, strict=True):
            if axis != "c" and length > 1 and size.get(axis, 1) not in (1, length):
                raise PdeherdError(f"The fields of {name} differ along axis {axis}: {size[axis]} and {length}.")
            size[axis] = max(length, size.get(axis, 1))
    return size


def _channel_names(source: Field, array: Any, has_two_parts: bool) -> list[str]:
    channels = math.prod(length for axis, length in zip(source.axes, array.shape, strict=True) if axis == "c")
    stem = source.key.rsplit("/", 1)[-1]
    names = list(source.names) if len(source.names) == channels else component_names(stem, channels)
    return [f"{name}_{part}" for part in ("real", "imag") for name in names] if has_two_parts else names


def _rows_per_read(source: Field, array: Any) -> int:
    """Where trajectories are interleaved on disk, reading one costs as much as reading many."""
    stored = source.axes[::-1] if isinstance(array, ColumnMajor) else source.axes
    if "n" not in stored or stored.lstrip("e").startswith("n") or array.shape[source.axes.index("n")] == 1:
        return 1
    return max(1, SLAB_NUMBERS * array.shape[source.axes.index("n")] // math.prod(array.shape))


@lru_cache(maxsize=6)  # shared by all files, so that memory does not grow with their number
def _kept(read: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    return read(*arguments)
