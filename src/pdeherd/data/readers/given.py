"""Static fields and forcing. They are read as further channels, and then set apart from the fields to forecast."""

from dataclasses import replace
from functools import lru_cache
from itertools import combinations

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Values
from pdeherd.data.readers.containers import Arrays
from pdeherd.data.readers.keys import channels_named, matches, split_keys
from pdeherd.data.readers.parameters import MissingInput
from pdeherd.data.readers.variables import Variable
from pdeherd.runtime.errors import PdeherdError

KINDS = {"static": "static field", "forcing": "forcing"}


def given_arrays(arrays: Arrays, settings: FileSettings) -> dict[str, str]:
    """The kind of each given array that this file holds. A name may also be that of one component."""
    return {
        key: kind
        for kind in KINDS
        for name in split_keys(getattr(settings, kind))
        for key in (matches(arrays, name) or matches(arrays, name.rpartition("_")[0]))[:1]
    }


def given_variable(arrays: Arrays, key: str, kind: str, main: Variable) -> Variable:
    """Where dimensions have no names, an array has some of the axes of the `main` field, in their order."""
    shape, whole = arrays[key].shape, arrays[main.key].shape
    if shape == whole:
        return Variable(key, main.axes)
    space = {letter for letter in main.axes if letter in "xyz"}
    fitting = {
        "".join(main.axes[at] for at in chosen)
        for chosen in combinations(range(len(whole)), len(shape))
        if tuple(whole[at] for at in chosen) == shape
    }
    fitting = {axes for axes in fitting if ("t" in axes) == (kind == "forcing") and space & {*axes} in (space, set())}
    if len(fitting) != 1:
        raise PdeherdError(
            f"Cannot tell the axes of the {KINDS[kind]} '{key}', of shape {shape}, beside fields of shape {whole}. "
            "Give it the shape of the fields, or store both with named dimensions."
        )
    return Variable(key, fitting.pop())


def _channels(fields: tuple[str, ...], settings: FileSettings, kind: str, source: str) -> list[int]:
    found = {name: channels_named(fields, name) for name in split_keys(getattr(settings, kind))}
    if lacking := [name for name, channels in found.items() if not channels]:
        raise MissingInput(KINDS[kind], lacking[0], source, fields)
    return list(dict.fromkeys(channel for channels in found.values() for channel in channels))


def with_given_apart(dataset: Dataset, settings: FileSettings) -> Dataset:
    """Move the channels that the settings name from the values to `given`. A dataset that has some keeps them."""
    if dataset.given:
        for kind in KINDS:
            _channels(getattr(dataset, kind), settings, kind, dataset.name)
        return dataset
    static, forcing = (_channels(dataset.fields, settings, kind, dataset.name) for kind in KINDS)
    if not (static or forcing):
        return dataset
    if twice := {*static} & {*forcing}:
        raise PdeherdError(f"{dataset.fields[min(twice)]} is named both as static and as forcing. Choose one.")
    if not (kept := [at for at in range(len(dataset.fields)) if at not in static + forcing]):
        raise PdeherdError(f"All fields of {dataset.name} are static or forcing, so none is left to forecast.")
    whole = lru_cache(1)(dataset.read)

    def given(row: int) -> Values:
        values = whole(row)
        for at in static:
            if not np.allclose(values[:, at], values[:1, at], 1e-6, 0, equal_nan=True):
                raise PdeherdError(
                    f"{dataset.fields[at]} changes in time in {dataset.name_of(row)}. Name it in data.forcing."
                )
        require_given(values[:, static + forcing], values[:, kept], names(static + forcing), dataset.name_of(row))
        return values.take(static + forcing, 1)

    def names(channels: list[int]) -> tuple[str, ...]:
        return tuple(dataset.fields[at] for at in channels)

    apart = replace(dataset, fields=names(kept), read=lambda row: whole(row).take(kept, 1))
    return replace(apart, static=names(static), forcing=names(forcing), given=given)


def require_given(given: Values, values: Values, names: tuple[str, ...], source: str) -> None:
    """They may be NaN only where all fields are. Frames beyond the values count as masked like the last."""
    is_needed = ~np.isnan(values).all(1, keepdims=True)[np.minimum(np.arange(len(given)), len(values) - 1)]
    if (is_lacking := np.isnan(given) & is_needed).any():
        frame, channel = np.argwhere(is_lacking)[0][:2]
        raise PdeherdError(f"{names[channel]} is NaN in frame {frame} of {source}, outside any mask. Fill it in.")
