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
    given: Float[Tensor, "time given *space"] | None = None  # as a trajectory's

    @classmethod
    def of(cls, trajectory: Trajectory, frames: slice = slice(None)) -> "Observation":
        points = None if trajectory.points is None else torch.tensor(trajectory.points)
        own = trajectory.during(frames)
        given = None if own.given is None else torch.tensor(own.given, dtype=torch.float32)
        return cls(torch.tensor(own.values), points, own.parameters, given)

    def during(self, frames: slice) -> "Observation":
        first = frames.indices(len(self.values))[0]
        return replace(self, values=self.values[frames], given=self.given_from(first))

    def given_from(self, first: int, count: int | None = None) -> Float[Tensor, "time given *space"] | None:
        if self.given is None or len(self.given) > 1:
            return None if self.given is None else self.given[first:][:count]
        return self.given.expand(count or 1, *self.given.shape[1:])

    def with_given(self) -> Float[Tensor, "time channel *space"]:
        """The values, and then the given channels of the same frames."""
        given = self.given_from(0, len(self.values))
        return self.values if given is None else torch.cat([self.values, given], 1)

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
