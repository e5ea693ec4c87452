"""Which frames of a split are scored."""

from dataclasses import dataclass, replace

import numpy as np

from pdeherd.config.settings import DataSettings, EvaluationSettings
from pdeherd.data.dataset import Dataset
from pdeherd.evaluation.cases import LONGEST_ROLLOUT, Cases, make_cases
from pdeherd.evaluation.sources import HeldOutEnds

FEWEST_ENSEMBLES = 8


@dataclass(frozen=True)
class Protocol:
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
        if self.needs_examples and len(dataset.groups) == len(dataset) and not ends:  # an earlier piece has to serve
            frames = min(frames, max(self.data.window, (int(dataset.frames.max()) + self.settings.history) // 2))
        limits = self.most_examples, self.needs_examples
        window = min(self.window, self.settings.history + ends.piece) if ends else self.window
        cases = make_cases(dataset, self.settings, frames, *limits, window=window, horizon=self.data.horizon, ends=ends)
        if len(cases.rows) <= (count := self.settings.trajectories):
            return cases
        note = f"evaluation.trajectories={count}: that many of {len(cases.rows)} are scored, at even intervals."
        return replace(cases.of_trajectories(count), notes=(*cases.notes, note))
