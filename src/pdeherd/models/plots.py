"""Pictures of forecasts, and of a model's attention."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from pdeherd.data.dataset import Points, Values
from pdeherd.data.plots import Colours, Domain, Field, Timeline, evenly, snapshots
from pdeherd.runtime.canvas import BLUE, GREY, ORANGE, WIDEST, blank_figure, colours_of, plain, span_of

if TYPE_CHECKING:
    from pdeherd.models.forecast import Forecast


def axes_of(forecast: "Forecast") -> tuple[Domain, Timeline]:
    domain = Domain(forecast.mean.shape[2:], forecast.labels, forecast.points)
    return domain, Timeline.of(forecast.labels, forecast.times, 1, len(forecast.mean))


def caption(forecast: "Forecast", channel: int) -> str:
    name = forecast.fields[channel]
    units = forecast.labels.attributes.get(name, {}).get("units", "").strip()
    return plain(f"{name} ({units})" if units else name)


def error_colours(errors: Field) -> Colours:
    return {"cmap": "magma", "vmin": 0, "vmax": span_of(errors)[1] or 1}


def forecast_figure(forecast: "Forecast", truth: Values | None = None, channel: int = 0) -> Figure:
    mean, deviation = forecast.mean[:, channel], forecast.std[:, channel]
    panels = {"forecast": mean, "deviation": deviation}
    if truth is not None:
        panels = {"truth": truth[:, channel], "forecast": mean, "error": np.abs(mean - truth[:, channel])} | panels
    field_colours = colours_of(next(iter(panels.values())))
    if forecast.noise:
        panels = {"measured": forecast.history[:, channel]} | panels
    miss_colours = error_colours(panels.get("error", deviation))
    colours = {name: miss_colours if name in ("error", "deviation") else field_colours for name in panels}
    domain, timeline = axes_of(forecast)
    if domain.dimensions > 1:
        figure = snapshots(panels, colours, domain, timeline)
    else:
        has_start = forecast.points is None and len(mean) > 1 and not forecast.noise
        start = forecast.history[-1, channel] if has_start else None
        figure = _profiles(panels, colours, domain, timeline, start)
    figure.suptitle(caption(forecast, channel), x=0.01, horizontalalignment="left", fontweight="bold")
    return figure


def _profiles(
    panels: dict[str, Field],
    colours: dict[str, Colours],
    domain: Domain,
    timeline: Timeline,
    start: Float[np.ndarray, " point"] | None,
) -> Figure:
    """A 1D forecast as images over space and time, above its profiles at some steps."""
    if len(timeline.values) == 1:
        figure, axes = blank_figure(1, 1, 3.6, WIDEST)
    else:
        figure, axes = blank_figure(2, len(panels), 5.6)
        for panel, (name, field) in zip(axes[0], panels.items(), strict=True):
            domain.over_time(panel, field, timeline, colours[name])
            panel.set_title(name)
            panel.yaxis.set_visible(panel is axes[0, 0])
    steps = np.linspace(0, len(timeline.values) - 1, axes.shape[1]).round().astype(int)
    for panel, step in zip(axes[-1], steps, strict=True):
        band(panel, domain, panels["forecast"][step], panels["deviation"][step])
        if start is not None:
            domain.line(panel, start, color=GREY, linestyle=":", label="last known")
        if "measured" in panels:
            domain.line(panel, panels["measured"][step], color="black", marker=".", linestyle="", label="measured")
        if "truth" in panels:
            domain.line(panel, panels["truth"][step], color=ORANGE, linestyle="--", label="truth")
        panel.set_title(timeline.title(step) * (len(axes) > 1))
    for each in axes.flat:  # ticks take most of the time to draw
        each.locator_params(nbins=4 if len(panels) < 5 else 2)
    figure.legend(*panel.get_legend_handles_labels(), loc="upper right", ncols=4, frameon=False)
    return figure


def band(panel: Any, domain: Domain, mean: Float[np.ndarray, " point"], deviation: np.ndarray) -> list[Any]:
    order = domain.coordinates[0].argsort()
    edges = (line[order] for line in (domain.coordinates[0], mean - 3 * deviation, mean + 3 * deviation))
    band = panel.fill_between(*edges, color=BLUE, alpha=0.25, linewidth=0, label="3 deviations")
    return [band, domain.line(panel, mean, color=BLUE, label="forecast")]


def attention_figure(shares: Any, points: Points) -> Figure:
    """Some tokens' attention to the points, [token, head, point], summed over their heads."""
    tokens, domain = evenly(len(shares), 5), Domain((len(points),), points=points)
    figure, (axes,) = blank_figure(1, len(tokens), 3.2, gaps=(0.15, 0))
    for panel, token in zip(axes, tokens, strict=True):
        share = np.asarray(shares[token].sum(0))
        if domain.dimensions == 1:
            domain.line(panel, share, color=BLUE)
        else:
            domain.plane(panel, share, {"cmap": "viridis"})
        panel.set(title=f"token {token}", xticks=[], yticks=[])
    return figure
