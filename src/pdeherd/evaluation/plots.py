"""Pictures of errors, spectra, spatial means and training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from pdeherd.data.plots import Timeline, evenly
from pdeherd.evaluation.baselines import NAMES
from pdeherd.evaluation.scores import FORECAST, Scores
from pdeherd.evaluation.spectra import Spectrum
from pdeherd.runtime.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE, blank_figure, plain, span_of

Curves = Mapping[str, tuple[Any, Sequence[Any] | np.ndarray]]
PANELS_PER_ROW, MOST_FIELDS, DRAWN_ROLLOUTS = 3, 6, 4
SPECTRUM_RANGE = 1e-12  # below this share of the peak lies the rounding of float32


def logarithmic(panel: Axes, which: str, values: np.ndarray) -> None:
    """If the values span enough for it, with ticks at round numbers that are written out."""
    low, high = span_of(values)
    if 0 < 8 * low < high:
        panel.set(**{f"{which}scale": "log"})
        axis = panel.xaxis if which == "x" else panel.yaxis
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,), numticks=7))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_locator(NullLocator())


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    rows = -(-count // PANELS_PER_ROW)
    figure, axes = blank_figure(rows, -(-count // rows), 0.35 + 3.2 * rows, 7 if count == 1 else 12)
    for panel in axes.flat[count:]:
        panel.remove()
    return figure, list(axes.flat[:count])


def _legend(panel: Axes) -> None:
    panel.figure.legend(*panel.get_legend_handles_labels(), loc="upper center", ncols=5, frameon=False, columnspacing=1)


def _curves(panel: Axes, curves: Curves, **labels: str) -> None:
    lines = {name: (x, np.array(y, dtype=float)) for name, (x, y) in curves.items()}
    for (name, (x, y)), colour in zip(lines.items(), (BLUE, GREY, GREEN, PURPLE, ORANGE), strict=False):
        if np.isfinite(y).any():
            panel.plot(x, y, color=colour, marker="o" if len(x) < 30 else "", ms=4, label=name)
    logarithmic(panel, "y", np.concatenate([y for _, y in lines.values()]))
    panel.set(**labels)
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.grid(alpha=0.3)


def rollout_figures(figures: dict[str, Any], scores: Scores, spectrum: Spectrum | None) -> dict[str, Figure]:
    """Curves leave out failed forecasts, and say so."""
    pictures, finished = {}, scores.finished
    timeline = Timeline.ahead(scores.cases.dataset.labels, scores.cases.steps)
    if not finished.outcomes:
        return {}
    if scores.cases.steps > 1:
        pictures = {"errors": error_figure(figures, scores, timeline), "means": means_figure(finished, timeline)}
    return pictures | ({"spectra": spectra_figure(finished, spectrum)} if spectrum else {})


def error_figure(figures: dict[str, Any], scores: Scores, timeline: Timeline) -> Figure:
    sweeps = {"by_examples": "examples", "by_history": "history frames"}
    sweeps = {name: label for name, label in sweeps.items() if len(figures.get(name, ())) > 1}
    figure, axes = _panels(2 + len(sweeps))
    whole = figures.get("whole_rollout", figures)
    lines = {name: scores.finished.by_step(name) for name in scores.outcomes[0].errors}
    lines |= {"wrong example": line} if (line := whole["by_step"].get("wrong_example")) else {}
    curves = {NAMES.get(name, name): (timeline.values[: len(line)], line) for name, line in lines.items()}
    title = f"without {whole['failed']} failed forecast(s)" if whole["failed"] else ""
    _curves(axes[0], curves, ylabel="relative L2", title=title)
    _curves(axes[1], {FORECAST: (timeline.values, whole["correlation"])}, ylabel="correlation with the truth")
    for panel in axes[:2]:
        timeline.label(panel.xaxis)
    for panel, (name, label) in zip(axes[2:], sweeps.items(), strict=True):
        line = [*map(int, figures[name])], [*figures[name].values()]
        _curves(panel, {FORECAST: line}, xlabel=label, ylabel="relative L2")
    _legend(axes[0])
    return figure


def _fields(scores: Scores) -> list[str]:
    dataset = scores.cases.dataset
    return [plain(name) for name in dataset.fields[dataset.inputs :][:MOST_FIELDS]]


def means_figure(scores: Scores, timeline: Timeline) -> Figure:
    """Each field's spatial mean in some rollouts. A conserved quantity is a level line."""
    figure, axes = _panels(len(fields := _fields(scores)))
    for channel, (panel, name) in enumerate(zip(axes, fields, strict=True)):
        for order, index in enumerate(evenly(len(scores.outcomes), DRAWN_ROLLOUTS)):
            truth, forecast = np.asarray(scores.outcomes[index].means)[..., channel]
            times, hidden = timeline.values[: len(truth)], "_" * bool(order)
            panel.plot(times, forecast, color=BLUE, label=f"{hidden}forecast")
            panel.plot(times, truth, "--", color=ORANGE, label=f"{hidden}truth")
        panel.set_ylabel(f"spatial mean of {name}")
        panel.ticklabel_format(axis="y", scilimits=(-2, 4))
        timeline.label(panel.xaxis)
        panel.grid(alpha=0.3)
    _legend(axes[0])
    return figure


