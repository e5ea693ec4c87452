"""A user's files, or data in memory, surveyed and divided so that nothing held out is trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pdeherd.config.settings import DataSettings, FileSettings
from pdeherd.data.alignment import aligned
from pdeherd.data.dataset import Dataset, require_same_frames
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.readers.finding import files_by_split, files_of
from pdeherd.data.readers.opening import read_dataset, read_source
from pdeherd.data.readers.split_names import MAIN_SPLITS
from pdeherd.data.survey import Hashes, Survey
from pdeherd.data.units import Units
from pdeherd.pipeline import holding_out
from pdeherd.pipeline.holding_out import Run
from pdeherd.pipeline.in_memory import is_in_memory, source_at
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import checksum, fingerprint
from pdeherd.runtime.world import World

NAMES_SHOWN = 5
AIRFRANS = "AirfRANS"  # the layout of airfoil data


@dataclass
class UserData:
    """`named` has the splits that the user names, and `splits` the final ones. All ranks must ask together."""

    path: str
    settings: DataSettings
    world: World
    like: FrameFormat | None = None  # the order of fields and axes, if it is not that of the training files
    notes: list[str] = field(default_factory=list)

    @cached_property
    def files(self) -> dict[str, list[Path] | str]:
        """The files of each named split. Data in memory have their made-up path in place of files."""
        named = {"validation": self.settings.validation_path, "test": self.settings.test_path}
        chosen = {name: path if is_in_memory(path) else files_of(Path(path)) for name, path in named.items() if path}
        found = {"train": self.path} if is_in_memory(self.path) else self._find_files(Path(self.path))
        return {**found, **chosen}

    def _find_files(self, path: Path) -> dict[str, list[Path]]:
        return files_by_split(path, self.settings.key)

    def _read_files(self, files: list[Path]) -> Dataset:
        return read_dataset(files, self.settings)

    def _in_order(self, train: Dataset) -> Dataset:
        return aligned(train, self.like) if self.like else train

    @property
    def units(self) -> Units:
        """A model of airfoils computes with speeds and distances as they are."""
        train = self.splits["train"]
        return Units() if train.dataset.layout == AIRFRANS else train.units

    @cached_property
    def checksums(self) -> list[tuple[str, str]]:
        """The split and the checksum of each file."""

        def summed(entry: tuple[str, Path | str]) -> tuple[str, str]:
            return entry[0], entry[1] if isinstance(entry[1], str) else checksum(entry[1])

        listed = [(name, [each] if isinstance(each, str) else each) for name, each in self.files.items()]
        return self.world.share("Reading the data", [(name, file) for name, each in listed for file in each], summed)

    @property
    def division(self) -> str:
        """A hash of the files and of the settings that decide the splits."""
        dividing = {*FileSettings.model_fields, "seed", "train_rows", "test_rows", "window", "first_frame"}
        return fingerprint(self.checksums, self.settings.model_dump(include=dividing, exclude_defaults=True))

    def say(self, note: str) -> None:
        self.notes.append(note)
        say(note)

    def _say_which(self, sentence: str, dataset: Dataset, rows: Sequence[int]) -> None:
        """Say the sentence with the number of these trajectories in its {}, and then their names."""
        if names := list(dict.fromkeys(map(dataset.name_of, rows))):
            more = f"; and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
            self.say(f"{sentence.format(f'{len(rows)} of {len(dataset)}')}: {'; '.join(names[:NAMES_SHOWN])}{more}.")

    def read(self, name: str) -> Dataset:
        files = self.files[name]
        dataset = read_source(source_at(files), self.settings) if isinstance(files, str) else self._read_files(files)
        if dataset.frames.max() < 2 and not (dataset.inputs or dataset.is_series):
            raise PdeherdError(
                f"{dataset.name} has only one frame a trajectory, and nothing to forecast. Check data.axes."
            )
        return dataset if self.settings.path else replace(dataset, name=self.settings.name)

    def _aligned(self) -> dict[str, Dataset]:
        train = self._in_order(self.read("train"))
        datasets, frame = {"train": train}, FrameFormat.of(train)
        for name in (name for name in self.files if name != "train"):
            try:
                dataset = aligned(self.read(name), frame, "the training data")
                require_same_frames(train, dataset)
                if ratio := dataset.labels.step_ratio(train.labels):
                    raise PdeherdError(
                        f"The time step of {dataset.name} is {ratio:.3g} times that of {train.name}. "
                        "Use splits with one time step."
                    )
                datasets[name] = dataset
            except PdeherdError as error:
                if name in MAIN_SPLITS:
                    raise
                self.say(f"The split {name} is left out. {error}")
        return datasets

    @cached_property
    def named(self) -> dict[str, Survey]:
        """The splits that the files and the rows name, without their missing frames."""
        reading = self.settings.model_dump(include=set(FileSettings.model_fields))
        splits = {
            name: Survey.of(
                dataset, fingerprint([sha for of, sha in self.checksums if of == name], reading), self.world
            )
            for name, dataset in self._aligned().items()
        }
        splits |= self._chosen_rows(splits["train"])
        return {name: self._without_missing_frames(split) for name, split in splits.items()}

    def _chosen_rows(self, pool: Survey) -> dict[str, Survey]:
        """The splits that `train_rows` and `test_rows` choose. Without the first, training takes what is left."""
        every, chosen = np.arange(len(pool)), {}
        for name, rows in (("train", self.settings.train_rows), ("test", self.settings.test_rows)):
            if rows:
                chosen[name] = every[slice(*rows)]
                if not len(chosen[name]):
                    raise PdeherdError(f"data.{name}_rows={rows} picks none of the {len(pool)} of {pool.dataset.name}.")
        if "test" in chosen and len(rest := np.delete(every, chosen["test"])):
            chosen.setdefault("train", rest)
        return {name: pool.select(rows) for name, rows in chosen.items()}

    def _without_missing_frames(self, split: Survey) -> Survey:
        kept, cut = split.without_missing_frames()
        if not len(kept):
            missing = np.array(split.dataset.fields)[split.facts["missing"].any(0)]
            raise PdeherdError(
                f"{split.dataset.name} has no two frames in a row with values of {', '.join(missing)}. "
                "Choose other fields with data.key."
            )
        self._say_which("{} trajectories are cut at frames in which a field is missing", split.dataset, cut)
        return kept

    def without_short_runs(self, split: Survey) -> Survey:
        """A run that ended early would shorten the window of all the others."""
        frames = split.dataset.frames
        usual = int(np.sort(frames)[len(frames) // 2])
        is_short = frames < max(min(self.settings.window + self.settings.first_frame, usual), min(2, frames.max()))
        sentence = f"{{}} trajectories are left out, since they end early, where most have {usual} frames"
        self._say_which(sentence, split.dataset, np.flatnonzero(is_short).tolist())
        return split.select(np.flatnonzero(~is_short)) if is_short.any() else split

    def unseen(self, split: Survey, seen: Hashes) -> Survey:
        """The part of a split that a model has not seen. If there is none, the whole split, with a note."""
        kept, touched = split.without_content(seen)
        if not len(kept):
            self.say(
                f"The model was trained or calibrated on all of {split.dataset.name}, so these scores do not tell "
                "how it does on new data."
            )
            return split
        sentence = "What the model was trained or calibrated on is left out, in {} trajectories"
        self._say_which(sentence, split.dataset, touched)
        return kept

    def _without_overlap(self, splits: dict[str, Survey]) -> dict[str, Survey]:
        """Training loses the content that any other split holds, and validation what the test split holds."""
        splits = dict(splits)
        for name in ("validation", "train"):
            others = splits.keys() - {"train"} if name == "train" else splits.keys() & {"test"}
            if name not in splits or not others:
                continue
            split = splits.pop(name)
            kept, shared = split.without_content(np.concatenate([splits[other].hashes for other in others]))
            sentence = f"What another split holds too is left out, in {{}} {name} trajectories"
            self._say_which(sentence, split.dataset, shared)
            if len(kept):
                splits[name] = kept
            elif name == "train":
                raise PdeherdError(
                    f"All of {split.dataset.name} is also validation or test data, so nothing is left to train on. "
                    "Name other held-out data, or none."
                )
        return splits

    def _without_copies(self, pool: Survey, runs: list[Run]) -> tuple[Survey, list[Run]]:
        """Drop a run that repeats part of a longer one, whose training frames could be its test frames."""
        kept: list[Run] = []
        for run in sorted(runs, key=lambda run: -pool.dataset.frames[run].sum()):
            longer = pool.select([row for each in kept for row in each]).hashes
            if not np.isin(pool.select(run).hashes, longer).any():
                kept.append(run)
        rows = np.sort(np.concatenate(kept))
        sentence = "{} trajectories are left out, since they repeat frames of a longer run"
        self._say_which(sentence, pool.dataset, np.setdiff1d(np.arange(len(pool)), rows).tolist())
        return pool.select(rows), [np.searchsorted(rows, run) for run in sorted(kept, key=min)]

    @cached_property
    def splits(self) -> dict[str, Survey]:
        """The named splits, and the missing ones, which are taken from the training data."""
        splits = self._without_overlap(self.named)
        missing = [name for name in MAIN_SPLITS if name not in splits]
        is_one_run = len(set(splits["train"].rows)) == 1  # its parts between gaps may have any length
        for name in splits:
            if not (name == "train" and missing and is_one_run):
                splits[name] = self.without_short_runs(splits[name])
        if not missing:
            return splits
        if runs := holding_out.long_runs(splits["train"], len(missing)):
            return splits | holding_out.by_time(*self._without_copies(splits["train"], runs), missing)
        splits |= holding_out.by_trajectory(splits["train"], missing, self.settings.seed)
        distinct = self._without_overlap(splits)  # the same trajectory may be in the data twice
        trimmed = [name for name in ("train", "validation") if name in distinct]
        return splits | {name: self.without_short_runs(distinct[name]) for name in trimmed}
