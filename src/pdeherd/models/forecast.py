"""The result of a forecast."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from pdeherd.runtime.errors import PdeherdError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Frames = Float[np.ndarray, "time channel *space"]


@dataclass(frozen=True)
class Forecast:
    """Sampled continuations of a history, in the data's own units. The history is not repeated in them."""

    samples: Float[np.ndarray, "sample step channel *space"] = field(repr=False)
    history: Frames = field(repr=False)
    fields: tuple[str, ...]
    points: Float[np.ndarray, "point axis"] | None = field(default=None, repr=False)  # without them, a grid

    @cached_property
    def mean(self) -> Frames:
        return self.samples.mean(0, dtype=np.float64).astype(np.float32)

    @cached_property
    def std(self) -> Frames:
        """Zero for a single sample."""
        return self.samples.std(0, dtype=np.float64, ddof=min(1, len(self.samples) - 1)).astype(np.float32)

    def plot(self, path: str | Path | None = None, truth: Any = None, channel: int = 0) -> "Figure":
        """Draw the forecast and its error bars, beside `truth` if given, and save the picture to `path` if given."""
        from pdeherd.evaluation.plots import forecast_figure
        from pdeherd.runtime.canvas import saved

        if truth is not None and len(self.fields) == 1 and np.shape(truth) == self.mean[:, 0].shape:
            truth = np.asarray(truth)[:, None]
        if truth is not None and np.shape(truth) != self.mean.shape:
            raise PdeherdError(f"truth has shape {np.shape(truth)}, but the forecast has {self.mean.shape}.")
        return saved(forecast_figure(self, None if truth is None else np.asarray(truth), channel), path)
