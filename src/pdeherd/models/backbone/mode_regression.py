"""Per-mode least squares (DMD in Fourier space), and the previous example as an input.

Where the examples obey a linear equation with constant coefficients, Fourier mode k steps as u_k <- (1 + a_k) u_k,
and a_k is fitted to them by least squares. The previous example at the same time and place shares any forcing with
the query, so its tokens are kept too. Attention then has to learn neither.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from pdeherd.models.backbone.context import Batched
from pdeherd.tokenizers.base import FrameTokens, Tokens
from pdeherd.tokenizers.modal import from_standard, to_standard

# Shares of the power. A mode's fit is trusted if it leaves less unexplained, and if the mode is not weaker.
UNEXPLAINED, WEAKEST = 1e-5, 1e-6
EMPTY = 1e-4  # of a frame's power
ALIGNED_VECTORS, ALIGNED_FLAGS = 3, 2
CHANGE_GAIN, BEND_GAIN = 3.0, 10.0  # bring changes and their changes nearer to the size of the frames


def _axes(kind: FrameTokens) -> tuple[int, ...]:
    return tuple(range(-len(kind.cells), 0))


def _trust(left: Tensor, power: Tensor, total: Tensor, overall: Tensor) -> Tensor:
    """From 0 to 1. `left` is the power that the fit leaves of a mode, and `overall` its share over all modes."""
    is_excited = 1 / (1 + (WEAKEST * total / power + 1e-12 / power) ** 2)
    return is_excited / (1 + ((left / power + overall) / UNEXPLAINED) ** 2)


def _fit_of_mean(
    means: Float[Tensor, "row earlier time *rest"],
    pool: Float[Tensor, "trajectory earlier"],
    total: Tensor,
    overall: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The trust in a straight line from the mean to its change, and that line's slope and intercept."""
    before, change = means[:, :, :-1], means.diff(dim=2)
    moments = torch.stack([torch.ones_like(before), before, change, before * before, before * change, change * change])
    count, x, y, xx, xy, yy = torch.einsum("te,pre...->prt...", pool, moments.sum(3))
    count = count.clamp(min=1)
    spread, shared = (xx - x * x / count).clamp(min=1e-30), xy - x * y / count
    slope = shared / spread
    held = _trust(yy - y * y / count - slope * shared, spread, total, overall) * (count > 2)
    return held, slope, (y - slope * x) / count


def last_of(is_earlier: Bool[Tensor, "trajectory earlier"]) -> Bool[Tensor, "trajectory earlier"]:
    return is_earlier & (is_earlier.cumsum(1) == is_earlier.sum(1, keepdim=True))


@dataclass(frozen=True)
class ModeRegression(Batched):
    aligned: Float[Tensor, "*lead time cell feature"]  # the previous example, its changes, and two flags
    trust: Float[Tensor, "*lead channel_modes"]
    factor: Float[Tensor, "*lead channel_modes 2"]  # complex: a mode's change in a step, over the mode
    source: Float[Tensor, "*lead channel_modes"]  # what is added to the mean in a step

    @classmethod
    def of(
        cls,
        tokens: Float[Tensor, "row earlier time cell code"],
        kind: FrameTokens,
        is_earlier: Bool[Tensor, "trajectory earlier"],
        frames: int,
    ) -> "ModeRegression":
        """For trajectories of `frames` frames, each of which follows some of those in `tokens`."""
        axes, pool = _axes(kind), is_earlier.double()
        spectra = torch.fft.rfftn(to_standard(tokens, kind), dim=axes).to(torch.complex128)
        before, after = spectra[:, :, :-1], spectra[:, :, 1:]
        products = torch.stack([before.conj() * before, after.conj() * after, before.conj() * after])
        power, later, cross = torch.einsum("te,pre...->prt...", pool, torch.view_as_real(products).sum(3))
        power, later = power[..., 0] + 1e-30, later[..., 0]
        left, total = later - cross.square().sum(-1) / power, power.sum(axes, keepdim=True)
        # The mean is left out: with the prompt's offset removed, even a linear equation has an intercept in it.
        overall = left.flatten(axes[0])[..., 1:].sum(-1).view(total.shape) / total
        # Two frames fit any factor, and so prove nothing.
        trust = _trust(left, power, total, overall) * (tokens.shape[2] > 2)
        factor = trust[..., None] * torch.stack([cross[..., 0] / power - 1, cross[..., 1] / power], -1)
        mean: Any = (..., *[slice(1)] * len(axes))
        held, slope, intercept = _fit_of_mean(spectra[mean].real, pool, total, overall)
        source = torch.zeros_like(trust)
        source[mean], trust[mean] = held * intercept, torch.lerp(trust[mean], torch.ones_like(held), held)
        factor[..., 0][mean] = torch.lerp(factor[..., 0][mean], slope, held)

        is_last = last_of(is_earlier)
        previous = torch.einsum("te,re...->rt...", is_last.to(tokens), tokens)
        has_example = is_last.any(1).to(tokens)[:, None, None, None]
        has_example = has_example.expand(len(tokens), -1, tokens.shape[2] - 1, kind.cell_count, 1)
        explained = ((trust * power).flatten(2).sum(2) / power.flatten(2).sum(2)).to(tokens)
        changes = CHANGE_GAIN * previous.diff(dim=2), BEND_GAIN * previous.diff(2, dim=2)
        parts = previous[:, :, :-1], *changes, has_example, explained[..., None, None, None] * has_example
        aligned = torch.cat([F.pad(part, (0, 0, 0, 0, 0, frames - part.shape[2])) for part in parts], -1)
        return cls(aligned, trust.float(), factor.float(), source.float())

    def only_for(self, kept: Bool[Tensor, "row trajectory"]) -> "ModeRegression":
        """The other trajectories keep the previous example as an input, and lose the fit."""

        def masked(part: Tensor) -> Tensor:
            return part * kept.view(*kept.shape, *[1] * (part.ndim - 2))

        aligned = torch.cat([self.aligned[..., :-1], masked(self.aligned[..., -1:])], -1)
        return ModeRegression(aligned, masked(self.trust), masked(self.factor), masked(self.source))

    def step(self, current: Tokens, change: Tokens, kind: FrameTokens) -> Tokens:
        """The next frame: by the regression in the modes that are trusted, and by `change` in the others."""
        axes, frames = _axes(kind), to_standard(torch.stack([current, change]), kind)
        now, changed = torch.fft.rfftn(frames, dim=axes)
        trust, factor, source = self.trust, torch.view_as_complex(self.factor), self.source
        if now.ndim > trust.ndim:  # several times at once
            trust, factor, source = (part.unsqueeze(axes[0] - 2) for part in (trust, factor, source))
        # A linear equation excites no mode that is not there, so neither may the network.
        power = torch.view_as_real(now).square().sum(-1)
        is_empty = 1 / (1 + power / (EMPTY * power.sum(axes, keepdim=True) + 1e-12))
        trust = trust + (1 - trust) * trust.amax(axes, keepdim=True) * is_empty
        mended = torch.fft.irfftn(factor * now + source - trust * changed, frames.shape[axes[0] :], dim=axes)
        return current + change + from_standard(mended, kind)
