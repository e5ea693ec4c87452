"""2D incompressible flow on a periodic square, decaying or forced."""

import math
from collections.abc import Callable
from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq

from pdeherd.physics.equation import Environment, Equation, Frames, Parameters, Range, Trajectories
from pdeherd.physics.spectral import Spectrum, gaussian_field, lawson_rk4

Squares = Float[Tensor, "trajectory x y"]


class Vorticity(Equation):
    """w_t + (u . grad) w = viscosity Laplace(w), of side 2 pi: spectral on `solver_points`, stored as block means."""

    fields: ClassVar[tuple[str, ...]] = ("vorticity",)

    viscosity: Range
    peak_wavenumber: PositiveFloat
    solver_points: PositiveInt
    substeps: PositiveInt

    @model_validator(mode="after")
    def _blocks_are_whole(self) -> "Vorticity":
        if self.solver_points % self.points:
            raise ValueError(f"solver_points ({self.solver_points}) must be a multiple of points ({self.points})")
        return self

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"viscosity": rng.uniform(*self.viscosity)}

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, "x y"]:
        """Random phases under the spectrum E(k) = 4 / (3 sqrt(pi) k0) (k / k0)^4 exp(-(k / k0)^2)."""
        n, peak = self.solver_points, self.peak_wavenumber
        k = np.hypot(np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n))
        energy = 4 / (3 * math.sqrt(math.pi) * peak) * (k / peak) ** 4 * np.exp(-((k / peak) ** 2))
        phases = np.sign(np.fft.rfft2(rng.standard_normal((n, n))))
        return np.fft.irfft2(phases * np.sqrt(k * energy / math.pi), norm="forward")

    def start_from(self, frame: Frames) -> Float[Tensor, "trajectory x y"]:
        """Undo the block means, which loses nothing of a start: it has no energy near the stored grid's limit."""
        n, block = self.solver_points, self.solver_points // self.points
        k = fftfreq(self.points, 1 / self.points, dtype=frame.dtype, device=frame.device)
        offsets = torch.arange(block, device=frame.device)
        averaging = torch.exp(2j * math.pi / n * k[:, None] * offsets).mean(1)
        spectrum = torch.fft.fft2(frame[:, 0], norm="forward") / (averaging[:, None] * averaging)
        fine = spectrum.new_zeros(len(frame), n, n)
        fine[:, k.long()[:, None], k.long()] = spectrum
        return torch.fft.ifft2(fine, norm="forward").real

    def solve(self, start: Squares, parameters: Parameters) -> Trajectories:
        n = self.solver_points
        advection, k2 = _advection(start)
        linear = -parameters["viscosity"][:, None, None] * k2
        spectra = lawson_rk4(rfft2(start), linear, advection, self.frame_time, self.substeps, self.frames)
        blocks = [torch.nn.functional.avg_pool2d(irfft2(spectrum)[:, None], n // self.points) for spectrum in spectra]
        return torch.stack(blocks, 1)


class NavierStokes(Equation):
    """The same on the unit torus, driven by forcing (sin + cos)(2 pi (x + y)), and stored after a spin-up.

    The spectral solution on `solver_points` is evaluated on `points`, so a finer grid shows the same trajectory.
    """

    fields: ClassVar[tuple[str, ...]] = ("vorticity",)

    viscosity: Range
    forcing: Range
    spin_up_frames: NonNegativeInt
    solver_points: PositiveInt
    substeps: PositiveInt

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"viscosity": rng.uniform(*self.viscosity), "forcing": rng.uniform(*self.forcing)}

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, "x y"]:
        return math.sqrt(2) * 7**1.5 * gaussian_field(rng, self.solver_points, 7, 2.5)

    def start_from(self, frame: Frames) -> None:
        """A solve would spin up again."""

    def solve(self, start: Squares, parameters: Parameters) -> Trajectories:
        n, (advection, k2) = self.solver_points, _advection(start)
        line = 2 * math.pi / n * torch.arange(n).to(start)
        forcing = parameters["forcing"][:, None, None] * rfft2(
            (line[:, None] + line).sin() + (line[:, None] + line).cos()
        )
        linear = -parameters["viscosity"][:, None, None] * (2 * math.pi) ** 2 * k2
        steps = self.frame_time, self.substeps, self.spin_up_frames + self.frames
        spectra = lawson_rk4(rfft2(start), linear, lambda spectrum: advection(spectrum).add_(forcing), *steps)
        kept = torch.stack(list(islice(spectra, self.spin_up_frames, None)), 1)[:, :, None] / n**2
        half = min(n, self.points) // 2
        gap = kept.new_zeros(*kept.shape[:3], self.points - 2 * half, half)
        modes = torch.cat([kept[..., :half, :half], gap, kept[..., -half:, :half]], -2)
        return irfft2(modes, (self.points, self.points), norm="forward")


def _advection(like: Squares) -> tuple[Callable[[Spectrum], Spectrum], Float[Tensor, "x y"]]:
    """-(u . grad) w, which is the same on a square of any side, and the squared mode numbers."""
    n = like.shape[-1]
    kx, ky = fftfreq(n, 1 / n).to(like)[:, None], rfftfreq(n, 1 / n).to(like)
    k2, kept = kx**2 + ky**2, (kx.abs() < n / 3) & (ky < n / 3)
    to_velocity = torch.stack([1j * ky / k2.clamp(min=1), -1j * kx / k2.clamp(min=1)])[:, None]
    shear, strain = ((kx**2 - ky**2) * kept).to(to_velocity), (kx * ky * kept).to(to_velocity)

    def advection(spectrum: Spectrum) -> Spectrum:
        # Basdevant's form takes four transforms where the plain one takes five.
        u, v = irfft2(to_velocity * spectrum)
        return rfft2(u * v).mul_(shear).addcmul_(strain, rfft2(v.square_().sub_(u.square_())))

    return advection, k2
