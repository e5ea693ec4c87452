"""A wide family of 1D equations for pretraining, with reactions, forcing, variable speed, boundaries and noise.

As in `assorted`, the domain has length one and a frame takes unit time.
"""

import math

import numpy as np
import torch
from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor
from torch.fft import irfft, rfft

from pdeherd.physics.assorted import any_start
from pdeherd.physics.equation import Environment, Equation, Frames, Parameters, Range, Trajectories, log_uniform
from pdeherd.physics.spectral import Spectrum, lawson_rk4, wavenumbers

# The probability that an environment has each term: if periodic, and with Dirichlet or Neumann boundaries.
PROBABILITIES = {
    "speed": (0.35, 0.0),
    "steepening": (0.55, 0.3),
    "diffusivity": (0.55, 1.0),
    "dispersivity": (0.3, 0.0),
    "reaction": (0.25, 0.25),
    "forcing": (0.2, 0.2),
    "noise": (0.12, 0.12),
}
VARIABLE_SPEED_PROBABILITY, CUBIC_FLUX_PROBABILITY = 0.35, 0.15
# Relative to the steepening. One of the two must keep a front several grid points wide.
LEAST_DIFFUSIVITY, LEAST_DISPERSIVITY = 1.5e-3, 4e-5
WAVES = 4  # in the medium and in the forcing


class Varied(Equation):
    """u_t + (c(x) u + a u^2 / 2 + b u^3 / 3)_x + dispersivity u_xxx = diffusivity u_xx + r(u) + f(x), r a cubic.

    With `walls`, both ends are Dirichlet or Neumann, and the solution is half of an odd or an even periodic one.
    """

    speed: Range
    steepening: Range
    diffusivity: Range
    dispersivity: Range
    reaction: Range
    forcing: Range
    noise: Range
    slowing: Range  # of all terms together, in half of the environments
    walls: bool
    substeps: PositiveInt

    @property
    def periodic(self) -> bool:  # type: ignore[override]
        return not self.walls

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        size = {name: log_uniform(rng, getattr(self, name)) for name in PROBABILITIES}
        has = {name: rng.random() < chances[self.walls] for name, chances in PROBABILITIES.items()}
        parity = rng.choice([-1, 1]) * self.walls
        has["steepening"] &= parity < 1
        has["diffusivity"] |= not (has["speed"] or has["dispersivity"]) or has["reaction"]
        own = {name: size[name] * has[name] for name in PROBABILITIES}
        if has["dispersivity"]:
            own["dispersivity"] = max(own["dispersivity"], LEAST_DISPERSIVITY * own["steepening"])
        else:
            own["diffusivity"] = max(own["diffusivity"], LEAST_DIFFUSIVITY * own["steepening"])
        waves = rng.standard_normal((2, 2, WAVES)) / np.arange(1, WAVES + 1) / 2
        is_cubic = rng.random() < CUBIC_FLUX_PROBABILITY and not self.walls
        # Allen and Cahn's, Nagumo's, and a cubic loss. All keep u bounded.
        reaction = [(1, 0, -1), (-0.3, 1.3 * (parity > -1), -1), (0, 0, -1)][rng.integers(3)]
        terms = {
            "speed": own["speed"] * rng.choice([-1, 1]),
            "medium": own["speed"] * waves[0] / 2 * (rng.random() < VARIABLE_SPEED_PROBABILITY),
            "flux": own["steepening"] * np.array([not is_cubic, is_cubic]) * rng.choice([-1, 1], p=[0.3, 0.7]),
            "diffusivity": own["diffusivity"],
            "dispersivity": own["dispersivity"] * rng.choice([-1, 1], p=[0.2, 0.8]),
            "reaction": own["reaction"] * np.array(reaction),
            "forcing": own["forcing"] * waves[1] * np.array([[parity > -1], [parity < 1]]),
        }
        slowing = log_uniform(rng, self.slowing) if rng.random() < 0.5 else 1.0
        return {name: slowing * term for name, term in terms.items()} | {"noise": own["noise"], "parity": parity}

    def draw_start(self, rng: np.random.Generator) -> Float[np.ndarray, "1+frames points"]:
        """Draw the initial condition, followed by the noise of each frame."""
        return np.vstack([any_start(rng, self.points), rng.standard_normal((self.frames, self.points))])

    def start_from(self, frame: Frames) -> None:
        """A stored frame is no initial condition, since it may be noisy."""

    def _mirrored(self, u: Float[Tensor, "trajectory x"], parity: Tensor) -> Float[Tensor, "trajectory 2x"]:
        """Extend to an odd or an even periodic function. The boundaries lie half a cell outside the end points."""
        x = (torch.arange(self.points).to(u) + 0.5) / self.points
        u = torch.where(parity < 0, u * torch.tanh(4 * torch.sin(math.pi * x)), u)
        return torch.cat([u, parity * u.flip(-1)], -1)

    def solve(self, start: Float[Tensor, "trajectory 1+frames points"], parameters: Parameters) -> Trajectories:
        own = {name: values.unsqueeze(-1) for name, values in parameters.items()}
        u, length = (self._mirrored(start[:, 0], own["parity"]), 2) if self.walls else (start[:, 0], 1)
        points, k = u.shape[-1], wavenumbers(u, length)
        angles = k[1 : WAVES + 1, None] * (torch.arange(points).to(u) + 0.5) / self.points
        waves = torch.cat([angles.cos(), angles.sin()])
        medium, forcing = (parameters[name].flatten(1) @ waves for name in ("medium", "forcing"))
        a, b = (own["flux"] / torch.tensor([[2], [3]]).to(u)).unbind(1)
        first, second, third = own["reaction"].unbind(1)
        is_kept = k <= k[-1] * 2 / 3
        slope = -1j * k * is_kept

        def nonlinear(spectrum: Spectrum) -> Spectrum:
            u = irfft(spectrum, points)
            flux = torch.addcmul(medium, torch.addcmul(a, b, u), u).mul_(u)
            source = torch.addcmul(forcing, torch.addcmul(second, third, u).mul_(u), u)
            return rfft(source).mul_(is_kept).addcmul_(rfft(flux), slope)

        # Hyperviscosity absorbs the energy that reaches the highest modes, which would otherwise cause ripples.
        damping = 3 * (k / k[-1] / 0.6) ** 12 * 100 * (own["flux"].abs().sum(1) + medium.abs().amax(1, keepdim=True))
        frequency = own["dispersivity"] * k**3 - own["speed"] * k
        linear = 1j * frequency + first - own["diffusivity"] * k**2 - damping
        spectra = lawson_rk4(rfft(u), linear, nonlinear, self.frame_time, self.substeps, self.frames)
        frames = irfft(torch.stack(list(spectra), 1), points)[..., : self.points]
        return (frames + own["noise"][..., None] * start[:, 1:])[:, :, None]
