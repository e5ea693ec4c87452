"""A trained airfoil surrogate, as users call it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.aero.design import optimise
from pdeherd.aero.flow import Flow, Polar
from pdeherd.aero.forces import Pair, Wall, inlet_velocity
from pdeherd.aero.shapes import Airfoil, airfoil
from pdeherd.aero.training_range import WALL_POINTS
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.head import Condition
from pdeherd.models.heads.infinity import Infinity
from pdeherd.runtime.errors import PdeherdError

INSIDE = -1e-3  # chords; a mesh's wall may cut this far into the smooth outline


class AirfoilModel(HeadModel):
    """A shape is a NACA code, a .dat file or points [point, 2]. Speeds are for a 1 m chord; angles are degrees."""

    head: Infinity

    def _inputs(
        self, section: Airfoil, speed: float, angle: float, examples: Any = None, embedding: Any = None
    ) -> tuple[Wall, Pair, Condition]:
        inlet = inlet_velocity(speed, angle).to(self.device)[None]
        condition = self.condition(self.read_examples(examples), embedding)
        return torch.tensor(section.resampled(WALL_POINTS // 2)).to(inlet), inlet, condition

    @torch.no_grad()
    def predict(self, shape: Any, speed: float, angle: float, **system: Any) -> Flow:  # type: ignore[override]
        """For a model with a backbone, `system` is `examples=` or their `embedding=`."""
        wall, inlet, condition = self._inputs(section := airfoil(shape), speed, angle, **system)
        codes, pressure, forces = self.head.solution(wall, inlet, condition)

        @torch.no_grad()
        def fields(points: Any) -> Float[np.ndarray, "4 point"]:
            values, distance = self.head.around(
                codes, torch.tensor(section.outline), torch.tensor(self.input_parser().points(points, "points")), inlet
            )
            return values[0].T.masked_fill(distance < INSIDE, torch.nan).cpu().numpy()

        (drag, lift), outside = forces[0].tolist(), self.head.range.outside(wall, inlet[0])
        surface = wall.cpu().numpy(), (2 * pressure[0] / speed**2).cpu().numpy()
        return Flow(section, float(speed), float(angle), drag, lift, outside, *surface, fields)

    def polar(self, shape: Any, speed: float, angles: Iterable[float] = range(-5, 16), **system: Any) -> Polar:
        section = airfoil(shape)
        return Polar([self.predict(section, speed, angle, **system) for angle in angles])

    def design(
        self, shape: Any, speed: float, angle: float, thickness: float | None = None, steps: int = 150, **system: Any
    ) -> Flow:
        """The flow round a shape of more lift over drag, at least `thickness` thick: by default, as the start."""
        wall, inlet, condition = self._inputs(section := airfoil(shape), speed, angle, **system)
        if not 0 < (thickness := section.thickness if thickness is None else thickness) < 0.5:
            raise PdeherdError(f"thickness is a share of the chord, such as 0.12, and not {thickness}.")

        def lift_over_drag(wall: Wall) -> Tensor:
            drag, lift = self.head.solution(wall, inlet, condition)[2][0]
            return lift / drag.clamp(min=1e-3)

        best = optimise(wall, self.head.range.shapes, lift_over_drag, thickness, steps).cpu().double().numpy()
        designed = Airfoil(Airfoil(best).resampled(len(section.outline) // 2), f"Designed from {section.name}")
        return self.predict(designed, speed, angle, **system)
