"""Pictures of forecasts, errors and training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from pdeherd.files import atomic

if TYPE_CHECKING:
    from pdeherd.inference.forecast import Forecast, Frames

BLUE, ORANGE, GREY = "#1f6fc2", "#e0782b", "#6b7683"
Field = Float[np.ndarray, "time *space"]


def _figure(rows: int, columns: int, height: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(min(12, 5 * columns), height), layout="constrained", dpi=90)
    return figure, figure.subplots(rows, columns, squeeze=False)


def save_figure(figure: Figure, path: Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:] or "png")


def _colours(field: np.ndarray) -> dict[str, Any]:
    if field.min() < 0 < field.max():
        return {"cmap": "RdBu_r", "vmin": -np.abs(field).max(), "vmax": np.abs(field).max()}
    return {"cmap": "viridis", "vmin": field.min(), "vmax": field.max()}


def forecast_figure(forecast: "Forecast", truth: "Frames | None", channel: int = 0) -> Figure:
    """A 3D field is shown by its middle slice."""
    mean, deviation = forecast.mean[:, channel], forecast.std[:, channel]
    panels = {"forecast": mean, "deviation": deviation}
    if truth is not None:
        panels = {"truth": truth[:, channel], "forecast": mean, "error": np.abs(mean - truth[:, channel])} | panels
    field_colours = _colours(next(iter(panels.values())))
    miss_colours = {"cmap": "magma", "vmin": 0, "vmax": max(panels.get("error", deviation).max(), 1e-30)}
    colours = {name: miss_colours if name in ("error", "deviation") else field_colours for name in panels}
    if mean.ndim == 2:
        figure = _space_time(panels, colours, forecast.history[-1, channel])
    else:
        figure = _snapshots({name: _plane(field) for name, field in panels.items()}, colours, first_step=1)
    figure.suptitle(forecast.fields[channel], parse_math=False)
    return figure


def trajectory_figure(values: "Frames", fields: Sequence[str]) -> Figure:
    panels = {name.replace("$", ""): values[:, channel] for channel, name in enumerate(fields[:8])}
    colours = {name: _colours(field) for name, field in panels.items()}
    if values.ndim > 3:
        return _snapshots({name: _plane(field) for name, field in panels.items()}, colours, first_step=0)
    figure, (axes,) = _figure(1, len(panels), 3.6)
    for panel, (name, field) in zip(axes, panels.items(), strict=True):
        _image(panel, name, field, colours[name], first_step=0)
    return figure


def _image(panel: Any, name: str, field: Field, colours: dict[str, Any], first_step: int) -> None:
    extent = 0, field.shape[1], first_step - 0.5, first_step + len(field) - 0.5
    panel.figure.colorbar(panel.imshow(field, origin="lower", aspect="auto", extent=extent, **colours))
    panel.set(title=name, xlabel="point", ylabel="step")
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _plane(field: Field) -> Float[np.ndarray, "time x y"]:
    return field if field.ndim == 3 else field[..., field.shape[-1] // 2]


def _space_time(panels: dict[str, Field], colours: dict[str, Any], start: Float[np.ndarray, " x"]) -> Figure:
    mean, deviation = panels["forecast"], panels["deviation"]
    figure, (top, bottom) = _figure(2, len(panels), 4.8)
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


def _snapshots(panels: dict[str, Field], colours: dict[str, Any], first_step: int) -> Figure:
    count = len(next(iter(panels.values())))
    steps = np.linspace(0, count - 1, min(count, 6)).round().astype(int)
    figure, axes = _figure(len(panels), len(steps), 1.85 * len(panels) + 0.5)
    for row, (name, field) in zip(axes, panels.items(), strict=True):
        for panel, step in zip(row, steps, strict=True):
            image = panel.imshow(field[step].T, origin="lower", **colours[name])
            panel.set(xticks=[], yticks=[], title=f"step {step + first_step}" if row[0] is axes[0, 0] else "")
        row[0].set_ylabel(name)
        figure.colorbar(image, ax=row, pad=0.01)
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
    figure, (axes,) = _figure(1, 1 + len(sweeps), 3.3)
    by_step = {name.replace("_", " "): (range(1, len(line) + 1), line) for name, line in evaluation["by_step"].items()}
    _curves(axes[0], by_step, xlabel="step", ylabel="relative L2")
    for panel, (name, label) in zip(axes[1:], sweeps.items(), strict=True):
        _curves(panel, {"forecast": ([*map(int, evaluation[name])], [*evaluation[name].values()])}, xlabel=label)
    return figure


def loss_figure(stages: dict[str, list[dict[str, Any]]]) -> Figure:
    figure, (axes,) = _figure(1, len(stages), 3.3)
    for panel, (stage, records) in zip(axes, stages.items(), strict=True):
        curves = {}
        for name, key in (("training", "loss"), ("validation", "validation_loss")):
            logged = [record for record in records if key in record]
            curves[name] = [record["step"] for record in logged], [record[key] for record in logged]
        _curves(panel, curves, title=stage, xlabel="step", ylabel="loss")
    return figure


def principal_components_figure(real: Float[np.ndarray, "trajectory time *rest"], generated: np.ndarray) -> Figure:
    """The first and last frames of both sets, on the two leading components of the real ones."""
    figure, (axes,) = _figure(1, 2, 4.2)
    for panel, time in zip(axes, (0, real.shape[1] - 1), strict=True):
        frames = [values[:, time].reshape(len(values), -1) for values in (real, generated)]
        middle = frames[0].mean(0)
        basis = np.linalg.svd(frames[0] - middle, full_matrices=False).Vh[:2]
        for name, colour, flat in zip(("real", "generated"), (ORANGE, BLUE), frames, strict=True):
            panel.scatter(*((flat - middle) @ basis.T).T, s=12, alpha=0.6, color=colour, label=name)
        panel.set(title=f"frame {time}", xlabel="first component", ylabel="second component")
    axes[0].legend(frameon=False)
    return figure
