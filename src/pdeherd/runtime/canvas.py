"""What all pictures share."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pdeherd.runtime.files import atomic

BLUE, ORANGE, GREY, GREEN, PURPLE = "#1f6fc2", "#e0782b", "#6b7683", "#2f9e6b", "#8e5bb5"
WIDEST = 12.0  # inches


def blank_figure(
    rows: int, columns: int, height: float, width: float | None = None, gaps: tuple[float, float] = (0.95, 0.85)
) -> tuple[Figure, Any]:
    """Sizes are inches. The margins are fixed, because fitting them takes longer than drawing the picture."""
    width, (left, right, bottom, top) = width or min(WIDEST, 5 * columns), (0.95, 0.75, 0.55, 0.65)
    panel_width = (width - left - right - gaps[0] * (columns - 1)) / columns
    panel_height = (height - bottom - top - gaps[1] * (rows - 1)) / rows
    margins = {"left": left / width, "right": 1 - right / width, "bottom": bottom / height, "top": 1 - top / height}
    margins |= {"wspace": gaps[0] / panel_width, "hspace": gaps[1] / panel_height}
    figure = Figure(figsize=(width, height), dpi=90)
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins)


def saved(figure: Figure, path: str | Path | None) -> Figure:
    if path is not None:
        with atomic(Path(path).expanduser()) as scratch:
            figure.savefig(scratch, format=Path(path).suffix[1:] or "png")
    return figure


def plain(text: str) -> str:
    """A user's name for something, which matplotlib must not read as a formula."""
    return text.replace("$", r"\$")


def span_of(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


def colours_of(field: np.ndarray) -> dict[str, Any]:
    low, high = span_of(field)
    if min(-low, high) > 0.05 * max(-low, high) > 0:
        return {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high)}
    return {"cmap": "viridis", "vmin": low, "vmax": high}
