"""The base class of everything that turns files into a dataset."""

from abc import ABC, abstractmethod
from pathlib import Path

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset


class Reader(ABC):
    """A file format. Give `suffixes`, or override `claims` to tell the format in another way, and write `read`."""

    suffixes: tuple[str, ...] = ()

    def claims(self, files: list[Path], settings: FileSettings) -> bool:
        return files[0].suffix.lower() in self.suffixes

    @abstractmethod
    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        """All the files as one dataset."""


def name_of(files: list[Path]) -> str:
    return files[0].name if len(files) == 1 else files[0].resolve().parent.name
