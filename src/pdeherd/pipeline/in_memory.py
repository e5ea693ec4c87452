"""Data that a Python caller holds. Settings name them by a path that stands for their content."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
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


def hold(source: Any, settings: FileSettings) -> InMemory:
    from pdeherd.data.readers.opening import read_source

    dataset, digest = read_source(source, settings), hashlib.sha256()
    with progress("Reading the data") as show:
        for row in range(len(dataset)):
            trajectory = dataset[row]
            for part in (trajectory.values, trajectory.points, trajectory.times):
                digest.update(b"" if part is None else np.ascontiguousarray(part).data)
            show(row + 1, len(dataset))
    shape = dataset.fields, dataset.grid, dataset.periodic, dataset.frames.tolist(), dataset.environment.tolist()
    path = f"{PREFIX}{fingerprint(digest.hexdigest(), shape, asdict(dataset.labels))}/memory"
    held = _held.setdefault(path, InMemory(source, path))
    held.source = source  # an equal one from before may have been changed since
    return held


def read_held(path: str, settings: FileSettings) -> Dataset:
    from pdeherd.data.readers.opening import read_source

    if (held := _held.get(path)) is None:
        raise PdeherdError(
            "This run was given its data in memory, and keeps no copy. Pass them to pdeherd.train or "
            "pdeherd.evaluate, or name a file that holds them with data.path=."
        )
    return read_source(held.source, settings)
