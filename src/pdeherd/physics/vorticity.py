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
from torch.fft import fft, fftfreq, ifft, irfft, irfft2, rfft, rfftfreq
from torch.nn.functional import avg_pool2d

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
        """Undo the block means. An initial condition has no energy near the Nyquist limit, so nothing is lost."""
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
        # Dealiased advection excites no higher modes, and an initial condition has none.
        columns = math.ceil(max(n / 3, self.points / 2 + 1, 6 * self.peak_wavenumber))
        advection, k2 = _advection(start, columns)
        linear = -parameters["viscosity"][:, None, None] * k2
        steps = self.frame_time, self.substeps, self.frames
        spectra = lawson_rk4(_spectrum(start, columns), linear, advection, *steps)
        return torch.stack([avg_pool2d(irfft2(each.mT, (n, n))[:, None], n // self.points) for each in spectra], 1)


class NavierStokes(Equation):
    """The vorticity equation on the unit torus, driven by forcing (sin + cos)(2 pi (x + y)), after a spin-up.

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
        """A stored frame is no initial condition, since `solve` would repeat the spin-up."""

    def solve(self, start: Squares, parameters: Parameters) -> Trajectories:
        n, (advection, k2) = self.solver_points, _advection(start, self.solver_points)
        line = 2 * math.pi / n * torch.arange(n).to(start)
        diagonal = line[:, None] + line
        forcing = parameters["forcing"][:, None, None] * _spectrum(diagonal.sin() + diagonal.cos(), n)
        linear = -parameters["viscosity"][:, None, None] * (2 * math.pi) ** 2 * k2
        steps = self.frame_time, self.substeps, self.spin_up_frames + self.frames
        spectra = lawson_rk4(_spectrum(start, n), linear, lambda spectrum: advection(spectrum).add_(forcing), *steps)
        kept = torch.stack(list(islice(spectra, self.spin_up_frames, None)), 1)[:, :, None].mT / n**2
        half = min(n, self.points) // 2
        gap = kept.new_zeros(*kept.shape[:3], self.points - 2 * half, half)
        modes = torch.cat([kept[..., :half, :half], gap, kept[..., -half:, :half]], -2)
        return irfft2(modes, (self.points, self.points), norm="forward")


def _spectrum(squares: Float[Tensor, "... x y"], columns: int) -> Spectrum:
    """Return the spectrum as [y mode, x mode]. Only `columns` modes along y are kept, which saves transforms."""
    return fft(rfft(squares)[..., :columns].mT.contiguous())


def _advection(like: Squares, columns: int) -> tuple[Callable[[Spectrum], Spectrum], Float[Tensor, "columns x"]]:
    """Return the term -(u . grad) w, which is the same on a square of any side, and the squared mode numbers."""
    n = like.shape[-1]
    kx, ky = fftfreq(n, 1 / n).to(like), rfftfreq(n, 1 / n).to(like)[:columns, None]
    k2, kept = kx**2 + ky**2, (kx.abs() < n / 3) & (ky < n / 3)
    to_velocity = torch.stack([1j * ky / k2.clamp(min=1), -1j * kx / k2.clamp(min=1)])[:, None] / n**2
    strain, shear = ((kx * ky * kept).to(to_velocity), ((kx**2 - ky**2) * kept).to(to_velocity))
    padded, products = to_velocity.new_zeros(2, len(like), n, n // 2 + 1), like.new_empty(2, *like.shape)

    def advection(spectrum: Spectrum) -> Spectrum:
        # Basdevant's form takes four transforms where the plain one takes five.
        padded[..., :columns] = ifft(to_velocity * spectrum, norm="forward").mT
        u, v = irfft(padded, norm="forward")
        torch.mul(u, v, out=products[0])
        torch.addcmul(v.square_(), u, u, value=-1, out=products[1])
        mixed, unequal = _spectrum(products, columns)
        return mixed.mul_(shear).addcmul_(strain, unequal)

    return advection, k2
