"""Plots of airfoil flows, surface pressures, polars and predicted forces."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from pdeherd.runtime.canvas import BLUE, GREY, ORANGE, blank_figure

if TYPE_CHECKING:
    from pdeherd.aero.flow import Flow, Polar


def flow_figure(flow: "Flow", true_pressure: Float[np.ndarray, "2 point"] | None = None) -> Figure:
    """`true_pressure` is x, and the pressure coefficient there."""
    figure, axes = blank_figure(2, 2, 6)
    nodes, values = (np.concatenate([part, part[:, :1]], 1) for part in flow.on_mesh)
    rings = int((np.hypot(nodes[..., 0] - 0.5, nodes[..., 1]).max(1) < 1.5).sum())
    panels = {
        "speed over inlet speed": (np.hypot(values[..., 0], values[..., 1]) / flow.speed, "viridis"),
        "pressure coefficient": (2 * values[..., 2] / flow.speed**2, "RdBu_r"),
        "turbulent viscosity": (values[..., 3], "magma"),
    }
    for panel, (name, (field, colours)) in zip(axes.flat, panels.items(), strict=False):
        limits = {"vmin": -1.5, "vmax": 1.5} if colours == "RdBu_r" else {}
        figure.colorbar(panel.pcolormesh(*nodes[:rings].T, field[:rings].T, cmap=colours, shading="gouraud", **limits))
        panel.fill(*flow.wall.T, color=GREY)
        panel.set(title=name, xlim=(-0.3, 1.4), ylim=(-0.45, 0.45), aspect="equal")
    surface = axes[1, 1]
    surface.plot(flow.wall[:, 0], flow.pressure_coefficient, color=BLUE, label="prediction")
    if true_pressure is not None:
        surface.plot(*true_pressure, "--", color=ORANGE, label="truth")
        surface.legend(frameon=False)
    surface.set(title="pressure coefficient on the wall", xlabel="x")
    surface.invert_yaxis()
    conditions = f"{flow.airfoil.name} at {flow.speed:.3g} m/s and {flow.angle:.3g}°"
    warning = " (outside the training range)" if flow.outside_training else ""
    figure.suptitle(f"{conditions}: lift {flow.lift:.3f}, drag {flow.drag:.4f}{warning}", parse_math=False)
    return figure


def polar_figure(polar: "Polar") -> Figure:
    figure, (axes,) = blank_figure(1, 3, 3.4)
    lines = {"angle": polar.angle, "drag": polar.drag, "lift": polar.lift, "lift over drag": polar.lift / polar.drag}
    curves = [("angle", "lift"), ("drag", "lift"), ("angle", "lift over drag")]
    is_outside = np.array([bool(flow.outside_training) for flow in polar.flows])
    for panel, (along, name) in zip(axes, curves, strict=True):
        x, y = lines[along], lines[name]
        panel.plot(x, y, "o-", ms=4, color=BLUE)
        panel.plot(x[is_outside], y[is_outside], "x", color=ORANGE, label="outside the training range")
        panel.set(xlabel=along, ylabel=name)
        panel.grid(alpha=0.3)
    if is_outside.any():
        axes[0].legend(frameon=False)
    figure.suptitle(polar.flows[0].airfoil.name, parse_math=False)
    return figure


def forces_figure(predicted: Float[np.ndarray, "case 2"], truth: Float[np.ndarray, "case 2"]) -> Figure:
    figure, (axes,) = blank_figure(1, 2, 4)
    for panel, name, guess, true in zip(axes, ("drag", "lift"), predicted.T, truth.T, strict=True):
        panel.axline((true.min(), true.min()), slope=1, color=GREY, linewidth=1)
        panel.scatter(true, guess, s=14, color=BLUE)
        panel.set(xlabel=f"true {name}", ylabel=f"predicted {name}")
    return figure
