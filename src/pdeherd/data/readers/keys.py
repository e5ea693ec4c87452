"""Finds the arrays of a file, and the channels of them, that `data.key` asks for."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import replace

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.containers import ROW_TIMES, Arrays
from pdeherd.runtime.errors import PdeherdError, unknown


class UnknownKey(PdeherdError):
    """No array has this name, though one of an array's channels may."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def split_keys(keys: str | None) -> list[str]:
    return [key.strip().removeprefix("/") for key in (keys or "").split(",") if key.strip()]


def with_key(settings: FileSettings, keys: list[str]) -> FileSettings:
    return settings.model_copy(update={"key": ",".join(keys) or None})


def picked(kind: str, names: Collection[str], key: str | None) -> list[str]:
    """Return the names that `key` lists, each of which must be exactly one of `names`."""
    if wrong := [name for name in split_keys(key) if name not in names]:
        raise unknown(kind, wrong[0], names)
    return split_keys(key)


def choose_keys(source: object, arrays: Arrays, asked: str | None) -> list[str]:
    """Return the full names of the arrays that were asked for, or else of the only ones that could be meant."""
    if asked is not None:
        return [_find(source, arrays, key) for key in split_keys(asked) or [asked]]
    numeric = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc"}
    ranks = {name: sum(length > 1 for length in shape) for name, shape in numeric.items() if math.prod(shape) != 1}
    ranks.pop(ROW_TIMES, None)
    labelled = [name for name in numeric if "axes" in getattr(arrays[name], "attrs", {})]
    if len({numeric[name] for name in labelled}) == 1:
        return labelled
    highest = max(ranks.values(), default=0)
    keys = [name for name in ranks if ranks[name] == highest]
    if len(keys) != 1:
        raise PdeherdError(
            f"Cannot tell which array of {source} holds the trajectories. {listing(arrays)} Name one with key "
            "(data.key= on the command line), several channels with commas, or one array a trajectory with a *."
        )
    return keys


def matches(arrays: Arrays, key: str) -> list[str]:
    """Return the numeric arrays that `key` could name. It may differ in case, and leave out the HDF5 group."""
    if key in arrays and arrays[key].dtype.kind in "biufc":
        return [key]
    names = [name for name in arrays if f"/{name}".lower().endswith(f"/{key}".lower())]
    return [name for name in names if arrays[name].dtype.kind in "biufc"]


def _find(source: object, arrays: Arrays, key: str) -> str:
    if len(found := matches(arrays, key)) != 1:
        raise UnknownKey(f"key={key} names {len(found)} numeric arrays of {source}, not one. {listing(arrays)}", key)
    return found[0]


def listing(arrays: Arrays) -> str:
    shown = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20]) or "no arrays"
    return f"It holds: {shown}{', and more' * (len(arrays) > 20)}."


def read_by_key(read: Callable[[FileSettings], Dataset], settings: FileSettings) -> Dataset:
    """Call `read`, and let a key also name one channel of an array.

    If no array is called U_0, this reads the array U, or failing that the default arrays, and keeps the channel U_0.
    """
    keys, refusal = split_keys(settings.key), None
    while True:
        try:
            dataset = read(with_key(settings, keys))
            break
        except PdeherdError as error:
            refusal = refusal or error
            if not isinstance(error, UnknownKey) or error.key not in keys:
                raise refusal from refusal.__cause__
            stem = error.key.rpartition("_")[0]
            keys = list(dict.fromkeys(stem if key == error.key else key for key in keys)) if stem else []
    if refusal is None:
        return dataset
    if (narrowed := with_fields(dataset, split_keys(settings.key))) is None:
        raise refusal
    return narrowed


def with_fields(dataset: Dataset, keys: list[str]) -> Dataset | None:
    """Keep the input fields and the channels that the keys name, in that order. Return None if one names nothing."""
    found = [channels_named(dataset.fields, key) for key in keys]
    if not all(found):
        return None
    channels = [*range(dataset.inputs), *(channel for each in found for channel in each)]
    if channels == list(range(len(dataset.fields))):
        return dataset
    fields = tuple(dataset.fields[channel] for channel in channels)
    return replace(dataset, fields=fields, read=lambda row: dataset.read(row).take(channels, 1))


def channels_named(fields: tuple[str, ...], key: str) -> list[int]:
    """The channel of this name, or else all the channels of the array of this name."""
    name = re.escape(key := key.rpartition("/")[2])
    patterns = (name, f"(?i){name}", f"(?i){name}_.+", re.escape(key.removesuffix("_real")))
    found = ([at for at, field in enumerate(fields) if re.fullmatch(pattern, field)] for pattern in patterns)
    return next(filter(None, found), [])
