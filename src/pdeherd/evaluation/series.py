"""Time series are scored on filling hidden points, and on forecasting the end of a window."""

from dataclasses import replace
from functools import partial

import numpy as np

from pdeherd.data.dataset import Values
from pdeherd.data.points import points_of
from pdeherd.evaluation.baselines import Baseline
from pdeherd.evaluation.cases import Case, Cases, with_gaps
from pdeherd.evaluation.evaluator import Evaluator
from pdeherd.evaluation.scores import Scores
from pdeherd.models.head_model import SeriesModel


def interpolated(case: Case) -> Values:
    """Beyond the last known point, this repeats it."""
    assert case.problem.queries is not None
    order = (times := points_of(case.problem.history)[:, 0]).argsort()
    known = [
        (times[order][~np.isnan(line)], line[~np.isnan(line)]) for line in case.problem.history.values[0][:, order]
    ]
    return np.array([[np.interp(case.problem.queries[:, 0], *line) for line in known]])


def level(case: Case) -> Values:
    return np.asarray(np.nanmean(case.problem.history.values, 2, np.float64, keepdims=True))


class SeriesEvaluator(Evaluator):
    measures = SeriesModel

    def baselines(self, cases: Cases, may_learn: bool = True) -> dict[str, Baseline]:
        return {
            "mean": Baseline(level, "the mean of the known values"),
            "interpolation": Baseline(interpolated, "straight lines between the known values"),
        }

    def control(self, cases: Cases) -> tuple[str, str]:
        return "interpolation", "linear interpolation"

    def tables(self, scores: Scores) -> dict[str, dict[str, float | None]]:
        cases = replace(scores.cases, view=partial(with_gaps, at_end=True))
        ahead = self.scores("Forecasting", cases, self.baselines(cases))
        return {
            "imputation": scores.table(1),
            "linear_interpolation": scores.table(1, "interpolation"),
            "forecast": ahead.table(1),
            "last_value_repeated": ahead.table(1, "interpolation"),
        }
