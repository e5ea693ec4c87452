"""The training, validation, test and shifted splits that the data settings describe."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from pdeherd.console import say
from pdeherd.data.dataset import Dataset, require_same_frames
from pdeherd.data.readers import files_by_split, files_of, read_dataset
from pdeherd.errors import PdeherdError
from pdeherd.files import checksum, fingerprint
from pdeherd.physics.generate import GeneratedSplit
from pdeherd.settings import DataSettings, FileSettings
from pdeherd.world import World

MAIN_SPLITS = ("train", "validation", "test")
HELD_OUT_SHARE = 0.1


class SplitSource(Protocol):
    """What an evaluation draws on."""

    truth: str

    @property
    def shifted(self) -> tuple[str, ...]: ...

    def solver(self, name: str) -> GeneratedSplit | None: ...

    def __getitem__(self, name: str) -> Dataset: ...


@dataclass
class Splits:
    """Splits by name, generated or opened when first asked for. All ranks must ask together."""

    settings: DataSettings
    world: World
    truth: str = "data"

    def __post_init__(self) -> None:
        if self.settings.path is None and self.settings.equation is None:
            raise PdeherdError("No data were named. Give data.path=FILE, or an equation such as data=heat.")

    def __getitem__(self, name: str) -> Dataset:
        if (split := self.generated(name)) is None:
            return self._from_files[name]
        dataset = read_dataset(
            files_of(split.write(self.world, split.cached_at)), FileSettings(stride=self.settings.stride)
        )
        return replace(dataset, name=split.equation_name)

    @property
    def shifted(self) -> tuple[str, ...]:
        """The names of the out-of-distribution splits."""
        return () if self.settings.path else tuple(self.settings.shifted)

    def solver(self, name: str) -> GeneratedSplit | None:
        """The equation behind a split, if it steps from one of the split's frames to the next."""
        return self.generated(name) if self.settings.stride == 1 else None

    def generated(self, name: str) -> GeneratedSplit | None:
        return None if self.settings.path else GeneratedSplit.of(self.settings, name)

    @cached_property
    def key(self) -> str:
        """Stands for the content of the main splits."""
        if splits := [split.key for name in MAIN_SPLITS if (split := self.generated(name))]:
            return fingerprint(splits, self.settings.stride)
        files = [(name, file) for name, listed in self._files.items() for file in listed]
        sums = self.world.share("Reading the data", files, lambda entry: (entry[0], checksum(entry[1])))
        return fingerprint(sums, self.settings.model_dump(include={*FileSettings.model_fields, "seed"}))

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        named = {"validation": self.settings.validation_path, "test": self.settings.test_path}
        chosen = {name: files_of(Path(path)) for name, path in named.items() if path}
        return files_by_split(Path(str(self.settings.path))) | chosen

    @cached_property
    def _from_files(self) -> dict[str, Dataset]:
        splits = {name: read_dataset(files, self.settings) for name, files in self._files.items()}
        for dataset in splits.values():
            require_same_frames(splits["train"], dataset)
            if dataset.frames.min() < 2:
                raise PdeherdError(
                    f"{dataset.name} has only one frame a trajectory, and nothing to forecast. Check data.axes."
                )
        return splits | hold_out(
            splits["train"], [name for name in MAIN_SPLITS if name not in splits], self.settings.seed
        )


def hold_out(dataset: Dataset, names: list[str], seed: int) -> dict[str, Dataset]:
    """Take a tenth of the environments for each name, and leave the rest as `train`."""
    if not names:
        return {}
    units, fewest = dataset.groups, 1
    if len(units) < 5 and max(map(len, units)) > 1:
        say(f"{dataset.name} has only {len(units)} environments, so the splits share them, with other trajectories.")
        # Pairs, so that every held-out trajectory has an example beside it.
        units = [pair for group in units for pair in np.array_split(group, max(1, len(group) // 2))]
    if len(units) <= len(names):
        units = list(np.arange(len(dataset))[:, None])
    if len(units) <= len(names):
        raise PdeherdError(
            f"{dataset.name} has {len(dataset)} trajectories, too few to keep some for {' and '.join(names)}. "
            "Add trajectories, check data.axes, or give data.validation_path and data.test_path."
        )
    if len(units) >= 10:
        fewest = 2  # the wrong-example control needs a second environment
    share = max(fewest, round(HELD_OUT_SHARE * len(units)))
    parts = np.split(np.random.default_rng(seed).permutation(len(units)), share * np.arange(1, len(names) + 1))
    return {
        name: dataset.select(np.sort(np.concatenate([units[index] for index in part])))
        for name, part in zip([*names, "train"], parts, strict=True)
    }
