"""Pictures of fields on scattered points."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from pdeherd.data.dataset import Points
from pdeherd.runtime.canvas import BLUE, ORANGE, Field, blank_figure, snapshots

MOST_DRAWN = 20000


def scatter(panel: Any, points: Points, values: Float[np.ndarray, " point"], colours: dict[str, Any]) -> Any:
    """A sphere is drawn by longitude and latitude, and anything else by its first two axes."""
    every = slice(None, None, 1 + len(points) // MOST_DRAWN)
    points, values = points[every], values[every]
    if points.shape[1] == 3 and np.ptp(radius := np.linalg.norm(points, axis=1)) < 1e-3 * radius.max():
        points = np.stack([np.arctan2(points[:, 1], points[:, 0]), np.arcsin((points[:, 2] / radius).clip(-1, 1))], 1)
    panel.set_aspect("equal")
    return panel.scatter(*points.T[:2], c=values, s=np.clip(22000 / len(points), 1, 60), linewidths=0, **colours)


def scattered_figure(panels: dict[str, Field], colours: dict[str, Any], points: Points, first_step: int) -> Figure:
    if points.shape[1] > 1:
        return snapshots(panels, colours, first_step, lambda panel, field, own: scatter(panel, points, field, own))
    count, order = len(next(iter(panels.values()))), points[:, 0].argsort()
    steps, x = np.linspace(0, count - 1, min(count, 4)).round().astype(int), points[order, 0]
    figure, (axes,) = blank_figure(1, len(steps), 3.2)
    for panel, step in zip(axes, steps, strict=True):
        lines = {name: field[step, order] for name, field in panels.items() if name != "error"}
        if (deviation := lines.pop("deviation", None)) is not None:
            low, high = lines["forecast"] - 3 * deviation, lines["forecast"] + 3 * deviation
            panel.fill_between(x, low, high, color=BLUE, alpha=0.2, linewidth=0, label="3 deviations")
        for name, line in lines.items():
            panel.plot(x, line, ".-", ms=3, lw=1, color={"truth": ORANGE, "forecast": BLUE}.get(name), label=name)
        panel.set_title(f"step {step + first_step}" if count > 1 else "")
    axes[0].legend(frameon=False)
    return figure


def attention_figure(shares: Any, points: Points) -> Figure:
    """Some tokens' attention to the points, [token, head, point], summed over their heads."""
    tokens = np.linspace(0, len(shares) - 1, min(len(shares), 5)).round().astype(int)
    figure, (axes,) = blank_figure(1, len(tokens), 2.6)
    for panel, token in zip(axes, tokens, strict=True):
        share = np.asarray(shares[token].sum(0))
        if points.shape[1] == 1:
            panel.plot(points[:, 0], share, ".", color=BLUE)
        else:
            scatter(panel, points, share, {"cmap": "viridis"})
        panel.set(title=f"token {token}", xticks=[], yticks=[])
    return figure
