"""Validation and test data for files that name none: whole trajectories, or the ends of a few long runs."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from pdeherd.data.dataset import group_rows
from pdeherd.data.labels import Labels
from pdeherd.data.survey import Survey
from pdeherd.evaluation.sources import HeldOutEnds
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError

HELD_OUT_SHARE = 0.1
LONGEST_PIECE, SHORTEST_PIECE, USUAL_PIECES = 16, 3, 10
ENOUGH_PIECES = 256  # to train on. If there are fewer, overlapping pieces are added
SEASONS = (86400, 365.25 * 86400)  # a day and a year, in seconds
Run = Int[np.ndarray, " part"]  # the trajectories that one run's gaps divide it into


def long_runs(pool: Survey, held_out: int) -> list[Run]:
    """The runs to divide by time: none, unless they are too few to give each split two, and long enough to cut."""
    dataset, fewest = pool.dataset, 2 * (held_out + 1)
    if len(dataset.groups) >= fewest or dataset.frames.max() < SHORTEST_PIECE:
        return []

    def follows(row: int) -> bool:
        is_later = dataset.times and dataset.times(row)[0] > dataset.times(row - 1)[-1]
        is_same_system = dataset.environment[row] == dataset.environment[row - 1]
        return bool(pool.rows[row] == pool.rows[row - 1] or (is_same_system and is_later))

    runs = group_rows(np.cumsum([0, *(not follows(row) for row in range(1, len(dataset)))]))
    needed = fewest if len(runs) <= held_out else USUAL_PIECES
    return runs if len(runs) < fewest and _fewest_pieces(pool, runs, SHORTEST_PIECE) >= needed else []


def by_trajectory(pool: Survey, names: list[str], seed: int) -> dict[str, Survey]:
    """Take a tenth of the environments for each name, and leave the rest as `train`."""
    dataset = pool.dataset
    units = dataset.groups
    if len(units) < 5 and max(map(len, units)) > 1:
        say(f"{dataset.name} has only {len(units)} environments, so the splits share them, with other trajectories.")
        # Pairs, so that every held-out trajectory has an example beside it.
        units = [pair for group in units for pair in np.array_split(group, max(1, len(group) // 2))]
    if len(units) <= len(names):
        units = list(np.arange(len(dataset))[:, None])
    if len(units) <= len(names):
        raise PdeherdError(
            f"{dataset.name} has too few trajectories ({len(dataset)}) to keep some for {' and '.join(names)}. "
            f"Add trajectories or make one {SHORTEST_PIECE * 2 * (len(names) + 1)} frames long, check data.axes, "
            "or give data.validation_path and data.test_path."
        )
    fewest = 2 if len(units) >= 10 else 1  # the wrong-example control needs a second environment
    share = max(fewest, round(HELD_OUT_SHARE * len(units)))
    parts = np.split(np.random.default_rng(seed).permutation(len(units)), share * np.arange(1, len(names) + 1))
    return {
        name: pool.select(np.sort(np.concatenate([units[index] for index in part])))
        for name, part in zip([*names, "train"], parts, strict=True)
    }


def by_time(pool: Survey, runs: list[Run], names: list[str]) -> dict[str, Survey]:
    """Hold out each run's latest pieces. A split gets at least two, so that one can be the other's example."""
    length, frames = _piece_length(pool, runs, 2 * (len(names) + 1)), pool.dataset.frames
    spans: dict[str, list[np.ndarray]] = {name: [] for name in names}
    ends = frames.copy()  # of what may be trained on
    for run in runs:
        pieces = np.array([span for row in run for span in _pieces_ending_at(row, frames[row], length)])
        share = max(2, round(HELD_OUT_SHARE * len(pieces)))
        held_out = pieces[-share * len(names) :]
        for name, part in zip(names, np.split(held_out, len(names)), strict=True):
            spans[name] += list(part)
        row, first, _ = held_out[0]
        ends[row], ends[run[run > row]] = first, 0
    say(f"{pool.dataset.name} is cut into pieces of {length} frames, and the latest are held out.")
    return {"train": _overlapping(pool, ends, length)} | {name: pool.pieces(np.array(spans[name])) for name in names}


def ends_held_out(pool: Survey, test: Survey) -> HeldOutEnds | None:
    """If `by_time` cut the test split from the ends of the pool's runs: those runs, and where their ends begin."""
    if test.facts is not pool.facts:
        return None
    ends, pieces = pool.starts + pool.dataset.frames, test.dataset.frames
    counts = np.array(
        [((start <= test.starts) & (test.starts < end)).sum() for start, end in zip(pool.starts, ends, strict=True)]
    )
    if counts.sum() < len(test) or np.ptp(pieces) or (pool.dataset.frames[counts > 0] == pieces[0]).all():
        return None
    rows = np.flatnonzero(counts)
    firsts = pool.dataset.frames[rows] - counts[rows] * pieces[0]
    is_at_ends = np.isin(test.starts + pieces, [*ends, *test.starts]).all()
    return HeldOutEnds(pool.dataset.select(rows), firsts, int(pieces[0])) if is_at_ends else None


def _pieces_ending_at(row: int, end: int, length: int) -> list[tuple[int, int, int]]:
    return [(row, first, first + length) for first in range(end % length, end - length + 1, length)]


def _overlapping(pool: Survey, ends: Int[np.ndarray, " trajectory"], length: int) -> Survey:
    """Pieces at several offsets. Each offset is an environment of its own, so that no example overlaps its query."""
    count = int(np.clip(ENOUGH_PIECES // (ends // length).sum(), 1, length))
    phases = [
        [span for row, end in enumerate(ends) for span in _pieces_ending_at(row, end - shift, length)]
        for shift in np.arange(count) * length // count
    ]
    train = pool.pieces([span for phase in phases for span in phase])
    environment = train.dataset.environment * count + np.repeat(np.arange(count), [*map(len, phases)])
    return replace(train, dataset=replace(train.dataset, environment=environment))


def _fewest_pieces(pool: Survey, runs: list[Run], length: int) -> int:
    return min(int((pool.dataset.frames[run] // length).sum()) for run in runs)


def _piece_length(pool: Survey, runs: list[Run], fewest: int) -> int:
    """About a tenth of a run, and whole days or years if possible, which keeps the pieces in phase."""
    usual = _fewest_pieces(pool, runs, 1) // USUAL_PIECES
    lengths = [each for each in range(SHORTEST_PIECE, LONGEST_PIECE + 1) if _fewest_pieces(pool, runs, each) >= fewest]
    in_phase = [length for length in lengths if _is_whole_seasons(length, pool.dataset.labels)]
    return min(in_phase or lengths, key=lambda length: abs(length - usual))


def _is_whole_seasons(frames: int, labels: Labels) -> bool:
    seconds = frames * (labels.time_step or 0) * ((labels.time and labels.time.seconds) or 0)
    return any(round(count) and abs(count - round(count)) < 0.02 for count in seconds / np.array(SEASONS) if count < 5)
