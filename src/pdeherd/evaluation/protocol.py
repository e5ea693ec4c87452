"""The benchmark protocol: accuracy with its two controls, calibration, and the choice of sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.config.settings import EvaluationSettings
from pdeherd.data.dataset import Dataset
from pdeherd.evaluation.cases import CaseBatch, Cases
from pdeherd.evaluation.metrics import by_field, calibration, calibration_sums, field_squares, finite_mean
from pdeherd.models.forecaster import Forecaster, Sampling, centre
from pdeherd.nn.losses import relative_l2
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.world import World

Result = TypeVar("Result")
CACHE_BYTES = {"cpu": 48 << 20, "cuda": 8 << 30}
SCORES = ("relative_l2", "crps", "rmsce", "spread_over_error", "coverage_3_sigma")
CRPS_TIE, WANTED_COVERAGE = 1.01, 0.978
SWEPT_HISTORIES = (1, 2, 3, 5)


def pose(dataset: Dataset, settings: EvaluationSettings, window: int, most_examples: int) -> Cases:
    """One example unless the settings say otherwise, or the model or the data allow none."""
    examples = settings.examples
    if examples is None:
        examples = min(1, most_examples, max(map(len, dataset.groups)) - 1)
    if examples > most_examples:
        raise PdeherdError(
            f"evaluation.examples={examples}, but the model's context holds {most_examples}. "
            "Ask for fewer, or pretrain with longer train.packs."
        )
    return Cases.of(dataset, examples, settings.history, window)


@dataclass
class Evaluator:
    model: Forecaster
    settings: EvaluationSettings
    world: World
    window: int | None = None  # if shorter than the model's

    def cases(self, dataset: Dataset, count: int) -> Cases:
        self.model.tokenizer.on(dataset.frame_shape, dataset.name)
        window = min(self.model.window, self.window or self.model.window)
        return pose(dataset, self.settings, window, self.model.most_examples).at_most(count)

    def over(self, label: str, cases: Cases, draws: int, work: Callable[[CaseBatch], Result]) -> list[Result]:
        """`work` on every batch. Batches do not depend on the number of ranks, so neither do results."""
        backbone, tokens = self.model.backbone, self.model.tokenizer.on(cases.dataset.frame_shape, "").tokens
        positions = (cases.examples + 1) * cases.window * tokens.per_frame
        per_case = draws * positions * 4 * backbone.settings.width * backbone.settings.depth
        size = max(1, min(CACHE_BYTES[backbone.device.type] // per_case, 4096 // draws))
        parts = [slice(first, first + size) for first in range(0, len(cases), size)]
        return self.world.share(label, parts, lambda part: work(cases.load(part)))

    def ensemble(self, batch: CaseBatch, samples: int) -> Float[Tensor, "case sample time channel *space"]:
        steps = batch.truth.shape[1]
        return self.model.ensemble(batch.history, batch.examples, steps, samples, batch.seeds, self.model.sampling)

    def errors(self, label: str, cases: Cases) -> dict[str, Tensor]:
        """Of the default forecast, by case. A truth that has vanished has no relative error, and is left out."""
        samples = 1 if self.model.sampling.centred else self.settings.samples

        def work(batch: CaseBatch) -> dict[str, Tensor]:
            guess, truth = self.ensemble(batch, samples).mean(1), batch.truth
            repeated, counted = batch.history[:, -1:].expand_as(truth), batch.has_truth
            return {
                "model": relative_l2(guess, truth)[counted],
                "persistence": relative_l2(repeated, truth)[counted],
                "fields": field_squares(guess.flatten(3), truth.flatten(3)),
                "model_by_step": relative_l2(guess, truth, lead=2)[counted],
                "persistence_by_step": relative_l2(repeated, truth, lead=2)[counted],
            }

        parts = self.over(label, cases, samples, work)
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def accuracy(self, label: str, cases: Cases) -> dict[str, Any]:
        errors, wrong = self.errors(label, cases), None
        if cases.examples and len(cases.dataset.groups) > 1:
            wrong = self.errors(f"{label}, wrong example", replace(cases, examples_from_next_environment=True))
        by_step = {"forecast": errors["model_by_step"], "persistence": errors["persistence_by_step"]}
        by_step |= {"wrong_example": wrong["model_by_step"]} if wrong else {}
        return {
            "relative_l2": finite_mean(errors["model"]),
            "relative_l2_wrong_example": finite_mean(wrong["model"]) if wrong else None,
            "relative_l2_persistence": finite_mean(errors["persistence"]),
            "relative_l2_median": finite_mean(errors["model"].nanmedian()[None]),
            "by_field": by_field(cases.dataset.fields, errors["fields"]),
            "trajectories": len(errors["model"]),
            "examples": cases.examples,
            "history": cases.history,
            "steps": cases.window - cases.history,
            "by_step": {name: [finite_mean(step) for step in values.T] for name, values in by_step.items()},
        }

    def uncertainty(self, cases: Cases) -> dict[str, float]:
        samples = self.settings.samples

        def work(batch: CaseBatch) -> dict[str, Tensor]:
            return calibration_sums(self.ensemble(batch, samples), batch.truth)

        return calibration(self.over("Calibration", cases, samples + 1, work))

    def sweeps(self, dataset: Dataset) -> dict[str, dict[str, float | None]]:
        """Error against the number of examples and of history frames, each on one set of queries."""
        base = self.cases(dataset, self.settings.ensemble_trajectories)
        most = min(5, self.model.most_examples, max(map(len, dataset.groups)) - 1)
        roomy = Cases.of(dataset, most, base.history, base.window).at_most(self.settings.ensemble_trajectories)
        swept = {
            "by_examples": {count: replace(roomy, examples=count) for count in range(most + 1)},
            "by_history": {count: replace(base, history=count) for count in SWEPT_HISTORIES if count < base.window},
        }
        return {
            name: {
                str(count): finite_mean(self.errors(f"{name} {count}", cases)["model"])
                for count, cases in sweep.items()
            }
            for name, sweep in swept.items()
        }

    def trials(self, validation: Dataset) -> list[dict[str, Any]]:
        """Each temperature, tried around the more accurate of its two possible means."""
        cases = self.cases(validation, max(1, self.settings.ensemble_trajectories // 2))
        samples, trials = self.settings.samples, []
        for temperature in self.model.backbone.temperatures:

            def work(batch: CaseBatch, temperature: float = temperature) -> dict[bool, tuple[Tensor, Any]]:
                temperatures, truth = [0.0] + [temperature] * samples, batch.truth
                paths = self.model.paths(batch.history, batch.examples, truth.shape[1], temperatures, batch.seeds)
                ensembles = {True: centre(paths[:, 1:], paths[:, 0]), False: paths[:, 1:]}
                counted = batch.has_truth
                return {
                    centred: (relative_l2(drawn.mean(1), truth)[counted], calibration_sums(drawn, truth))
                    for centred, drawn in ensembles.items()
                }

            parts = self.over(f"Temperature {temperature}", cases, samples + 1, work)
            errors = {way: torch.cat([part[way][0] for part in parts]).mean().item() for way in (True, False)}
            # Averaging samples costs many passes, so it has to be clearly better.
            centred = self.model.takes_any_grid or not errors[False] < 0.97 * errors[True]
            scores = calibration([part[centred][1] for part in parts])
            trials.append({"temperature": temperature, "centred": centred, "relative_l2": errors[centred], **scores})
        return trials


def choose_sampling(by_dataset: list[list[dict[str, Any]]]) -> tuple[Sampling, list[dict[str, Any]]]:
    """From the trials on each dataset. Of several, each one's CRPS counts relative to its least."""
    trials = by_dataset[0]
    if len(by_dataset) > 1:
        least = [max(1e-300, min(trial["crps"] for trial in own)) for own in by_dataset]
        relative = [
            [each | {"crps": each["crps"] / low} for each in own] for own, low in zip(by_dataset, least, strict=True)
        ]
        trials = [alike[0] | averaged(alike, SCORES) for alike in zip(*relative, strict=True)]
    best = best_trial(trials)
    return Sampling(best["temperature"], best["centred"]), trials


def averaged(figures: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, float | None]:
    columns = {name: [each[name] for each in figures if each[name] is not None] for name in names}
    return {name: sum(column) / len(column) if column else None for name, column in columns.items()}


def best_trial(trials: list[dict[str, Any]]) -> dict[str, Any]:
    """The least CRPS. The score is flat near its minimum, so within a hair of it, error bars that hold come first."""
    least = min(trial["crps"] for trial in trials)
    near = [trial for trial in trials if trial["crps"] <= CRPS_TIE * least] or trials
    return max(
        near, key=lambda trial: (min(trial["coverage_3_sigma"], WANTED_COVERAGE), -abs(trial["spread_over_error"] - 1))
    )
