"""Smooth functions of the wavenumber, of which the operator's Fourier multipliers are weighted sums."""

from itertools import combinations, combinations_with_replacement

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn

from pdeherd.models.operator.grid import SpectralGrid

Basis = Float[Tensor, "function mode"]
KNOTS = 8
SMOOTH_RADIAL = 3  # the leading radial functions of a filter, which are powers; the others are hats
LEVELS_OFF = 4.0  # typical wavenumbers, beyond which a filter's derivative levels off, and L lets no mode grow
FASTEST_GROWTH = 2.0  # of a mode under L, in typical changes a frame
BLUR = 1.0  # points


class Bases(nn.Module):
    """Wavenumbers are counted in the data's typical one, so that the same weights suit any resolution."""

    radial: Basis
    angular: Complex[Tensor, "function mode"]
    even: Basis
    odd: Basis
    dispersion: Basis
    hyperviscosity: Float[Tensor, " mode"]
    ceiling: Float[Tensor, " mode"]  # of the real part of L
    blur: Float[Tensor, " mode"]

    def __init__(self, grid: SpectralGrid, energy: Float[Tensor, " mode"], typical: float, highest: float) -> None:
        """`energy` is the share of each mode in the data, which hold nothing above the `highest` wavenumber."""
        super().__init__()
        radians = grid.wavenumbers()
        k, size = radians / typical, radians.norm(dim=0) / typical
        signed = k * (radians.abs() < torch.pi - 1e-5)  # Nyquist's mode has no direction
        one, safe, axes = torch.ones_like(size), size.clamp(min=1e-6), range(len(k))
        place = (2 * size).log1p() / torch.tensor(2 * highest / typical).log1p() * (KNOTS - 1)
        hats = (1 - (place.clamp(max=KNOTS - 1) - torch.arange(KNOTS)[:, None]).abs()).clamp(min=0)
        squares = [k[a] ** 2 if a == b else signed[a] * signed[b] for a, b in combinations_with_replacement(axes, 2)]
        quadrupoles = [k[a] ** 2 - k[a + 1] ** 2 for a in axes[:-1]]
        quadrupoles += [2 * signed[a] * signed[b] for a, b in combinations(axes, 2)]
        inverse, derivative = (0.5 / safe).clamp(max=8) * (size > 0), size / (1 + (size / LEVELS_OFF) ** 4) ** 0.25
        one_way = hats[:, None] * signed / safe
        growth = FASTEST_GROWTH * (1 - (size / LEVELS_OFF) ** 2).clamp(min=0)

        def unit(power: int) -> Tensor:
            """A derivative of this order, times this factor, is as large as the fields."""
            return (energy @ size ** (2 * power)).clamp(min=1e-4**power).rsqrt()

        buffers = {
            "radial": torch.stack([one, derivative, inverse, *(0.3 * hats)]),
            "angular": torch.stack([one + 0j, *(1j * signed / safe), *(each / safe**2 + 0j for each in quadrupoles)]),
            "even": torch.stack([0.3 * one, *(0.7 * unit(2) * each for each in squares), *(0.1 * hats)]),
            "odd": torch.cat([unit(1) * signed, unit(3) * signed * size**2, 0.05 * one_way.flatten(0, 1)]),
            "dispersion": torch.stack(
                [2 * unit(1) * size, 0.3 * one, *(0.1 * each / safe for each in squares), *(0.1 * hats)]
            ),
            "hyperviscosity": 0.1 * unit(4) * size**4,
            "ceiling": growth - ((size * typical / highest) ** 2 - 1).clamp(min=0),
            "blur": (1 + (BLUR * size * typical) ** 2 / 4) ** -4,
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def filters(self, weights: Float[Tensor, "*lead angular radial"]) -> Complex[Tensor, "*lead mode"]:
        return ((weights @ self.radial) * self.angular).sum(-2)
