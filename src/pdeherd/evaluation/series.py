"""The protocol for time series: filling hidden points, and forecasting the end of a window."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pdeherd.data.dataset import Trajectory
from pdeherd.data.points import points_of
from pdeherd.evaluation.cases import Cases
from pdeherd.evaluation.per_case import Case, CaseEvaluator, Frames
from pdeherd.evaluation.report import Report

KNOWN_SHARE, FORECAST_SHARE = 0.3, 0.25


@dataclass
class SeriesEvaluator(CaseEvaluator):
    forecasts: bool = False

    def case(self, cases: Cases, query: tuple[int, int]) -> Case:
        whole = super().case(cases, query)
        times, values = points_of(whole.history), whole.history.values
        if self.forecasts:
            is_known = times[:, 0] <= times.max() - FORECAST_SHARE * np.ptp(times)
        else:
            is_known = np.random.default_rng(whole.row).random(len(times)) < KNOWN_SHARE
        is_known[times.argmin()], is_known[times.argmax()] = True, False
        history = Trajectory(values[..., is_known], points=times[is_known])
        return replace(whole, history=history, truth=whole.truth[..., ~is_known], queries=times[~is_known])

    def control(self, case: Case) -> Frames:
        """Beyond the last known point, this repeats it."""
        assert case.queries is not None
        times = points_of(case.history)[:, 0]
        order = times.argsort()
        lines = [np.interp(case.queries[:, 0], times[order], channel[order]) for channel in case.history.values[0]]
        return torch.tensor(np.array(lines), dtype=torch.float32)[None]

    def control_name(self) -> str:
        return "linear interpolation"

    def report(self) -> Report:
        report, ahead = super().report(), replace(self, forecasts=True)
        cases = ahead.cases("test", self.settings.trajectories)
        filled, forecast = report.figures["tables"], ahead.accuracy(cases)["tables"]
        report.figures["tables"] = {
            "imputation": filled["at_the_given_points"],
            "linear_interpolation": filled["control"],
            "forecast": forecast["at_the_given_points"],
            "last_value_repeated": forecast["control"],
        }
        return report
