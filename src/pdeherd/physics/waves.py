"""Wave equations with Dirichlet or Neumann boundaries, solved exactly."""

import math
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from pdeherd.physics.equation import Environment, Equation, Frames, Parameters, Range, Trajectories


class WaveBoundary(Equation):
    """u_tt = c^2 u_xx on Chebyshev points: a Gaussian pulse that moves left, solved by the method of images.

    Each boundary is Dirichlet (reflection -1) or Neumann (+1), which makes four environments.
    """

    periodic: ClassVar[bool] = False

    length: PositiveFloat
    speed: float
    centre: Range
    pulse_width: PositiveFloat

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"left": 2.0 * (index % 2) - 1, "right": 2.0 * (index // 2 % 2) - 1}

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, ""]:
        return np.asarray(rng.uniform(*self.centre))

    def start_from(self, frame: Frames) -> None:
        """A stored frame is no initial condition, since it lacks the velocity."""

    def solve(self, start: Float[Tensor, " trajectory"], parameters: Parameters) -> Trajectories:
        x = -self.length / 2 * torch.linspace(0, math.pi, self.points, dtype=torch.float64).cos()
        travel = self.speed * self.frame_time * torch.arange(self.frames, dtype=torch.float64)[:, None]
        left, right, centre = (value[:, None, None] for value in (parameters["left"], parameters["right"], start))

        def moving_left(position: Tensor) -> Tensor:
            # Images repeat every two lengths, changing sign if the boundaries differ. Only the nearest counts.
            offset = position.to(start) - centre
            laps = (offset / (2 * self.length)).round()
            pulse = torch.exp(-((offset - 2 * self.length * laps) / self.pulse_width).square().clamp(max=60))
            return torch.where(laps % 2 == 1, left * right, 1) * pulse

        return (moving_left(x + travel) + left * moving_left(travel - self.length - x))[:, :, None]


class Wave2d(Equation):
    """u_tt + k u_t = c^2 Laplace(u) on the cell centres of the unit square, from rest, with Neumann boundaries.

    Each cosine mode is a damped oscillator.
    """

    periodic: ClassVar[bool] = False

    speed: Range
    damping: Range
    bumps: PositiveInt
    bump_width: Range

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"speed": rng.uniform(*self.speed), "damping": rng.uniform(*self.damping)}

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, "x y"]:
        x = (np.arange(self.points) + 0.5) / self.points
        width, centres = rng.uniform(*self.bump_width, (self.bumps, 1)), rng.uniform(0, 1, (2, self.bumps, 1))
        along_x, along_y = np.exp(-((x - centres) ** 2) / (2 * width**2))
        return along_x.T @ along_y

    def solve(self, start: Float[Tensor, "trajectory x y"], parameters: Parameters) -> Trajectories:
        index = torch.arange(self.points, dtype=start.dtype, device=start.device)
        k = math.pi * index
        basis = torch.nn.functional.normalize(torch.cos(k[:, None] * (index + 0.5) / self.points), dim=1)
        speed, decay = parameters["speed"][:, None, None, None], parameters["damping"][:, None, None, None] / 2
        times = self.frame_time * torch.arange(self.frames, dtype=start.dtype, device=start.device)[:, None, None]
        squared = speed**2 * (k[:, None] ** 2 + k**2) - decay**2
        angle = squared.abs().sqrt() * times
        underdamped = angle.cos() + decay * times * torch.sinc(angle / math.pi)
        overdamped = angle.cosh() + decay * times * torch.where(angle > 0, angle.sinh() / angle, 1)
        gain = torch.exp(-decay * times) * torch.where(squared > 0, underdamped, overdamped)
        return (basis.T @ ((basis @ start @ basis.T)[:, None] * gain) @ basis)[:, :, None]
