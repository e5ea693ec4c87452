"""The forecasting problems that a split poses, each with its truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pdeherd.config.settings import EvaluationSettings
from pdeherd.data.dataset import Dataset, Trajectory, Values
from pdeherd.data.points import points_of
from pdeherd.evaluation.sources import HeldOutEnds
from pdeherd.models.problem import Problem
from pdeherd.runtime.errors import PdeherdError

LONGEST_ROLLOUT = 200  # steps; a longer run is scored in consecutive rollouts
VANISHED = 1e-3  # of the history's size
BATCH_BYTES, LARGEST_BATCH = 256 << 20, 128
KNOWN_SHARE, FORECAST_SHARE = 0.3, 0.25  # of a time series


@dataclass(frozen=True, eq=False)
class Case:
    problem: Problem
    truth: Values  # of the sought fields. NaN where masked, and past the trajectory's end
    steps: int  # up to that end
    row: int
    newly_unmasked: bool = False  # whether the trajectory has values at points that its history lacks

    @cached_property
    def last_known(self) -> Float[np.ndarray, "channel *space"]:
        """The latest value of each point in the history."""
        return reduce(lambda old, new: np.where(np.isnan(new), old, new), self.problem.history.values)

    @property
    def has_vanished(self) -> bool:
        """Whether the truth has decayed so far that an error relative to it says nothing."""
        known = self.problem.history.values[:, -self.truth.shape[1] :]
        return bool(np.nanmax(np.abs(self.truth), initial=0) <= VANISHED * np.nanmax(np.abs(known), initial=0))


class Rollout(NamedTuple):
    group: int  # the environment, by its place in the dataset's groups
    place: int  # the trajectory, by its place in that group
    first: int  # the first frame of the history


class Span(NamedTuple):
    row: int
    first: int
    end: int


def with_gaps(case: Case, at_end: bool = False) -> Case:
    """A time series with some of its values hidden, and sought: at random, or at its end."""
    whole = case.problem.history
    times = points_of(whole)
    if at_end:
        is_known = times[:, 0] <= times.max() - FORECAST_SHARE * np.ptp(times)
    else:
        is_known = np.random.default_rng(case.row).random(len(times)) < KNOWN_SHARE
    is_known[times.argmin()], is_known[times.argmax()] = True, False
    history = replace(whole, values=whole.values[..., is_known], points=times[is_known])
    problem = replace(case.problem, history=history, queries=times[~is_known])
    return replace(case, problem=problem, truth=case.truth[..., ~is_known])


@dataclass(frozen=True)
class Cases:
    """Each rollout goes on from `history` frames, beside the next trajectories of its environment."""

    dataset: Dataset
    rollouts: list[Rollout]
    examples: int  # the most that a case is given
    history: int  # zero where the one frame of a trajectory is what is sought
    frames: int  # of the longest case, with its history
    example_frames: int
    piece: int = 0  # if given, examples lie a whole number of so many frames earlier in the query's own run
    wrong_examples: bool = False  # whether they come from the next environment
    view: Callable[[Case], Case] | None = None
    elsewhere: Dataset | None = None  # the same trajectories at other points, which are then the ones that are scored
    notes: tuple[str, ...] = ()  # a sentence for each kind of thing that is left out

    def __len__(self) -> int:
        return len(self.rollouts)

    @property
    def steps(self) -> int:
        return self.frames - self.history

    @cached_property
    def rows(self) -> list[int]:
        return list(dict.fromkeys(map(self.row, self.rollouts)))

    def row(self, rollout: Rollout) -> int:
        rows = self.dataset.groups[rollout.group % len(self.dataset.groups)]
        return int(rows[rollout.place % len(rows)])

    def where(self, keep: Callable[[Rollout], bool]) -> "Cases":
        return replace(self, rollouts=[rollout for rollout in self.rollouts if keep(rollout)])

    def at_most(self, count: int) -> "Cases":
        return replace(self, rollouts=[self.rollouts[index] for index in _spread(len(self), count)])

    def of_trajectories(self, count: int) -> "Cases":
        """All rollouts of at most so many trajectories."""
        chosen = {self.rows[index] for index in _spread(len(self.rows), count)}
        return self.where(lambda rollout: self.row(rollout) in chosen)

    def with_history(self, history: int) -> "Cases":
        """The same frames, of which so many are known."""
        lengths = self.dataset.frames
        return replace(self, history=history).where(lambda each: lengths[self.row(each)] > each.first + history)

    def example_spans(self, rollout: Rollout) -> list[Span]:
        """Other trajectories at the same times, or else earlier pieces of its own. Never its own future."""
        group, place, first = rollout
        companions = 0 if self.piece else min(self.examples, len(self.dataset.groups[group]) - 1)
        lag = max(1, self.example_frames - self.history)
        lag += -lag % (self.piece or 1)
        earlier = min(self.examples - companions, first // lag)
        ends = [(place + 1 + k, first + self.example_frames) for k in range(companions)]
        ends += [(place, first + self.example_frames - (k + 1) * lag) for k in range(earlier)]
        spans = []
        for other, end in ends:
            row = self.row(Rollout(group + self.wrong_examples, other, 0))
            stop = min(end, int(self.dataset.frames[row]))
            spans.append(Span(row, max(0, stop - self.example_frames), stop))
        return spans

    def batches(self, samples: int) -> list[slice]:
        """Each fits the host's memory. They do not depend on the number of ranks, so neither do results."""
        frames = (samples + 1) * self.frames + self.examples * self.example_frames
        size = int(np.clip(BATCH_BYTES // (8 * frames * self.dataset.read(self.rows[0])[0].size), 1, LARGEST_BATCH))
        return [slice(first, first + size) for first in range(0, len(self), size)]

    def load(self, part: slice) -> list[Case]:
        cases = map(self._case, self.rollouts[part])
        return list(map(self.view, cases) if self.view else cases)

    def _read(self, span: Span) -> Trajectory:
        piece = self.dataset[span.row].during(slice(span.first, span.end))
        return replace(piece, values=piece.values.copy())  # a view would keep all of a long run in memory

    def _case(self, rollout: Rollout) -> Case:
        row, inputs = self.row(rollout), self.dataset.inputs
        query = self._read(Span(row, rollout.first, rollout.first + self.frames))
        history, future = query.during(slice(max(1, self.history))), query.values[self.history :, inputs:]
        truth = np.full((self.steps, *future.shape[1:]), np.nan, future.dtype)
        is_unknown = np.isnan(history.values).all(0)
        is_unknown = np.broadcast_to(is_unknown[:inputs].any(0), future.shape[1:]) if inputs else is_unknown
        truth[: len(future)] = np.where(is_unknown, np.nan, future)
        newly_unmasked = not np.isnan(future[:, is_unknown]).all()
        if inputs:  # a steady case is posed without its solution
            history.values[:, inputs:] *= 0
        examples = [self._read(span) for span in self.example_spans(rollout)]
        problem = Problem(history, examples, seed=row + len(self.dataset) * rollout.first)
        if self.elsewhere:
            other = replace(self, dataset=self.elsewhere, elsewhere=None, examples=0)._case(rollout)
            return replace(other, problem=replace(problem, queries=other.problem.history.points))
        return Case(problem, truth, len(future), row, newly_unmasked)


def _spread(total: int, count: int) -> list[int]:
    return np.linspace(0, total, min(count, total), endpoint=False).astype(int).tolist()


def make_cases(
    dataset: Dataset,
    settings: EvaluationSettings,
    frames: int,
    most_examples: int,
    needs_examples: bool = False,
    *,
    window: int = 0,
    horizon: int | None = None,
    ends: HeldOutEnds | None = None,
) -> Cases:
    """Cases of up to `frames` frames: the start of each trajectory, and all of a lone or very long one.

    Examples are as long as the cases, and at least a `window`; or they end at the `horizon`.
    """
    history = 0 if dataset.inputs or dataset.is_series else settings.history
    starts = np.maximum(0, ends.firsts - history) if ends else np.zeros(len(dataset), int)
    frames = min(frames, int((dataset.frames - starts).max()))
    if history >= frames:
        raise PdeherdError(f"evaluation.history={history} leaves nothing to predict of {frames} frames.")
    if (settings.examples or 0) > most_examples:
        raise PdeherdError(
            f"evaluation.examples={settings.examples}, but the model's context holds {most_examples}. "
            "Ask for fewer, or pretrain with longer train.packs."
        )
    notes, kept = [], np.flatnonzero(dataset.frames > history)
    if short := np.flatnonzero(dataset.frames <= history).tolist():
        notes.append(f"Left out, with no frame after the history: {_named(dataset, short)}.")
        dataset, starts = dataset.select(kept), starts[kept]
    dataset, ahead = replace(dataset, read=lru_cache(8)(dataset.read)), dataset.frames - history
    is_lone = bool(ends) or len(dataset) == 1 or (needs_examples and len(dataset.groups) == len(dataset))
    reach = np.where((ahead > LONGEST_ROLLOUT) | is_lone, ahead, 1)
    rollouts = [
        Rollout(group, place, first)
        for group, rows in enumerate(dataset.groups)
        for place, row in enumerate(rows)
        for first in range(starts[row], reach[row], frames - history)
    ]
    if len(rollouts) > len(dataset):
        notes.append(f"Long runs are cut into consecutive rollouts of {frames - history} steps.")
    usual = most_examples if needs_examples else min(1, most_examples)
    examples = usual if settings.examples is None else settings.examples
    cases = Cases(
        dataset, rollouts, examples, history, frames, horizon or max(frames, window), ends.piece if ends else 0
    )
    cases = replace(cases, view=with_gaps if dataset.is_series else None, notes=tuple(notes))
    return _with_examples(cases, max(settings.examples or 0, needs_examples), needs_examples)


def _with_examples(cases: Cases, required: int, needs_examples: bool) -> Cases:
    dataset, counts = cases.dataset, {rollout: len(cases.example_spans(rollout)) for rollout in cases.rollouts}
    if (most := max(counts.values())) < required:
        remedy = "Lower evaluation.examples." if most >= needs_examples else "Give runs that share an environment."
        raise PdeherdError(
            f"{required} example(s) need an environment of {required + 1} trajectories, and the largest in "
            f"{dataset.name} has {max(map(len, dataset.groups))}. {remedy}"
        )
    cases, notes = replace(cases, examples=most), list(cases.notes)
    if needs_examples and (alone := [cases.row(rollout) for rollout, count in counts.items() if not count]):
        notes.append(
            f"Left out, because the model needs an example and they have none: {len(alone)} rollout(s), "
            f"at the start of {_named(dataset, alone)}."
        )
        cases = cases.where(lambda rollout: counts[rollout] > 0)
    if fewer := sum(counts[rollout] < most for rollout in cases.rollouts):
        notes.append(
            f"{fewer} of {len(cases)} rollouts are forecast with {'no example' if most == 1 else 'fewer examples'}, "
            "because their environment holds no further trajectory and no earlier piece."
        )
    return replace(cases, notes=tuple(notes))


def _named(dataset: Dataset, rows: list[int]) -> str:
    return ", ".join(map(dataset.name_of, rows[:3])) + f" and {len(rows) - 3} more" * (len(rows) > 3)