def spectra_figure(scores: Scores, spectrum: Spectrum) -> Figure:
    """The mean over the rollouts, at the first and the last step of each."""
    figure, axes = _panels(len(fields := _fields(scores)))
    power = np.mean([np.asarray(each.spectra) for each in scores.outcomes], 0)
    moments = {", first step": BLUE, ", last step": ORANGE} if scores.cases.steps > 1 else {"": BLUE}
    for channel, (panel, name) in enumerate(zip(axes, fields, strict=True)):
        own = power[:, :, channel].clip(min=SPECTRUM_RANGE * power[:, :, channel].max())
        for (moment, colour), truth, forecast in zip(moments.items(), *own, strict=False):
            panel.plot(spectrum.wavenumbers, truth, "--", color=colour, label=f"truth{moment}")
            panel.plot(spectrum.wavenumbers, forecast, color=colour, label=f"forecast{moment}")
        logarithmic(panel, "x", spectrum.wavenumbers)
        logarithmic(panel, "y", own)
        panel.set(xlabel=plain(spectrum.caption), ylabel=f"power of {name}")
        panel.grid(alpha=0.3)
    _legend(axes[0])
    return figure


def loss_figure(stages: dict[str, list[dict[str, Any]]]) -> Figure:
    figure, axes = _panels(len(stages))
    for panel, (stage, records) in zip(axes, stages.items(), strict=True):
        curves = {}
        for name, key in (("training", "loss"), ("validation", "validation_loss")):
            logged = [record for record in records if key in record]
            curves[name] = [record["step"] for record in logged], [record[key] for record in logged]
        _curves(panel, curves, title=stage, xlabel="step", ylabel="loss")
    _legend(axes[-1])
    return figure


def principal_components_figure(real: Float[np.ndarray, "trajectory time *rest"], generated: np.ndarray) -> Figure:
    """The first and last frames of both sets, on the two leading components of the real ones."""
    figure, (axes,) = blank_figure(1, 2, 4.4)
    for panel, time in zip(axes, (0, real.shape[1] - 1), strict=True):
        frames = [values[:, time].reshape(len(values), -1) for values in (real, generated)]
        middle = frames[0].mean(0)
        basis = np.linalg.svd(frames[0] - middle, full_matrices=False).Vh[[0, min(1, len(real) - 1)]]
        for name, colour, flat in zip(("real", "generated"), (ORANGE, BLUE), frames, strict=True):
            panel.scatter(*((flat - middle) @ basis.T).T, s=12, alpha=0.6, color=colour, label=name)
        panel.set(title=f"frame {time}", xlabel="first component", ylabel="second component")
    _legend(axes[0])
    return figure
