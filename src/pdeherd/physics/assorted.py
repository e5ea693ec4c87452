"""A family of 1D equations for pretraining: any mix of advection, diffusion, dispersion, decay and steepening.

The domain is periodic and of length one, and a frame takes unit time, so the ranges also cover other time steps.
"""

import numpy as np
import torch
from jaxtyping import Float
from pydantic import NonNegativeInt
from torch.fft import irfft, rfft

from pdeherd.physics.equation import Environment, Equation, Parameters, Range, Trajectories, log_uniform
from pdeherd.physics.sines import Lines
from pdeherd.physics.spectral import wavenumbers
from pdeherd.physics.weno import burgers_step

# The probability that an environment has each term: in the linear family, and in the nonlinear one.
PROBABILITIES = {"speed": (0.6, 0.25), "diffusivity": (0.6, 0.7), "dispersivity": (0.1, 0.35), "decay": (0.1, 0.1)}


def any_start(rng: np.random.Generator, points: int) -> Float[np.ndarray, " points"]:
    """Draw an initial condition of about unit size: sines, noise, bumps or steps."""
    modes, kind = np.arange(points // 2 + 1), rng.choice(4, p=[0.4, 0.2, 0.2, 0.2])
    noise = rng.standard_normal(len(modes)) + 1j * rng.standard_normal(len(modes))
    if kind == 0:
        spectrum = noise * np.isin(modes, rng.integers(1, 1 + rng.choice([1, 2, 3, 4, 6, 8]), rng.integers(1, 6)))
    elif kind == 1:
        spectrum = noise * (1 + modes) ** -rng.uniform(0.5, 2) * np.exp(-((modes / rng.uniform(4, 30)) ** 2))
    else:
        centres, widths = rng.random((2, rng.integers(1, 4), 1))
        heights = rng.uniform(0.3, 1, (len(centres), 1)) * rng.choice([-1, 1], (len(centres), 1), p=[0.25, 0.75])
        blur = 0.015 * 8**widths if kind == 2 else rng.uniform(0.003, 0.02)
        profile = blur if kind == 2 else np.sinc((0.1 + 0.4 * widths) * modes)
        shape = np.exp(-2 * (np.pi * blur * modes) ** 2) * profile
        spectrum = (heights * shape * np.exp(-2j * np.pi * modes * centres)).sum(0)
    u = np.fft.irfft(spectrum, points)
    return u / np.abs(u).max() * rng.uniform(0.4, 1) + rng.normal(0, 0.2) * (rng.random() < 0.2)


class Assorted(Equation):
    """u_t + speed u_x + steepening u u_x + dispersivity u_xxx = diffusivity u_xx - decay u.

    Coefficients are log-uniform. With no `substeps` nothing steepens, and the solution is exact.
    """

    speed: Range
    diffusivity: Range
    dispersivity: Range
    decay: Range
    steepening: Range
    substeps: NonNegativeInt

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        def size(name: str) -> float:
            return log_uniform(rng, getattr(self, name))

        is_nonlinear = self.substeps > 0
        terms = {name: size(name) * (rng.random() < chances[is_nonlinear]) for name, chances in PROBABILITIES.items()}
        if not any(terms.values()):
            terms["diffusivity"] = size("diffusivity")
        terms["speed"] *= rng.choice([-1, 1])
        return {**terms, "steepening": size("steepening") * is_nonlinear}

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, " points"]:
        return any_start(rng, self.points)

    def solve(self, start: Lines, parameters: Parameters) -> Trajectories:
        k, own = wavenumbers(start, 1.0), {name: values[:, None] for name, values in parameters.items()}
        linear = 1j * (own["dispersivity"] * k**3 - own["speed"] * k) - own["diffusivity"] * k**2 - own["decay"]
        if not self.substeps:
            times = self.frame_time * torch.arange(self.frames).to(start)[:, None]
            return irfft(rfft(start)[:, None] * (linear[:, None] * times).exp(), self.points)[:, :, None]
        step, unforced = self.frame_time / self.substeps, start.new_zeros(1, 3, 1)
        half, frames, u = (linear * step / 2).exp(), [start], start
        for count in range(1, (self.frames - 1) * self.substeps + 1):
            velocity = own["steepening"] * irfft(rfft(u) * half, self.points)
            # The scheme's smoothness measure expects values of order one.
            velocity = burgers_step(velocity * self.points, unforced, step, 1.0) / self.points
            u = irfft(rfft(velocity / own["steepening"]) * half, self.points)
            frames += [u] * (count % self.substeps == 0)
        return torch.stack(frames, 1)[:, :, None]
