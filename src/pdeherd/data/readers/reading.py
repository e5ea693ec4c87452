"""What was understood of a file, and the lazy dataset that follows from it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from pdeherd.data.dataset import Dataset, Values, component_names
from pdeherd.data.readers.axes import ORDER
from pdeherd.data.readers.containers import ColumnMajor, open_arrays, unreadable
from pdeherd.runtime.errors import PdeherdError

SLAB_NUMBERS = 1 << 25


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
    periodic: bool = False
    backwards: bool = False  # the frames were stored last first
    failed: list[int] = field(default_factory=list)  # trajectories to leave out
    inputs: int = 0  # the leading fields that a steady problem is given


def labels_of(*columns: np.ndarray) -> Int[np.ndarray, " trajectory"]:
    """One label for each distinct row of parameters."""
    codes = [np.unique(column.reshape(len(column), -1), axis=0, return_inverse=True)[1].ravel() for column in columns]
    return np.unique(np.stack(codes, 1), axis=0, return_inverse=True)[1].ravel()


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sorts run_2 before run_10."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"(\d*)(\D*)", name)]


def assemble(path: Path, reading: Reading, stride: int) -> Dataset:
    arrays = open_arrays(path)
    size = _sizes(path, reading.fields, arrays)
    count, space = size["e"] * size["n"], [axis for axis in "xyz" if axis in size]
    grid = tuple(size[axis] for axis in space)
    frames = slice((size["t"] - 1) % stride if reading.backwards else 0, None, stride)
    slabs = {source: _rows_per_read(source, arrays[source.key]) for source in reading.fields}

    def read_rows(source: Field, environment: int, first: int, rows: int) -> np.ndarray:
        at = {"e": slice(environment, environment + 1), "n": slice(first, first + rows), "t": frames}
        return np.asarray(open_arrays(path)[source.key][tuple(at.get(axis, slice(None)) for axis in source.axes)])

    def read_field(source: Field, row: int) -> Values:
        (environment, member), slab = divmod(row, size["n"]), slabs[source]
        if slab == 1:
            values = read_rows(source, environment, member, 1)
        else:
            values = _kept(read_rows, source, environment, member - member % slab, slab)
            values = values.take([member % slab], source.axes.index("n"))
        values = values.transpose(sorted(range(values.ndim), key=lambda axis: ORDER.index(source.axes[axis])))
        length = dict(zip(sorted(source.axes, key=ORDER.index), values.shape, strict=True))
        values = values.reshape(length.get("t", 1), -1, *(length.get(axis, 1) for axis in space))
        values = np.concatenate([values.real, values.imag], 1) if np.iscomplexobj(values) else values
        return np.broadcast_to(values, (math.ceil(size["t"] / stride), values.shape[1], *grid))

    def read(row: int) -> Values:
        try:
            parts = [read_field(source, row)[:: -1 if reading.backwards else 1] for source in reading.fields]
        except OSError as error:
            raise unreadable(path, error) from error
        values = np.ascontiguousarray(np.concatenate(parts, 1, dtype=np.float32, casting="unsafe"))
        if not np.isfinite(values).all():
            frame = np.argwhere(~np.isfinite(values))[0, 0] * stride
            raise PdeherdError(
                f"Trajectory {row} of {path} has NaN or infinite values, first in frame {frame}. Mend or remove it."
            )
        return values

    environment = np.arange(count) // size["n"] if reading.environment is None else reading.environment
    if len(environment) != count:
        raise PdeherdError(f"{path} has {len(environment)} environment labels for {count} trajectories.")
    names = tuple(name for source in reading.fields for name in _channel_names(source, arrays[source.key]))
    lengths = np.full(count, math.ceil(size["t"] / stride))
    dataset = Dataset(path.name, names, grid, reading.periodic, environment, lengths, read, reading.layout)
    if reading.inputs:
        given = sum(len(_channel_names(source, arrays[source.key])) for source in reading.fields[: reading.inputs])
        if size["t"] > 1:
            raise PdeherdError(
                f"data.inputs makes a steady problem, but {path} has {size['t']} frames. Check the axes."
            )
        dataset = replace(dataset, inputs=given)
    return dataset.select(np.delete(np.arange(count), reading.failed)) if reading.failed else dataset


def _sizes(path: Path, fields: list[Field], arrays: dict[str, Any]) -> dict[str, int]:
    size = {"e": 1, "n": 1, "t": 1}
    for source in fields:
        shape = arrays[source.key].shape
        if 0 in shape or len(shape) != len(source.axes):
            raise PdeherdError(f"'{source.key}' in {path} has shape {shape}, but should hold axes '{source.axes}'.")
        for axis, length in zip(source.axes, shape, strict=True):
            if axis != "c" and length > 1 and size.get(axis, 1) not in (1, length):
                raise PdeherdError(f"The fields of {path} differ along axis {axis}: {size[axis]} and {length}.")
            size[axis] = max(length, size.get(axis, 1))
    return size


def _channel_names(source: Field, array: Any) -> list[str]:
    channels = math.prod(length for axis, length in zip(source.axes, array.shape, strict=True) if axis == "c")
    stem = source.key.rsplit("/", 1)[-1]
    names = list(source.names) if len(source.names) == channels else component_names(stem, channels)
    return [f"{name}_{part}" for part in ("real", "imag") for name in names] if array.dtype.kind == "c" else names


def _rows_per_read(source: Field, array: Any) -> int:
    """Where trajectories are interleaved on disk, reading one costs as much as reading many."""
    stored = source.axes[::-1] if isinstance(array, ColumnMajor) else source.axes
    if "n" not in stored or stored.lstrip("e").startswith("n"):
        return 1
    return max(1, SLAB_NUMBERS * array.shape[source.axes.index("n")] // math.prod(array.shape))


@lru_cache(maxsize=6)  # shared by all files, so that memory does not grow with their number
def _kept(read: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    return read(*arguments)
