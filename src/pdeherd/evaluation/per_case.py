"""The protocol for heads and for models of points: within and beyond the training horizon, and at unseen points."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from torch import Tensor

from pdeherd.config.settings import EvaluationSettings
from pdeherd.data.dataset import Dataset, Trajectory
from pdeherd.data.points import as_points, points_of
from pdeherd.evaluation.cases import Cases
from pdeherd.evaluation.metrics import by_field, calibration, calibration_sums, correlation, field_squares, finite_mean
from pdeherd.evaluation.plots import error_figure
from pdeherd.evaluation.point_plots import attention_figure
from pdeherd.evaluation.protocol import pose
from pdeherd.evaluation.report import PICTURED_CASES, Report
from pdeherd.models.case_model import CaseModel
from pdeherd.models.forecast import Forecast
from pdeherd.nn.losses import relative_l2
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.world import World
from pdeherd.tokenizers.aroma import AromaTokenizer

Frames = Float[Tensor, "step channel *space"]
POOLED_CASES, POOLED_POINTS = 100, 1 << 21


@dataclass(frozen=True)
class Case:
    row: int
    history: Trajectory
    examples: list[Trajectory]
    truth: Frames
    queries: np.ndarray | None = None


@dataclass
class CaseEvaluator:
    model: CaseModel
    settings: EvaluationSettings
    splits: Splits
    world: World

    @property
    def _is_steady(self) -> bool:
        return self.model.frame.inputs > 0

    def cases(self, split: str, count: int) -> Cases:
        dataset, model, settings = self.splits[split], self.model, self.settings
        model.frame.require(dataset.frame_shape, dataset.name)
        if model.needs_examples and settings.examples is None:
            settings = settings.model_copy(update={"examples": model.most_examples})
        frames = (
            int(dataset.frames.min())
            if self.splits.settings.horizon
            else max(model.window, self.splits.settings.window)
        )
        return pose(dataset, settings, frames, model.most_examples).at_most(count)

    def case(self, cases: Cases, query: tuple[int, int]) -> Case:
        row, *others = cases.rows(*query)
        trajectory, horizon = cases.dataset[row], self.splits.settings.horizon
        examples = [replace(each, values=each.values[:horizon]) for each in map(cases.dataset.__getitem__, others)]
        history = replace(trajectory, values=trajectory.values[: max(1, cases.history)])
        return Case(row, history, examples, self._truth(cases, trajectory))

    def _truth(self, cases: Cases, trajectory: Trajectory) -> Frames:
        return torch.tensor(trajectory.values[cases.history : cases.window, self.model.frame.inputs :])

    def forecast(self, case: Case, samples: int = 1) -> Forecast:
        steps = len(case.truth)
        return self.model.forecast(case.history, case.examples, steps, samples, case.row, queries=case.queries)

    def over(self, label: str, cases: Cases, work: Callable[[Case], dict[str, Tensor]]) -> dict[str, Tensor]:
        found = self.world.share(label, cases.queries, lambda query: work(self.case(cases, query)))
        return {name: torch.stack([each[name] for each in found]) for name in found[0]}

    def calibrate(self) -> None:
        def work(case: Case) -> dict[str, Tensor]:
            forecast = self.forecast(case, self.settings.samples)
            parts = {"error": torch.from_numpy(forecast.mean) - case.truth, "spread": torch.from_numpy(forecast.std)}
            return {name: part.double().flatten(2).square().mean(2) for name, part in parts.items()}

        cases, self.model.spread = self.cases("validation", self.settings.ensemble_trajectories), [[1.0]]
        found = self.over("Calibration", cases, work)
        spread = found["spread"].mean(0) if self.model.is_stochastic else torch.ones(())
        self.model.spread = (found["error"].mean(0) / spread).sqrt().nan_to_num(0, 0).tolist()

    @cached_property
    def _mean_field(self) -> Callable[[np.ndarray], Frames]:
        """The training cases' mean at any point: over as many of their pooled points as there are cases."""
        from scipy.spatial import KDTree

        train, inputs = self.splits["train"], self.model.frame.inputs
        count = int(np.clip(POOLED_POINTS // len(points_of(train[0])), 1, min(POOLED_CASES, len(train))))
        pooled = [train[row] for row in np.linspace(0, len(train) - 1, count).astype(int)]
        tree = KDTree(np.concatenate([points_of(each) for each in pooled]))
        values = np.concatenate([each.values[0, inputs:] for each in pooled], 1)
        return lambda points: torch.from_numpy(values[:, tree.query(points, range(1, count + 1))[1]].mean(-1))[None]

    def control(self, case: Case) -> Frames:
        if self._is_steady:
            return self._mean_field(points_of(case.history))
        return torch.tensor(case.history.values[-1:]).expand_as(case.truth)

    def control_name(self) -> str:
        return "mean field" if self._is_steady else "last frame repeated"

    def _errors(self, guess: Frames, truth: Frames, cases: Cases) -> dict[str, Tensor]:
        inside = max(1, (self.splits.settings.horizon or cases.window) - cases.history)
        errors = {"by_step": relative_l2(guess, truth), "correlation": correlation(guess, truth)}
        errors["fields"] = field_squares(guess.flatten(2), truth.flatten(2))
        for suffix, steps in (("", slice(inside)), ("_beyond_horizon", slice(inside, None))):
            if len(truth[steps]):
                errors[f"relative_l2{suffix}"] = relative_l2(guess[steps], truth[steps], lead=0)
                errors[f"mse{suffix}"] = (guess[steps] - truth[steps]).double().square().mean()
        return errors

    def errors(self, label: str, cases: Cases, elsewhere: Dataset | None = None) -> dict[str, Tensor]:
        """`elsewhere` holds the same trajectories at other points, which are then the ones that are scored."""

        def work(case: Case) -> dict[str, Tensor]:
            if elsewhere:
                case = replace(case, queries=(other := elsewhere[case.row]).points, truth=self._truth(cases, other))
            return self._errors(torch.from_numpy(self.forecast(case).mean), case.truth, cases)

        return self.over(label, cases, work)

    def accuracy(self, cases: Cases) -> dict[str, Any]:
        errors = {"forecast": self.errors("Evaluating", cases)}
        errors["persistence"] = self.over(
            "Control", cases, lambda case: self._errors(self.control(case), case.truth, cases)
        )
        if cases.examples and len(cases.dataset.groups) > 1:
            errors["wrong_example"] = self.errors("Wrong example", replace(cases, examples_from_next_environment=True))
        means = {name: finite_mean(found["relative_l2"]) for name, found in errors.items()}
        figures: dict[str, Any] = {
            "relative_l2": means["forecast"],
            "relative_l2_wrong_example": means.get("wrong_example"),
            "relative_l2_persistence": means["persistence"],
            "control": self.control_name(),
            "by_field": by_field(cases.dataset.fields[cases.dataset.inputs :], errors["forecast"]["fields"]),
            "trajectories": len(cases),
            "examples": cases.examples,
            "history": max(1, cases.history),
            "steps": cases.window - cases.history,
            "tables": {"at_the_given_points": _scores(errors["forecast"]), "control": _scores(errors["persistence"])},
        }
        if figures["steps"] != 1:
            figures["by_step"] = {name: [*map(finite_mean, found["by_step"].T)] for name, found in errors.items()}
            figures["correlation"] = [*map(finite_mean, errors["forecast"]["correlation"].T)]
        return figures

    def _unseen_points(self) -> dict[str, Dataset]:
        data, others = self.splits.settings, {}
        if data.observed < 1:
            others["at_all_points"] = as_points(self.splits.whole("test"))
        if data.finer and not data.path and self.model.frame.axes:
            others["on_a_finer_grid"] = as_points(self.splits.whole("finer"))
        return others

    def uncertainty(self, cases: Cases) -> dict[str, float]:
        def work(case: Case) -> dict[str, Tensor]:
            samples = torch.from_numpy(self.forecast(case, self.settings.samples).samples)
            return calibration_sums(samples[None], case.truth[None])

        return calibration([{name: sums.sum(0) for name, sums in self.over("Error bars", cases, work).items()}])

    def pictures(self, cases: Cases) -> dict[str, Figure]:
        shown = [self.case(cases, query) for query in cases.at_most(PICTURED_CASES).queries]
        pictures = {
            f"forecast {index}": self.forecast(case, self.settings.samples).plot(
                truth=case.truth, channel=index % case.truth.shape[1]
            )
            for index, case in enumerate(shown)
        }
        tokenizer = getattr(getattr(self.model, "head", self.model), "tokenizer", None)
        if isinstance(tokenizer, AromaTokenizer):
            frame, points = torch.tensor(shown[0].history.values[0]), points_of(shown[0].history)
            pictures["where the tokens look"] = attention_figure(
                tokenizer.attention(frame, torch.tensor(points)), points
            )
        return pictures

    def report(self) -> Report:
        settings, cases = self.settings, self.cases("test", self.settings.trajectories)
        figures = {"data": cases.dataset.name, "truth": self.splits.truth, **self.accuracy(cases)}
        for name, dataset in self._unseen_points().items():
            figures["tables"][name] = _scores(self.errors(name.replace("_", " ").capitalize(), cases, dataset))
        figures |= {"samples": settings.samples, "temperature": 1.0}
        figures |= self.uncertainty(cases.at_most(settings.ensemble_trajectories))
        shifted = self.splits.shifted if settings.sweep else ()
        figures["shifted"] = {name: self.accuracy(self.cases(name, settings.trajectories)) for name in shifted}
        pictures = self.pictures(cases) if self.world.is_first else {}
        return Report(figures, pictures | ({"errors": error_figure(figures)} if "by_step" in figures else {}))


def _scores(errors: dict[str, Tensor]) -> dict[str, float | None]:
    return {name: finite_mean(values) for name, values in errors.items() if values.ndim == 1}
