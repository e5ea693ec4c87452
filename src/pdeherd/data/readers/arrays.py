"""Files of arrays, and arrays in memory, as datasets."""

import math
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Points, Values
from pdeherd.data.readers.containers import Arrays, Container, Labelled
from pdeherd.data.readers.joining import join, one_after_another
from pdeherd.data.readers.keys import UnknownKey, channels_named, choose_keys, matches, split_keys
from pdeherd.data.readers.labelled import is_labelled, labelled_reading
from pdeherd.data.readers.layouts import LAYOUTS
from pdeherd.data.readers.part import Frames, Part
from pdeherd.data.readers.plain import plain_readings
from pdeherd.data.readers.reading import Field, Reading, assemble
from pdeherd.data.readers.timing import as_steps
from pdeherd.runtime.console import progress, say
from pdeherd.runtime.errors import PdeherdError


def read_arrays(name: str, containers: list[Container], settings: FileSettings, apart: bool = False) -> Dataset:
    """The keys may be spread over the files, if these say how they belong together."""
    keys, parts, found, skipped = split_keys(settings.key), [], set(), []
    is_spread = len(containers) > 1 and bool(keys) and "*" not in str(settings.key)
    with progress(f"Opening {name}") if len(containers) > 1 else nullcontext(lambda *_: None) as show:
        for done, container in enumerate(containers, 1):
            own = [key for key in keys if not is_spread or matches(container.arrays(), key)]
            found.update(own)
            if own or not is_spread or not is_labelled(container.arrays()):
                asked = settings.model_copy(update={"key": ",".join(own or keys) or None})
                parts += _parts(container, asked, may_be_step=len(containers) > 1 and not apart)
            else:
                skipped.append(container.name)
            show(done, len(containers))
    if lacking := [key for key in keys if key not in found]:
        held = ", ".join(dict.fromkeys(each for container in containers[:20] for each in container.arrays()))
        raise UnknownKey(f"key={lacking[0]} names no array of {name}. It holds: {held}.", lacking[0])
    if skipped:
        say(f"Files without {settings.key} are not read: {len(skipped)} of {len(containers)}, such as {skipped[0]}.")
    if not keys and any(part.data.labels.time for part in parts):  # a file of fixed fields is read only on request
        changing = {field for part in parts if part.data.labels.time for field in part.data.fields}
        parts = [part for part in parts if part.length > 1 or changing & set(part.data.fields)]
    are_steps = all(part.length == 1 and len(part.data) == 1 and not part.data.labels.time for part in parts)
    if are_steps and len(parts) > 1 and not (apart or settings.inputs):
        parts = as_steps(parts, [Path(part.path).stem for part in parts])
    dataset = join(name, parts, settings.stride, apart)
    if not is_spread or len(keys) == 1 or not dataset.labels.names_fields:
        return dataset
    channels = [*range(dataset.inputs), *(at for key in keys for at in channels_named(dataset.fields, key))]
    if sorted(channels) != list(range(len(dataset.fields))) or channels == sorted(channels):
        return dataset
    fields = tuple(dataset.fields[channel] for channel in channels)
    return replace(dataset, fields=fields, read=lambda row: dataset.read(row).take(channels, 1))


def known_layout(arrays: Arrays, settings: FileSettings) -> list[Reading] | None:
    if settings.axes or settings.inputs or isinstance(arrays, Labelled):
        return None
    return next(filter(None, (layout(arrays) for layout in LAYOUTS)), None)


def _parts(container: Container, settings: FileSettings, may_be_step: bool) -> list[Part]:
    arrays, name = container.arrays(), container.name
    if isinstance(arrays, Labelled) and is_labelled(arrays):
        readings = [labelled_reading(name, arrays, settings)]
    elif (readings := known_layout(arrays, settings) or []) and settings.key:
        readings = [_narrowed(name, arrays, reading, settings.key) for reading in readings]
    readings = readings or plain_readings(name, arrays, settings, may_be_step)
    parts = [assemble(container, reading) for reading in readings]
    if len(parts) > 1 and "t" not in readings[0].fields[0].axes and not settings.inputs:
        keys = [reading.fields[0].key for reading in readings]
        parts = [one_after_another([step.aligned(parts[0].data) for step in as_steps(parts, keys)])]
    key = settings.points or readings[0].points
    return [_with_points(part, container, key, parts, at) for at, part in enumerate(parts)] if key else parts


def _narrowed(name: str, arrays: Arrays, reading: Reading, asked: str) -> Reading:
    """Some of a known layout's fields, or other arrays that have the same axes."""
    known, given = {source.key: source for source in reading.fields}, reading.fields[: reading.inputs]
    chosen = [known.get(key, Field(key, reading.fields[-1].axes)) for key in choose_keys(name, arrays, asked)]
    return replace(reading, fields=given + chosen)


def _with_points(part: Part, container: Container, key: str, siblings: list[Part], place: int) -> Part:
    """One array of [point, axis], or one for each axis; either may have a leading axis of trajectories."""
    arrays, rows = container.arrays(), len(part.data) * len(siblings)
    keys, count = choose_keys(container.name, arrays, key), math.prod(part.data.grid)
    shape = arrays[keys[0]].shape
    axes = shape[-1] if len(keys) == 1 and len(shape) > 1 and shape[-1] <= 3 else 1
    if math.prod(shape) not in (axes * count, axes * count * rows) or any(arrays[each].shape != shape for each in keys):
        raise PdeherdError(f"points={key} has shape {shape}, but must be [{count}, axis] or [{rows}, {count}, axis].")

    def points(row: int) -> Points:
        at = () if math.prod(shape) == axes * count else (place * len(part.data) + row,)
        found = np.hstack([np.asarray(container.arrays()[each][at], float).reshape(count, axes) for each in keys])
        if not np.isfinite(found).all():
            raise PdeherdError(f"points={key} in {container.name} has NaN or infinite values. Mend them.")
        return found

    def read(row: int, frames: Frames) -> Values:
        return part.read(row, frames).reshape(len(frames), -1, count)

    labels = replace(part.data.labels, space=())
    return part.changed(read, part.times, grid=(), periodic=(), points=points, labels=labels)
