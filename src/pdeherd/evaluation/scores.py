"""What is kept of each scored forecast, and the figures of many."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from pdeherd.evaluation.baselines import NAMES, Baseline
from pdeherd.evaluation.cases import VANISHED, Case, Cases
from pdeherd.evaluation.metrics import Errors, by_field, correlation, finite, mean_by_step, mean_of, spatial_means
from pdeherd.evaluation.spectra import Spectrum
from pdeherd.models.bounds import Runaway
from pdeherd.models.forecast import Forecast

FORECAST = "forecast"


@dataclass(frozen=True)
class Outcome:
    """What is kept of one case. An axis of length 2 holds the truth's value and then the forecast's."""

    errors: dict[str, Errors]  # of the forecast and of each baseline
    has_vanished: bool
    newly_unmasked: bool
    failed_at: int | None = None  # the step
    correlation: Float[np.ndarray, " step"] | None = None
    means: Float[np.ndarray, "2 step channel"] | None = None
    spectra: Float[np.ndarray, "2 first_and_last channel wavenumber"] | None = None

    @classmethod
    def of(
        cls,
        case: Case,
        result: Forecast | Runaway,
        beside: dict[str, Baseline] | None = None,
        spectrum: Spectrum | None = None,
    ) -> "Outcome":
        truth = case.truth[: case.steps]
        guess = result.mean if isinstance(result, Forecast) else np.full(truth.shape, np.inf)
        guesses = {FORECAST: guess} | {name: baseline.forecast(case) for name, baseline in (beside or {}).items()}
        errors = dict(zip(guesses, Errors.of_each(guesses.values(), truth), strict=True))
        outcome = cls(errors, case.has_vanished, case.newly_unmasked)
        if outcome.errors[FORECAST].has_failed:
            is_sound = (np.isfinite(guess) | np.isnan(truth)).reshape(len(truth), -1).all(1)
            step = result.step if isinstance(result, Runaway) else int(is_sound.argmin()) + 1
            return replace(outcome, failed_at=step)
        if beside is None:
            return outcome
        means = np.stack([spatial_means(each, truth) for each in (truth, guess)])
        ends = [each[[0, -1]] for each in (truth, guess)]
        spectra = np.stack([spectrum(each, ends[0]) for each in ends]) if spectrum else None
        return replace(outcome, correlation=correlation(guess, truth), means=means, spectra=spectra)


@dataclass(frozen=True)
class Scores:
    """One failed forecast makes a mean infinite, which is reported as None."""

    cases: Cases
    outcomes: list[Outcome]

    @property
    def finished(self) -> "Scores":
        return replace(self, outcomes=[each for each in self.outcomes if each.failed_at is None])

    def among(self, cases: Cases) -> "Scores":
        """The scores of some of its cases."""
        by_rollout = dict(zip(self.cases.rollouts, self.outcomes, strict=True))
        return Scores(cases, [by_rollout[rollout] for rollout in cases.rollouts])

    def _errors(self, name: str) -> list[Errors]:
        """So that all are scored on the same cases, a baseline repeats the last frame where it cannot be fitted."""
        found = [each.errors[name] for each in self.outcomes if name in each.errors]
        if all(own.is_missing for own in found):
            return found
        pairs = zip(found, self.outcomes, strict=True)
        return [each.errors.get("persistence", own) if own.is_missing else own for own, each in pairs]

    def _counted(self, name: str) -> list[Errors]:
        """The errors that have a relative L2, which a truth that has vanished does not."""
        pairs = zip(self._errors(name), self.outcomes, strict=False)
        return [own for own, each in pairs if own.has_failed or not each.has_vanished]

    def _relative(self, name: str, steps: slice = slice(None)) -> list[float]:
        return [own.relative_l2(steps) for own in self._counted(name)]

    def relative_l2(self, name: str = FORECAST) -> float | None:
        return mean_of(self._relative(name))

    def by_field(self, name: str = FORECAST) -> dict[str, float | None]:
        return by_field(self.cases.dataset.fields[self.cases.dataset.inputs :], self._errors(name))

    def by_step(self, name: str = FORECAST) -> list[float | None]:
        return mean_by_step([own.by_step() for own in self._counted(name)], self.cases.steps)

    def table(self, inside: int, name: str = FORECAST) -> dict[str, float | None]:
        """For the first `inside` steps, and for any beyond them."""
        table = {}
        for suffix, steps in (("", slice(inside)), ("_beyond_horizon", slice(inside, None))):
            if range(self.cases.steps)[steps]:
                table[f"relative_l2{suffix}"] = mean_of(self._relative(name, steps))
                table[f"mse{suffix}"] = mean_of(each.mse(steps) for each in self._errors(name))
        return table

    def figures(self) -> dict[str, Any]:
        cases, finished, names = self.cases, self.finished, list(self.outcomes[0].errors)
        baselines = list(dict.fromkeys([*NAMES, *names[1:]]))
        defined = [each for each in self._relative(FORECAST) if not np.isnan(each)]
        figures: dict[str, Any] = {
            "relative_l2": self.relative_l2(),
            "relative_l2_median": finite(np.quantile(defined, 0.5, method="lower")) if defined else None,
            "by_field": self.by_field(),
            "baselines": {name: self.relative_l2(name) for name in baselines},
            "baselines_by_field": {name: self.by_field(name) for name in baselines},
            "trajectories": len(cases.rows),
            "rollouts": len(cases),
            "failed": len(self.outcomes) - len(finished.outcomes),
            "vanished": sum(each.has_vanished for each in self.outcomes),
            "examples": cases.examples,
            "history": max(1, cases.history),
            "steps": cases.steps,
            "notes": [*cases.notes, *self._notes()],
            "by_step": {name: self.by_step(name) for name in names},
            "correlation": mean_by_step([each.correlation for each in finished.outcomes], cases.steps),  # type: ignore[misc]
        }
        if figures["failed"]:
            figures["without_failures"] = {
                "relative_l2": finished.relative_l2(),
                "by_field": finished.by_field(),
                "by_step": finished.by_step(),
            }
        return figures

    def _notes(self) -> list[str]:
        total, notes = len(self.outcomes), []
        pairs = zip(self.cases.rollouts, self.outcomes, strict=True)
        if failures := [(each.failed_at, self.cases.row(rollout)) for rollout, each in pairs if each.failed_at]:
            step, row = min(failures)
            notes.append(f"The earliest failure is at step {step}, on {self.cases.dataset.name_of(row)}.")
        if count := sum(each.has_vanished for each in self.outcomes):
            notes.append(
                f"In {count} of {total} rollouts the truth stays below {VANISHED:g} of its history. "
                "They have no relative L2, and count only in the error by field."
            )
        if count := sum(each.newly_unmasked for each in self.outcomes):
            notes.append(
                f"In {count} of {total} rollouts some points have no value in the history, and are not scored."
            )
        instead = ", and repeats the last frame there" * bool(self.cases.history)
        for name in self.outcomes[0].errors:
            if 0 < (count := sum(each.errors[name].is_missing for each in self.outcomes)) < total:
                notes.append(
                    f"The baseline {name} has nothing to be fitted to in {count} of {total} rollouts{instead}."
                )
        return notes
