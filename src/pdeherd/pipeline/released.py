"""Resuming runs that release 0.3 or an earlier one began. Their stored files are upgraded by runtime/released.py."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.settings import PATHS, Settings
from pdeherd.data.alignment import aligned
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.readers.arrays import Grids
from pdeherd.data.readers.containers import open_arrays, whole
from pdeherd.data.readers.finding import airfoil_cases, files_of
from pdeherd.data.readers.joining import side_by_side
from pdeherd.data.readers.mesh_layouts import CasesOnPoints
from pdeherd.data.readers.opening import read_dataset, read_source
from pdeherd.data.readers.reader import name_of, reader_of
from pdeherd.data.readers.split_names import MAIN_SPLITS
from pdeherd.data.readers.variables import ENVIRONMENT_NAMES, environment_numbers, labels_of
from pdeherd.data.survey import Survey
from pdeherd.data.units import Units
from pdeherd.pipeline.holding_out import by_trajectory
from pdeherd.pipeline.run_folder import SPLIT, as_stored, settings_of
from pdeherd.pipeline.user_data import UserData
from pdeherd.runtime.files import write_json
from pdeherd.runtime.model_folder import DESCRIPTION

BY_ORIGIN = "origin-"
SPLIT_WORDS = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}


def migrate_inputs(folder: Path, settings: Settings, inputs: str) -> None:
    """Release 0.2 knew a backbone's inputs by the bytes of its shards, which cannot be made again.

    Such a run is given today's name for them once, if it is resumed on the paths that it was begun with.
    """
    if (folder / SPLIT).exists() or not (folder / "config.yaml").exists():
        return
    before, now = (_sources(as_stored(folder, each)) for each in (settings_of(folder), settings))
    for path in (folder / "model" / DESCRIPTION, *folder.glob("checkpoints/step-*/checkpoint.json")):
        with suppress(OSError, ValueError, KeyError):  # damage is reported where the file is needed
            if before == now and not (content := json.loads(path.read_bytes()))["inputs"].startswith(BY_ORIGIN):
                write_json(path, content | {"inputs": inputs})


def _sources(settings: dict[str, Any]) -> list[str | None]:
    datasets = settings["data"], *settings["mixture"]["datasets"]
    return [settings["backbone"], settings["shards"]["source"], *(data[name] for data in datasets for name in PATHS)]


class EarlierUserData(UserData):
    """The user's files, found, read and divided as they were when the run began, so that its test data stay unseen."""

    def _find_files(self, path: Path) -> dict[str, list[Path]]:
        """Those releases knew fewer names of splits, and trained on all files unless each had one."""
        path = path.expanduser()
        if airfoil_cases(path) or airfoil_cases(path / "Dataset"):
            return super()._find_files(path)
        for root in (path, path / "data"):
            if (root / "train").is_dir():
                return {name: files_of(root / word) for word, name in SPLIT_WORDS.items() if (root / word).is_dir()}
        splits: dict[str, list[Path]] = {}
        for file in (files := files_of(path)):
            names = {SPLIT_WORDS[word] for word in re.findall("[a-z]+", file.stem.lower()) if word in SPLIT_WORDS}
            splits.setdefault(names.pop() if len(names) == 1 else "", []).append(file)
        return splits if "train" in splits and "" not in splits else {"train": files}

    def _read_files(self, files: list[Path]) -> Dataset:
        """They joined no files, and each file had environments of its own."""
        settings, is_generated = self.settings, (files[0].parent / "dataset.json").exists()
        if is_generated or not isinstance(reader_of(files, settings), Grids | CasesOnPoints):
            return super()._read_files(files)
        own = settings.model_copy(update={"per_environment": None})
        parts = [_sorted_by_letter(_numbered_as_before(read_dataset([file], own), file)) for file in files]
        joined = side_by_side(name_of(files), parts, [*map(str, files)])
        return read_source(joined, settings.model_copy(update={"stride": 1}))

    def _in_order(self, train: Dataset) -> Dataset:
        return super()._in_order(train) if self.like else _sorted_by_letter(train)

    @property
    def units(self) -> Units:
        return Units()

    @cached_property
    def splits(self) -> dict[str, Survey]:
        pool = self.named["train"].dataset
        if any(" from time " in pool.name_of(row) for row in range(len(pool))):
            self.say(
                f"{pool.name} has gaps in time, which the release that began this run ignored. Its split cannot be "
                "made again, so the model may have been trained on some of what is scored. Train it anew."
            )
        splits = _divided_as_before(self.named, self.settings.seed)
        return splits | {"test": self.unseen(splits["test"], splits["train"].hashes)}


def _sorted_by_letter(dataset: Dataset) -> Dataset:
    """With its axes in the order x, y, z."""
    space = tuple(Axis(letter, letter) for letter in "xyz"[: len(dataset.grid)])
    return aligned(dataset, FrameFormat(dataset.fields, (), (), inputs=dataset.inputs, labels=Labels(space)))


def _numbered_as_before(dataset: Dataset, file: Path) -> Dataset:
    """Labels that are not whole numbers were numbered in the order of their text."""
    for name, array in open_arrays(file).items():
        if name.lower().rpartition("/")[2] in ENVIRONMENT_NAMES:
            labels = whole(array).ravel()
            is_numbered = labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 2**31
            if not is_numbered and np.array_equal(environment_numbers(labels), dataset.environment):
                return replace(dataset, environment=labels_of(labels.astype(str)))
    return dataset


def _divided_as_before(named: dict[str, Survey], seed: int) -> dict[str, Survey]:
    pool, names = named["train"], [name for name in MAIN_SPLITS if name not in named]
    frames = pool.dataset.frames
    if not names or len(pool) > len(names) or frames.min() < 30:
        return named | (by_trajectory(pool, names, seed) if names else {})
    length = min(16, int(frames.min()) // 10)
    starts = [(row, at) for at in range(0, frames.max(), length) for row in range(len(pool))]
    spans = np.array([(row, at, at + length) for row, at in starts if at + length <= frames[row]])
    share = len(pool) * max(2, round(0.1 * len(spans) / len(pool)))
    parts = np.split(spans, len(spans) - share * np.arange(len(names), 0, -1))
    return named | {name: pool.pieces(part) for name, part in zip(["train", *names], parts, strict=True)}
