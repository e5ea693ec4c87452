"""What an evaluation draws on."""

from typing import Protocol

from pdeherd.data.dataset import Dataset
from pdeherd.physics.generate import GeneratedSplit


class SplitSource(Protocol):
    """Splits by name: train, validation, test and any shifted ones."""

    @property
    def truth(self) -> str:
        """What the forecasts are compared with: data, or decoded tokens."""

    @property
    def notes(self) -> list[str]:
        """A sentence for each thing that was left out or decided while splitting."""

    @property
    def has_training(self) -> bool:
        """False if all the data are test data, so that a baseline may learn from none of them."""

    @property
    def shifted(self) -> tuple[str, ...]: ...

    def solver(self, name: str) -> GeneratedSplit | None: ...

    def whole(self, name: str) -> Dataset:
        """A split with every point, and on its grid if it has one."""

    def __getitem__(self, name: str) -> Dataset: ...
