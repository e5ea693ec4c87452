"""A dataset's forecasts, which every contender is scored on, and the truth about it that only the peers are told."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray
from jaxtyping import Float
from torch import Tensor

from pdeherd.config.settings import Settings
from pdeherd.data.dataset import Dataset, Values
from pdeherd.evaluation.cases import Case, Cases, Rollout
from pdeherd.evaluation.protocol import Protocol
from pdeherd.evaluation.scores import Outcome, Scores
from pdeherd.models.forecast import Forecast
from pdeherd.physics.sines import Heat
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.console import progress
from pdeherd.runtime.world import World

# Takes a batch of cases, where they lie, and the set that they come from.
Forecaster = Callable[[Sequence[Case], Sequence[Rollout], Cases], Iterable[Values]]
CPU = torch.device("cpu")


@dataclass
class ForecastTask:
    settings: Settings
    parameter_names: Sequence[str] = ()  # of scalars in each of a user's files

    @cached_property
    def splits(self) -> Splits:
        return Splits.of(self.settings, World())

    def cases(self, split: str, count: int) -> dict[str, Cases]:
        """With one example each: over the training window, and to the trajectories' ends if those lie beyond it."""
        protocol = Protocol(self.settings.evaluation, self.settings.data, most_examples=1)
        ends = self.splits.held_out_ends if split == "test" else None
        dataset = ends.runs if ends else self.splits[split]
        window, whole = protocol.cases(dataset, protocol.window, ends), protocol.whole(dataset, ends)
        found = {"window": window} | ({"whole": whole} if whole.steps > window.steps else {})
        return {name: cases.at_most(count) for name, cases in found.items()}

    def parameters(self, split: str, dataset: Dataset) -> Float[Tensor, "trajectory parameter"]:
        """The true scalars of each trajectory's physics."""
        if generated := self.splits.generated(split):
            drawn = generated.parameters(range(len(dataset)), CPU).values()
            return torch.stack([values for values in drawn if values.ndim == 1], 1)
        if not self.parameter_names:
            return torch.zeros(len(dataset), 0)
        files = self.splits.user_data.files
        by_name = {path.name: self._stored_parameters(path) for path in files.get(split, files["train"])}
        # A trajectory's name holds that of its file, which may in turn hold that of another.
        names = map(dataset.name_of, range(len(dataset)))
        return torch.tensor([by_name[max(filter(name.__contains__, by_name), key=len)] for name in names])

    def _stored_parameters(self, path: Path) -> list[float]:
        with xarray.open_dataset(path) as file:
            stored = {**file.attrs, **{name: each.values for name, each in file.variables.items() if each.size == 1}}
        if missing := [name for name in self.parameter_names if name not in stored]:
            sys.exit(f"{path} has no attribute or scalar called {missing[0]}. It has: {', '.join(stored)}.")
        return [np.asarray(stored[name], float).item() for name in self.parameter_names]

    def forcing(self, split: str, dataset: Dataset) -> Float[Tensor, "trajectory time channel *space"] | None:
        """The true forcing in the middle of each step, for the equations that are forced in time."""
        generated = self.splits.generated(split)
        if not (generated and isinstance(equation := generated.equation, Heat)):
            return None
        drawn, line = generated.parameters(range(len(dataset)), CPU), torch.zeros(1, equation.points)
        times = equation.times(line)[self.settings.data.first_frame :] + equation.frame_time / 2
        turns = torch.exp(1j * drawn["frequency"][:, None] * times)
        return (turns @ equation.forcing_waves(line, drawn)).imag[:, :, None].contiguous()


def score(label: str, cases: Cases, forecaster: Forecaster) -> dict[str, Any]:
    """As pdeherd's own evaluation scores. A failed forecast makes the error infinite."""
    outcomes = []
    with progress(label) as show:
        for part in cases.batches(samples=1):
            batch = cases.load(part)
            for case, values in zip(batch, forecaster(batch, cases.rollouts[part], cases), strict=True):
                forecast = Forecast(values[None, : case.steps], case.problem.history.values, cases.dataset.fields)
                outcomes.append(Outcome.of(case, forecast))
            show(len(outcomes), len(cases))
    scores = Scores(cases, outcomes)
    error = np.inf if scores.relative_l2() is None else scores.relative_l2()
    return {"steps": cases.steps, "relative_l2": error, "by_field": scores.by_field()}


def repeated_frame(batch: Sequence[Case], rollouts: Sequence[Rollout], cases: Cases) -> list[Values]:
    return [np.repeat(case.last_known[None], cases.steps, 0) for case in batch]
