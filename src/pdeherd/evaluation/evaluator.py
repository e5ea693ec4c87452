"""The evaluation of any model on one dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from pdeherd.config.settings import DataSettings, EvaluationSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.points import as_points, points_of
from pdeherd.evaluation import plots
from pdeherd.evaluation.baselines import NAMES, Baseline, baselines, part_alone
from pdeherd.evaluation.cases import Case, Cases
from pdeherd.evaluation.generation import evaluate_generation
from pdeherd.evaluation.inference import inference_figures
from pdeherd.evaluation.metrics import calibration, calibration_sums, finite
from pdeherd.evaluation.protocol import Protocol
from pdeherd.evaluation.report import Pictures, Report
from pdeherd.evaluation.scores import Outcome, Scores
from pdeherd.evaluation.sources import HeldOutEnds, SplitSource
from pdeherd.evaluation.spectra import Spectrum
from pdeherd.models.animation import Animation
from pdeherd.models.bounds import Runaway
from pdeherd.models.forecast import Forecast
from pdeherd.models.model import Model
from pdeherd.runtime.world import World

Result = TypeVar("Result")
MOST_SWEPT_EXAMPLES, SWEPT_HISTORIES = 5, (1, 2, 3, 5)
ANIMATED_FRAMES = 30


@dataclass
class Evaluator:
    """A subclass names the class of model that it `measures`, and adds that field's own figures."""

    measures: ClassVar[type] = Model
    model: Model
    settings: EvaluationSettings
    data: DataSettings
    splits: SplitSource
    world: World
    pictured: int = 3  # cases
    _conformed: dict[str, Dataset] = field(default_factory=dict, init=False)

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol(self.settings, self.data, self.model.most_examples, self.model.needs_examples)

    def split(self, name: str) -> Dataset:
        if name not in self._conformed:
            self._conformed[name] = self.model.conform(self.splits[name])
        return self._conformed[name]

    @cached_property
    def _test(self) -> tuple[Dataset, HeldOutEnds | None]:
        ends = self.splits.held_out_ends
        return self.model.conform(ends.runs) if ends else self.split("test"), ends

    @cached_property
    def cases(self) -> Cases:
        return self.protocol.scored(*self._test)

    def baselines(self, cases: Cases, may_learn: bool = True) -> dict[str, Baseline]:
        """Each environment of a built-in equation has physics of its own, which only its examples show."""
        if not (may_learn and self.splits.has_training) or (self.protocol.is_built_in and cases.examples):
            return baselines(cases)
        lenient = Protocol(self.settings.model_copy(update={"examples": None}), self.data, cases.examples)
        validation = lenient.cases(self.split("validation"), cases.frames) if cases.history else None
        return baselines(cases, self.split("train"), validation)

    def control(self, cases: Cases) -> tuple[str, str]:
        """The baseline that `relative_l2_persistence` stands for, and its name."""
        key = "persistence" if cases.history else "mean"
        return key, NAMES[key]

    def forecasts(self, batch: Sequence[Case], samples: int, self_test: bool = True) -> list[Forecast | Runaway]:
        """Each case is forecast as far as its own truth goes."""
        found: dict[int, Forecast | Runaway] = {}
        for steps in {case.steps for case in batch}:
            alike = {index: case.problem for index, case in enumerate(batch) if case.steps == steps}
            results = self.model.forecast_all([*alike.values()], steps, samples, self_test=self_test)
            found.update(zip(alike, results, strict=True))
        return [found[index] for index in range(len(batch))]

    def over(
        self, label: str, cases: Cases, work: Callable[[Case, Forecast | Runaway], Result], ensembles: bool = False
    ) -> list[Result]:
        """`work` on every case and its forecast, which has error bars only with `ensembles`."""
        samples = self.settings.samples if ensembles else self.model.samples_for_mean(self.settings.samples)

        def on_batch(part: slice) -> list[Result]:
            batch = cases.load(part)
            return list(map(work, batch, self.forecasts(batch, samples, self_test=ensembles)))

        return [result for part in self.world.share(label, cases.batches(samples), on_batch) for result in part]

    def scores(
        self, label: str, cases: Cases, beside: dict[str, Baseline] | None = None, spectrum: Spectrum | None = None
    ) -> Scores:
        return Scores(cases, self.over(label, cases, lambda case, result: Outcome.of(case, result, beside, spectrum)))

    def accuracy(self, scores: Scores) -> dict[str, Any]:
        """The figures of some scores, with two controls: the wrong example, and the simplest baseline."""
        cases, figures, wrong = scores.cases, scores.figures(), None
        if cases.examples and len(cases.dataset.groups) > 1:
            wrong = self.scores("Wrong example", replace(cases, wrong_examples=True))
            figures["by_step"]["wrong_example"] = wrong.by_step()
        key, name = self.control(cases)
        controls = {"relative_l2_wrong_example": wrong and wrong.relative_l2(), "control": name}
        return figures | controls | {"relative_l2_persistence": scores.relative_l2(key)}

    def uncertainty(self, cases: Cases) -> dict[str, Any]:
        def work(case: Case, result: Forecast | Runaway) -> tuple[bool, Any]:
            truth = case.truth[None, : case.steps]
            if isinstance(result, Runaway):
                return True, calibration_sums(np.full((1, 2, *truth.shape[1:]), np.nan), truth)
            return False, calibration_sums(result.samples[None], truth)

        failed, sums = zip(*self.over("Error bars", cases, work, ensembles=True), strict=True)
        figures = {"samples": self.settings.samples, "temperature": self.model.calibration.temperature}
        figures |= {"ensembles": len(cases), "failed_ensembles": sum(failed)}
        return figures | {name: finite(value) for name, value in calibration(list(sums)).items()}

    def known_inputs(self, scores: Scores) -> dict[str, Any]:
        """For a model that takes parameters or examples: its figures with either, and how well it infers parameters."""
        cases, found = scores.cases, dict[str, Any]()
        if self.model.needs_parameters or not cases.dataset.parameters:
            return found
        for name, own in cases.by_information().items():
            is_scored = (own.examples, own.withholds_parameters) == (cases.examples, False)
            scored = scores.among(own) if is_scored else self.scores(f"With {name}", own)
            accuracy = {"examples": own.examples, "relative_l2": scored.relative_l2(), "by_field": scored.by_field()}
            found[name] = accuracy | self.uncertainty(self.protocol.few(own))
        inferred = inference_figures(self.model, cases.dataset, self.settings.ensemble_trajectories, self.world)
        return {"by_information": found, "inference": inferred}

    def sweeps(self, scores: Scores) -> dict[str, dict[str, float | None]]:
        """Error against the number of examples and of history frames, each on one set of queries."""
        few, roomy = self.protocol.few(self.cases), replace(self.cases, examples=MOST_SWEPT_EXAMPLES)
        counts = {rollout: len(roomy.example_spans(rollout)) for rollout in roomy.rollouts}
        most = min(self.model.most_examples, max(counts.values()))
        roomy = self.protocol.few(roomy.where(lambda rollout: counts[rollout] >= most))
        swept = {
            "by_examples": {k: replace(roomy, examples=k) for k in range(self.model.needs_examples, most + 1)},
            "by_history": {k: few.with_history(k) for k in SWEPT_HISTORIES if k < few.frames},
        }

        def error(label: str, cases: Cases) -> float | None:
            is_scored = (cases.examples, cases.history) == (scores.cases.examples, scores.cases.history)
            return (scores.among(cases) if is_scored else self.scores(label, cases)).relative_l2()

        return {
            name: {str(k): error(f"{name} {k}", cases) for k, cases in sweep.items() if cases}
            for name, sweep in swept.items()
        }

    def tables(self, scores: Scores) -> dict[str, dict[str, float | None]]:
        """Errors within and beyond `data.horizon`, and at points that the model was not given."""
        cases, data, others = scores.cases, self.data, {}
        inside = max(1, (data.horizon or cases.frames) - cases.history)
        tables = {"at_the_given_points": scores.table(inside), "control": scores.table(inside, self.control(cases)[0])}
        if data.observed < 1:
            others["at_all_points"] = "test"
        if data.finer and not data.path and self.model.frame.axes:
            others["on_a_finer_grid"] = "finer"
        for name, split in others.items():
            elsewhere = replace(cases, elsewhere=self.model.conform(as_points(self.splits.whole(split))))
            tables[name] = self.scores(name.replace("_", " ").capitalize(), elsewhere).table(inside)
        return tables

    def pictures(self, cases: Cases) -> Pictures:
        chosen = cases.at_most(self.pictured).load(slice(None))
        pictures: Pictures = {}
        for index, case in enumerate(chosen):
            if isinstance(result := self.forecasts([case], self.settings.samples)[0], Forecast):
                truth = case.truth[: case.steps]
                if case.steps > 1 and points_of(case.problem.history).shape[1] > 1:
                    pictures.setdefault("animation", Animation(result, truth, ANIMATED_FRAMES))
                pictures[f"forecast {index}"] = result.plot(truth=truth, channel=index % len(result.fields))
        return pictures | self.model.pictures(chosen[0].problem.history)

    def _spectrum(self) -> Spectrum | None:
        """None unless the data lie on a grid, or on points that fill one."""
        dataset = self.cases.dataset
        grid = self.splits.whole("test") if dataset.points else dataset
        is_whole = grid.grid and np.prod(grid.grid) == dataset.read(0)[0, 0].size
        return Spectrum(grid) if is_whole and max(grid.grid) > 3 and not dataset.is_series else None

    def report(self) -> Report:
        settings, protocol, cases, spectrum = self.settings, self.protocol, self.cases, self._spectrum()
        whole, beside = protocol.whole(*self._test), self.baselines(cases)
        beside |= {name: part_alone(name, part) for name, part in self.model.parts().items()}
        is_longer = whole.frames > cases.frames
        scores = rollouts = self.scores("Evaluating", cases, beside, None if is_longer else spectrum)
        figures = {"data": cases.dataset.name, "truth": self.splits.truth, **self.accuracy(scores)}
        figures["baseline_sources"] = {name: baseline.description for name, baseline in beside.items()}
        if is_longer:
            whole = whole if self.data.horizon else whole.at_most(settings.ensemble_trajectories)
            rollouts = self.scores("Whole rollouts", whole, beside, spectrum)
            figures["whole_rollout"] = rollouts.figures()
        figures["tables"] = self.tables(rollouts if self.data.horizon else scores)
        figures |= self.uncertainty(protocol.few(cases))
        figures |= self.known_inputs(scores)
        figures["notes"] = [*self.splits.notes, *self.model.differences(self.splits["test"]), *figures["notes"]]
        figures["shifted"] = {}
        for name in self.splits.shifted if settings.sweep else ():
            shifted = protocol.scored(self.split(name))
            figures["shifted"][name] = self.accuracy(self.scores(name, shifted, self.baselines(shifted, False)))
        if settings.sweep and cases.history:
            figures |= self.sweeps(scores)
        pictures: Pictures = {}
        if settings.generated and self.model.can_generate:
            windows = protocol.cases(self.split("test"), self.model.window)
            sources = self.split("validation"), self.splits.solver("test")
            figures["generation"], pictures["generation"] = evaluate_generation(
                self.model, windows, settings.generated, *sources, self.world
            )
        if self.world.is_first:
            pictures |= self.pictures(rollouts.cases) | plots.rollout_figures(figures, rollouts, spectrum)
        return Report(figures, pictures)
