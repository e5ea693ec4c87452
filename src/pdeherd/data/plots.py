"""Plots of fields on grids and on points, with axes taken from their labels. Masked points stay blank."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdeherd.data.dataset import Points, Times, Trajectory
from pdeherd.data.labels import Axis, Labels
from pdeherd.runtime.canvas import WIDEST, blank_figure, colours_of, plain

Field = Float[np.ndarray, "time *space"]
Colours = dict[str, Any]
MOST_DRAWN, MOST_FIELDS, MOST_SNAPSHOTS = 20000, 8, 5
BLANK = "#e4e6ea"  # white would pass for zero
_LEFT_TO_RIGHT = {"x": 0, "y": 2, "z": 3}  # an axis without a letter comes after x


@dataclass(frozen=True)
class Timeline:
    """The times of some frames, or their step numbers if the data give none."""

    values: Times
    name: str = "step"
    units: str = ""

    @classmethod
    def of(cls, labels: Labels, times: Times | None, first_step: int, count: int) -> "Timeline":
        if times is None or labels.time is None:
            return cls(np.arange(first_step, first_step + count, dtype=float))
        return cls(np.asarray(times, float), labels.time.name, labels.time.attributes.get("units", "").strip())

    @classmethod
    def ahead(cls, labels: Labels, count: int) -> "Timeline":
        """Counted from the last known frame."""
        steps = np.arange(1.0, count + 1)
        if not (labels.time and labels.time_step):
            return cls(steps)
        return cls(steps * labels.time_step, "lead time", labels.time.attributes.get("units", "").split(" since ")[0])

    @property
    def caption(self) -> str:
        return plain(f"{self.name} ({self.units})" if self.units.strip() else self.name)

    def title(self, frame: int) -> str:
        """With the digits that tell one frame from the next."""
        step = np.ptp(self.values) / max(1, len(self.values) - 1)
        time = round(self.values[frame], 1 - int(np.floor(np.log10(step)))) if step else self.values[frame]
        return plain(f"{self.name} {time:.10g} {self.units.split(' since ')[0]}".strip())

    def label(self, axis: Any) -> None:
        axis.set_label_text(self.caption)
        axis.set_major_locator(MaxNLocator(5, integer=self.name == "step", steps=[1, 2, 5, 10]))


@dataclass(frozen=True)
class Domain:
    """Where a frame's values lie. The axis x is drawn from left to right; without letters, the first axis is."""

    shape: tuple[int, ...]
    labels: Labels = field(default_factory=Labels)
    points: Points | None = None

    @property
    def dimensions(self) -> int:
        return len(self.shape) if self.points is None else self.points.shape[1]

    @cached_property
    def _axes(self) -> tuple[Axis, ...]:
        if len(self.labels.space) == self.dimensions:
            return self.labels.space
        return (Axis("point" if self.points is None and self.dimensions == 1 else ""),) * self.dimensions

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(self.dimensions), key=lambda at: _LEFT_TO_RIGHT.get(self._axes[at].letter, 1))

    @cached_property
    def _is_sphere(self) -> bool:
        if self.points is None or self.dimensions != 3:
            return False
        radius = np.linalg.norm(self.points, axis=1)
        return bool(np.ptp(radius) < 1e-3 * radius.max())

    @cached_property
    def captions(self) -> list[str]:
        return ["longitude", "latitude"] if self._is_sphere else [plain(self._axes[at].caption) for at in self._order]

    @cached_property
    def coordinates(self) -> list[Float[np.ndarray, " point"]]:
        """Along the horizontal and the vertical of the picture."""
        if self._is_sphere:
            x, y, z = np.asarray(self.points).T
            return [np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))]
        return [self._coordinates(at) for at in self._order[:2]]

    def _coordinates(self, at: int) -> Float[np.ndarray, " point"]:
        given = np.array(self._axes[at].coordinates or ())
        if self.points is None:
            return given if len(given) == self.shape[at] else np.arange(self.shape[at], dtype=float)
        # Points that were taken from a grid lie at i / n.
        along = self.points[:, at]
        return np.interp(along * len(given), np.arange(len(given)), given) if len(given) else along

    @property
    def height_over_width(self) -> float:
        across, up = (np.ptp(line) for line in self.coordinates)
        return float(np.clip(up / across, 0.35, 1.5)) if across and up else 1.0

    def line(self, panel: Any, values: Float[np.ndarray, " point"], **style: Any) -> Any:
        order = self.coordinates[0].argsort()
        panel.set_xlabel(self.captions[0])
        return panel.plot(self.coordinates[0][order], values[order], **style)[0]

    def plane(self, panel: Any, frame: Float[np.ndarray, "*space"], colours: Colours) -> Any:
        """A 3D grid is shown by its middle slice, and 3D points from above."""
        panel.set(xlabel=self.captions[0], ylabel=self.captions[1], facecolor=BLANK)
        panel.locator_params(nbins=4)
        if self.points is None:
            frame = frame.transpose(self._order)
            across, up = self.coordinates
            return _image(panel, across, up, (frame[..., frame.shape[2] // 2] if frame.ndim > 2 else frame).T, colours)
        every = slice(None, None, 1 + len(frame) // MOST_DRAWN)
        across, up = (line[every] for line in self.coordinates)
        panel.margins(0.02)
        return panel.scatter(across, up, c=frame[every], s=np.clip(22000 / len(across), 1, 60), linewidths=0, **colours)

    def over_time(self, panel: Any, field: Field, timeline: Timeline, colours: Colours) -> None:
        """A 1D field, with time running upwards."""
        colour_bar([panel], _image(panel, self.coordinates[0], timeline.values, field, colours))
        panel.set(xlabel=self.captions[0], facecolor=BLANK)
        timeline.label(panel.yaxis)


def _image(panel: Any, across: np.ndarray, up: np.ndarray, values: np.ndarray, colours: Colours) -> Any:
    ordered = values[up.argsort()][:, across.argsort()]
    return panel.pcolorfast(_edges(across), _edges(up), np.ma.masked_invalid(ordered), **colours)


def _edges(centres: Float[np.ndarray, " point"]) -> Float[np.ndarray, " edge"]:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    padded = np.pad(np.sort(centres), 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def colour_bar(row: Any, image: Any) -> None:
    figure, box = row[-1].figure, row[-1].get_position()
    inch = 1 / figure.get_figwidth()
    bar = figure.add_axes((box.x1 + 0.06 * inch, box.y0, 0.1 * inch, box.height))
    figure.colorbar(image, cax=bar, ticks=MaxNLocator(4)).ax.tick_params(labelsize=8)
    bar.ticklabel_format(axis="y", scilimits=(-2, 4))
    bar.yaxis.offsetText.set(fontsize=8, horizontalalignment="left")


def evenly(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def snapshots(panels: dict[str, Field], colours: dict[str, Colours], domain: Domain, timeline: Timeline) -> Figure:
    """A row of some frames for each field. With a single frame, the fields stand side by side."""
    frames = evenly(len(timeline.values), MOST_SNAPSHOTS)
    is_single = len(frames) == 1
    rows, columns, gap = (1, len(panels), 0.8) if is_single else (len(panels), len(frames), 0.1)
    width = min(WIDEST, 1.7 + (2.6 + gap) * columns)
    height = domain.height_over_width * (width - 1.7 - gap * (columns - 1)) / columns
    figure, axes = blank_figure(rows, columns, 1.2 + rows * height + 0.2 * (rows - 1), width, (gap, 0.2))
    for index, (name, values) in enumerate(panels.items()):
        row = axes[:, index] if is_single else axes[index]
        for panel, frame in zip(row, frames, strict=True):
            image = domain.plane(panel, values[frame], colours[name])
            panel.set_title(plain(name) if is_single else timeline.title(frame) * (index == 0), y=1, fontsize=11)
        if not is_single:
            row[0].set_ylabel(plain(name), fontweight="bold")
            figure.supylabel(domain.captions[1], x=0.005, fontsize="medium")
        colour_bar(row, image)
    for panel in axes[-1, :-1]:  # a tick at the edge would run into the next panel's
        left, right = panel.get_xlim()
        panel.set_xticks([tick for tick in panel.get_xticks() if left <= tick < right - 0.08 * (right - left)])
    for panel in axes[:-1].flat:
        panel.xaxis.set_visible(False)
    for panel in axes[:, 1:].flat:
        panel.yaxis.set_visible(False)
    return figure


def trajectory_figure(trajectory: Trajectory) -> Figure:
    values = trajectory.values
    names = trajectory.fields or tuple(f"channel {channel}" for channel in range(values.shape[1]))
    panels = {name: values[:, channel] for channel, name in enumerate(names[:MOST_FIELDS])}
    colours = {name: colours_of(own) for name, own in panels.items()}
    domain = Domain(values.shape[2:], trajectory.labels, trajectory.points)
    timeline = Timeline.of(trajectory.labels, trajectory.times, 0, len(values))
    if domain.dimensions > 1:
        return snapshots(panels, colours, domain, timeline)
    rows = -(-len(panels) // 3)
    figure, axes = blank_figure(rows, min(3, len(panels)), 0.4 + 3.2 * rows, gaps=(1.5, 0.85))
    for panel, (name, own) in zip(axes.flat, panels.items(), strict=False):
        panel.set_title(plain(name))
        if len(own) == 1:
            domain.line(panel, own[0])
        else:
            domain.over_time(panel, own, timeline, colours[name])
    for panel in axes.flat[len(panels) :]:
        panel.remove()
    return figure
