"""The base class of the readers, each of which turns files of one format into a dataset."""

import re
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

    `self.settings` is the nested `Settings`, filled from `data.options`. `read` also receives the settings that all
    formats share. It must apply `key` and `stride`; `periodic` and `per_environment` are applied afterwards.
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
        """Return all the files as one dataset."""


def reader_of(files: list[Path], settings: FileSettings) -> Reader:
    """Return the first reader that claims the files. Those of plugins are asked before the built-in ones."""
    return next(READERS[name] for name in READERS if READERS[name].claims(files, settings))(settings.options)


def name_of(files: list[Path]) -> str:
    return files[0].name if len(files) == 1 else files[0].resolve().parent.name


def natural_order(name: object) -> list[tuple[int, str]]:
    """A sort key that puts run_2 before run_10."""
    return [(int(digits or -1), rest) for digits, rest in re.findall(r"(\d*)(\D*)", str(name))]
