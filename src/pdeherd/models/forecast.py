"""The result of a forecast."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from pdeherd.data.alignment import Alignment, aligned
from pdeherd.data.dataset import Dataset, Points, Times
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.summary import as_html, frame_facts
from pdeherd.models.inputs import opened
from pdeherd.models.vtk_series import write_series
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

Frames = Float[np.ndarray, "time channel *space"]
KEPT_ATTRIBUTES = ("units", "calendar", "long_name", "standard_name", "axis", "positive", "time_origin")


@dataclass(frozen=True)
class Forecast:
    """Sampled continuations of a history, in the data's own units and order. Masked points are NaN."""

    samples: Float[np.ndarray, "sample step channel *space"] = field(repr=False)
    history: Frames = field(repr=False)  # it is not repeated in the samples
    fields: tuple[str, ...]
    points: Points | None = field(default=None, repr=False)  # without them, a grid
    labels: Labels = field(default_factory=Labels, repr=False)
    times: Times | None = field(default=None, repr=False)  # of the steps, in the units of `labels.time`
    warnings: list[str] = field(default_factory=list)  # a sentence for each way in which the request is unfamiliar
    # Of `assimilate`, whose history is the measurements at the same times: their noise, by field.
    noise: dict[str, float] = field(default_factory=dict)

    @cached_property
    def mean(self) -> Frames:
        return self.samples.mean(0, dtype=np.float64).astype(self.samples.dtype)

    @cached_property
    def std(self) -> Frames:
        """Zero for a single sample."""
        return self.samples.std(0, dtype=np.float64, ddof=min(1, len(self.samples) - 1)).astype(self.samples.dtype)

    def as_given(self, alignment: Alignment) -> "Forecast":
        """With fields and axes in the order that the history had before it was aligned to the model."""
        is_whole = len(alignment.channels) == len(self.fields)
        order = np.argsort(alignment.channels) if is_whole else np.arange(len(self.fields))
        in_order = slice(None) if (np.diff(order) > 0).all() else order  # a slice copies nothing
        samples, history = self.samples[:, :, in_order], self.history[:, in_order]
        if self.points is None:
            samples, history = alignment.undo_space(samples), alignment.undo_space(history)
        return replace(self, samples=samples, history=history, fields=tuple(self.fields[at] for at in order))

    def to_xarray(self) -> "xarray.Dataset":
        """Each field and its standard deviation, as `NAME_std`, with the history's dimensions and coordinates."""
        import xarray

        time = self.labels.time or Axis("time")
        if self.times is None:
            coordinates: dict[str, Any] = {"step": (time.name, np.arange(1, len(self.mean) + 1))}
        else:
            coordinates = {time.name: (time.name, self.times, _kept(time.attributes))}
        if self.points is None:
            axes = self.labels.space or [Axis(letter) for letter in "xyz"[: self.mean.ndim - 2]]
            known = [axis for axis in axes if axis.coordinates]
            coordinates |= {
                axis.name: (axis.name, np.array(axis.coordinates), _kept(axis.attributes)) for axis in known
            }
        else:
            axes, count = [Axis("point")], self.points.shape[1]
            names = "xyz"[:count] if count <= 3 else [f"x{at}" for at in range(count)]
            coordinates |= {
                f"{name}_point" if name in self.fields else name: ("point", line)
                for name, line in zip(names, self.points.T, strict=True)
            }
        dimensions, variables = (time.name, *(axis.name for axis in axes)), {}
        for channel, name in enumerate(self.fields):
            attributes = _kept(self.labels.attributes.get(name, {}))
            units = {key: text for key, text in attributes.items() if key == "units"}
            variables[name] = dimensions, self.mean[:, channel], attributes
            variables[f"{name}_std"] = dimensions, self.std[:, channel], units
        notes = {"warnings": "\n".join(self.warnings)} if self.warnings else {}
        return xarray.decode_cf(xarray.Dataset(variables, coordinates, notes), decode_timedelta=False)

    def to_netcdf(self, path: str | Path) -> None:
        """Write `to_xarray()`."""
        with atomic(Path(path).expanduser()) as scratch:
            scratch.write_bytes(self.to_xarray().to_netcdf(engine="h5netcdf"))

    def to_vtk(self, path: str | Path) -> None:
        """Write NAME.pvd, which ParaView opens, and a file for each step in the folder NAME_steps."""
        if (path := Path(path).expanduser()).suffix.lower() != ".pvd":
            raise PdeherdError(f"A VTK series is opened by its index, so {path.name} must end in .pvd.")
        write_series(self, path)

    def _repr_html_(self) -> str:
        count, steps, _, *space = self.samples.shape
        facts = frame_facts(self.fields, space if self.points is None else (), self.labels)
        if self.points is not None:
            facts.append(("Points", f"{len(self.points)} in {self.points.shape[1]}D"))
        if self.times is not None:
            facts.append(("Times", f"from {self.times[0]:.10g} to {self.times[-1]:.10g}"))
        for name, mean, deviation in zip(self.fields, self.mean.swapaxes(0, 1), self.std.swapaxes(0, 1), strict=True):
            span, bar = f"from {np.nanmin(mean):.4g} to {np.nanmax(mean):.4g}", np.nanmean(deviation)
            facts.append((name, f"{span}, with a mean standard deviation of {bar:.2g}"))
        title = f"Forecast: {steps} step{'s' * (steps > 1)}, {count} sample{'s' * (count > 1)}"
        return as_html(title, [*facts, *(("Warning", text) for text in self.warnings)])

    def plot(self, path: str | Path | None = None, truth: Any = None, channel: int | str = 0) -> "Figure":
        """Draw the forecast and its error bars, beside `truth` if given, and save the picture to `path` if given."""
        from pdeherd.models.plots import forecast_figure
        from pdeherd.runtime.canvas import saved

        if channel not in (*self.fields, *range(-len(self.fields), len(self.fields))):
            raise PdeherdError(f"channel={channel!r} is none of {', '.join(self.fields)}. Give a name or an index.")
        at = self.fields.index(channel) if isinstance(channel, str) else channel
        return saved(forecast_figure(self, None if truth is None else self._in_own_order(truth), at), path)

    def _in_own_order(self, truth: Any) -> Frames:
        given, grid = opened(truth, "truth", labels=self.labels), self.mean.shape[2:] if self.points is None else ()
        if isinstance(given, Dataset):
            given = aligned(given, FrameFormat(self.fields, grid, (), labels=self.labels), "the forecast")[0]
        values = given[0] if isinstance(given, list) else given.values
        values = values[:, None] if len(self.fields) == 1 and values.shape == self.mean[:, 0].shape else values
        if values.shape != self.mean.shape:
            raise PdeherdError(f"truth has shape {values.shape}, but the forecast has {self.mean.shape}.")
        return values

    def animate(self, path: str | Path) -> None:
        """Write the steps as the frames of a GIF."""
        from pdeherd.models.animation import Animation

        if (path := Path(path).expanduser()).suffix.lower() != ".gif":
            raise PdeherdError(f"An animation is written as a GIF, so {path.name} must end in .gif.")
        with atomic(path) as scratch:
            scratch.write_bytes(Animation(self).gif())


def _kept(attributes: dict[str, str]) -> dict[str, str]:
    """The others may point to variables that a forecast lacks, or say how the file was packed."""
    return {name: text for name, text in attributes.items() if name in KEPT_ATTRIBUTES}
