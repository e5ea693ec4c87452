"""Equations that form patterns, on periodic domains."""

from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.fft import fftfreq, irfft, irfft2, rfft, rfft2, rfftfreq

from pdeherd.physics.equation import Environment, Equation, Frames, Parameters, Range, Trajectories
from pdeherd.physics.sines import Lines, SineStarts
from pdeherd.physics.spectral import Spectrum, lawson_rk4, steepening, wavenumbers


class KuramotoSivashinsky(SineStarts):
    """u_t + u u_x + u_xx + viscosity u_xxxx = 0, stored after a spin-up into chaos."""

    viscosity: Range
    spin_up_frames: NonNegativeInt
    substeps: PositiveInt

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"viscosity": rng.uniform(*self.viscosity)}

    def start_from(self, frame: Frames) -> None:
        """A stored frame is no initial condition, since `solve` would repeat the spin-up."""

    def solve(self, start: Lines, parameters: Parameters) -> Trajectories:
        points, k = start.shape[-1], wavenumbers(start, self.length)
        linear, frames = k**2 - parameters["viscosity"][:, None] * k**4, self.spin_up_frames + self.frames
        spectra = lawson_rk4(rfft(start), linear, steepening(k, 0.5), self.frame_time, self.substeps, frames)
        return irfft(torch.stack(list(islice(spectra, self.spin_up_frames, None)), 1), points)[:, :, None]


class GrayScott(Equation):
    """u_t = D_u Laplace(u) - u v^2 + feed (1 - u) and v_t = D_v Laplace(v) + u v^2 - (feed + kill) v."""

    fields: ClassVar[tuple[str, ...]] = ("u", "v")

    length: PositiveFloat
    diffusivities: tuple[PositiveFloat, PositiveFloat]
    feed: Range
    kill: Range
    seeds: PositiveInt
    substeps: PositiveInt

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"feed": rng.uniform(*self.feed), "kill": rng.uniform(*self.kill)}

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, "2 x y"]:
        """Patches of v in a bath of u."""
        offsets = (np.arange(self.points) / self.points - rng.random((2, self.seeds, 1))) % 1 - 0.5
        along_x, along_y = np.exp(-((offsets / rng.uniform(0.05, 0.1, (self.seeds, 1))) ** 2))
        patches = np.tanh(2 * along_x.T @ along_y)
        return np.stack([1 - patches / 2, patches / 4])

    def start_from(self, frame: Frames) -> Frames:
        return frame

    def solve(self, start: Float[Tensor, "trajectory 2 x y"], parameters: Parameters) -> Trajectories:
        spacing = self.length / self.points / (2 * np.pi)
        k2 = (fftfreq(self.points, spacing)[:, None] ** 2 + rfftfreq(self.points, spacing) ** 2).to(start)
        feed, kill = (parameters[name][:, None, None] for name in ("feed", "kill"))
        linear = -torch.stack([self.diffusivities[0] * k2 + feed, self.diffusivities[1] * k2 + feed + kill], 1)

        def reaction(spectrum: Spectrum) -> Spectrum:
            u, v = irfft2(spectrum).unbind(1)
            return rfft2(torch.stack([feed - u * v * v, u * v * v], 1))

        spectra = lawson_rk4(rfft2(start), linear, reaction, self.frame_time, self.substeps, self.frames)
        return irfft2(torch.stack(list(spectra), 1))
