"""Going on with runs that release 0.3 or an earlier one began."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.settings import PATHS, Settings
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.readers.split_names import MAIN_SPLITS
from pdeherd.data.survey import Survey
from pdeherd.pipeline.holding_out import by_trajectory
from pdeherd.pipeline.run_folder import as_stored, settings_of
from pdeherd.pipeline.split_record import SPLIT
from pdeherd.runtime.files import write_json
from pdeherd.runtime.model_folder import DESCRIPTION

BY_ORIGIN = "origin-"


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


def sorted_by_letter(dataset: Dataset) -> FrameFormat:
    """Those releases put the axes in the order x, y, z."""
    space = tuple(Axis(letter, letter) for letter in "xyz"[: len(dataset.grid)])
    return FrameFormat(dataset.fields, (), (), inputs=dataset.inputs, labels=Labels(space))


def divided_as_before(named: dict[str, Survey], seed: int) -> dict[str, Survey]:
    """The splits that such a run was begun with."""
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
