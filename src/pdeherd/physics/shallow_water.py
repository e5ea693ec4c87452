"""Shallow water on the rotating Earth, in spherical harmonics. Lengths are in Earth radii, and times in hours."""

import math
from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Complex, Float
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from pdeherd.data.dataset import Trajectory
from pdeherd.data.readers.mesh_layouts import SHALLOW_WATER_GAINS, sphere_points
from pdeherd.physics.equation import Environment, MeshEquation, Range
from pdeherd.physics.spectral import lawson_rk4

METRE, SECOND = 1 / 6.37122e6, 1 / 3600
ROTATION, GRAVITY, DEPTH = 7.292e-5 / SECOND, 9.80616 * METRE / SECOND**2, 1e4 * METRE
Grid = Float[Tensor, "*lead longitude latitude"]
Harmonics = Complex[Tensor, "*lead order degree"]


class Sphere:
    """Spherical harmonic transforms on a Gauss grid, truncated so that quadratic terms do not alias."""

    def __init__(self, latitudes: int) -> None:
        from scipy.special import sph_legendre_p_all

        sines, weights = np.polynomial.legendre.leggauss(latitudes)
        self.count, self.longitudes = 2 * latitudes // 3, 2 * latitudes
        self.latitude = torch.tensor(np.arcsin(sines), dtype=torch.float32)
        tables = sph_legendre_p_all(self.count - 1, self.count - 1, np.arccos(sines), diff_n=1)[:, :, : self.count]
        values, slopes = math.sqrt(2 * math.pi) * torch.tensor(tables, dtype=torch.float32).transpose(1, 2)
        self.values, self.northwards, self.weights = values, -slopes, torch.tensor(weights, dtype=torch.float32)
        self.eastwards = 1j * torch.arange(self.count)[:, None] / self.latitude.cos()
        self.laplacian = -torch.arange(self.count) * torch.arange(1.0, self.count + 1)

    @staticmethod
    def _legendre(spectrum: Tensor, table: Float[Tensor, "order inner outer"]) -> Tensor:
        pairs = torch.einsum("...mip,mio->...mop", torch.view_as_real(spectrum), table)
        return torch.view_as_complex(pairs.contiguous())

    def _zonal_fft(self, field: Grid) -> Complex[Tensor, "*lead order latitude"]:
        return torch.fft.rfft(field, dim=-2, norm="forward")[..., : self.count, :] * self.weights

    def _zonal_ifft(self, waves: Complex[Tensor, "*lead order latitude"]) -> Grid:
        return torch.fft.irfft(waves, self.longitudes, dim=-2, norm="forward")

    def harmonics(self, field: Grid) -> Harmonics:
        return self._legendre(self._zonal_fft(field), self.values.mT)

    def grid(self, harmonics: Harmonics) -> Grid:
        return self._zonal_ifft(self._legendre(harmonics, self.values))

    def velocity(self, vorticity_and_divergence: Harmonics) -> Grid:
        potentials = vorticity_and_divergence / self.laplacian.clamp(max=-1)
        east = self.eastwards * self._legendre(potentials, self.values)
        north = self._legendre(potentials, self.northwards)
        return self._zonal_ifft(torch.stack([east[1] - north[0], east[0] + north[1]]))

    def curl_and_divergence(self, vectors: Grid) -> Harmonics:
        waves = self._zonal_fft(vectors)
        east, north = self._legendre(self.eastwards * waves, self.values.mT), self._legendre(waves, self.northwards.mT)
        return torch.stack([east[1] + north[0], east[0] - north[1]])


sphere = lru_cache(2)(Sphere)


class ShallowWater(MeshEquation):
    """A jet in each hemisphere, in balance, which a bump in the height makes unstable."""

    fields: ClassVar[tuple[str, ...]] = tuple(SHALLOW_WATER_GAINS)

    latitudes: PositiveInt
    frames: PositiveInt
    frame_time: PositiveFloat
    spin_up_frames: tuple[NonNegativeInt, NonNegativeInt]
    substeps: PositiveInt
    jet_speed: Range
    bump_height: NonNegativeFloat
    hyperviscosity: NonNegativeFloat

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"hyperviscosity": self.hyperviscosity}

    def solve_case(self, rng: np.random.Generator, environment: Environment) -> Trajectory:
        on = sphere(self.latitudes)
        latitude, longitude = on.latitude, torch.arange(on.longitudes)[:, None] * 2 * math.pi / on.longitudes

        def tendency(state: Harmonics) -> Harmonics:
            velocity, (vorticity, height) = on.velocity(state[:2]), on.grid(state[::2])
            carried = torch.stack([vorticity + 2 * ROTATION * latitude.sin(), height + DEPTH])
            curl, divergence = on.curl_and_divergence(velocity[:, None] * carried)
            energy = on.harmonics(velocity.square().sum(0) / 2) + GRAVITY * state[2]
            return torch.stack([-divergence[0], curl[0] - on.laplacian * energy, -divergence[1]])

        south, north = math.pi / 7, math.pi / 2 - math.pi / 7
        inside = ((latitude.abs() - south) * (latitude.abs() - north)).clamp(max=-1e-6)
        jet = rng.uniform(*self.jet_speed) * METRE / SECOND * (1 / inside + 4 / (north - south) ** 2).exp()
        flow = on.curl_and_divergence(torch.stack([jet, 0 * jet])[:, None].expand(-1, on.longitudes, -1))
        state = torch.cat([flow, on.harmonics(0 * longitude * latitude)[None]])  # vorticity, divergence and height
        bump = (-((3 * (longitude - math.pi)) ** 2) - (15 * (latitude.abs() - math.pi / 4)) ** 2).exp() * latitude.cos()
        balanced = tendency(state)[1] / (GRAVITY * on.laplacian.clamp(max=-1))
        state[2] = balanced + on.harmonics(self.bump_height * METRE * bump)
        skipped = int(rng.integers(self.spin_up_frames[0], self.spin_up_frames[1] + 1))
        damping = -self.hyperviscosity * on.laplacian**2
        states = list(lawson_rk4(state, damping, tendency, self.frame_time, self.substeps, skipped + self.frames))
        gains = torch.tensor([*SHALLOW_WATER_GAINS.values()])[:, None]
        values = on.grid(torch.stack(states[skipped:])[:, [2, 0]]).flatten(2) * gains
        return Trajectory(values.numpy(), points=sphere_points(longitude[:, 0].numpy(), np.pi / 2 - latitude.numpy()))
