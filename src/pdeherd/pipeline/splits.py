"""The training, validation, test and shifted splits that the data settings describe."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pdeherd.config.settings import DataSettings, FileSettings, Settings
from pdeherd.data.alignment import aligned
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.points import as_points
from pdeherd.data.readers.finding import files_of
from pdeherd.data.readers.opening import read_dataset
from pdeherd.data.readers.split_names import MAIN_SPLITS
from pdeherd.data.survey import Survey
from pdeherd.data.units import Units
from pdeherd.evaluation.sources import HeldOutEnds
from pdeherd.physics.generate import GeneratedSplit
from pdeherd.pipeline.holding_out import ends_held_out
from pdeherd.pipeline.released import EarlierUserData
from pdeherd.pipeline.run_folder import SplitRecord
from pdeherd.pipeline.user_data import UserData
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import fingerprint
from pdeherd.runtime.world import World

AIRFOILS = "airfoils"  # the built-in data that are solved into files
# Stored runs hold the key of their data. So that it stays the same, other settings enter it only when they are used.
ALWAYS_IN_KEY = {"key", "axes", "per_environment", "periodic", "stride", "seed"}
VIEWS = {"horizon", "first_frame", "observed", "ends_only", "train_rows", "test_rows"}


@dataclass
class Splits:
    """Splits by name, in the user's units, generated or opened when first asked for. All ranks must ask together."""

    settings: DataSettings
    world: World
    on_points: bool = False
    like: FrameFormat | None = None  # of an existing tokenizer or model, whose order and units the data are given
    is_earlier: bool = False  # whether files are divided as by release 0.3, for a run that it began
    truth: str = "data"
    notes: list[str] = field(default_factory=list)  # what was left out and why, once a split has been asked for

    @classmethod
    def of(
        cls, settings: Settings, world: World, like: FrameFormat | None = None, is_earlier: bool = False
    ) -> "Splits":
        return cls(settings.data, world, settings.on_points, like, is_earlier)

    def __post_init__(self) -> None:
        if self.settings.path is None and self.settings.equation is None:
            raise PdeherdError("No data were named. Give data.path=FILE, or an equation such as data=heat.")

    def __getitem__(self, name: str) -> Dataset:
        dataset, settings = self.whole(name), self.settings
        if settings.horizon and name == "train":
            dataset = dataset.during(0, settings.horizon)
        return self._as_model_input(dataset, name)

    def _as_model_input(self, dataset: Dataset, name: str) -> Dataset:
        settings = self.settings
        if self.on_points:
            return as_points(dataset, settings.observed, settings.seed + int(fingerprint(name), 16))
        if dataset.points or dataset.inputs or settings.observed < 1:
            raise PdeherdError(
                f"{dataset.name} is {'steady' if dataset.inputs else 'on scattered points'}, and this recipe takes "
                "trajectories on whole grids. Use a coral_*, aroma_* or ipot_* recipe."
            )
        return dataset

    @cached_property
    def held_out_ends(self) -> HeldOutEnds | None:
        settings = self.settings
        if self.is_generated or settings.first_frame or settings.ends_only or settings.observed < 1:
            return None
        ends = ends_held_out(self.user_data.named["train"], self.surveys["test"])
        return ends and replace(ends, runs=self._as_model_input(replace(ends.runs, masked=self["test"].masked), "test"))

    def for_training(self, name: str) -> Dataset:
        """In float32, and without the offsets and scales that float32 could not hold."""
        return self[name].in_units(self.units)

    @cached_property
    def units(self) -> Units:
        if self.like:
            return self.like.units
        if self.is_generated:
            return Units()
        units, copies = self.user_data.units, 1 + self.settings.ends_only
        return Units(units.offset * copies, units.scale * copies)

    def whole(self, name: str) -> Dataset:
        """With every point, whatever `observed` is, and with the frames past `horizon`."""
        dataset = self._stored(name)
        if first := self.settings.first_frame:
            if first > dataset.frames.min() - 2:
                raise PdeherdError(f"data.first_frame={first} leaves no step of {dataset.frames.min()} frames.")
            dataset = dataset.during(first, int(dataset.frames.max()))
        return dataset.from_first_to_last() if self.settings.ends_only else dataset

    def _stored(self, name: str) -> Dataset:
        if (split := self.generated(name)) is None:
            masked = any(each.dataset.masked for each in self.surveys.values()) or bool(self.like and self.like.masked)
            return replace(self.surveys[name].dataset, masked=masked)
        files = files_of(split.write(self.world, split.cached_at))
        reading = FileSettings(stride=self.settings.stride, parameters=self.settings.parameters)
        dataset = replace(read_dataset(files, reading), name=self.settings.name)
        return aligned(dataset, self._order) if self._order else dataset

    @property
    def _order(self) -> FrameFormat | None:
        """The order of fields and axes to read in. `ends_only` lists each field twice, and the files hold it once."""
        if self.like and self.settings.ends_only:
            return replace(self.like, fields=self.like.fields[self.like.inputs :], inputs=0)
        return self.like

    @property
    def has_training(self) -> bool:
        return True

    @property
    def shifted(self) -> tuple[str, ...]:
        """The names of the out-of-distribution splits."""
        if self.settings.path:
            return tuple(name for name in self.surveys if name not in MAIN_SPLITS)
        return tuple(self.settings.shifted)

    def solver(self, name: str) -> GeneratedSplit | None:
        """The equation behind a split, if it steps from one of the split's frames to the next."""
        return self.generated(name) if self.settings.stride == 1 else None

    @property
    def is_generated(self) -> bool:
        return not self.settings.path and self.settings.equation != AIRFOILS

    def generated(self, name: str) -> GeneratedSplit | None:
        return GeneratedSplit.of(self.settings, name) if self.is_generated else None

    @cached_property
    def key(self) -> str:
        """A hash of the content of the main splits."""
        optional = {*FileSettings.model_fields, *VIEWS} - ALWAYS_IN_KEY
        chosen = self.settings.model_dump(include=optional, exclude_defaults=True)
        seen_as = [chosen] if chosen else []
        if splits := [split.key for name in MAIN_SPLITS if (split := self.generated(name))]:
            return fingerprint(splits, self.settings.stride, *seen_as)
        sums = [entry for entry in self.user_data.checksums if entry[0] in MAIN_SPLITS]
        return fingerprint(sums, self.settings.model_dump(include=ALWAYS_IN_KEY), *seen_as)

    @cached_property
    def training_key(self) -> str:
        """A hash of what training is given: the content, and how it is divided, ordered and scaled."""
        if self.is_generated:
            return fingerprint(self.key, asdict(self.units)) if self.units else self.key
        splits = [self.surveys[name] for name in MAIN_SPLITS]
        division = [(each.hashes.tolist(), each.dataset.environment.tolist()) for each in splits]
        return fingerprint(self.key, asdict(FrameFormat.of(self.for_training("train"))), division)

    def airfoils(self, folder: Path | None = None) -> Path:
        """OpenFOAM solves these, into a folder that is then read like a user's."""
        from pdeherd.aero.generate import generate_airfoils

        return generate_airfoils(self.settings, self.world, folder)

    @cached_property
    def user_data(self) -> UserData:
        path = self.settings.path or str(self.airfoils())
        kind = EarlierUserData if self.is_earlier else UserData
        return kind(path, self.settings, self.world, self._order, self.notes)

    @property
    def surveys(self) -> dict[str, Survey]:
        return self.user_data.splits


def record_of(sources: Sequence[object], is_earlier: bool) -> SplitRecord:
    """The record of the splits that come from files. Generated data and decoded tokens need none."""
    own = [each for each in sources if isinstance(each, Splits) and not each.is_generated]
    trained, calibrated = (
        np.unique(np.concatenate([np.empty(0, np.uint64), *(each.surveys[name].hashes for each in own)]))
        for name in ("train", "validation")
    )
    return SplitRecord(is_earlier, [each.user_data.division for each in own], trained, calibrated)
