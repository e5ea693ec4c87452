"""Validation and test data for files that name none."""

import numpy as np

from pdeherd.data.dataset import Dataset
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError

HELD_OUT_SHARE = 0.1
LONGEST_PIECE, SHORTEST_PIECE, FEWEST_PIECES = 16, 3, 10


def hold_out(dataset: Dataset, names: list[str], seed: int) -> dict[str, Dataset]:
    """Take a tenth of the environments for each name, and leave the rest as `train`."""
    if not names:
        return {}
    if len(dataset) <= len(names) and dataset.frames.min() >= SHORTEST_PIECE * FEWEST_PIECES:
        return _by_time(dataset, names)
    units, fewest = dataset.groups, 1
    if len(units) < 5 and max(map(len, units)) > 1:
        say(f"{dataset.name} has only {len(units)} environments, so the splits share them, with other trajectories.")
        # Pairs, so that every held-out trajectory has an example beside it.
        units = [pair for group in units for pair in np.array_split(group, max(1, len(group) // 2))]
    if len(units) <= len(names):
        units = list(np.arange(len(dataset))[:, None])
    if len(units) <= len(names):
        raise PdeherdError(
            f"{dataset.name} has too few trajectories ({len(dataset)}) to keep some for {' and '.join(names)}. "
            f"Add trajectories or make one {SHORTEST_PIECE * FEWEST_PIECES} frames long, check data.axes, "
            "or give data.validation_path and data.test_path."
        )
    if len(units) >= 10:
        fewest = 2  # the wrong-example control needs a second environment
    share = max(fewest, round(HELD_OUT_SHARE * len(units)))
    parts = np.split(np.random.default_rng(seed).permutation(len(units)), share * np.arange(1, len(names) + 1))
    return {
        name: dataset.select(np.sort(np.concatenate([units[index] for index in part])))
        for name, part in zip([*names, "train"], parts, strict=True)
    }


def _by_time(dataset: Dataset, names: list[str]) -> dict[str, Dataset]:
    """The latest pieces are held out, at least two of each trajectory, so that one is the other's example."""
    length = min(LONGEST_PIECE, int(dataset.frames.min()) // FEWEST_PIECES)
    pieces = dataset.in_pieces(length)
    say(f"{dataset.name} is cut into {len(pieces)} pieces of {length} frames, and the latest are held out.")
    share = len(dataset) * max(2, round(HELD_OUT_SHARE * len(pieces) / len(dataset)))
    parts = np.split(np.arange(len(pieces)), len(pieces) - share * np.arange(len(names), 0, -1))
    return {name: pieces.select(rows) for name, rows in zip(["train", *names], parts, strict=True)}
