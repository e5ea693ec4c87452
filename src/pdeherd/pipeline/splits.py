"""The training, validation, test and shifted splits that the data settings describe."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from pdeherd.config.settings import DataSettings, FileSettings, Settings
from pdeherd.data.dataset import Dataset, require_same_frames
from pdeherd.data.points import as_points
from pdeherd.data.readers.finding import files_by_split, files_of
from pdeherd.data.readers.opening import read_dataset
from pdeherd.physics.generate import GeneratedSplit
from pdeherd.pipeline.holding_out import hold_out
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import checksum, fingerprint
from pdeherd.runtime.world import World

MAIN_SPLITS = ("train", "validation", "test")
AIRFOILS = "airfoils"
# Settings that enter the key of the data only when they are used.
VIEWS = {
    "inputs",
    "points",
    "series_rows",
    "horizon",
    "first_frame",
    "observed",
    "ends_only",
    "train_rows",
    "test_rows",
}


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
    on_points: bool = False
    truth: str = "data"

    @classmethod
    def of(cls, settings: Settings, world: World) -> "Splits":
        return cls(settings.data, world, settings.on_points)

    def __post_init__(self) -> None:
        if self.settings.path is None and self.settings.equation is None:
            raise PdeherdError("No data were named. Give data.path=FILE, or an equation such as data=heat.")

    def __getitem__(self, name: str) -> Dataset:
        dataset, settings = self.whole(name), self.settings
        if settings.horizon and name == "train":
            dataset = dataset.during(0, settings.horizon)
        if self.on_points:
            return as_points(dataset, settings.observed, settings.seed + int(fingerprint(name), 16))
        if dataset.points or dataset.inputs or settings.observed < 1:
            raise PdeherdError(
                f"{dataset.name} is {'steady' if dataset.inputs else 'on scattered points'}, and this recipe takes "
                "trajectories on whole grids. Use a coral_*, aroma_* or ipot_* recipe."
            )
        return dataset

    def whole(self, name: str) -> Dataset:
        """With every point and every frame."""
        dataset = self._stored(name)
        if first := self.settings.first_frame:
            if first > dataset.frames.min() - 2:
                raise PdeherdError(f"data.first_frame={first} leaves no step of {dataset.frames.min()} frames.")
            dataset = dataset.during(first, int(dataset.frames.max()))
        return dataset.from_first_to_last() if self.settings.ends_only else dataset

    def _stored(self, name: str) -> Dataset:
        if (split := self.generated(name)) is None:
            return self._from_files[name]
        dataset = read_dataset(
            files_of(split.write(self.world, split.cached_at)), FileSettings(stride=self.settings.stride)
        )
        return replace(dataset, name=self.settings.name)

    @property
    def shifted(self) -> tuple[str, ...]:
        """The names of the out-of-distribution splits."""
        return () if self.settings.path else tuple(self.settings.shifted)

    def solver(self, name: str) -> GeneratedSplit | None:
        """The equation behind a split, if it steps from one of the split's frames to the next."""
        return self.generated(name) if self.settings.stride == 1 else None

    def generated(self, name: str) -> GeneratedSplit | None:
        return (
            None if self.settings.path or self.settings.equation == AIRFOILS else GeneratedSplit.of(self.settings, name)
        )

    @cached_property
    def key(self) -> str:
        """Stands for the content of the main splits."""
        seen_as = [chosen] if (chosen := self.settings.model_dump(include=VIEWS, exclude_defaults=True)) else []
        if splits := [split.key for name in MAIN_SPLITS if (split := self.generated(name))]:
            return fingerprint(splits, self.settings.stride, *seen_as)
        files = [(name, file) for name, listed in self._files.items() for file in listed]
        sums = self.world.share("Reading the data", files, lambda entry: (entry[0], checksum(entry[1])))
        return fingerprint(
            sums, self.settings.model_dump(include={*FileSettings.model_fields, "seed"} - VIEWS), *seen_as
        )

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        named = {"validation": self.settings.validation_path, "test": self.settings.test_path}
        chosen = {name: files_of(Path(path)) for name, path in named.items() if path}
        path = Path(self.settings.path) if self.settings.path else self.airfoils()
        return files_by_split(path, self.settings.key) | chosen

    def airfoils(self, folder: Path | None = None) -> Path:
        """OpenFOAM solves these, into a folder that is then read like a user's."""
        from pdeherd.aero.generate import generate_airfoils

        return generate_airfoils(self.settings, self.world, folder)

    @cached_property
    def _from_files(self) -> dict[str, Dataset]:
        splits = {name: read_dataset(files, self.settings) for name, files in self._files.items()}
        if not self.settings.path:
            splits = {name: replace(dataset, name=self.settings.name) for name, dataset in splits.items()}
        everything = splits["train"]
        for name, rows in (("train", self.settings.train_rows), ("test", self.settings.test_rows)):
            if rows and len(chosen := range(len(everything))[slice(*rows)]) == 0:
                raise PdeherdError(f"data.{name}_rows={rows} picks none of the {len(everything)} of {everything.name}.")
            splits |= {name: everything.select(chosen)} if rows else {}
        if self.settings.test_rows and not self.settings.train_rows:
            splits["train"] = everything.select(np.delete(np.arange(len(everything)), chosen))
        for dataset in splits.values():
            require_same_frames(splits["train"], dataset)
            if dataset.frames.min() < 2 and not (dataset.inputs or dataset.is_series):
                raise PdeherdError(
                    f"{dataset.name} has only one frame a trajectory, and nothing to forecast. Check data.axes."
                )
        return splits | hold_out(
            splits["train"], [name for name in MAIN_SPLITS if name not in splits], self.settings.seed
        )
