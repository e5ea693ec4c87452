"""What all pictures share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from pdeherd.runtime.files import atomic

BLUE, ORANGE, GREY = "#1f6fc2", "#e0782b", "#6b7683"
Field = Float[np.ndarray, "time *space"]


def blank_figure(rows: int, columns: int, height: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(min(12, 5 * columns), height), layout="constrained", dpi=90)
    return figure, figure.subplots(rows, columns, squeeze=False)


def saved(figure: Figure, path: str | Path | None) -> Figure:
    if path is not None:
        with atomic(Path(path).expanduser()) as scratch:
            figure.savefig(scratch, format=Path(path).suffix[1:] or "png")
    return figure


def colours_of(field: np.ndarray) -> dict[str, Any]:
    if field.min() < 0 < field.max():
        return {"cmap": "RdBu_r", "vmin": -np.abs(field).max(), "vmax": np.abs(field).max()}
    return {"cmap": "viridis", "vmin": field.min(), "vmax": field.max()}


def snapshots(
    panels: dict[str, Field], colours: dict[str, Any], first_step: int, draw: Callable[[Any, np.ndarray, Any], Any]
) -> Figure:
    """A row of some steps for each field. With a single step, the fields stand side by side."""
    count = len(next(iter(panels.values())))
    steps = np.linspace(0, count - 1, min(count, 6)).round().astype(int)
    if count == 1:
        figure, axes = blank_figure(1, len(panels), 2.8)
    else:
        figure, axes = blank_figure(len(panels), len(steps), 1.85 * len(panels) + 0.5)
    for index, (name, field) in enumerate(panels.items()):
        row = axes[:, index] if count == 1 else axes[index]
        for panel, step in zip(row, steps, strict=True):
            image = draw(panel, field[step], colours[name])
            panel.set(xticks=[], yticks=[], title=f"step {step + first_step}" if index == 0 and count > 1 else "")
        row[0].set_ylabel(name)
        figure.colorbar(image, ax=row, pad=0.01)
    return figure
