"""Pictures and animations of forecasts, and of a model's attention."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure

from pdeherd.data.dataset import Points, Values
from pdeherd.data.plots import Colours, Domain, Field, Timeline, colour_bar, evenly, snapshots
from pdeherd.runtime.canvas import BLUE, GREY, ORANGE, WIDEST, blank_figure, colours_of, plain, span_of
from pdeherd.runtime.console import progress
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic

if TYPE_CHECKING:
    from pdeherd.models.forecast import Forecast

MOST_ANIMATED_FRAMES, MOST_ANIMATED_FIELDS, FRAMES_PER_SECOND = 200, 3, 10


def _axes_of(forecast: "Forecast") -> tuple[Domain, Timeline]:
    domain = Domain(forecast.mean.shape[2:], forecast.labels, forecast.points)
    return domain, Timeline.of(forecast.labels, forecast.times, 1, len(forecast.mean))


def _caption(forecast: "Forecast", channel: int) -> str:
    name = forecast.fields[channel]
    units = forecast.labels.attributes.get(name, {}).get("units", "").strip()
    return plain(f"{name} ({units})" if units else name)


def forecast_figure(forecast: "Forecast", truth: Values | None = None, channel: int = 0) -> Figure:
    mean, deviation = forecast.mean[:, channel], forecast.std[:, channel]
    panels = {"forecast": mean, "deviation": deviation}
    if truth is not None:
        panels = {"truth": truth[:, channel], "forecast": mean, "error": np.abs(mean - truth[:, channel])} | panels
    field_colours = colours_of(next(iter(panels.values())))
    miss_colours = {"cmap": "magma", "vmin": 0, "vmax": span_of(panels.get("error", deviation))[1] or 1}
    colours = {name: miss_colours if name in ("error", "deviation") else field_colours for name in panels}
    domain, timeline = _axes_of(forecast)
    if domain.dimensions > 1:
        figure = snapshots(panels, colours, domain, timeline)
    else:
        start = forecast.history[-1, channel] if forecast.points is None and len(mean) > 1 else None
        figure = _profiles(panels, colours, domain, timeline, start)
    figure.suptitle(_caption(forecast, channel), x=0.01, horizontalalignment="left", fontweight="bold")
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
        _band(panel, domain, panels["forecast"][step], panels["deviation"][step])
        if start is not None:
            domain.line(panel, start, color=GREY, linestyle=":", label="last known")
        if "truth" in panels:
            domain.line(panel, panels["truth"][step], color=ORANGE, linestyle="--", label="truth")
        panel.set_title(timeline.title(step) * (len(axes) > 1))
    figure.legend(*panel.get_legend_handles_labels(), loc="upper right", ncols=4, frameon=False)
    return figure


def _band(panel: Any, domain: Domain, mean: Float[np.ndarray, " point"], deviation: np.ndarray) -> list[Any]:
    order = domain.coordinates[0].argsort()
    edges = (line[order] for line in (domain.coordinates[0], mean - 3 * deviation, mean + 3 * deviation))
    band = panel.fill_between(*edges, color=BLUE, alpha=0.25, linewidth=0, label="3 deviations")
    return [band, domain.line(panel, mean, color=BLUE, label="forecast")]


def animation(forecast: "Forecast", path: str | Path) -> Path:
    """Write the mean of the first few fields as a GIF, on one scale throughout. Long forecasts are thinned out."""
    path, (domain, timeline) = Path(path).expanduser(), _axes_of(forecast)
    if path.suffix.lower() != ".gif":
        raise PdeherdError(f"An animation is written as a GIF, so {path.name} must end in .gif.")
    count, steps = min(len(forecast.fields), MOST_ANIMATED_FIELDS), evenly(len(forecast.mean), MOST_ANIMATED_FRAMES)
    height = 1.2 + (2.4 if domain.dimensions == 1 else 3.2 * domain.height_over_width)
    figure, (axes,) = blank_figure(1, count, height, 0.1 + 4.8 * count, (1.6, 0))
    colours = [colours_of(forecast.mean[:, channel]) for channel in range(count)]

    def draw(channel: int, step: int) -> list[Any]:
        mean, deviation = forecast.mean[step, channel], forecast.std[step, channel]
        if domain.dimensions == 1:
            return _band(axes[channel], domain, mean, deviation)
        return [domain.plane(axes[channel], mean, colours[channel])]

    for channel, panel in enumerate(axes):
        panel.set_title(_caption(forecast, channel))
        if domain.dimensions == 1:  # the limits that hold every step
            mean, deviation = forecast.mean[:, channel], forecast.std[:, channel]
            heights = span_of(mean - 3 * deviation)[0], span_of(mean + 3 * deviation)[1]
            panel.update_datalim([(domain.coordinates[0][0], height) for height in heights])
        else:
            colour_bar([panel], image := draw(channel, 0)[0])
            image.remove()
    writer = PillowWriter(FRAMES_PER_SECOND)
    with atomic(path, keep_suffix=True) as scratch, progress("Animating") as show, writer.saving(figure, scratch, 80):
        for done, step in enumerate(steps):
            drawn = [artist for channel in range(count) for artist in draw(channel, step)]
            figure.suptitle(timeline.title(step))
            writer.grab_frame()
            for artist in drawn:
                artist.remove()
            show(done + 1, len(steps))
    return path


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
