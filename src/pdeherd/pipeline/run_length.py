"""Shortening a run to what its data can feed."""

import math
from collections.abc import Sequence

import numpy as np

from pdeherd.config.training import TrainSettings
from pdeherd.evaluation.sources import SplitSource
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.console import say

# An optimizer needs about this many steps, even if each of them sees all the data.
FEWEST_STEPS = 400


def _distinct_frames(source: SplitSource) -> int:
    """Pieces of one run may overlap."""
    if isinstance(source, Splits) and not source.is_generated:
        return len(np.unique(source.surveys["train"].hashes))
    return int(source["train"].frames.sum())


def within_epochs(
    train: TrainSettings, key: str, sources: Sequence[SplitSource], frames_per_row: float
) -> TrainSettings:
    """The settings under `key`, with no more steps than their `epochs` take."""
    if not train.epochs:
        return train
    frames = sum(map(_distinct_frames, sources))
    steps = math.ceil(max(train.epochs * frames / (train.batch * frames_per_row), min(FEWEST_STEPS, train.epochs)))
    if steps >= train.steps:
        return train
    say(
        f"The data have only {frames:,} frames to train on, so {key}.epochs={train.epochs:g} shortens this stage "
        f"from {train.steps:,} steps to {steps:,}. Set {key}.steps for another length."
    )
    return train.model_copy(update={"steps": steps})
