"""What a caller hands to a model: files, xarray objects, datasets or arrays, as trajectories."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Trajectory
from pdeherd.data.labels import Labels
from pdeherd.data.readers.arrow_tables import is_table
from pdeherd.runtime.errors import PdeherdError

Given = Dataset | Trajectory | list[np.ndarray]  # the last are the bare arrays of some fields


def as_numbers(values: Any, name: str, gaps: bool = False) -> np.ndarray:
    """A real, finite array of float32 or float64. With `gaps`, NaN stands for a missing value."""
    try:
        if isinstance(values, list | tuple) and values and all(map(torch.is_tensor, values)):
            values = torch.stack(values)
        if torch.is_tensor(values):
            values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
        array: Any = np.ma.asarray(values)
        if array.dtype.kind == "c":
            raise PdeherdError(f"{name} is complex. Give the real and imaginary parts as channels.")
        array = array.astype(np.float32 if array.dtype.itemsize <= 4 else np.float64).filled(np.nan)
    except PdeherdError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise PdeherdError(f"{name} must be one array of numbers, with equally long rows: {error}") from error
    if (bad := np.isinf(array) if gaps else ~np.isfinite(array)).any():
        where = np.argwhere(bad)[0].tolist()
        raise PdeherdError(f"{name} has NaN or infinite values, first at index {where}. Fill them in.")
    return np.ascontiguousarray(array)


def _is_xarray(source: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.Dataset | xarray.DataArray)


def is_source(source: Any) -> bool:
    """Whether it may carry labels, which a plain array does not. A list of files is read as a glob is."""
    if isinstance(source, list | tuple):
        return any(map(is_source, source))
    return isinstance(source, str | os.PathLike | Dataset | Trajectory) or _is_xarray(source) or is_table(source)


def opened(
    source: Any, name: str, key: str | None = None, labels: Labels | None = None, **wanted: Sequence[str]
) -> Given:
    """Through the readers that training uses. Dimensions that those cannot tell are known by the model's `labels`.

    `wanted` has the names of known inputs under their settings, such as `parameters`. It gets those that it holds.
    """
    if isinstance(source, Dataset | Trajectory):
        return source
    if not is_source(source):
        return [as_numbers(source, name, gaps=True)]
    if isinstance(source, list | tuple) and not all(isinstance(each, str | os.PathLike) for each in source):
        raise PdeherdError(f"{name} is a list of labelled data. Make them one, with xarray.merge or xarray.concat.")
    from pdeherd.data.readers.axes import AmbiguousAxes
    from pdeherd.data.readers.opening import axes_named_as, bare_arrays, read_source, says_its_axes
    from pdeherd.data.readers.parameters import MissingInput

    settings = FileSettings(key=key)
    if not says_its_axes(source, settings):
        return [as_numbers(array, name, gaps=True) for array in bare_arrays(source, settings)]
    axes = None
    while True:
        try:
            return read_source(source, FileSettings.model_validate({"key": key, "axes": axes, **wanted}))
        except MissingInput as error:
            wanted = {kind: [each for each in names if each != error.name] for kind, names in wanted.items()}
        except AmbiguousAxes:
            if axes or not (axes := labels and axes_named_as(source, settings, labels)):
                raise


def channel_count(history: Given, examples: list[Given], axes: int) -> int:
    """For a model that takes any number of channels. An axis that could be time or channels is not guessed."""
    if not isinstance(history, list):
        return len(history.fields) if isinstance(history, Dataset) else history.values.shape[1]
    lead = history[0].shape[:-axes]
    if len(lead) != 1 or lead == (1,) or len(history) > 1:
        return len(history) * (lead[-1] if len(lead) > 1 else 1)
    if examples and isinstance(examples[0], list):
        theirs = examples[0][0].shape[:-axes]
        return theirs[-1] if len(theirs) == 3 or (len(theirs) == 2 and theirs[-1] == lead[0]) else 1
    if examples:
        return channel_count(examples[0], [], axes)
    raise PdeherdError(
        f"history has shape {list(history[0].shape)}, which could be {lead[0]} frames or {lead[0]} channels. "
        f"It must be [time, channel, *space], here [time, channel, {', '.join('xyz'[:axes])}]. "
        "Add an axis of length one, as in u[:, None] for u of [time, x]."
    )


def with_all_axes(
    fields: list[np.ndarray], name: str, axes: int, channels: int
) -> Float[np.ndarray, "trajectory time channel *space"]:
    """Axes of length one may be left out in front of space, where the number of channels tells which."""
    shape = fields[0].shape
    lead = shape[:-axes]
    if len(lead) > 3 or len(shape) < axes or any(field.shape != shape for field in fields):
        raise PdeherdError(
            f"{name} has shape {list(shape)}, but must be [time, channel, *space] with {channels} channel(s) and "
            f"{axes} axes of space."
        )
    is_whole = len(lead) == (2 if name == "history" else 3)
    has_channels = is_whole or len(lead) == 3 or (len(lead) > 0 and (channels > len(fields) or lead[-1] == 1))
    values = np.concatenate(fields, -1 - axes) if has_channels else np.stack(fields, -1 - axes)
    return values[(None,) * (3 + axes - values.ndim)]


def trajectories(given: Given, name: str, axes: int, channels: int) -> list[Trajectory]:
    if isinstance(given, list):
        return [Trajectory(values) for values in with_all_axes(given, name, axes, channels)]
    if isinstance(given, Trajectory):
        return [replace(given, values=as_numbers(given.values, name, gaps=True))]
    return [given[row] for row in range(len(given))]


def unbroken(trajectory: Trajectory) -> list[Trajectory]:
    """The stretches between the frames in which a field is wholly missing."""
    values = trajectory.values
    is_missing = np.isnan(values).all(tuple(range(2, values.ndim))).any(1)
    borders = np.flatnonzero(np.diff(np.concatenate([[True], is_missing, [True]])))
    return [trajectory.during(slice(first, end)) for first, end in borders.reshape(-1, 2)]
