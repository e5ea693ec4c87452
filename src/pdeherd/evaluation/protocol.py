"""Which frames of a split are scored."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pdeherd.config.settings import DataSettings, EvaluationSettings
from pdeherd.data.dataset import Dataset
from pdeherd.evaluation.cases import Cases, Rollout, with_gaps
from pdeherd.evaluation.sources import HeldOutEnds
from pdeherd.runtime.errors import PdeherdError

LONGEST_ROLLOUT = 200  # steps; a longer run is scored in consecutive rollouts
FEWEST_ENSEMBLES = 8


@dataclass(frozen=True)
class Protocol:
    """It makes the cases of a split, for a model that takes at most `most_examples` examples."""

    settings: EvaluationSettings
    data: DataSettings
    most_examples: int
    needs_examples: bool = False

    @property
    def window(self) -> int:
        """The frames that a built-in benchmark is scored on, and that a model of any data has learnt from."""
        return self.data.horizon or self.data.window

    @property
    def is_built_in(self) -> bool:
        return bool(self.data.equation and not self.data.path)

    def scored(self, dataset: Dataset, ends: HeldOutEnds | None = None) -> Cases:
        """The cases behind `relative_l2`."""
        if self.settings.steps or not (ends or self.is_built_in):
            return self.whole(dataset, ends)
        return self.cases(dataset, self.settings.history + ends.piece if ends else self.window, ends)

    def whole(self, dataset: Dataset, ends: HeldOutEnds | None = None) -> Cases:
        """Rollouts of `evaluation.steps`, or else to the end of each trajectory."""
        steps = self.settings.steps
        cases = self.cases(dataset, self.settings.history + (steps or LONGEST_ROLLOUT), ends)
        last = {cases.row(rollout): rollout.first + cases.frames for rollout in cases.rollouts}
        notes = list(cases.notes)
        if rest := sum(max(0, int(cases.dataset.frames[row]) - end) for row, end in last.items()):
            notes.append(f"evaluation.steps={steps} leaves {rest} later frames unscored.")
        if (steps or 0) > cases.steps:
            notes.append(f"evaluation.steps={steps}, but the test data allow {cases.steps}.")
        return replace(cases, notes=tuple(notes))

    def few(self, cases: Cases) -> Cases:
        """For ensembles and sweeps: as many steps in all as `evaluation.ensemble_trajectories` windows hold."""
        count = self.settings.ensemble_trajectories
        return cases.at_most(int(np.clip(count * self.window // cases.frames, min(count, FEWEST_ENSEMBLES), count)))

    def cases(self, dataset: Dataset, frames: int, ends: HeldOutEnds | None = None) -> Cases:
        """Cases of up to `frames` frames, of at most `evaluation.trajectories` trajectories."""
        if self._is_own_example(dataset) and not ends:  # an earlier piece of each run has to serve as its example
            frames = min(frames, max(self.data.window, (int(dataset.frames.max()) + self.settings.history) // 2))
        cases = self._with_examples(self._rollouts(dataset, frames, ends))
        if len(cases.rows) <= (count := self.settings.trajectories):
            return cases
        note = f"evaluation.trajectories={count}: that many of {len(cases.rows)} are scored, at even intervals."
        return replace(cases.of_trajectories(count), notes=(*cases.notes, note))

    def _is_own_example(self, dataset: Dataset) -> bool:
        return self.needs_examples and len(dataset.groups) == len(dataset)

    def _rollouts(self, dataset: Dataset, frames: int, ends: HeldOutEnds | None) -> Cases:
        """One from the start of each trajectory. A lone or very long one is cut into consecutive rollouts."""
        history = 0 if dataset.inputs or dataset.is_series else self.settings.history
        starts = np.maximum(0, ends.firsts - history) if ends else np.zeros(len(dataset), int)
        frames = min(frames, int((dataset.frames - starts).max()))
        if history >= frames:
            raise PdeherdError(f"evaluation.history={history} leaves nothing to predict of {frames} frames.")
        notes, kept = [], np.flatnonzero(dataset.frames > history)
        if short := np.flatnonzero(dataset.frames <= history).tolist():
            notes.append(f"Left out, with no frame after the history: {_named(dataset, short)}.")
            dataset, starts = dataset.select(kept), starts[kept]
        dataset, ahead = replace(dataset, read=lru_cache(8)(dataset.read)), dataset.frames - history
        is_lone = bool(ends) or len(dataset) == 1 or self._is_own_example(dataset)
        reach = np.where((ahead > LONGEST_ROLLOUT) | is_lone, ahead, 1)
        rollouts = [
            Rollout(group, place, first)
            for group, rows in enumerate(dataset.groups)
            for place, row in enumerate(rows)
            for first in range(starts[row], reach[row], frames - history)
        ]
        if len(rollouts) > len(dataset):
            notes.append(f"Long runs are cut into consecutive rollouts of {frames - history} steps.")
        # Examples end at the horizon. Without one they are as long as the cases, and at least a window.
        window = min(self.window, self.settings.history + ends.piece) if ends else self.window
        cases = Cases(dataset, rollouts, 0, history, frames, self.data.horizon or max(frames, window))
        view = with_gaps if dataset.is_series else None
        return replace(cases, piece=ends.piece if ends else 0, view=view, notes=tuple(notes))

    def _with_examples(self, cases: Cases) -> Cases:
        asked, dataset, notes = self.settings.examples, cases.dataset, list(cases.notes)
        if (asked or 0) > self.most_examples:
            raise PdeherdError(
                f"evaluation.examples={asked}, but the model's context holds {self.most_examples}. "
                "Ask for fewer, or pretrain with longer train.packs."
            )
        usual = self.most_examples if self.needs_examples else min(1, self.most_examples)
        cases = replace(cases, examples=usual if asked is None else asked)
        counts = {rollout: len(cases.example_spans(rollout)) for rollout in cases.rollouts}
        if (most := max(counts.values())) < (required := max(asked or 0, int(self.needs_examples))):
            has_some = most >= self.needs_examples
            remedy = "Lower evaluation.examples." if has_some else "Give runs that share an environment."
            raise PdeherdError(
                f"{required} example(s) need an environment of {required + 1} trajectories, and the largest in "
                f"{dataset.name} has {max(map(len, dataset.groups))}. {remedy}"
            )
        if self.needs_examples and (alone := [cases.row(rollout) for rollout, count in counts.items() if not count]):
            notes.append(
                f"Left out, because the model needs an example and they have none: {len(alone)} rollout(s), "
                f"at the start of {_named(dataset, alone)}."
            )
            cases = cases.where(lambda rollout: counts[rollout] > 0)
        if fewer := sum(counts[rollout] < most for rollout in cases.rollouts):
            given = "no example" if most == 1 else "fewer examples"
            notes.append(
                f"{fewer} of {len(cases)} rollouts are forecast with {given}, "
                "because their environment holds no further trajectory and no earlier piece."
            )
        return replace(cases, examples=most, notes=tuple(notes))


def _named(dataset: Dataset, rows: list[int]) -> str:
    return ", ".join(map(dataset.name_of, rows[:3])) + f" and {len(rows) - 3} more" * (len(rows) > 3)
