"""Going on with runs that release 0.3 or an earlier one began."""

import numpy as np

from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.readers.finding import MAIN_SPLITS
from pdeherd.data.survey import Survey
from pdeherd.pipeline.holding_out import by_trajectory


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
