"""split.json: what a run was trained and calibrated on, by content. It stays in the run, outside the model."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdeherd.runtime.files import read_versioned, write_versioned

SPLIT = "split.json"


@dataclass(frozen=True)
class SplitRecord:
    """A run without one was made by release 0.3 or earlier."""

    is_earlier: bool  # whether such a release began the run, so that its data are divided and ordered as then
    divisions: list[str]  # for each dataset of the user's, a key of its files and of how they were divided
    trained: np.ndarray  # the survey's hash of every step
    calibrated: np.ndarray

    def write(self, folder: Path) -> None:
        hashes = {name: b64encode(getattr(self, name).astype("<u8")).decode() for name in ("trained", "calibrated")}
        write_versioned(folder / SPLIT, "split", vars(self) | hashes)

    @classmethod
    def read(cls, folder: Path) -> "SplitRecord | None":
        if not (folder / SPLIT).exists():
            return None
        content = read_versioned(folder / SPLIT, "split")
        trained, calibrated = (np.frombuffer(b64decode(content[name]), "<u8") for name in ("trained", "calibrated"))
        return cls(content["is_earlier"], content["divisions"], trained, calibrated)

    @property
    def seen(self) -> np.ndarray:
        return np.concatenate([self.trained, self.calibrated])
