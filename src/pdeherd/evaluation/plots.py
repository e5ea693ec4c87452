"""Pictures of forecasts, errors and training."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from pdeherd.data.dataset import Points
from pdeherd.evaluation.point_plots import scattered_figure
from pdeherd.runtime.canvas import BLUE, GREY, ORANGE, Field, blank_figure, colours_of, snapshots

if TYPE_CHECKING:
    from pdeherd.models.forecast import Forecast, Frames


def forecast_figure(forecast: "Forecast", truth: "Frames | None", channel: int = 0) -> Figure:
    """A 3D field is shown by its middle slice."""
    mean, deviation = forecast.mean[:, channel], forecast.std[:, channel]
    panels = {"forecast": mean, "deviation": deviation}
    if truth is not None:
        panels = {"truth": truth[:, channel], "forecast": mean, "error": np.abs(mean - truth[:, channel])} | panels
    field_colours = colours_of(next(iter(panels.values())))
    miss_colours = {"cmap": "magma", "vmin": 0, "vmax": max(panels.get("error", deviation).max(), 1e-30)}
    colours = {name: miss_colours if name in ("error", "deviation") else field_colours for name in panels}
    if forecast.points is not None:
        figure = scattered_figure(panels, colours, forecast.points, first_step=1)
    elif mean.ndim == 2:
        figure = _space_time(panels, colours, forecast.history[-1, channel])
    else:
        figure = snapshots(panels, colours, 1, _plane)
    figure.suptitle(forecast.fields[channel], parse_math=False)
    return figure


def trajectory_figure(values: "Frames", fields: Sequence[str], points: Points | None = None) -> Figure:
    panels = {name.replace("$", ""): values[:, channel] for channel, name in enumerate(fields[:8])}
    colours = {name: colours_of(field) for name, field in panels.items()}
    if points is not None:
        return scattered_figure(panels, colours, points, first_step=0)
    if values.ndim > 3:
        return snapshots(panels, colours, 0, _plane)
    figure, (axes,) = blank_figure(1, len(panels), 3.6)
    for panel, (name, field) in zip(axes, panels.items(), strict=True):
        _image(panel, name, field, colours[name], first_step=0)
    return figure


def _image(panel: Any, name: str, field: Field, colours: dict[str, Any], first_step: int) -> None:
    extent = 0, field.shape[1], first_step - 0.5, first_step + len(field) - 0.5
    panel.figure.colorbar(panel.imshow(field, origin="lower", aspect="auto", extent=extent, **colours))
    panel.set(title=name, xlabel="point", ylabel="step")
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _plane(panel: Any, frame: Float[np.ndarray, "x y *z"], colours: dict[str, Any]) -> Any:
    return panel.imshow((frame if frame.ndim == 2 else frame[..., frame.shape[-1] // 2]).T, origin="lower", **colours)


def _space_time(panels: dict[str, Field], colours: dict[str, Any], start: Float[np.ndarray, " x"]) -> Figure:
    mean, deviation = panels["forecast"], panels["deviation"]
    figure, (top, bottom) = blank_figure(2, len(panels), 4.8)
    steps, x = np.linspace(0, len(mean) - 1, len(panels)).round().astype(int), np.arange(mean.shape[1])
    for image, line, step, (name, field) in zip(top, bottom, steps, panels.items(), strict=True):
        _image(image, name, field, colours[name], first_step=1)
        low, high = mean[step] - 3 * deviation[step], mean[step] + 3 * deviation[step]
        line.fill_between(x, low, high, color=BLUE, alpha=0.25, linewidth=0, label="3 deviations")
        line.plot(start, color=GREY, linestyle=":", label="last known")
        line.plot(mean[step], color=BLUE, label="forecast")
        if "truth" in panels:
            line.plot(panels["truth"][step], color=ORANGE, linestyle="--", label="truth")
        line.set(title=f"step {step + 1}", xlabel="point")
    figure.legend(*bottom[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _curves(panel: Axes, curves: Mapping[str, tuple[Sequence[float], Sequence[Any]]], **labels: str) -> None:
    values = np.array([value for _, line in curves.values() for value in line], dtype=float)
    for (name, (x, y)), colour in zip(curves.items(), (BLUE, ORANGE, GREY), strict=False):
        panel.plot(x, np.array(y, dtype=float), color=colour, marker="o" if len(x) < 30 else "", ms=4, label=name)
    if np.isfinite(values).any() and np.nanmin(values) > 0 and np.nanmax(values) > 8 * np.nanmin(values):
        panel.set_yscale("log")
        panel.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    panel.set(**labels)
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panel.grid(alpha=0.3)
    if len(curves) > 1:
        panel.legend(frameon=False)


def error_figure(evaluation: dict[str, Any]) -> Figure:
    sweeps = {"by_examples": "examples", "by_history": "history frames"} if "by_examples" in evaluation else {}
    figure, (axes,) = blank_figure(1, 1 + len(sweeps) + ("correlation" in evaluation), 3.3)
    if line := evaluation.get("correlation"):
        _curves(axes[-1], {"forecast": (range(1, len(line) + 1), line)}, xlabel="step", ylabel="correlation")
    by_step = {name.replace("_", " "): (range(1, len(line) + 1), line) for name, line in evaluation["by_step"].items()}
    _curves(axes[0], by_step, xlabel="step", ylabel="relative L2")
    for panel, (name, label) in zip(axes[1:], sweeps.items(), strict=False):
        _curves(panel, {"forecast": ([*map(int, evaluation[name])], [*evaluation[name].values()])}, xlabel=label)
    return figure


def loss_figure(stages: dict[str, list[dict[str, Any]]]) -> Figure:
    figure, (axes,) = blank_figure(1, len(stages), 3.3)
    for panel, (stage, records) in zip(axes, stages.items(), strict=True):
        curves = {}
        for name, key in (("training", "loss"), ("validation", "validation_loss")):
            logged = [record for record in records if key in record]
            curves[name] = [record["step"] for record in logged], [record[key] for record in logged]
        _curves(panel, curves, title=stage, xlabel="step", ylabel="loss")
    return figure


def principal_components_figure(real: Float[np.ndarray, "trajectory time *rest"], generated: np.ndarray) -> Figure:
    """The first and last frames of both sets, on the two leading components of the real ones."""
    figure, (axes,) = blank_figure(1, 2, 4.2)
    for panel, time in zip(axes, (0, real.shape[1] - 1), strict=True):
        frames = [values[:, time].reshape(len(values), -1) for values in (real, generated)]
        middle = frames[0].mean(0)
        basis = np.linalg.svd(frames[0] - middle, full_matrices=False).Vh[:2]
        for name, colour, flat in zip(("real", "generated"), (ORANGE, BLUE), frames, strict=True):
            panel.scatter(*((flat - middle) @ basis.T).T, s=12, alpha=0.6, color=colour, label=name)
        panel.set(title=f"frame {time}", xlabel="first component", ylabel="second component")
    axes[0].legend(frameon=False)
    return figure
