"""The self-test: a model forecasts frames that it was given, and widens its error bars if it errs more than usual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Trajectory
from pdeherd.data.units import Units
from pdeherd.models.bounds import Paths, Runaway
from pdeherd.models.error_bars import ByStep, at_steps, extrapolated, spread_of, widened
from pdeherd.models.forecast import Forecast
from pdeherd.models.problem import Problem, Prompt

if TYPE_CHECKING:
    from pdeherd.models.model import Model

SAMPLES = 8
SHORTEST_HISTORY = 3  # that can be tested on itself: two frames show the motion, and a third checks it
SATURATED = 2**0.5  # in variations: the distance between two unrelated states
DISCOUNT = 0.9  # a self-test has one example fewer than the forecast, or an inexact one, and so errs a little more
NOTICEABLE = 1e-3  # of a field's variation; smaller errors widen the bars without a warning


@dataclass(frozen=True)
class SelfTest:
    """A forecast whose truth is known. Errors are root mean squares, in the user's units."""

    subject: str
    error: Float[np.ndarray, "step channel"]
    spread: Float[np.ndarray, "step channel"]
    variation: Float[np.ndarray, " channel"]

    @property
    def surprise(self) -> float:
        """The error over the spread, in the field where it is largest."""
        error, spread = (np.linalg.norm(part / self.variation, axis=0) for part in (self.error, self.spread))
        return float((error / (spread + 1e-6)).max())


def _forecasts(model: "Model", asked: Sequence[tuple[Problem, int]], samples: int) -> list[Forecast | Runaway]:
    """Each problem is forecast for its own number of steps."""
    return [
        result
        for steps, alike in groupby(asked, lambda pair: pair[1])
        for result in model.forecast_all([problem for problem, _ in alike], steps, samples, self_test=False)
    ]


def _own_trajectories(model: "Model", problems: Sequence[Problem]) -> list[Trajectory | None]:
    """Each history with its forecast, as long as the example, so that the two can change places."""
    longest = max(model.window, model.fewest_example_frames)
    lengths = [min(len(problem.examples[0].values), longest) for problem in problems]
    if model.known.forcing:  # a forecast ends where that does
        lengths = [min(end, len(each.history.given)) for end, each in zip(lengths, problems, strict=True)]  # type: ignore[arg-type]
    asked = [
        (replace(each, queries=None), max(1, end - len(each.history.values)))
        for each, end in zip(problems, lengths, strict=True)
    ]
    return [
        replace(problem.history, values=np.concatenate([problem.history.values, result.mean])[:length], times=None)
        if isinstance(result, Forecast)
        else None
        for problem, length, result in zip(problems, lengths, _forecasts(model, asked, 1), strict=True)
    ]


