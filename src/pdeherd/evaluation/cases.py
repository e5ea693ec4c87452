"""The cases of an evaluation: forecasting problems, each with its truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Dataset, Trajectory, Values
from pdeherd.data.points import points_of
from pdeherd.models.problem import BOTH, EXAMPLES, PARAMETERS, Problem

VANISHED = 1e-3  # of the history's size
BATCH_BYTES, LARGEST_BATCH = 256 << 20, 128
KNOWN_SHARE, FORECAST_SHARE = 0.3, 0.25  # of a time series


@dataclass(frozen=True, eq=False)
class Case:
    problem: Problem
    truth: Values  # of the target fields. NaN where masked, and past the trajectory's end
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
    """Where a case starts."""

    group: int  # the environment, by its place in the dataset's groups
    place: int  # the trajectory, by its place in that group
    first: int  # the first frame of the history


class Span(NamedTuple):
    row: int
    first: int
    end: int


def with_gaps(case: Case, at_end: bool = False) -> Case:
    """A time series whose targets are some of its values, hidden at random or at its end."""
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
    """Each rollout starts from `history` frames. Its examples are the next trajectories of its environment."""

    dataset: Dataset
    rollouts: list[Rollout]
    examples: int  # the most that a case is given
    history: int  # zero for steady problems and time series, whose one frame is the target
    frames: int  # of the longest case, with its history
    example_frames: int
    piece: int = 0  # if given, examples lie a whole number of so many frames earlier in the query's own run
    wrong_examples: bool = False  # whether they come from the next environment
    withholds_parameters: bool = False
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
        return replace(self, rollouts=[self.rollouts[index] for index in _evenly_spaced(len(self), count)])

    def of_trajectories(self, count: int) -> "Cases":
        """All rollouts of at most so many trajectories."""
        chosen = {self.rows[index] for index in _evenly_spaced(len(self.rows), count)}
        return self.where(lambda rollout: self.row(rollout) in chosen)

    def with_history(self, history: int) -> "Cases":
        """The same frames, of which so many are known."""
        lengths = self.dataset.frames
        return replace(self, history=history).where(lambda each: lengths[self.row(each)] > each.first + history)

    def by_information(self) -> dict[str, "Cases"]:
        """The same rollouts with the parameters alone, and where there are examples, with those alone and with both."""
        found = {PARAMETERS: replace(self, examples=0)}
        if shown := self.where(lambda rollout: bool(self.example_spans(rollout))):
            found |= {EXAMPLES: replace(shown, withholds_parameters=True), BOTH: shown}
        return found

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
        frames += len(self.dataset.static + self.dataset.forcing) * (self.frames + self.examples * self.example_frames)
        size = int(np.clip(BATCH_BYTES // (8 * frames * self.dataset.read(self.rows[0])[0].size), 1, LARGEST_BATCH))
        return [slice(first, first + size) for first in range(0, len(self), size)]

    def load(self, part: slice) -> list[Case]:
        cases = map(self._case, self.rollouts[part])
        return list(map(self.view, cases) if self.view else cases)

    def _read(self, span: Span) -> Trajectory:
        piece = self.dataset[span.row].during(slice(span.first, span.end))
        values = piece.values.copy()  # a view would keep all of a long run in memory
        if piece.given is not None:  # past the trajectory's end nothing is scored, and its last forcing goes on
            piece = replace(piece, given=piece.given.take(range(max(self.frames, len(values))), 0, mode="clip"))
        return replace(piece, values=values, parameters={} if self.withholds_parameters else piece.parameters)

    def _case(self, rollout: Rollout) -> Case:
        row, inputs = self.row(rollout), self.dataset.inputs
        query = self._read(Span(row, rollout.first, rollout.first + self.frames))
        history, future = query.during(slice(max(1, self.history))), query.values[self.history :, inputs:]
        truth = np.full((self.steps, *future.shape[1:]), np.nan, future.dtype)
        is_unknown = np.isnan(history.values).all(0)
        is_unknown = np.broadcast_to(is_unknown[:inputs].any(0), future.shape[1:]) if inputs else is_unknown
        truth[: len(future)] = np.where(is_unknown, np.nan, future)
        newly_unmasked = not np.isnan(future[:, is_unknown]).all()
        if inputs:  # the model must not see a steady case's solution
            history.values[:, inputs:] *= 0
        examples = [self._read(span) for span in self.example_spans(rollout)]
        problem = Problem(history, examples, seed=row + len(self.dataset) * rollout.first)
        if self.elsewhere:
            other = replace(self, dataset=self.elsewhere, elsewhere=None, examples=0)._case(rollout)
            return replace(other, problem=replace(problem, queries=other.problem.history.points))
        return Case(problem, truth, len(future), row, newly_unmasked)


def _evenly_spaced(total: int, count: int) -> list[int]:
    return np.linspace(0, total, min(count, total), endpoint=False).astype(int).tolist()
