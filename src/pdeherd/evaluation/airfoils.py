"""AirfRANS' metrics: errors of the normalised fields, and relative errors and rank correlations of the forces."""

import math

import numpy as np
from jaxtyping import Float

from pdeherd.aero.case import FIELDS, INPUTS, total_coefficients, wall_count
from pdeherd.aero.flow import Flow
from pdeherd.aero.plots import flow_figure, forces_figure
from pdeherd.aero.shapes import from_outline
from pdeherd.data.clouds import Samples
from pdeherd.data.dataset import Trajectory, Values
from pdeherd.data.points import points_of
from pdeherd.evaluation.cases import Case, Cases
from pdeherd.evaluation.evaluator import Evaluator
from pdeherd.evaluation.metrics import finite
from pdeherd.evaluation.report import Pictures, Report
from pdeherd.evaluation.scores import Scores
from pdeherd.models.airfoil_model import AirfoilModel
from pdeherd.models.bounds import Runaway
from pdeherd.models.forecast import Forecast
from pdeherd.nn.scaling import channel_statistics

Forces = Float[np.ndarray, "case 2"]


def field_errors(guess: Values, solved: Trajectory, scale: Float[np.ndarray, " 4"]) -> dict[str, float]:
    """Mean squared errors, in units of each field's deviation over the training set."""
    squares = np.square((guess - solved.values[:, INPUTS:])[0] / scale[:, None])
    volume = {f"volume_{name}": own.mean() for name, own in zip(FIELDS[INPUTS:], squares, strict=True)}
    return volume | {"surface_p": squares[2, : wall_count(solved)].mean()}


def force_scores(predicted: Forces, truth: Forces) -> dict[str, float | None]:
    from scipy.stats import spearmanr

    scores = {}
    for name, guess, true in zip(("drag", "lift"), predicted.T, truth.T, strict=True):
        errors = np.abs((guess - true)[true != 0] / true[true != 0])
        scores[f"{name}_mean_relative_error"] = finite(errors.mean())
        scores[f"{name}_median_relative_error"] = finite(np.median(errors))
        scores[f"{name}_rank_correlation"] = finite(spearmanr(guess, true).statistic)
    return scores


class AirfoilEvaluator(Evaluator):
    """Forces are those that a user gets, from the shape alone. The truth is integrated from the stored fields."""

    measures = AirfoilModel
    model: AirfoilModel

    def _flow(self, case: Case) -> Flow:
        given = case.problem.history
        along, across = given.values[0, :2, 0].tolist()
        section = from_outline(points_of(given)[: wall_count(given)], f"Test case {case.row}")
        speed, angle = math.hypot(along, across), math.degrees(math.atan2(across, along))
        return self.model.predict(section, speed, angle, examples=case.problem.examples)

    def tables(self, scores: Scores) -> dict[str, dict[str, float | None]]:
        return {}

    def pictures(self, cases: Cases) -> Pictures:
        pictures: Pictures = {}
        for index, case in enumerate(cases.at_most(self.pictured).load(slice(None))):
            flow, wall = self._flow(case), slice(wall_count(case.problem.history))
            truth = np.stack([points_of(case.problem.history)[wall, 0], 2 * case.truth[0, 2, wall] / flow.speed**2])
            pictures[f"forecast {index}"] = flow_figure(flow, truth)
        polar = self.model.polar(flow.airfoil, flow.speed, examples=case.problem.examples)
        return pictures | {"a predicted polar": polar.plot()}

    def report(self) -> Report:
        report, reference = super().report(), self.split("train" if self.splits.has_training else "test")
        scale = channel_statistics(Samples.of(reference, 0).values)[1][INPUTS:].numpy()

        def work(case: Case, result: Forecast | Runaway) -> tuple[list[float], np.ndarray, dict[str, float]]:
            flow, solved = self._flow(case), self.cases.dataset[case.row]
            guess = result.mean if isinstance(result, Forecast) else np.full(case.truth.shape, np.inf)
            return [flow.drag, flow.lift], total_coefficients(solved).numpy(), field_errors(guess, solved, scale)

        predicted, truth, fields = zip(*self.over("Forces", self.cases, work), strict=True)
        report.figures["tables"] = {
            "forces": force_scores(np.array(predicted), np.array(truth)),
            "normalised_mse": {name: finite(np.mean([each[name] for each in fields])) for name in fields[0]},
        }
        report.pictures["forces on the test cases"] = forces_figure(np.array(predicted), np.array(truth))
        return report
