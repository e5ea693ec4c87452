"""What an evaluation draws on."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Int

from pdeherd.data.dataset import Dataset
from pdeherd.physics.generate import GeneratedSplit


@dataclass(frozen=True)
class HeldOutEnds:
    """A test split that is the end of some long runs. Their earlier frames may serve as history and examples."""

    runs: Dataset
    firsts: Int[np.ndarray, " run"]  # the first test frame of each
    piece: int  # the frames in a piece of the splits. Examples lie whole pieces earlier, and so keep their phase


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

    @property
    def held_out_ends(self) -> HeldOutEnds | None: ...

    def solver(self, name: str) -> GeneratedSplit | None: ...

    def whole(self, name: str) -> Dataset:
        """A split with every point, and on its grid if it has one."""

    def __getitem__(self, name: str) -> Dataset: ...
