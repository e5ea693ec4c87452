"""One forecast that is asked for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Points, Trajectory
from pdeherd.data.observation import Observation
from pdeherd.data.points import points_of
from pdeherd.data.units import Units

PARAMETERS, EXAMPLES, BOTH = "parameters", "examples", "both"


@dataclass(frozen=True)
class Problem:
    """In the user's units, with fields and axes in the model's order."""

    history: Trajectory
    examples: list[Trajectory]
    seed: int = 0
    queries: Points | None = None  # by default, the forecast lies where the history does
    embedding: Any = None  # of the examples, for a head that takes one in their place

    @property
    def information(self) -> str:
        """What tells the model which system it is."""
        return (BOTH if self.examples else PARAMETERS) if self.history.parameters else EXAMPLES

    def known_values(self) -> Float[np.ndarray, "1 channel value"]:
        parts = (np.moveaxis(each.values, 1, 0) for each in (self.history, *self.examples))
        return np.concatenate([part.reshape(len(part), -1) for part in parts], 1)[None]


@dataclass(frozen=True)
class Prompt:
    """A problem as a network takes it: in float32, in the model's units, and with no masked points in a cloud."""

    history: Observation
    examples: list[Observation]
    seed: int
    queries: Float[Tensor, "point axis"]
    embedding: Any = None

    @classmethod
    def of(cls, problem: Problem, units: Units, takes_points: bool) -> "Prompt":
        history, *examples = (observed(each, units, takes_points) for each in (problem.history, *problem.examples))
        queries = points_of(problem.history) if problem.queries is None else problem.queries
        return cls(history, examples, problem.seed, torch.tensor(queries), problem.embedding)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return (len(self.history.parameters),), *(each.values.shape for each in (self.history, *self.examples))


def observed(trajectory: Trajectory, units: Units, takes_points: bool) -> Observation:
    values = units.remove(trajectory.values)
    if takes_points and np.isnan(values).any():
        values = values.reshape(*values.shape[:2], -1)
        is_known = ~np.isnan(values).any((0, 1))
        trajectory, values = replace(trajectory, points=points_of(trajectory)[is_known]), values[..., is_known]
    return Observation.of(replace(trajectory, values=values))
