"""Forcing that the trajectories of a system share, which a forecast copies from its examples."""

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.operator.grid import Fields, SpectralGrid
from pdeherd.models.operator.measured import Measured

FEWEST_SYSTEMS = 8
LEAST_COHERENCE, SIGNIFICANCE = 0.1, 4.0  # the latter in standard errors
ROUNDING, OWN_ERROR = 1e-5, 1e-2  # of the forcing: smaller misses in and beside its modes say nothing of the code
LEAST_SHARE = 1e-4  # of the change, for a band to count


class SharedSources(Measured):
    """It is in use only if two trajectories of a training system change alike, beyond what their states explain."""

    forced: Float[Tensor, " mode"] | None  # one for the modes that the forcing reaches, and zero for the others
    strength: Float[Tensor, ""] | None  # its root mean square in one frame

    def __init__(self, grid: SpectralGrid) -> None:
        super().__init__("forced", "strength")
        self.grid = grid

    def __bool__(self) -> bool:
        return self.forced is not None

    def start_from(self, starts: Float[Tensor, "system trajectory 2 channel *space"]) -> None:
        """From the first two frames of a few trajectories of each system. It judges each octave of wavenumbers."""
        if len(starts) < FEWEST_SYSTEMS:
            return
        octaves = self.grid.octaves()
        modes = self.grid.modes((starts - starts.nanmean((0, 1))).nan_to_num())  # what all systems share is learnt
        states, changes = modes[:, :, 0], modes[:, :, 1] - modes[:, :, 0]

        def energy(runs: Tensor) -> Float[Tensor, "system octave"]:
            return runs.abs().square().sum((1, 2)) @ octaves.T + 1e-30

        def coherence(runs: Tensor) -> Float[Tensor, "system octave"]:
            """A system counts for little where it has little energy, since that may all be the mean of the others."""
            own = energy(runs)
            return (energy(runs.sum(1, keepdim=True)) - own) / (runs.shape[1] - 1) / own.maximum(own.mean(0))

        excess, shares = coherence(changes) - coherence(states), energy(changes).sum(0) / energy(changes).sum()
        least = (SIGNIFICANCE * excess.std(0) / len(excess) ** 0.5).clamp(min=LEAST_COHERENCE)
        if (is_forced := (excess.mean(0) > least) & (shares > LEAST_SHARE)).any():
            # Few systems may leave an octave in doubt. Copying where there is no forcing costs little.
            is_forced = is_forced.flip(0).cummax(0).values.flip(0)
            self.forced = 1 - (~is_forced).float() @ octaves
            change = starts.diff(dim=2).square().nanmean()
            self.strength = (change * (is_forced * shares) @ excess.mean(0).clamp(min=0)).sqrt()

    def within(self, misses: Fields) -> Fields:
        """The part of them that the forcing can account for."""
        assert self.forced is not None
        return self.grid.fields(self.forced * self.grid.modes(misses))

    def by_smoothness(self, misses: Float[Tensor, "row trial time *frame"]) -> Float[Tensor, "row trial group number"]:
        """Consecutive misses, split by the degree of their polynomials in time. The last group is the unforced rest.

        Forcing that is smooth in time leaves the high degrees small, and there a wrong code shows.
        """
        assert self.strength is not None
        count, forced = misses.shape[2], self.within(misses)
        polynomials = torch.linalg.qr(torch.linspace(-1, 1, count).double()[:, None] ** torch.arange(count)).Q
        rest = (misses - forced).flatten(3).square().sum(2, keepdim=True).sqrt()
        groups = torch.cat([polynomials.T.to(forced) @ forced.flatten(3), rest], 2)
        size = self.strength * misses[0, 0].numel() ** 0.5
        floors = size * forced.new_tensor([*[ROUNDING] * count, OWN_ERROR])
        return torch.cat([groups, floors[:, None].expand(*groups.shape[:2], -1, 1)], 3)
