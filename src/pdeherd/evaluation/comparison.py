"""The evaluations of several runs, side by side."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.model_folder import model_folder
from pdeherd.runtime.templating import figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EVALUATION = "evaluation.json"
CONTROL = "relative_l2_persistence"
SAME_CONTROL = 1e-5  # relative; the same frames in another order or precision differ by less
WIDEST_CELL = 30  # characters; a mixture lists all its datasets
PROTOCOL = ("data", "trajectories", "history", "examples", "steps")
SCORES = {
    "relative_l2": "relative L2",
    "relative_l2_wrong_example": "  with a wrong example",
    CONTROL: "  without a model",
    "crps": "CRPS",
    "spread_over_error": "spread over error",
    "coverage_3_sigma": "within three deviations",
}
Figures = dict[str, Any]


def read_evaluation(run: str) -> Figures:
    """Of a run, of one of its later evaluations, or of anything that names a model."""
    path = Path(run).expanduser()
    if not path.is_file():
        path = (path if (path / EVALUATION).exists() else model_folder(run)) / EVALUATION
    if not path.exists():
        raise PdeherdError(f"{run} has no {EVALUATION}. Finish the run, or name the output of `pdeherd evaluate`.")
    try:
        figures = json.loads(path.read_bytes())
    except ValueError as error:
        raise PdeherdError(f"{path} is no evaluation ({error}). Name the folder of a run.") from error
    if not isinstance(figures, dict) or "relative_l2" not in figures:
        raise PdeherdError(f"{path} is no evaluation: it has no relative_l2. Name the folder of a run.")
    return figures


@dataclass(frozen=True)
class Comparison:
    runs: dict[str, Figures]

    def table(self) -> list[list[str]]:
        """A column for each run."""
        each = list(self.runs.values())
        rows = [["", *self.runs], *([key, *(_brief(own.get(key, "")) for own in each)] for key in PROTOCOL)]
        rows += [[name, *(_cell(own, key, own) for own in each)] for key, name in SCORES.items()]
        for part, heading in (("by_field", "{} over its variation"), ("datasets", "relative L2 on {}")):
            values = [_by_name(own, part) for own in each]
            for name in dict.fromkeys(name for own in values for name in own):
                rows.append([heading.format(name), *map(_cell, values, [name] * len(each), each)])
        return rows

    def warnings(self) -> list[str]:
        (first, theirs), *others = self.runs.items()
        found = [
            f"{name} and {first} were scored on different data, so their errors are not comparable: {difference}."
            for name, own in others
            if (difference := _difference(own, theirs))
        ]
        advice = "To score all on the same data, run `pdeherd evaluate model=RUN data.path=... output=...` for each."
        return [*found, advice] if found else []

    def picture(self) -> "Figure":
        from pdeherd.evaluation.plots import logarithmic
        from pdeherd.runtime.canvas import WIDEST, blank_figure, plain

        curves = {name: own.get("by_step", {}).get("forecast", []) for name, own in self.runs.items()}
        has_steps = any(len(curve) > 1 for curve in curves.values())
        picture, ((bars, *rest),) = blank_figure(1, 1 + has_steps, max(4, 1.5 + 0.5 * len(self.runs)), WIDEST)
        for at, (name, own) in enumerate(self.runs.items()):
            bars.barh(at, own["relative_l2"] or 0, 0.45, color=f"C{at}")
            bars.text(0, at - 0.27, plain(f" {name}: {_cell(own, 'relative_l2', own)}"))
            for panel in rest:
                panel.plot(range(1, len(curves[name]) + 1), np.array(curves[name], float), ".-", color=f"C{at}")
        bars.set(xlabel="relative L2", yticks=[], xlim=(0, None), ylim=(len(self.runs) - 0.5, -0.7))
        for panel in rest:
            logarithmic(panel, "y", np.array([error for curve in curves.values() for error in curve], float))
            panel.set(xlabel="step", ylabel="relative L2")
            panel.locator_params("x", integer=True)
            panel.grid(alpha=0.3)
        if self.warnings():
            picture.suptitle("These runs were scored on different data.", color="firebrick", fontweight="bold")
        return picture


def _brief(value: object) -> str:
    text = str(value)
    return text if len(text) <= WIDEST_CELL else f"{text[: WIDEST_CELL - 3]}..."


def _by_name(figures: Figures, part: str) -> dict[str, float | None]:
    return {name: own["relative_l2"] if isinstance(own, dict) else own for name, own in figures.get(part, {}).items()}


def _cell(values: Figures, key: str, figures: Figures) -> str:
    if key not in values:
        return ""
    return "failed" if values[key] is None and figures.get("failed") else figure(values[key])


def _difference(own: Figures, other: Figures) -> str | None:
    """No model affects the control's error, so it tells frames apart, whatever their files are called."""
    for key in ("truth", "trajectories", "history", "steps"):
        if key in own and key in other and own[key] != other[key]:
            return f"{key} is {own[key]} against {other[key]}"
    controls = own.get(CONTROL), other.get(CONTROL)
    if math.isclose(controls[0] or 0, controls[1] or 0, rel_tol=SAME_CONTROL):
        return None
    return f"the control ({own.get('control', 'persistence')}) scores {controls[0]} against {controls[1]}"
