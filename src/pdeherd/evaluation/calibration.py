"""Setting a model's error bars from validation data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float

from pdeherd.config.settings import Settings
from pdeherd.data.units import Units
from pdeherd.evaluation.cases import Case, Cases
from pdeherd.evaluation.inference import usual_errors
from pdeherd.evaluation.metrics import ENSEMBLE_SCORES, calibration, calibration_sums, finite, mean_of
from pdeherd.evaluation.protocol import Protocol
from pdeherd.evaluation.scores import Outcome, Scores
from pdeherd.evaluation.sources import SplitSource
from pdeherd.evaluation.spread import Squares, gradient_dependence, variance_factor
from pdeherd.models.bounds import Runaway
from pdeherd.models.error_bars import Calibration, squared_gradient
from pdeherd.models.forecast import Forecast
from pdeherd.models.model import Model
from pdeherd.models.problem import BOTH
from pdeherd.models.self_test import run_self_tests
from pdeherd.runtime.world import World

Result = TypeVar("Result")
ByCentring = dict[bool, tuple[float, Any]]  # the scores of one ensemble, with and without centring
CRPS_TIE, WANTED_COVERAGE = 1.01, 0.978
CLEARLY_BETTER = 0.97  # averaging samples costs many passes, so it has to beat the central forecast by this much
LONGEST_ROLLOUT = 64  # frames
LEAST_SURPRISE = 1.5  # a few validation cases may all be lucky
FAMILIAR_SHARE = 0.9  # of the validation cases pass the self-test
WEEDING_CASES = 4
HOPELESS, BLEND_TIE = 3.0, 1.04  # times the least error of any blend
CHEAP_POINTS = 1 << 19  # forecast in all by a deterministic model, whose few worst systems make most of its error
ENOUGH_SYSTEMS = 8  # with fewer to validate on, a deterministic model's error is also measured on training systems
GRADIENT_ROLLOUTS, GRADIENT_POINTS = 4, 2048  # enough to fit one number for each channel


def _adjust(model: Model, **changes: Any) -> None:
    model.calibration = replace(model.calibration, **changes)


@dataclass
class Validation:
    """One dataset's validation cases: for the model's window, and fewer of them for whole rollouts."""

    model: Model
    window: Cases
    whole: Cases
    samples: int
    world: World
    training: Cases | None = None  # like `whole`, but of the training split

    def over(self, label: str, cases: Cases, work: Callable[[list[Case]], list[Result]]) -> list[Result]:
        parts = self.world.share(label, cases.batches(self.samples), lambda part: work(cases.load(part)))
        return [result for part in parts for result in part]

    def forecasts(self, batch: list[Case], steps: int, samples: int) -> list[tuple[Forecast, Case]]:
        """One that runs away has no spread to calibrate, and is left out. The evaluation counts those."""
        results = self.model.forecast_all([case.problem for case in batch], steps, samples, self_test=False)
        return [(each, case) for each, case in zip(results, batch, strict=True) if isinstance(each, Forecast)]

    def blend_errors(self, cases: Cases, blends: Sequence[str]) -> dict[str, float]:
        """The relative L2 of the central forecast under each blend. It is infinite if a forecast ran away."""

        def outcomes(blend: str, batch: list[Case]) -> list[Outcome]:
            _adjust(self.model, blend=blend)
            results = self.model.forecast_all([case.problem for case in batch], cases.steps, 1)
            return list(map(Outcome.of, (replace(case, steps=cases.steps) for case in batch), results))

        scores = {
            blend: Scores(cases, self.over(f"Blend: {blend}", cases, partial(outcomes, blend))) for blend in blends
        }
        return {blend: np.inf if (error := own.relative_l2()) is None else error for blend, own in scores.items()}

    def blend_trials(self, scored: Cases) -> dict[str, Any]:
        """A few windows weed out the hopeless blends. Of the others, the cheapest that is nearly the best is taken."""
        cheapest = self.model.blends[0]
        rounds = [self.blend_errors(self.window.at_most(WEEDING_CASES), self.model.blends)]
        if (hopeful := _within(HOPELESS, rounds[0])) != [cheapest]:
            # The cheapest stays in, since the others may yet fail over longer rollouts.
            rounds.append(self.blend_errors(scored, list(dict.fromkeys([cheapest, *hopeful]))))
        shown = [{blend: finite(error) for blend, error in errors.items()} for errors in rounds]
        return {"blend": _within(BLEND_TIE, rounds[-1])[0], "blend_trials": shown}

    def temperature_trials(self) -> list[dict[str, Any]]:
        """The scores of each temperature, around the central forecast or the samples' mean, whichever is better."""
        model, cases, batches = self.model, self.window, self.window.batches(self.samples)

        @lru_cache(1)
        def central(at: int) -> tuple[list[Case], list[Forecast | Runaway]]:
            batch = cases.load(batches[at])
            _adjust(model, centred=True)
            return batch, model.forecast_all([case.problem for case in batch], cases.steps, 1)

        def work(job: tuple[int, float]) -> list[ByCentring]:
            (batch, centres), temperature = central(job[0]), job[1]
            _adjust(model, centred=False)
            problems = [case.problem for case in batch]
            drawn = model.forecast_all(problems, cases.steps, self.samples, temperature, self_test=False)
            return [
                {
                    True: _scores(own.samples - own.mean + centre.mean, case.truth),
                    False: _scores(own.samples, case.truth),
                }
                for case, centre, own in zip(batch, centres, drawn, strict=True)
                if isinstance(centre, Forecast) and isinstance(own, Forecast)
            ]

        jobs = list(product(range(len(batches)), model.temperatures))
        found: dict[float, list[ByCentring]] = {temperature: [] for temperature in model.temperatures}
        for (_, temperature), scores in zip(jobs, self.world.share("Temperatures", jobs, work), strict=True):
            found[temperature] += scores
        return [{"temperature": heat} | _trial(scores, model.takes_any_grid) for heat, scores in found.items()]

    @cached_property
    def units_and_extent(self) -> tuple[Float[np.ndarray, " channel"], Float[np.ndarray, " channel"]]:
        """The model's unit of each target channel, and the width of the channel's range in that unit."""
        frame, batch = self.model.frame, self.whole.load(self.whole.batches(1)[0])
        values = np.concatenate([case.truth.swapaxes(0, 1).reshape(case.truth.shape[1], -1) for case in batch], 1)
        units = Units.of(values[None]) if self.model.takes_any_grid else frame.units
        unit = np.array(units.scale[frame.inputs :] or np.ones(len(values)))
        return unit, np.ma.masked_invalid(values / unit[:, None]).ptp(1).filled(0)

    def gradient_dependence(self) -> dict[str, list[float]]:
        """How much more a deterministic grid model errs where its forecast is steep, as fields of `Calibration`."""
        frame, unit = self.model.frame, self.units_and_extent[0][:, None]
        points = np.random.default_rng(0).permutation(np.prod(frame.grid))[:GRADIENT_POINTS]

        def squares(forecast: Forecast, case: Case) -> tuple[np.ndarray, np.ndarray]:
            gradient = squared_gradient(torch.from_numpy(forecast.mean), frame.periodic).numpy()
            miss = (forecast.mean - case.truth).reshape(gradient.shape)
            return np.square(miss[..., points] / unit), gradient[..., points] / unit / unit

        def work(batch: list[Case]) -> list[tuple[np.ndarray, np.ndarray]]:
            return [squares(*pair) for pair in self.forecasts(batch, self.whole.steps, 1)]

        if not (found := self.over("Error by place", self.whole.at_most(GRADIENT_ROLLOUTS), work)):
            return {}
        share, usual = gradient_dependence(*zip(*found, strict=True))
        return {"gradient_share": share, "usual_gradient": usual}

    def error_over_spread(self) -> Float[np.ndarray, "step channel"]:
        """For a deterministic network, whose own spread is taken as one, this is the error itself."""
        unit = self.units_and_extent[0][:, None]
        samples = self.samples if self.model.is_stochastic else 2

        def squares(forecast: Forecast, case: Case) -> Squares:
            truth = case.truth.astype(np.float64)
            parts = np.stack([forecast.mean - truth, np.where(np.isnan(truth), np.nan, forecast.std)])
            scaled = parts.reshape(*parts.shape[:3], -1) / unit
            error, variance = np.ma.masked_invalid(np.square(scaled)).mean(-1).filled(0)
            return Squares(case.problem.history.environment, error, variance)

        def work(batch: list[Case]) -> list[Squares]:
            return [squares(*pair) for pair in self.forecasts(batch, self.whole.steps, samples)]

        if not (found := self.over("Calibration", self.whole, work)):
            return np.ones((1, len(unit)))
        more = self.over("Calibration on training systems", self.training, work) if self.training else []
        return np.sqrt(variance_factor(found, more))

    def spread_by_information(self) -> dict[str, list[list[float]]]:
        """The `error_over_spread` with the parameters alone, and with examples alone."""
        training = self.training.by_information() if self.training else {}
        return {
            name: replace(self, whole=cases, training=training.get(name)).error_over_spread().tolist()
            for name, cases in self.whole.by_information().items()
            if name != BOTH
        }

    def surprises(self) -> list[float]:
        """The self-test's error over its spread, for each case."""

        def work(batch: list[Case]) -> list[float]:
            return [test.surprise for test in run_self_tests(self.model, [case.problem for case in batch]) if test]

        return self.over("Self-test", self.window, work)


