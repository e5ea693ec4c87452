"""A whole evaluation: evaluation.json, report.html with its pictures inside, and the lines that are printed."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure

from pdeherd.evaluation.baselines import NAMES
from pdeherd.evaluation.metrics import ENSEMBLE_SCORES, mean_of
from pdeherd.models.animation import Animation
from pdeherd.models.problem import EXAMPLES
from pdeherd.runtime.console import say
from pdeherd.runtime.files import write_json, write_text
from pdeherd.runtime.templating import figure, render

CONTROLS = ("relative_l2_wrong_example", "relative_l2_persistence")
Figures = dict[str, Any]
Pictures = dict[str, Figure | Animation]


@dataclass
class Report:
    figures: Figures
    pictures: Pictures

    @classmethod
    def of_mixture(cls, trained_on: dict[str, "Report"], held_out: dict[str, "Report"]) -> "Report":
        """The headline figures are plain means over the datasets that were trained on."""
        each = [report.figures for report in trained_on.values()]
        figures = {name: each[0][name] for name in ("truth", "examples", "history", "samples", "temperature")}
        figures |= {"data": ", ".join(trained_on), "steps": max(own["steps"] for own in each)}
        for name in ("trajectories", "rollouts", "failed", "vanished", "ensembles", "failed_ensembles"):
            figures[name] = sum(own[name] for own in each)
        failed = figures["failed"] + figures["failed_ensembles"]
        for name in (*ENSEMBLE_SCORES, *CONTROLS):
            values = [own[name] for own in each]
            figures[name] = None if failed and None in values and name not in CONTROLS else mean_of(values)
        figures["baselines"] = {name: mean_of(own["baselines"][name] for own in each) for name in NAMES}
        everything = trained_on | held_out
        figures["notes"] = [f"{name}: {note}" for name, own in everything.items() for note in own.figures["notes"]]
        for group, reports in (("datasets", trained_on), ("held_out", held_out)):
            figures[group] = {name: report.figures for name, report in reports.items()}
        pictures = {
            f"{name}: {kind.removesuffix(' 0')}": picture
            for name, report in everything.items()
            for kind, picture in report.pictures.items()
        }
        return cls(figures, pictures)

    def write(self, folder: Path, title: str, settings: dict[str, Any]) -> None:
        figures, pictures = self.figures, {name: _data_url(picture) for name, picture in self.pictures.items()}
        listing = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
        parts = {"headlines": headlines(figures), "failures": failures(figures), "names": NAMES}
        parts["known_inputs"] = known_inputs(figures)
        page = render("report.html", title=title, e=figures, pictures=pictures, settings=listing, **parts)
        write_text(folder / "report.html", page)
        write_json(folder / "evaluation.json", figures)
        say(summary(figures, folder))


def _parts(figures: Figures) -> dict[str, Figures]:
    """Each dataset's figures, and those of its whole rollouts, under a heading."""
    own = dict(figures.get("datasets", {"": figures}))
    own |= {f"{name}, never seen": each for name, each in figures.get("held_out", {}).items()}
    return {
        f"{name}{', ' * bool(name)}{part.get('steps', 1)} step{'s' * (part.get('steps', 1) > 1)}{note}": part
        for name, each in own.items()
        for part, note in ((each, ""), (each.get("whole_rollout"), " (whole rollouts)"))
        if part
    }


def _cell(value: float | None, figures: Figures) -> str:
    return "failed" if value is None and figures.get("failed") else figure(value)


def headlines(figures: Figures) -> list[list[list[str]]]:
    """Tables of each field's error over its own variation, and then relative L2, beside the baselines."""
    tables = []
    for heading, own in _parts(figures).items():
        baselines = {name: value for name, value in own.get("baselines", {}).items() if value is not None}
        rows = [[heading, "forecast", *(NAMES.get(name, name) for name in baselines)]]
        for field, error in own.get("by_field", {}).items():
            of_baselines = [figure(own["baselines_by_field"][name][field]) for name in baselines]
            rows.append([field, _cell(error, own), *of_baselines])
        tables.append([*rows, ["relative L2", _cell(own["relative_l2"], own), *map(figure, baselines.values())]])
    return tables


def known_inputs(figures: Figures) -> list[str]:
    lines = []
    for name, own in figures.get("by_information", {}).items():
        shown = f"{own['examples'] or 'no'} example{'s' * (own['examples'] > 1)}"
        by_field = ", ".join(f"{field} {figure(error)}" for field, error in own["by_field"].items())
        lines.append(
            f"{'Not told' if name == EXAMPLES else 'Told'} the parameters, {shown}: {by_field}; relative L2 "
            f"{figure(own['relative_l2'])}; spread over error {figure(own['spread_over_error'])}"
        )
    for name, own in figures.get("inference", {}).items():
        lines.append(
            f"{name} inferred from one trajectory: mean error {figure(own['mean_error'])}, and "
            f"{own['coverage_2_sigma']:.0%} of {own['trajectories']} within two deviations"
        )
    return lines


def failures(figures: Figures) -> list[str]:
    lines = []
    for heading, own in _parts(figures).items():
        if own.get("failed"):
            lines.append(
                f"{own['failed']} of {own['rollouts']} forecasts failed ({heading}): they ran away or were not finite. "
                f"The others have a relative L2 of {figure(own['without_failures']['relative_l2'])}."
            )
        if own.get("failed_ensembles"):
            lines.append(
                f"{own['failed_ensembles']} of {own['ensembles']} ensembles failed ({heading}), and count as misses."
            )
    return lines


def summary(figures: Figures, folder: Path) -> str:
    """The lines that are printed. It also takes the figures of earlier releases, which have no baselines."""
    rows = [row for table in headlines(figures) for row in table]
    first = max(len(row[0]) for row in rows)
    lines = ["Error over each field's own variation, where 1 is as good as a constant:"]
    lines += [
        f"  {row[0]:{first}}" + "".join(f"  {cell:>{20 if at == 1 else 13}}" for at, cell in enumerate(row[1:]))
        for row in rows
    ]
    lines += [*known_inputs(figures), *failures(figures), *figures.get("notes", ())]
    lines.append(
        f"Relative L2 {_cell(figures['relative_l2'], figures)} on {figures['trajectories']} test trajectories "
        f"(wrong example {figure(figures['relative_l2_wrong_example'])}, "
        f"{figures.get('control', NAMES['persistence'])} {figure(figures['relative_l2_persistence'])})"
    )
    return "\n".join([*lines, f"Report: {folder / 'report.html'}"])


def _data_url(picture: Figure | Animation) -> str:
    if isinstance(picture, Animation):
        return f"data:image/gif;base64,{base64.b64encode(picture.gif()).decode()}"
    buffer = io.BytesIO()
    picture.savefig(buffer, format="png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
