"""A whole evaluation: evaluation.json, and report.html with its pictures inside."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure

from pdeherd.evaluation.generation import evaluate_generation
from pdeherd.evaluation.plots import error_figure
from pdeherd.evaluation.protocol import SCORES, Evaluator, averaged
from pdeherd.models.forecast import Forecast
from pdeherd.pipeline.splits import SplitSource
from pdeherd.runtime.console import say
from pdeherd.runtime.files import write_json, write_text
from pdeherd.runtime.templating import figure, render

PICTURED_CASES = 3


@dataclass
class Report:
    figures: dict[str, Any]
    pictures: dict[str, Figure]

    @classmethod
    def measure(cls, evaluator: Evaluator, splits: SplitSource) -> "Report":
        settings, model, test = evaluator.settings, evaluator.model, splits["test"]
        cases = evaluator.cases(test, settings.trajectories)
        figures = {"data": test.name, "truth": splits.truth, **evaluator.accuracy("Evaluating", cases)}
        figures |= {"samples": settings.samples, "temperature": model.sampling.temperature}
        figures |= evaluator.uncertainty(cases.at_most(settings.ensemble_trajectories))
        figures["shifted"] = {
            name: evaluator.accuracy(f"Evaluating {name}", evaluator.cases(splits[name], settings.trajectories))
            for name in (splits.shifted if settings.sweep else ())
        }
        if settings.sweep:
            figures |= evaluator.sweeps(test)
        pictures = {"errors": error_figure(figures)}
        if settings.generated and not model.backbone.whole_frames:
            figures["generation"], pictures["generation"] = evaluate_generation(
                evaluator, test, splits["validation"], splits.solver("test")
            )
        if evaluator.world.is_first:
            shown = cases.at_most(PICTURED_CASES).load(slice(None))
            for index, samples in enumerate(evaluator.ensemble(shown, settings.samples)):
                forecast = Forecast(samples.numpy(), shown.history[index].numpy(), test.fields)
                pictures[f"forecast {index}"] = forecast.plot(
                    truth=shown.truth[index], channel=index % len(test.fields)
                )
        return cls(figures, pictures)

    @classmethod
    def of_mixture(cls, trained_on: dict[str, "Report"], held_out: dict[str, "Report"]) -> "Report":
        """The headline figures are plain means over the datasets that were trained on."""
        each = [report.figures for report in trained_on.values()]
        figures = {name: each[0][name] for name in ("truth", "examples", "history", "samples", "temperature")}
        figures |= averaged(each, [*SCORES, "relative_l2_wrong_example", "relative_l2_persistence"])
        figures |= {"data": ", ".join(trained_on), "trajectories": sum(own["trajectories"] for own in each)}
        for group, reports in (("datasets", trained_on), ("held_out", held_out)):
            figures[group] = {name: report.figures for name, report in reports.items()}
        drawn = {name: report.pictures.get("forecast 0") for name, report in (trained_on | held_out).items()}
        pictures = {f"forecast of {name}": picture for name, picture in drawn.items() if picture}  # on the first rank
        return cls(figures, pictures)

    def write(self, folder: Path, title: str, settings: dict[str, Any]) -> None:
        figures, pictures = self.figures, {name: _base64_png(picture) for name, picture in self.pictures.items()}
        listing = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
        page = render("report.html", title=title, e=figures, pictures=pictures, settings=listing)
        write_text(folder / "report.html", page)
        write_json(folder / "evaluation.json", figures)
        say(summary(figures, folder))


def summary(figures: dict[str, Any], folder: Path) -> str:
    lines = [
        f"  {name}{note}: {figure(own['relative_l2'])}\n"
        for group, note in (("datasets", ""), ("held_out", " (never seen)"))
        for name, own in figures.get(group, {}).items()
    ]
    fields = ", ".join(f"{name} {figure(error)}" for name, error in figures.get("by_field", {}).items())
    lines += [f"Error over each field's own variation: {fields}\n"] * bool(fields)
    return "".join(lines) + (
        f"Relative L2 {figure(figures['relative_l2'])} on {figures['trajectories']} test trajectories "
        f"(wrong example {figure(figures['relative_l2_wrong_example'])}, "
        f"{figures.get('control', 'last frame repeated')} {figure(figures['relative_l2_persistence'])})\n"
        f"Report: {folder / 'report.html'}"
    )


def _base64_png(picture: Figure) -> str:
    buffer = io.BytesIO()
    picture.savefig(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()
