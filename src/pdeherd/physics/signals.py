"""Synthetic time series with irregular sampling, for TimeFlow."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pdeherd.data.dataset import Trajectory
from pdeherd.physics.equation import Environment, MeshEquation


class Seasonal(MeshEquation):
    """A daily pattern that belongs to the environment, on a wandering level, with noise. Time is in days."""

    fields: ClassVar[tuple[str, ...]] = ("value",)
    is_series: ClassVar[bool] = True

    days: PositiveFloat
    points: tuple[PositiveInt, PositiveInt]
    harmonics: PositiveInt
    noise: NonNegativeFloat

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"pattern": rng.standard_normal((2, self.harmonics)) / np.arange(1, self.harmonics + 1)}

    def solve_case(self, rng: np.random.Generator, environment: Environment) -> Trajectory:
        times = np.sort(rng.uniform(0, self.days, rng.integers(self.points[0], self.points[1] + 1)))[:, None]
        angles = 2 * np.pi * (times + rng.random()) * np.arange(1, self.harmonics + 1)
        daily = np.hstack([np.cos(angles), np.sin(angles)]) @ np.ravel(environment["pattern"])
        level = np.sin(times * rng.uniform(0.1, 0.8, 2) + rng.uniform(0, 2 * np.pi, 2)) @ rng.normal(0, 0.4, 2)
        return Trajectory((daily + level + self.noise * rng.standard_normal(len(times)))[None, None], points=times)
