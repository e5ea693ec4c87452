"""The base classes of equations, which draw parameters and initial conditions and solve for trajectories."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt
from torch import Tensor

from pdeherd.config.registry import EQUATIONS, Registry
from pdeherd.config.section import Section
from pdeherd.data.dataset import Trajectory


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("a range is [lowest, highest]")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]
Environment = dict[str, float | np.ndarray]
Parameters = dict[str, Float[Tensor, "trajectory ..."]]
Frames = Float[Tensor, "trajectory channel *space"]
Trajectories = Float[Tensor, "trajectory time channel *space"]


def log_uniform(rng: np.random.Generator, bounds: Range) -> float:
    return math.exp(rng.uniform(*np.log(bounds)))


class Family(Section):
    """A family of systems. Its fields are the recipe's `data.physics`."""

    registry: ClassVar[Registry] = EQUATIONS
    fields: ClassVar[tuple[str, ...]] = ("u",)

    @abstractmethod
    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment: ...


class MeshEquation(Family):
    """An equation that is solved one case at a time, each on points of its own."""

    inputs: ClassVar[int] = 0  # how many leading fields are the inputs of a steady problem
    is_series: ClassVar[bool] = False

    @abstractmethod
    def solve_case(self, rng: np.random.Generator, environment: Environment) -> Trajectory: ...


class Equation(Family):
    """An equation that is solved in batches on a grid."""

    periodic: ClassVar[bool] = True

    points: Annotated[int, Field(ge=8, multiple_of=2)]
    frames: PositiveInt
    frame_time: PositiveFloat

    @abstractmethod
    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, "..."]:
        """Draw an initial condition, in the form that `solve` takes."""

    @abstractmethod
    def solve(self, start: Float[Tensor, "trajectory ..."], parameters: Parameters) -> Trajectories:
        """Integrate a batch, in the precision of `start`. No row may depend on another."""

    def start_from(self, frame: Frames) -> Float[Tensor, "trajectory ..."] | None:
        """Return the initial condition that gives a stored first frame, or None if the frame does not determine it."""
        return frame[:, 0]
