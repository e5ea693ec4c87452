"""The periodic 1D family u_t + (alpha u^2 - beta u_x + gamma u_xx)_x = forcing, started from sums of sines.

Points lie at x_i = i L / n.
"""

import math

import numpy as np
import torch
from jaxtyping import Complex, Float
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.fft import irfft, rfft

from pdeherd.physics.equation import Environment, Equation, Parameters, Range, Trajectories, log_uniform
from pdeherd.physics.spectral import krogstad_rk4, steepening, wavenumbers
from pdeherd.physics.weno import burgers_step

Lines = Float[Tensor, "trajectory points"]


class SineStarts(Equation):
    length: PositiveFloat
    terms: PositiveInt
    highest_mode: PositiveInt

    def draw_sines(self, rng: np.random.Generator, amplitude: float) -> dict[str, np.ndarray]:
        return {
            "amplitude": rng.uniform(-amplitude, amplitude, self.terms),
            "mode": rng.integers(1, self.highest_mode + 1, self.terms),
            "phase": rng.uniform(0, 2 * math.pi, self.terms),
        }

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, " points"]:
        sines = self.draw_sines(rng, 0.5)
        angle = 2 * math.pi * np.arange(self.points)[:, None] / self.points
        return np.sin(sines["mode"] * angle + sines["phase"]) @ sines["amplitude"]

    def times(self, like: Tensor) -> Float[Tensor, "time 1"]:
        return self.frame_time * torch.arange(self.frames, dtype=like.dtype, device=like.device)[:, None]


class Advection(SineStarts):
    """u_t + speed u_x = 0, solved exactly."""

    speed: Range

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"speed": rng.uniform(*self.speed)}

    def solve(self, start: Lines, parameters: Parameters) -> Trajectories:
        distance = parameters["speed"][:, None, None] * self.times(start)
        shift = torch.exp(-1j * wavenumbers(start, self.length) * distance)
        return irfft(rfft(start)[:, None] * shift, start.shape[-1])[:, :, None]


class Combined(SineStarts):
    """All three terms and no forcing, solved pseudo-spectrally with two-thirds dealiasing."""

    alpha: Range
    beta: Range
    gamma: Range
    substeps: PositiveInt

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {name: rng.uniform(*getattr(self, name)) for name in ("alpha", "beta", "gamma")}

    def solve(self, start: Lines, parameters: Parameters) -> Trajectories:
        points, k = start.shape[-1], wavenumbers(start, self.length)
        alpha, beta, gamma = (parameters[name][:, None] for name in ("alpha", "beta", "gamma"))
        linear = -beta * k**2 + 1j * gamma * k**3
        spectra = krogstad_rk4(rfft(start), linear, steepening(k, alpha), self.frame_time, self.substeps, self.frames)
        return irfft(torch.stack(list(spectra), 1), points)[:, :, None]


class Heat(SineStarts):
    """u_t = beta u_xx + sum of A sin(omega t + 2 pi l x / L + phi), solved exactly."""

    beta: Range
    forcing_amplitude: float
    forcing_frequency: float

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {
            "beta": self.beta[0] if self.beta[0] == self.beta[1] else log_uniform(rng, self.beta),
            "frequency": rng.uniform(-self.forcing_frequency, self.forcing_frequency, self.terms),
            **self.draw_sines(rng, self.forcing_amplitude),
        }

    def forcing_waves(self, like: Lines, parameters: Parameters) -> Complex[Tensor, "trajectory term points"]:
        """The forcing is the imaginary part of the sum of these, each multiplied by exp(i omega t)."""
        angle = 2 * math.pi / like.shape[-1] * torch.arange(like.shape[-1], dtype=like.dtype, device=like.device)
        amplitude, mode, phase = (parameters[name][..., None] for name in ("amplitude", "mode", "phase"))
        return amplitude * torch.exp(1j * (mode * angle + phase))

    def solve(self, start: Lines, parameters: Parameters) -> Trajectories:
        times, beta = self.times(start), parameters["beta"][:, None, None]
        free = irfft(rfft(start)[:, None] * torch.exp(-beta * wavenumbers(start, self.length) ** 2 * times))
        decay = beta * (2 * math.pi / self.length * parameters["mode"][:, None]) ** 2
        turn = 1j * parameters["frequency"][:, None]
        response = (torch.expm1(turn * times) - torch.expm1(-decay * times)) / (turn + decay)
        return (free + (response @ self.forcing_waves(start, parameters)).imag)[:, :, None]


class Burgers(Heat):
    """The forced heat equation plus (u^2 / 2)_x. Shocks are thinner than a cell, so WENO5 captures them."""

    substeps: PositiveInt

    def solve(self, start: Lines, parameters: Parameters) -> Trajectories:
        points, step = start.shape[-1], self.frame_time / self.substeps
        half_decay = torch.exp(-parameters["beta"][:, None] * wavenumbers(start, self.length) ** 2 * step / 2)
        waves = self.forcing_waves(start, parameters)
        basis = torch.cat([waves.imag, waves.real], 1)
        stages = step * torch.tensor([[0.0], [1.0], [0.5]], dtype=start.dtype, device=start.device)
        frames, u = [start], start
        for count in range((self.frames - 1) * self.substeps):
            angle = parameters["frequency"][:, None] * (count * step + stages)
            forcing = torch.cat([angle.cos(), angle.sin()], -1) @ basis
            u = irfft(rfft(u) * half_decay, points)  # Strang splitting: diffusion is exact
            u = burgers_step(u, forcing, step, self.length / points)
            u = irfft(rfft(u) * half_decay, points)
            if (count + 1) % self.substeps == 0:
                frames.append(u)
        return torch.stack(frames, 1)[:, :, None]
