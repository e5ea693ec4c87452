"""One cached pass over a dataset that records each frame's masks, statistics and hash, for splitting and scaling."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, UInt64

from pdeherd.data.dataset import Dataset, Trajectory, Values
from pdeherd.data.units import Units, statistics
from pdeherd.runtime.cache import cache_folder, ensure
from pdeherd.runtime.files import FORMAT_VERSIONS, atomic, fingerprint
from pdeherd.runtime.world import World

NUMBERS_AT_ONCE = 1 << 22
Hashes = UInt64[np.ndarray, " step"]
Spans = Sequence[Sequence[int]] | Int[np.ndarray, "piece 3"]  # of each piece: row, first frame, end frame


@dataclass(frozen=True)
class Survey:
    """A dataset with a record of each of its frames. Selecting or cutting trajectories keeps the two in step."""

    dataset: Dataset
    facts: np.ndarray  # a record for each frame of the dataset as it was read
    starts: Int[np.ndarray, " trajectory"]  # the record of each trajectory's first frame
    rows: Int[np.ndarray, " trajectory"]  # the trajectory that each one was cut from

    @classmethod
    def of(cls, dataset: Dataset, content_key: str, world: World) -> "Survey":
        """`content_key` stands for the files and the way they are read. All ranks must call together."""
        read_as = dataset.fields, dataset.grid, asdict(dataset.labels), dataset.frames.tolist()
        path = cache_folder() / "surveys" / fingerprint(FORMAT_VERSIONS["survey"], content_key, read_as) / "frames.npy"

        def store(facts: list[np.ndarray]) -> None:
            with atomic(path, keep_suffix=True) as scratch:
                np.save(scratch, np.concatenate(facts))

        def survey() -> None:
            facts = world.share(f"Surveying {dataset.name}", range(len(dataset)), lambda row: _facts(dataset[row]))
            world.on_first_rank(lambda: store(facts))

        ensure(world, path.parent, path.exists, survey)
        facts = np.load(path)
        dataset = replace(dataset, masked=bool((facts["masked"] & ~facts["missing"].any(1)).any()))
        return cls(dataset, facts, np.cumsum(dataset.frames) - dataset.frames, np.arange(len(dataset)))

    def __len__(self) -> int:
        return len(self.dataset)

    def select(self, rows: Sequence[int] | np.ndarray) -> "Survey":
        rows = np.asarray(rows, int)
        return Survey(self.dataset.select(rows), self.facts, self.starts[rows], self.rows[rows])

    def pieces(self, spans: Spans) -> "Survey":
        rows, firsts, ends = np.array(spans, int).reshape(-1, 3).T
        if (ends - firsts == self.dataset.frames[rows]).all():
            return self.select(rows)
        return Survey(self.dataset.cached().pieces(spans), self.facts, self.starts[rows] + firsts, self.rows[rows])

    def _records(self) -> list[slice]:
        return [slice(start, start + count) for start, count in zip(self.starts, self.dataset.frames, strict=True)]

    @property
    def hashes(self) -> Hashes:
        """A hash of each pair of consecutive frames and of each steady case, which finds duplicates across splits."""
        steps = [self.facts["step"][frames][: max(1, frames.stop - frames.start - 1)] for frames in self._records()]
        return np.concatenate([np.empty(0, np.uint64), *steps])

    @property
    def units(self) -> Units:
        return Units.of(np.concatenate([self.facts["spread"][frames] for frames in self._records()]))

    def without_missing_frames(self) -> tuple["Survey", list[int]]:
        """Cut out the frames in which a field has no value at all. Also return the rows that had such a frame."""
        return self._without(np.asarray(self.facts["missing"][frames].any(1)) for frames in self._records())

    def without_content(self, hashes: Hashes) -> tuple["Survey", list[int]]:
        """Cut out both frames of each step that has one of these hashes. Also return the rows that had one."""
        return self._without(self._frames_of(hashes))

    def with_content(self, hashes: Hashes) -> "Survey":
        return self._without(~frames for frames in self._frames_of(hashes))[0]

    def _frames_of(self, hashes: Hashes) -> Iterator[Bool[np.ndarray, " frame"]]:
        is_listed = np.isin(self.facts["step"], hashes)
        for steps in (is_listed[frames] for frames in self._records()):
            yield steps if len(steps) == 1 else np.append(steps[:-1], False) | np.append(False, steps[:-1])

    def _without(self, dropped: Iterable[Bool[np.ndarray, " frame"]]) -> tuple["Survey", list[int]]:
        spans, touched = [], []
        for row, frames in enumerate(dropped):
            touched += [row] * bool(frames.any())
            edges = np.flatnonzero(np.diff(frames, prepend=True, append=True)).reshape(-1, 2)
            spans += [(row, first, end) for first, end in edges if end - first >= min(2, len(frames))]
        return self.pieces(spans) if touched else self, touched


def _hash(*parts: Any) -> int:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    return int.from_bytes(digest.digest()[:8])


def _facts(trajectory: Trajectory) -> np.ndarray:
    values = trajectory.values
    parts = np.array_split(values, min(len(values), 1 + values.size // NUMBERS_AT_ONCE))
    facts = np.concatenate([_frame_facts(part) for part in parts])
    frames = facts["step"].copy()
    place = _hash(np.asarray([] if trajectory.points is None else trajectory.points, np.float32))
    whole = _hash(frames)
    for at, (frame, following) in enumerate(zip(frames, [*frames[1:], frames[-1]], strict=True)):
        # Unrelated runs reach the same steady state, so a step without change is hashed by its run and position.
        facts["step"][at] = _hash(np.array([place, *((whole, at) if frame == following else (frame, following))], "u8"))
    return facts


def _frame_facts(values: Values) -> np.ndarray:
    """`spread` is mean - deviation and mean + deviation: two numbers with the same statistics as the field."""
    count, channels = values.shape[:2]
    record = [("step", "u8"), ("masked", "?"), ("missing", "?", (channels,)), ("spread", "f8", (channels, 2))]
    facts, flat = np.zeros(count, record), values.reshape(count, channels, -1).astype(np.float64)
    is_masked = np.isnan(flat)
    facts["masked"], facts["missing"] = is_masked.any((1, 2)), is_masked.all(2)
    peak, mean, deviation = statistics(flat)
    facts["spread"] = np.stack([mean - deviation, mean + deviation], 2)
    # A copy in float32 has the same hash, unless float32 would lose the variation.
    fits = ((deviation > 1e-3 * peak) & (peak > 1e-30) & (peak < 1e30) | (peak == 0)).all(1)
    flat = np.where(is_masked, np.inf, flat + 0.0)  # NaN has many bit patterns, and zero has two
    facts["step"] = [_hash(np.float32(frame) if fit else frame) for frame, fit in zip(flat, fits, strict=True)]
    return facts
