"""What the generator needs from an equation."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt
from torch import Tensor

from pdeherd.settings import Section


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("a range is [lowest, highest]")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]
Environment = dict[str, float | np.ndarray]
Parameters = dict[str, Float[Tensor, "trajectory ..."]]
Frames = Float[Tensor, "trajectory channel *space"]
Trajectories = Float[Tensor, "trajectory time channel *space"]


class Equation(Section):
    """A family of systems. Its fields are the recipe's `data.physics`."""

    periodic: ClassVar[bool] = True
    fields: ClassVar[tuple[str, ...]] = ("u",)

    points: Annotated[int, Field(ge=8, multiple_of=2)]
    frames: PositiveInt
    frame_time: PositiveFloat

    @abstractmethod
    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment: ...

    @abstractmethod
    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, "..."]:
        """The first state, in the form that `solve` takes."""

    @abstractmethod
    def solve(self, start: Float[Tensor, "trajectory ..."], parameters: Parameters) -> Trajectories:
        """Integrate a batch, in the precision of `start`. No row may depend on another."""

    def start_from(self, frame: Frames) -> Float[Tensor, "trajectory ..."] | None:
        """What `solve` needs to go on from a stored first frame, or None if the frame does not tell."""
        return frame[:, 0]