def _within(factor: float, errors: dict[str, float]) -> list[str]:
    return [name for name, error in errors.items() if error <= factor * min(errors.values())]


def _scores(samples: np.ndarray, truth: np.ndarray) -> tuple[float, Any]:
    """The relative L2 of the samples' mean, and their `calibration_sums`."""
    miss, size = (np.linalg.norm(np.nan_to_num(part.astype(np.float64))) for part in (samples.mean(0) - truth, truth))
    return float(miss / size) if size else 0.0, calibration_sums(samples[None], truth[None])


def _trial(found: list[ByCentring], is_always_centred: bool) -> dict[str, Any]:
    if not found:
        return {"centred": True} | dict.fromkeys(ENSEMBLE_SCORES)
    errors = {way: float(np.mean([each[way][0] for each in found])) for way in (True, False)}
    centred = is_always_centred or not errors[False] < CLEARLY_BETTER * errors[True]
    return {"centred": centred, "relative_l2": errors[centred], **calibration([each[centred][1] for each in found])}


def calibrate(model: Model, settings: Settings, sources: Sequence[SplitSource], world: World) -> dict[str, Any]:
    """`sources` are the splits of each of the settings' datasets. Returns what was tried."""
    each, own = [], settings.evaluation
    for data, splits in zip(settings.datasets, sources, strict=True):
        dataset, count = model.conform(splits["validation"]), own.ensemble_trajectories
        protocol = Protocol(own, data, model.most_examples, model.needs_examples)
        window = protocol.cases(dataset, min(model.window, data.window)).at_most(max(1, count // 2))
        whole = protocol.cases(dataset, max(model.window, LONGEST_ROLLOUT))
        count = max(min(count, 8), count * window.steps // (2 * whole.steps))
        if not (model.is_stochastic or model.frame.axes):
            count = max(count, min(own.trajectories // 2, CHEAP_POINTS // (whole.steps * int(np.prod(dataset.grid)))))
        each.append(Validation(model, window, whole.at_most(count), own.samples, world))
        if not model.is_stochastic and len(dataset.groups) < ENOUGH_SYSTEMS and splits.has_training:
            lenient = replace(protocol, settings=own.model_copy(update={"examples": None}))
            training = lenient.cases(model.conform(splits["train"]), whole.frames).at_most(len(each[-1].whole))
            each[-1].training = replace(training, frames=whole.frames)
    model.calibration = Calibration(extent=[0.0] if model.takes_any_grid else each[0].units_and_extent[1].tolist())
    tried: dict[str, Any] = {}
    if model.blends:  # such a model has one dataset. It is judged on rollouts like those that will be scored
        tried = each[0].blend_trials(protocol.few(protocol.scored(dataset)))
        _adjust(model, blend=tried["blend"])
        each[0].training = None if model.is_stochastic else each[0].training
    if model.temperatures:
        trials = pooled([validation.temperature_trials() for validation in each])
        best, tried = best_trial(trials), tried | {"temperature_trials": trials}
        _adjust(model, temperature=best["temperature"], centred=best["centred"])
    if not (model.is_stochastic or model.frame.axes):
        _adjust(model, **each[0].gradient_dependence())
    tables = [validation.error_over_spread() for validation in each]
    if model.takes_any_grid:
        steps = min(map(len, tables))
        tables = [np.median([table[:steps].mean(1, keepdims=True) for table in tables], 0)]
    if model.known.parameters and not model.needs_parameters:
        _adjust(model, spread_by_information=each[0].spread_by_information())
    if model.can_infer:
        _adjust(model, inference=usual_errors(model, dataset, own.ensemble_trajectories, world))
    # A choice of temperature has set the spread already, so the table then only widens it where it is too small.
    _adjust(model, spread=tables[0].clip(min=int(len(model.temperatures) > 1)).tolist())
    if surprises := [surprise for validation in each if not model.is_single for surprise in validation.surprises()]:
        _adjust(model, surprise=max(LEAST_SURPRISE, float(np.quantile(surprises, FAMILIAR_SHARE))))
    _adjust(model, is_fitted=True)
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
    return [
        alike[0] | {name: mean_of(each[name] for each in alike) for name in ENSEMBLE_SCORES}
        for alike in zip(*relative, strict=True)
    ]


def best_trial(trials: list[dict[str, Any]]) -> dict[str, Any]:
    """The one of least CRPS. CRPS is flat near its minimum, so within 1% of it the better coverage wins."""
    if not (scored := [trial for trial in trials if trial["crps"] is not None]):
        return trials[0]
    least = min(trial["crps"] for trial in scored)
    near = [trial for trial in scored if trial["crps"] <= CRPS_TIE * least] or scored
    return max(
        near, key=lambda trial: (min(trial["coverage_3_sigma"], WANTED_COVERAGE), -abs(trial["spread_over_error"] - 1))
    )
