"""Setting a model's error bars from validation data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float

from pdeherd.config.settings import Settings
from pdeherd.data.units import Units
from pdeherd.evaluation.cases import Case, Cases
from pdeherd.evaluation.metrics import calibration, calibration_sums
from pdeherd.evaluation.protocol import Protocol
from pdeherd.evaluation.sources import SplitSource
from pdeherd.models.error_bars import Calibration
from pdeherd.models.forecast import Forecast
from pdeherd.models.model import Model
from pdeherd.models.self_test import run_trials
from pdeherd.runtime.world import World

Result = TypeVar("Result")
SCORES = ("relative_l2", "crps", "rmsce", "spread_over_error", "coverage_3_sigma")
CRPS_TIE, WANTED_COVERAGE = 1.01, 0.978
CLEARLY_BETTER = 0.97  # averaging samples costs many passes, so it has to beat the central forecast by this much
LONGEST_ROLLOUT = 64  # frames
LEAST_SURPRISE = 1.5  # a few validation cases may all be lucky
FAMILIAR_SHARE = 0.9  # of the validation cases pass the self-test


@dataclass
class Validation:
    """One dataset's validation cases: for the model's window, and fewer of them for whole rollouts."""

    model: Model
    window: Cases
    whole: Cases
    samples: int
    world: World

    def over(self, label: str, cases: Cases, work: Callable[[list[Case]], list[Result]]) -> list[Result]:
        parts = self.world.share(label, cases.batches(self.samples), lambda part: work(cases.load(part)))
        return [result for part in parts for result in part]

    def forecasts(self, batch: list[Case], steps: int, samples: int) -> list[tuple[Forecast, np.ndarray]]:
        """With their truths. One that runs away has no spread to calibrate, and the evaluation counts those."""
        results = self.model.forecast_all([case.problem for case in batch], steps, samples, self_test=False)
        return [(each, case.truth) for each, case in zip(results, batch, strict=True) if isinstance(each, Forecast)]

    def trial(self, temperature: float) -> dict[str, Any]:
        """This temperature, around the more accurate of its two possible means."""
        steps, model = self.window.steps, self.model

        def work(batch: list[Case]) -> list[dict[bool, tuple[float, Any]]]:
            model.calibration = replace(model.calibration, temperature=temperature, centred=True)
            central = model.forecast_all([case.problem for case in batch], steps, 1)
            model.calibration = replace(model.calibration, centred=False)
            drawn = model.forecast_all([case.problem for case in batch], steps, self.samples, self_test=False)
            return [
                {
                    True: _scores(own.samples - own.mean + centre.mean, case.truth),
                    False: _scores(own.samples, case.truth),
                }
                for case, centre, own in zip(batch, central, drawn, strict=True)
                if isinstance(centre, Forecast) and isinstance(own, Forecast)
            ]

        if not (found := self.over(f"Temperature {temperature}", self.window, work)):
            return {"temperature": temperature, "centred": True} | dict.fromkeys(SCORES)
        errors = {way: float(np.mean([each[way][0] for each in found])) for way in (True, False)}
        centred = model.takes_any_grid or not errors[False] < CLEARLY_BETTER * errors[True]
        scores = calibration([each[centred][1] for each in found])
        return {"temperature": temperature, "centred": centred, "relative_l2": errors[centred], **scores}

    @cached_property
    def units_and_extent(self) -> tuple[Float[np.ndarray, " channel"], Float[np.ndarray, " channel"]]:
        """The model's unit of each sought channel, and the width of the channel's range in that unit."""
        frame, batch = self.model.frame, self.whole.load(self.whole.batches(1)[0])
        values = np.concatenate([case.truth.swapaxes(0, 1).reshape(case.truth.shape[1], -1) for case in batch], 1)
        units = Units.of(values[None]) if self.model.takes_any_grid else frame.units
        unit = np.array(units.scale[frame.inputs :] or np.ones(len(values)))
        return unit, np.ma.masked_invalid(values / unit[:, None]).ptp(1).filled(0)

    def error_over_spread(self) -> Float[np.ndarray, "step channel"]:
        """For a deterministic network, whose own spread is taken as one, this is the error itself."""
        unit = self.units_and_extent[0][:, None]

        def squares(forecast: Forecast, truth: np.ndarray) -> Float[np.ndarray, "2 step channel"]:
            parts = np.stack(
                [forecast.mean - truth.astype(np.float64), np.where(np.isnan(truth), np.nan, forecast.std)]
            )
            return np.ma.masked_invalid(np.square(parts.reshape(*parts.shape[:3], -1) / unit)).mean(-1).filled(0)

        def work(batch: list[Case]) -> list[np.ndarray]:
            return [squares(*pair) for pair in self.forecasts(batch, self.whole.steps, self.samples)]

        if not (found := self.over("Calibration", self.whole, work)):
            return np.ones((1, len(unit)))
        error, spread = np.sum(found, 0)
        return np.sqrt(np.divide(error, spread, out=np.zeros_like(error), where=spread > 0))

    def surprises(self) -> list[float]:
        def work(batch: list[Case]) -> list[float]:
            return [trial.surprise for trial in run_trials(self.model, [case.problem for case in batch]) if trial]

        return self.over("Self-test", self.window, work)


def _scores(samples: np.ndarray, truth: np.ndarray) -> tuple[float, Any]:
    miss, size = (np.linalg.norm(np.nan_to_num(part.astype(np.float64))) for part in (samples.mean(0) - truth, truth))
    return float(miss / size) if size else 0.0, calibration_sums(
        torch.from_numpy(samples)[None], torch.from_numpy(truth)[None]
    )


def calibrate(model: Model, settings: Settings, sources: Sequence[SplitSource], world: World) -> dict[str, Any]:
    """`sources` are the splits of each of the settings' datasets. Returns what was tried."""
    each, own = [], settings.evaluation
    for data, splits in zip(settings.datasets, sources, strict=True):
        dataset, count = model.conform(splits["validation"]), own.ensemble_trajectories
        protocol = Protocol(own, data, model.most_examples, model.needs_examples)
        window = protocol.cases(dataset, min(model.window, data.window)).at_most(max(1, count // 2))
        whole = protocol.cases(dataset, max(model.window, LONGEST_ROLLOUT))
        count = max(min(count, 8), count * window.steps // (2 * whole.steps))
        each.append(Validation(model, window, whole.at_most(count), own.samples, world))
    model.calibration = Calibration(extent=[0.0] if model.takes_any_grid else each[0].units_and_extent[1].tolist())
    tried = {}
    if model.temperatures:
        trials = pooled([[validation.trial(heat) for heat in model.temperatures] for validation in each])
        best, tried = best_trial(trials), {"temperature_trials": trials}
        model.calibration = replace(model.calibration, temperature=best["temperature"], centred=best["centred"])
    tables = [validation.error_over_spread() for validation in each]
    if model.takes_any_grid:
        steps = min(map(len, tables))
        tables = [np.median([table[:steps].mean(1, keepdims=True) for table in tables], 0)]
    # A temperature has set the spread already, for the bands to hold. Only what it leaves uncovered is added.
    model.calibration = replace(model.calibration, spread=tables[0].clip(min=1 if model.temperatures else 0).tolist())
    if surprises := [surprise for validation in each if not model.is_single for surprise in validation.surprises()]:
        model.calibration = replace(
            model.calibration, surprise=max(LEAST_SURPRISE, float(np.quantile(surprises, FAMILIAR_SHARE)))
        )
    model.calibration = replace(model.calibration, is_fitted=True)
    return tried


def pooled(by_dataset: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """The trials on several datasets, where each one's CRPS counts relative to its least."""
    if len(by_dataset) == 1:
        return by_dataset[0]
    least = [min((trial["crps"] for trial in own if trial["crps"]), default=1) for own in by_dataset]
    relative = [
        [each | {"crps": each["crps"] and each["crps"] / low} for each in own]
        for own, low in zip(by_dataset, least, strict=True)
    ]
    return [alike[0] | averaged(alike, SCORES) for alike in zip(*relative, strict=True)]


def averaged(figures: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, float | None]:
    columns = {name: [each[name] for each in figures if each[name] is not None] for name in names}
    return {name: sum(column) / len(column) if column else None for name, column in columns.items()}


def best_trial(trials: list[dict[str, Any]]) -> dict[str, Any]:
    """The least CRPS. The score is flat near its minimum, so within a hair of it, error bars that hold come first."""
    if not (scored := [trial for trial in trials if trial["crps"] is not None]):
        return trials[0]
    least = min(trial["crps"] for trial in scored)
    near = [trial for trial in scored if trial["crps"] <= CRPS_TIE * least] or scored
    return max(
        near, key=lambda trial: (min(trial["coverage_3_sigma"], WANTED_COVERAGE), -abs(trial["spread_over_error"] - 1))
    )
