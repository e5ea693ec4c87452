"""A forecast as a GIF, alone or beside the truth and the error."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from pdeherd.data.dataset import Values
from pdeherd.data.plots import Colours, Domain, Field, colour_bar, evenly
from pdeherd.models.plots import axes_of, band, caption, error_colours
from pdeherd.runtime.canvas import blank_figure, colours_of, span_of
from pdeherd.runtime.console import progress

if TYPE_CHECKING:
    from pdeherd.models.forecast import Forecast

MOST_FIELDS, MILLISECONDS_PER_FRAME, DPI = 3, 100, 80
Painter = Callable[[int], list[Any]]  # adds one step to a panel, and returns the artists that it added


@dataclass(frozen=True)
class Animation:
    """The first few fields, each on one scale throughout. A `truth` needs two or three dimensions."""

    forecast: "Forecast"
    truth: Values | None = None
    most_frames: int = 200  # a longer forecast is thinned out

    def gif(self) -> bytes:
        domain, timeline = axes_of(self.forecast)
        figure, painters = self._profiles(domain) if domain.dimensions == 1 else self._planes(domain)
        figure.set_dpi(DPI)
        # Axes and labels take most of the time, so they are drawn once and each step is painted over them.
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
        background, frames = canvas.copy_from_bbox(figure.bbox), []
        steps = evenly(len(timeline.values), self.most_frames)
        with progress("Animating") as show:
            for step in steps:
                canvas.restore_region(background)
                figure.draw_artist(figure.suptitle(timeline.title(step)))
                for artist in (artist for paint in painters for artist in paint(step)):
                    figure.draw_artist(artist)
                    artist.remove()
                frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3]))
                show(len(frames), len(steps))
        palette, buffer = frames[0].quantize(method=Image.Quantize.MAXCOVERAGE), io.BytesIO()
        first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
        first.save(buffer, "gif", save_all=True, append_images=rest, duration=MILLISECONDS_PER_FRAME, loop=0)
        return buffer.getvalue()

    @property
    def _channels(self) -> range:
        return range(min(len(self.forecast.fields), MOST_FIELDS))

    def _profiles(self, domain: Domain) -> tuple[Figure, list[Painter]]:
        mean, deviation = self.forecast.mean, self.forecast.std
        figure, (axes,) = blank_figure(1, len(self._channels), 3.6, 0.1 + 4.8 * len(self._channels), (1.6, 0))
        for channel, panel in enumerate(axes):
            edges = np.stack([mean[:, channel] + side * deviation[:, channel] for side in (-3, 3)])
            panel.update_datalim(np.transpose([span_of(domain.coordinates[0]), span_of(edges)]))
            panel.autoscale_view()
            panel.set(title=caption(self.forecast, channel), xlabel=domain.captions[0], autoscale_on=False)

        def paint(step: int) -> list[Any]:
            by_panel = (band(panel, domain, mean[step, at], deviation[step, at]) for at, panel in enumerate(axes))
            return [artist for artists in by_panel for artist in artists]

        return figure, [paint]

    def _panels(self, channel: int) -> dict[str, tuple[Field, Colours]]:
        name, mean = caption(self.forecast, channel), self.forecast.mean[:, channel]
        if self.truth is None:
            return {name: (mean, colours_of(mean))}
        truth = self.truth[:, channel]
        colours, error = colours_of(truth), np.abs(mean - truth)
        return {
            f"{name}: truth": (truth, colours),
            "forecast": (mean, colours),
            "error": (error, error_colours(error)),
        }

    def _planes(self, domain: Domain) -> tuple[Figure, list[Painter]]:
        panels = [panel for channel in self._channels for panel in self._panels(channel).items()]
        rows = 1 if self.truth is None else len(self._channels)
        columns, height = len(panels) // rows, 3.0 * domain.height_over_width
        figure, axes = blank_figure(rows, columns, 0.35 + rows * (height + 0.85), 0.3 + 4.4 * columns, (1.4, 0.85))

        def paint(panel: Any, values: Field, colours: Colours, step: int) -> list[Any]:
            return [domain.plane(panel, values[step], colours)]

        painters: list[Painter] = []
        for panel, (title, (values, colours)) in zip(axes.flat, panels, strict=True):
            painters.append(partial(paint, panel, values, colours))
            (image,) = painters[-1](0)
            colour_bar([panel], image)
            panel.set(title=title, xlim=panel.get_xlim(), ylim=panel.get_ylim())
            image.remove()
        return figure, painters
