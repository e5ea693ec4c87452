"""A foundation model that weighs, cell by cell, its own guess against those of laws fitted to its examples."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.continuous import CHANGE_SCALE, zeroed
from pdeherd.models.backbone.foundation import Foundation
from pdeherd.models.backbone.laws import RING_FORMS, WALL_FORMS, Laws, mirrored, unmirrored
from pdeherd.models.backbone.llama import Trajectories, Units
from pdeherd.models.backbone.next_frame import Frame, Patterns
from pdeherd.models.backbone.precedent import ByRow
from pdeherd.nn.losses import root_mean_square
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.tokenizers.modal import from_standard, standard_grid, to_standard

ByLaw = Float[Tensor, "*lead channel law x"]
LAWS = len(RING_FORMS) + 2 * len(WALL_FORMS)
GUESS_WEIGHT = 0.5
USUAL_PACE, PACES = 0.2, (1e-4, 1.0)  # a step's change over the field's deviation
LOUDEST = 3.0  # in paces. A wrong proposal may not drown a token's other inputs


@dataclass(frozen=True)
class Reading(ByRow):
    """What the output at a frame needs of the input at that frame."""

    proposals: Float[Tensor, "*lead cell law code"]
    pace: Float[Tensor, "*lead 1 1"]


def _mean_square(vectors: Float[Tensor, "*lead code"]) -> Float[Tensor, "*lead 1"]:
    return vectors.square().mean(-1, keepdim=True)


def _level(mean_square: Tensor) -> Tensor:
    return (mean_square + 1e-10).log() / 4 + 1


def _bounded(vectors: Float[Tensor, "*lead code"]) -> Float[Tensor, "*lead code"]:
    return vectors * (1 + _mean_square(vectors) / LOUDEST**2).rsqrt()


class Guided(Foundation):
    """Changes are read and written in units of their usual size, the pace, so a short time step costs no accuracy."""

    on_ring: Laws
    at_walls: Laws
    reading: Reading

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context: int) -> None:
        super().__init__(settings, tokens, context)
        self.lift_laws = nn.Linear(2 + LAWS * (3 + tokens.code), settings.width, bias=False)
        self.guess = zeroed(nn.Linear(settings.width, tokens.code))
        self.gates = zeroed(nn.Linear(settings.width, LAWS + 2))

    def _lines(self, tokens: Frame) -> Float[Tensor, "*lead channel x"]:
        """With more axes than one, the laws see only the mean profile along the last."""
        frames = to_standard(tokens, self.tokens)
        return frames.view(*tokens.shape[:-2], self.tokens.channels or 1, -1, frames.shape[-1]).mean(-2)

    def _tokens(self, on_ring: ByLaw, at_walls: ByLaw) -> Float[Tensor, "*lead cell law code"]:
        grid, by_law = standard_grid(self.tokens), torch.cat([on_ring, unmirrored(at_walls)], -2).transpose(-3, -2)
        frames = by_law[(..., *[None] * (len(grid) - 1), slice(None))].expand(*by_law.shape[:-1], *grid)
        return from_standard(frames.contiguous(), self.tokens).transpose(-3, -2)

    def _told(self, examples: Trajectories, is_earlier: Bool[Tensor, "later earlier"], frames: int) -> dict[str, ByRow]:
        lines = self._lines(examples)
        return super()._told(examples, is_earlier, frames) | {
            "on_ring": Laws.of(lines, is_earlier, frames, RING_FORMS),
            "at_walls": Laws.of(mirrored(lines), is_earlier, frames, WALL_FORMS),
        }

    def follow(self, other: Self, draws: int) -> None:
        super().follow(other, draws)
        self.on_ring.follow(other.on_ring, draws)
        self.at_walls.follow(other.at_walls, draws)
        self.reading = other.reading.map(lambda part: part[:, -1:].repeat_interleave(draws, 0))

    def embed(self, units: Units, index: Int[Tensor, " new"]) -> Float[Tensor, "*lead new cell width"]:
        own = _mean_square(CHANGE_SCALE * self.change(units, index)).mean(-2, keepdim=True)
        theirs = self.on_ring.pace.mean(-1)[..., None, None, None].expand_as(own)
        known = (own > 0).float() + (theirs > 0)
        pace = torch.where(known > 0, (own + theirs) / known.clamp(min=1), USUAL_PACE**2).sqrt().clamp(*PACES)
        lines = self._lines(units[..., 1:, :, :])
        changes = self.on_ring.changes(lines, index), self.at_walls.changes(mirrored(lines), index)
        self.reading = Reading(self._tokens(*changes), pace)

        proposals = self.reading.proposals / pace[..., None]
        left, misses = self._tokens(self.on_ring.misfits(), self.at_walls.misfits())[..., None, :, :, 0]
        levels = [_level(part) for part in (own, theirs, left, misses / pace**2, _mean_square(proposals)[..., 0])]
        inputs = [*(level.expand(*proposals.shape[:-2], -1) for level in levels), _bounded(proposals).flatten(-2)]
        return super().embed(units, index) + self.lift_laws(torch.cat(inputs, -1))

    def _paced(self, changes: Frame) -> Frame:
        return _bounded(changes * (CHANGE_SCALE / self.reading.pace))

    def _at(self, hidden: Float[Tensor, "*lead cell width"]) -> Reading:
        """Decoding draws from the frame read last, and training from each trajectory's leading frames."""
        return self.reading.map(lambda part: part[:, -1] if hidden.ndim == 3 else part[:, :, : hidden.shape[2]])

    def _guess(self, hidden: Float[Tensor, "*lead cell width"]) -> Frame:
        return self._at(hidden).pace * self.mode_gain * self.guess(hidden)

    def _change(self, hidden: Float[Tensor, "*lead cell width"]) -> Frame:
        reading, gates = self._at(hidden), self.gates(F.rms_norm(hidden, hidden.shape[-1:]))
        proposals = torch.cat([reading.proposals, self._guess(hidden)[..., None, :]], -2)
        correction = reading.pace * 2 * gates[..., :1].sigmoid() * self.mode_gain * self.head(hidden)
        return (gates[..., 1:, None].softmax(-2) * proposals).sum(-2) + correction

    def _penalty(self, hidden: Float[Tensor, "*lead cell width"], change: Frame) -> Float[Tensor, "*lead"]:
        """The guess is also scored alone. Otherwise it would learn nothing while a law is better, and so never win."""
        return GUESS_WEIGHT * root_mean_square(change - self._guess(hidden), -2)

    def _patterns(self, hidden: Float[Tensor, "*lead cell width"]) -> Patterns:
        return self._at(hidden).pace[..., None] * super()._patterns(hidden)

    def _size(self, tokens: Trajectories) -> Float[Tensor, "row trajectory 1"]:
        """Slow systems are forecast over more steps, so their errors count for more."""
        pace = tokens.diff(dim=2).square().mean((2, 3, 4)).sqrt()[..., None]
        return super()._size(tokens) * (pace / CHANGE_SCALE).clamp(0.02, 1).sqrt()
