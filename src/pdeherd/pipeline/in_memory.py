"""Data that a Python caller passes as objects. Settings name them by a made-up path, which is a hash of the content."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pdeherd.config.overrides import Values
from pdeherd.config.recipes import data_names
from pdeherd.config.settings import PATHS, FileSettings, Settings
from pdeherd.runtime.console import progress
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import fingerprint

PREFIX = "memory://"


@dataclass(eq=False)
class InMemory:
    """Its path can be opened for as long as this object lives."""

    source: Any
    path: str


_held: WeakValueDictionary[str, InMemory] = WeakValueDictionary()


def is_in_memory(path: str) -> bool:
    return path.startswith(PREFIX)


def is_built_in(data: Any) -> bool:
    return isinstance(data, str) and data in data_names() and not Path(data).exists()


def as_overrides(
    data: Any, settings: Mapping[str, Any] | None, resolve: Callable[[Values], Settings], **named: Any
) -> tuple[Values, list[InMemory]]:
    """The arguments of `train` or `evaluate` as overrides, and the objects that the caller must keep alive.

    `resolve` turns overrides into settings, which say how the objects are read.
    """
    values = dict(settings or {})
    named["data" if is_built_in(data) else "data.path"] = data
    arguments = {key: value for key, value in named.items() if value is not None}
    if twice := sorted(arguments.keys() & values.keys()):
        raise PdeherdError(f"{twice[0]} is given both as an argument and in settings. Give it once.")
    values |= arguments
    if hasattr(values.get("backbone"), "folder"):  # a loaded model
        values["backbone"] = values["backbone"].folder
    keys = [f"data.{name}" for name in sorted(PATHS)]
    objects = {key: values[key] for key in keys if not isinstance(values.get(key), str | PathLike | None)}
    if not objects:
        return values, []
    reading = resolve(values | dict.fromkeys(objects, PREFIX)).data
    held = {key: _hold(source, reading) for key, source in objects.items()}
    return values | {key: each.path for key, each in held.items()}, list(held.values())


def _hold(source: Any, settings: FileSettings) -> InMemory:
    from pdeherd.data.readers.opening import read_source

    dataset, digest = read_source(source, settings), hashlib.sha256()
    with progress("Reading the data") as show:
        for row in range(len(dataset)):
            trajectory = dataset[row]
            for part in (trajectory.values, trajectory.points, trajectory.times):
                digest.update(b"" if part is None else np.ascontiguousarray(part).data)
            digest.update(b"" if trajectory.given is None else np.ascontiguousarray(trajectory.given).data)
            digest.update(np.array([*trajectory.parameters.values()]).data)
            show(row + 1, len(dataset))
    shape = dataset.fields, dataset.grid, dataset.periodic, dataset.frames.tolist(), dataset.environment.tolist()
    path = f"{PREFIX}{fingerprint(digest.hexdigest(), shape, asdict(dataset.labels))}/memory"
    held = _held.setdefault(path, InMemory(source, path))
    held.source = source  # an equal object that was passed before may have been changed since
    return held


def source_at(path: str) -> Any:
    """The object that a made-up path stands for."""
    if (held := _held.get(path)) is None:
        raise PdeherdError(
            "This run was given its data in memory, and keeps no copy. Pass them to pdeherd.train or "
            "pdeherd.evaluate, or name a file that holds them with data.path=."
        )
    return held.source
