"""A limit on the energy at small scales, which is where an explicit integrator becomes unstable."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.operator.grid import Fields, Modes, SpectralGrid
from pdeherd.models.operator.measured import Measured

MARGIN = 4.0  # times the most energy that an octave has had
HARMLESS = 1e-4  # of all the energy, which any octave may hold
LARGE_SCALES = 0.5  # the share of the energy below the first octave that is limited


class Envelope(Measured):
    """Large scales are free, so a system that really grows or coarsens still does, and takes the limit with it."""

    highest: Float[Tensor, "channel octave"] | None  # the energy that the training frames reach
    is_limited: Tensor | None  # of each octave
    octaves: Float[Tensor, "octave mode"]

    def __init__(self, grid: SpectralGrid) -> None:
        super().__init__("highest", "is_limited")
        self.grid = grid
        self.register_buffer("octaves", grid.octaves(), persistent=False)

    def _energy(self, modes: Modes) -> Float[Tensor, "row channel octave"]:
        return torch.view_as_real(modes).square().sum(-1) @ self.octaves.T

    def start_from(self, frames: Fields) -> None:
        energy = self._energy(self.grid.modes(frames))
        typical = energy.mean((0, 1))
        self.highest, self.is_limited = energy.amax(0), typical.cumsum(0) - typical > LARGE_SCALES * typical.sum()

    def limiter(self, start: Modes) -> Callable[[Modes], Modes]:
        """For a rollout from this start, which may itself be rougher or larger than any training frame."""
        if self.highest is None or self.is_limited is None:
            return lambda modes: modes
        highest, is_limited = self.highest.maximum(self._energy(start)), self.is_limited
        large = (self.highest * ~is_limited).sum().clamp(min=1e-30)

        def limited(modes: Modes) -> Modes:
            energy = self._energy(modes)
            growth = ((energy * ~is_limited).sum((1, 2), keepdim=True) / large).clamp(min=1)
            allowed = MARGIN * growth * (highest + HARMLESS * highest.sum(2, keepdim=True))
            allowed = allowed.clamp(min=1e-30)
            cut = (1 - (allowed / energy.maximum(allowed)).sqrt()) * is_limited
            return modes * (1 - cut @ self.octaves)

        return limited
