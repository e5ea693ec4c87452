"""AirfRANS' metrics: errors of the normalised fields, and relative errors and rank correlations of the forces."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from torch import Tensor

from pdeherd.aero.case import FIELDS, INPUTS, total_coefficients, wall_count
from pdeherd.aero.flow import Flow
from pdeherd.aero.plots import flow_figure, forces_figure
from pdeherd.aero.shapes import from_outline
from pdeherd.data.clouds import Samples
from pdeherd.data.points import points_of
from pdeherd.evaluation.cases import Cases
from pdeherd.evaluation.metrics import finite_mean
from pdeherd.evaluation.per_case import Case, CaseEvaluator, Frames
from pdeherd.evaluation.report import PICTURED_CASES, Report
from pdeherd.models.airfoil_model import AirfoilModel
from pdeherd.tokenizers.base import channel_statistics


def field_errors(guess: Frames, case: Case, scale: Float[Tensor, " 4"]) -> dict[str, Tensor]:
    """Mean squared errors, in units of each field's deviation over the training set."""
    squares = ((guess - case.truth)[0] / scale[:, None]).square()
    volume = {f"volume_{name}": own.mean() for name, own in zip(FIELDS[INPUTS:], squares, strict=True)}
    return volume | {"surface_p": squares[2, : wall_count(case.history)].mean()}


def force_scores(predicted: Float[Tensor, "case 2"], truth: Float[Tensor, "case 2"]) -> dict[str, float | None]:
    from scipy.stats import spearmanr

    scores = {}
    for name, guess, true in zip(("drag", "lift"), predicted.T, truth.T, strict=True):
        errors = ((guess - true) / true).abs()
        scores[f"{name}_mean_relative_error"] = finite_mean(errors)
        scores[f"{name}_median_relative_error"] = finite_mean(errors.quantile(0.5)[None])
        scores[f"{name}_rank_correlation"] = finite_mean(torch.tensor([spearmanr(guess, true).statistic]))
    return scores


@dataclass
class AirfoilEvaluator(CaseEvaluator):
    """Forces are those that a user gets, from the shape alone. The truth is integrated from the stored fields."""

    model: AirfoilModel

    def _flow(self, case: Case) -> Flow:
        along, across = case.history.values[0, :2, 0].tolist()
        section = from_outline(points_of(case.history)[: wall_count(case.history)], f"Test case {case.row}")
        return self.model.predict(
            section, math.hypot(along, across), math.degrees(math.atan2(across, along)), examples=case.examples
        )

    def pictures(self, cases: Cases) -> dict[str, Figure]:
        pictures = {}
        for index, case in enumerate(self.case(cases, query) for query in cases.at_most(PICTURED_CASES).queries):
            flow, wall = self._flow(case), slice(wall_count(case.history))
            truth = np.stack([points_of(case.history)[wall, 0], 2 * case.truth[0, 2, wall].numpy() / flow.speed**2])
            pictures[f"forecast {index}"] = flow_figure(flow, truth)
        return pictures | {
            "a predicted polar": self.model.polar(flow.airfoil, flow.speed, examples=case.examples).plot()
        }

    def report(self) -> Report:
        report, scale = super().report(), channel_statistics(Samples.of(self.splits["train"], 0).values)[1][INPUTS:]

        def work(case: Case) -> dict[str, Tensor]:
            flow = self._flow(case)
            forces = {
                "predicted": torch.tensor([flow.drag, flow.lift]),
                "truth": total_coefficients(case.history).float(),
            }
            return field_errors(torch.from_numpy(self.forecast(case).mean), case, scale) | forces

        found = self.over("Forces", self.cases("test", self.settings.trajectories), work)
        predicted, truth = found.pop("predicted"), found.pop("truth")
        tables = {
            "forces": force_scores(predicted, truth),
            "normalised_mse": {name: finite_mean(own) for name, own in found.items()},
        }
        pictures = report.pictures | {"forces on the test cases": forces_figure(predicted.numpy(), truth.numpy())}
        return replace(report, figures=report.figures | {"tables": tables}, pictures=pictures)
