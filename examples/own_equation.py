"""Pretrain on an equation that is defined outside the package.

    python examples/own_equation.py size=smoke

Arguments are settings, as for `pdeherd pretrain`. From this folder, a command does the same:
`pdeherd pretrain plugins=[own_equation] data=fisher`.
"""

import sys

import numpy as np
import torch

import pdeherd


@pdeherd.register("fisher")
class Fisher(pdeherd.Equation):
    """u_t = D u_xx + r u (1 - u) on the periodic unit interval. These fields are the keys of `data.physics`."""

    points: int = 64
    frames: int = 10
    frame_time: float = 0.25
    diffusivity: float = 1e-3
    growth: tuple[float, float] = (0.5, 3.0)
    substeps: int = 8

    def draw_environment(self, rng, index):
        return {"growth": rng.uniform(*self.growth)}

    def draw_start(self, rng):
        x = np.arange(self.points) / self.points
        return rng.uniform(0.1, 0.5) * np.exp(4 * (np.cos(2 * np.pi * (x - rng.random())) - 1))

    def solve(self, start, parameters):
        """Diffusion and growth take turns, and each is solved exactly."""
        step = self.frame_time / self.substeps
        wavenumbers = 2 * torch.pi * torch.arange(self.points // 2 + 1, device=start.device)
        decay, gain = torch.exp(-self.diffusivity * wavenumbers**2 * step), torch.exp(parameters["growth"] * step)
        frames = [u := start]
        for _ in range(self.frames - 1):
            for _ in range(self.substeps):
                u = torch.fft.irfft(decay * torch.fft.rfft(u))
                u = gain[:, None] * u / (1 + (gain[:, None] - 1) * u)
            frames.append(u)
        return torch.stack(frames, 1)[:, :, None]  # [trajectory, time, channel, x]


if __name__ == "__main__":
    settings = dict(argument.split("=", 1) for argument in sys.argv[1:])
    model = pdeherd.train(output="runs/fisher", settings={"data": "fisher", **settings})

    equation, rng = Fisher(), np.random.default_rng(0)
    starts = torch.tensor(np.array([equation.draw_start(rng) for _ in range(2)]))
    example, truth = equation.solve(starts, {"growth": torch.tensor([2.0, 2.0])}).numpy()
    forecast = model.forecast(truth[:1], examples=[example])
    print("Relative L2 error:", np.linalg.norm(forecast.mean - truth[1:]) / np.linalg.norm(truth[1:]))
