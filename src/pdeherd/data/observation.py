"""The frames that a model is given, as tensors on a grid or on points."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Parameters, Trajectory
from pdeherd.data.points import grid_points
from pdeherd.runtime.errors import PdeherdError


@dataclass(frozen=True)
class Observation:
    values: Float[Tensor, "time channel *space"]
    points: Float[Tensor, "point axis"] | None = None
    parameters: Parameters = field(default_factory=dict)

    @classmethod
    def of(cls, trajectory: Trajectory, frames: slice = slice(None)) -> "Observation":
        points = None if trajectory.points is None else torch.tensor(trajectory.points)
        return cls(torch.tensor(trajectory.values[frames]), points, trajectory.parameters)

    def during(self, frames: slice) -> "Observation":
        return replace(self, values=self.values[frames])

    def flat(self) -> tuple[Float[Tensor, "time channel point"], Float[Tensor, "point axis"]]:
        if self.points is not None:
            return self.values, self.points
        return self.values.flatten(2), torch.from_numpy(grid_points(tuple(self.values.shape[2:])))

    def on_grid(self) -> Float[Tensor, "time channel *space"]:
        if self.points is None:
            return self.values
        grid = tuple(len(axis.unique()) for axis in self.points.T)
        if math.prod(grid) != len(self.points) or not np.allclose(self.points, grid_points(grid), atol=1e-6):
            raise PdeherdError(
                "This backbone reads whole grids, and these data are scattered points. "
                "Pretrain one on them with recipe=coral_herd or recipe=aroma_herd."
            )
        return self.values.unflatten(2, grid)