def run_self_tests(model: "Model", problems: Sequence[Problem]) -> list[SelfTest | None]:
    """The last example is forecast from the others. Without examples, the history's later half is forecast.

    A lone example would simply be copied if it were its own example, so the model's forecast takes that role.
    """
    lone = [at for at, problem in enumerate(problems) if len(problem.examples) == 1]
    own = dict(zip(lone, _own_trajectories(model, [problems[at] for at in lone]), strict=True))
    asked: dict[int, tuple[Problem, Trajectory]] = {}
    for at, problem in enumerate(problems):
        known = len(problem.history.values)
        if problem.examples:
            subject = problem.examples[-1].during(slice(model.window))
            examples = problem.examples[:-1] or [each for each in [own[at]] if each]
            known = min(known, len(subject.values) // 2)
        else:
            subject, examples = problem.history.during(slice(-model.window, None)), []
            known = (len(subject.values) + 1) // 2 * (known >= SHORTEST_HISTORY)
        if known and bool(examples) == bool(problem.examples):
            test = replace(problem, history=subject.during(slice(known)), examples=examples, queries=None)
            asked[at] = test, subject.during(slice(known, None))
    results = _forecasts(model, [(test, len(truth.values)) for test, truth in asked.values()], SAMPLES)
    tests = {at: _scored(*pair, result) for (at, pair), result in zip(asked.items(), results, strict=True)}
    return [tests.get(at) for at in range(len(problems))]


def _scored(problem: Problem, truth: Trajectory, result: Forecast | Runaway) -> SelfTest:
    whole = np.concatenate([problem.history.values, truth.values]).astype(np.float64)
    whole = whole.reshape(*whole.shape[:2], -1)
    size = np.nanmax(np.abs(whole), (0, 2), initial=1e-300)[:, None]  # the square of a tiny unit would be zero
    variation = np.maximum(np.nanstd(whole / size, (0, 2)), 1e-7) * size[:, 0]

    def by_step(values: np.ndarray) -> Float[np.ndarray, "step channel"]:
        with np.errstate(over="ignore"):  # a field that is zero throughout has no size, and is left out
            squares = np.ma.masked_invalid(np.square(values.reshape(*values.shape[:2], -1) / size))
        return np.sqrt(squares.mean(-1).filled(0)) * size[:, 0]

    subject = "its example" if problem.examples else "the last frames of the history"
    if isinstance(result, Runaway):
        error = np.broadcast_to(2 * variation, truth.values.shape[:2])
        return SelfTest(subject, error, 0 * error, variation)
    return SelfTest(subject, by_step(result.mean - truth.values), by_step(result.std), variation)


def widened_by(
    model: "Model", test: SelfTest | None, units: Units, prompt: Prompt, ensemble: Paths
) -> tuple[Paths, list[str]]:
    """The ensemble, widened by the self-test and by what the model cannot represent, with a list of warnings."""
    mean, deviations, warnings = ensemble[:1], ensemble[1:], []
    frames = prompt.history.values[-1:], mean[0, : model.window]
    variation = _deviation(torch.cat([part.transpose(0, 1).flatten(1) for part in frames], 1))
    wanted = spread = spread_of(deviations)
    if test and test.surprise > model.calibration.surprise / 2:
        wanted = wanted.maximum(_wanted(test, model.calibration.surprise, units, spread, variation))
        relative = np.sqrt(np.square(test.error / test.variation).mean(0)).max()
        if test.surprise > 2 * model.calibration.surprise and relative > NOTICEABLE:
            warnings.append(
                f"Tested on {test.subject}, the model errs by {relative:.2g} of a field's variation, which is "
                f"{test.surprise:.2g} times its own error bars. The physics, the time step or the noise are unlike "
                "its training data, and the error bars have been widened."
            )
    if (lost := model.unresolved(prompt)) is not None:
        wanted = wanted.maximum(lost)
        if (lost > (3 * spread[0]).maximum(10 * NOTICEABLE * variation)).any():
            warnings.append(
                f"The model cannot represent {(lost / variation).nan_to_num(0, 0).max():.0%} of the history's "
                "variation, such as fine detail or noise. The error bars include it."
            )
    return torch.cat([mean, widened(deviations, wanted)]), warnings


def _deviation(values: Float[Tensor, "channel value"]) -> Float[Tensor, " channel"]:
    values = values.double()
    return (values - values.nanmean(1, keepdim=True)).square().nanmean(1).sqrt().nan_to_num().float()


def _wanted(test: SelfTest, usual: float, units: Units, spread: ByStep, variation: Float[Tensor, " channel"]) -> ByStep:
    """The spread times the test's error over its spread, but no more than that error.

    One test is a noisy measure, so it counts fully only at twice the `usual` surprise, and not at all below half.
    """
    unit = np.array(units.scale or 1.0)
    error, own, size = (torch.from_numpy(part / unit).float() for part in (test.error, test.spread, test.variation))
    trust = min(1.0, np.log(2 * test.surprise / usual) / np.log(4))
    factor = at_steps((error / own.maximum(1e-6 * size)) ** trust, len(spread))
    largest = extrapolated(error, len(spread), SATURATED * size) * (variation / size).clamp(min=1)
    return DISCOUNT * (spread.maximum(1e-6 * size) * factor).minimum(largest)
