"""The results of an airfoil model: the flow at one angle of attack, and a polar over several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from pdeherd.aero.export import AtNodes, is_near, volume_mesh
from pdeherd.aero.mesh import Nodes, o_grid
from pdeherd.aero.openfoam import Resolution
from pdeherd.aero.shapes import Airfoil, Outline
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Flow:
    """Lengths are in chords, pressure is over density, and the angle is in degrees."""

    airfoil: Airfoil = field(repr=False)
    speed: float
    angle: float
    drag: float
    lift: float
    outside_training: list[str]  # empty if the model has seen such shapes and flows
    wall: Outline = field(repr=False)
    pressure_coefficient: Float[np.ndarray, " point"] = field(repr=False)
    # vx, vy, p and nut at any points [point, 2], as [4, point]. Inside the section they are NaN.
    fields: Callable[[Any], Float[np.ndarray, "4 point"]] = field(repr=False)

    @cached_property
    def on_mesh(self) -> tuple[Nodes, AtNodes]:
        """The nodes of an O-grid and the fields at them, which are zero outside the region that was trained on."""
        resolution = Resolution()
        nodes = o_grid(self.airfoil, resolution.around, resolution.rings, resolution.first_height)
        values = np.zeros((*nodes.shape[:2], 4), np.float32)
        values[is_near(nodes)] = self.fields(nodes[is_near(nodes)]).T
        values[0, :, :2] = 0
        return nodes, values

    def write_vtk(self, path: str | Path) -> None:
        """Write U, p, nut and implicit_distance for ParaView."""
        if (target := Path(path).expanduser()).suffix != ".vtu":
            raise PdeherdError(f"{path} must end in .vtu.")
        with atomic(target, keep_suffix=True) as scratch:
            volume_mesh(*self.on_mesh).save(scratch)

    def plot(self, path: str | Path | None = None) -> "Figure":
        from pdeherd.aero.plots import flow_figure
        from pdeherd.runtime.canvas import saved

        return saved(flow_figure(self), path)


@dataclass(frozen=True)
class Polar:
    flows: Sequence[Flow]

    def __getattr__(self, name: str) -> Float[np.ndarray, " angle"]:
        if name not in ("angle", "drag", "lift"):
            raise AttributeError(name)
        return np.array([getattr(flow, name) for flow in self.flows])

    def plot(self, path: str | Path | None = None) -> "Figure":
        from pdeherd.aero.plots import polar_figure
        from pdeherd.runtime.canvas import saved

        return saved(polar_figure(self), path)
