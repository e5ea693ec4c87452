"""Which frames of a split are scored."""

from dataclasses import dataclass, replace

import numpy as np

from pdeherd.config.settings import DataSettings, EvaluationSettings
from pdeherd.data.dataset import Dataset
from pdeherd.evaluation.cases import LONGEST_ROLLOUT, Cases, pose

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

    def scored(self, dataset: Dataset) -> Cases:
        """The cases behind `relative_l2`."""
        return self.cases(dataset, self.window) if self.is_built_in and not self.settings.steps else self.whole(dataset)

    def whole(self, dataset: Dataset) -> Cases:
        """Rollouts of `evaluation.steps`, or else to the end of each trajectory."""
        history = self.settings.history
        ahead = int(dataset.frames.max()) - history
        steps = self.settings.steps or min(ahead, LONGEST_ROLLOUT)
        cases = self.cases(dataset, history + max(1, steps))
        last = {cases.row(rollout): rollout.first + cases.frames for rollout in cases.rollouts}
        notes = list(cases.notes)
        if len(cases) > len(last):
            notes.append(f"Long runs are scored in consecutive rollouts of {cases.steps} steps, {len(cases)} in all.")
        if rest := sum(max(0, int(cases.dataset.frames[row]) - end) for row, end in last.items()):
            notes.append(f"evaluation.steps={steps} leaves {rest} later frames unscored.")
        if steps > max(1, ahead):
            notes.append(f"evaluation.steps={steps}, but the longest trajectory holds {cases.steps}.")
        return replace(cases, notes=tuple(notes))

    def few(self, cases: Cases) -> Cases:
        """For ensembles and sweeps: as many steps in all as `evaluation.ensemble_trajectories` windows hold."""
        count = self.settings.ensemble_trajectories
        return cases.at_most(int(np.clip(count * self.window // cases.frames, min(count, FEWEST_ENSEMBLES), count)))

    def cases(self, dataset: Dataset, frames: int) -> Cases:
        if self.needs_examples and len(dataset.groups) == len(dataset):  # an earlier piece has to be the example
            frames = min(frames, max(self.data.window, (int(dataset.frames.max()) + self.settings.history) // 2))
        example_frames, count = self.data.horizon or max(frames, self.window), self.settings.trajectories
        cases = pose(dataset, self.settings, frames, self.most_examples, self.needs_examples, example_frames)
        if len(cases.rows) <= count:
            return cases
        note = f"evaluation.trajectories={count}: that many of {len(cases.rows)} are scored, at even intervals."
        return replace(cases.of_trajectories(count), notes=(*cases.notes, note))
