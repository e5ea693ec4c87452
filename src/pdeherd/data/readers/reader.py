"""The base class of everything that turns files into a dataset."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from pdeherd.config.overrides import check
from pdeherd.config.registry import READERS, Registry
from pdeherd.config.section import Section
from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset


class Reader(ABC):
    """A file format. Give `suffixes`, or override `claims` to tell the format in another way, and write `read`.

    `self.settings` is the nested `Settings`, filled from `data.options`. The `settings` that `read` is given are
    those of every format: it applies `key` and `stride`, and `periodic` and `per_environment` are applied for it.
    """

    registry: ClassVar[Registry] = READERS
    suffixes: ClassVar[tuple[str, ...]] = ()

    class Settings(Section):
        pass

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self.settings: Any = check(self.Settings, options or {}, "data.options.")

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return files[0].suffix.lower() in cls.suffixes

    @abstractmethod
    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        """All the files as one dataset."""


def reader_of(files: list[Path], settings: FileSettings) -> Reader:
    """The first that claims them. Plugins are asked before the built-in readers, which between them claim all."""
    return next(READERS[name] for name in READERS if READERS[name].claims(files, settings))(settings.options)


def added_suffixes() -> tuple[str, ...]:
    """Those of the plugins' readers."""
    return tuple(suffix for name in READERS if name in READERS.added for suffix in READERS[name].suffixes)


def name_of(files: list[Path]) -> str:
    return files[0].name if len(files) == 1 else files[0].resolve().parent.name
