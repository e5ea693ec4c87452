"""A foundation model that weighs, cell by cell, its own guess against those of local regressions on its examples."""

# mypy: disable-error-code=override
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.context import Batched
from pdeherd.models.backbone.continuous import CHANGE_SCALE, zeroed
from pdeherd.models.backbone.foundation import Foundation, FoundationContext, IsEarlier
from pdeherd.models.backbone.llama import Trajectories, Units
from pdeherd.models.backbone.local_regressions import PERIODIC_FORMS, WALL_FORMS, LocalRegressions, mirrored, unmirrored
from pdeherd.models.backbone.next_frame import Frame, Patterns
from pdeherd.nn.losses import root_mean_square
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.tokenizers.modal import from_standard, standard_grid, to_standard

ByRegression = Float[Tensor, "*lead channel form x"]
REGRESSIONS = len(PERIODIC_FORMS) + 2 * len(WALL_FORMS)
GUESS_WEIGHT = 0.5
USUAL_PACE, PACES = 0.2, (1e-4, 1.0)  # a step's change over the field's deviation
LARGEST_INPUT = 3.0  # in paces, so that a wrong proposal cannot swamp a token's other inputs


@dataclass(frozen=True)
class Proposals(Batched):
    """The change that each regression proposes for each observed frame, and the usual size of a change."""

    changes: Float[Tensor, "*lead time cell form code"]
    pace: Float[Tensor, "*lead time 1 1"]
    own_pace: Float[Tensor, "*lead time 1 1"]  # the mean square of the frame's own last change


@dataclass(frozen=True)
class GatedContext(FoundationContext):
    periodic: LocalRegressions
    walls: LocalRegressions  # for Dirichlet and for Neumann ends
    observed: Proposals | None = None

    @property
    def proposals(self) -> Proposals:
        assert self.observed, "the context has observed no frame"
        return self.observed

    def observing(self, proposals: Proposals) -> Self:
        return type(self)(self.kind, self.modes, self.periodic, self.walls, proposals)

    def at(self, time: int | slice) -> Self:
        own = self.proposals
        paces = own.pace[..., time, :, :], own.own_pace[..., time, :, :]
        return self.observing(Proposals(own.changes[..., time, :, :, :], *paces))


def _lines(tokens: Frame, kind: FrameTokens) -> Float[Tensor, "*lead channel x"]:
    """With more axes than one, the regressions see only the mean profile along the last."""
    frames = to_standard(tokens, kind)
    return frames.view(*tokens.shape[:-2], kind.channels or 1, -1, frames.shape[-1]).mean(-2)


def _tokens(periodic: ByRegression, walls: ByRegression, kind: FrameTokens) -> Float[Tensor, "*lead cell form code"]:
    grid, by_form = standard_grid(kind), torch.cat([periodic, unmirrored(walls)], -2).transpose(-3, -2)
    frames = by_form[(..., *[None] * (len(grid) - 1), slice(None))].expand(*by_form.shape[:-1], *grid)
    return from_standard(frames.contiguous(), kind).transpose(-3, -2)


def _mean_square(vectors: Float[Tensor, "*lead code"]) -> Float[Tensor, "*lead 1"]:
    return vectors.square().mean(-1, keepdim=True)


def _level(mean_square: Tensor) -> Tensor:
    return (mean_square + 1e-10).log() / 4 + 1


def _bounded(vectors: Float[Tensor, "*lead code"]) -> Float[Tensor, "*lead code"]:
    return vectors * (1 + _mean_square(vectors) / LARGEST_INPUT**2).rsqrt()


class GatedFoundation(Foundation):
    """The pace is the usual size of a step's change. Changes are divided by it, so short steps cost no accuracy."""

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int) -> None:
        super().__init__(settings, tokens, context_length)
        self.lift_laws = nn.Linear(2 + REGRESSIONS * (3 + tokens.code), settings.width, bias=False)
        self.guess = zeroed(nn.Linear(settings.width, tokens.code))
        self.gates = zeroed(nn.Linear(settings.width, REGRESSIONS + 2))

    def _fit(self, examples: Trajectories, kind: FrameTokens, is_earlier: IsEarlier, frames: int) -> GatedContext:
        lines, modes = _lines(examples, kind), super()._fit(examples, kind, is_earlier, frames).modes
        periodic = LocalRegressions.of(lines, is_earlier, frames, PERIODIC_FORMS)
        return GatedContext(kind, modes, periodic, LocalRegressions.of(mirrored(lines), is_earlier, frames, WALL_FORMS))

    def observe(self, units: Units, index: Int[Tensor, " new"], context: GatedContext) -> GatedContext:
        own = _mean_square(CHANGE_SCALE * self.change(units, index)).mean(-2, keepdim=True)
        theirs = context.periodic.pace.mean(-1)[..., None, None, None]
        known = (own > 0).float() + (theirs > 0)
        pace = torch.where(known > 0, (own + theirs) / known.clamp(min=1), USUAL_PACE**2).sqrt().clamp(*PACES)
        lines = _lines(units[..., 1:, :, :], context.kind)
        changes = context.periodic.changes(lines, index), context.walls.changes(mirrored(lines), index)
        return context.observing(Proposals(_tokens(*changes, context.kind), pace, own))

    def embed(
        self, units: Units, index: Int[Tensor, " new"], context: GatedContext
    ) -> Float[Tensor, "*lead new cell width"]:
        pace, own = context.proposals.pace, context.proposals.own_pace
        theirs = context.periodic.pace.mean(-1)[..., None, None, None].expand_as(own)
        proposals = context.proposals.changes / pace[..., None]
        left, misses = _tokens(context.periodic.misfits(), context.walls.misfits(), context.kind)[..., None, :, :, 0]
        levels = [_level(part) for part in (own, theirs, left, misses / pace**2, _mean_square(proposals)[..., 0])]
        inputs = [*(level.expand(*proposals.shape[:-2], -1) for level in levels), _bounded(proposals).flatten(-2)]
        return super().embed(units, index, context) + self.lift_laws(torch.cat(inputs, -1))

    def _paced(self, changes: Frame, context: GatedContext) -> Frame:
        return _bounded(changes * (CHANGE_SCALE / context.proposals.pace))

    def _guess(self, hidden: Float[Tensor, "*lead cell width"], context: GatedContext) -> Frame:
        return context.proposals.pace * self.mode_gain * self.guess(hidden)

    def _change(self, hidden: Float[Tensor, "*lead cell width"], context: GatedContext) -> Frame:
        gates = self.gates(F.rms_norm(hidden, hidden.shape[-1:]))
        proposals = torch.cat([context.proposals.changes, self._guess(hidden, context)[..., None, :]], -2)
        correction = context.proposals.pace * 2 * gates[..., :1].sigmoid() * self.mode_gain * self.head(hidden)
        return (gates[..., 1:, None].softmax(-2) * proposals).sum(-2) + correction

    def _penalty(
        self, hidden: Float[Tensor, "*lead cell width"], change: Frame, context: GatedContext
    ) -> Float[Tensor, "*lead"]:
        """The guess is also scored alone. Otherwise it would learn nothing while a regression is better."""
        return GUESS_WEIGHT * root_mean_square(change - self._guess(hidden, context), -2)

    def _patterns(self, hidden: Float[Tensor, "*lead cell width"], context: GatedContext) -> Patterns:
        return context.proposals.pace[..., None] * super()._patterns(hidden, context)

    def _size(self, tokens: Trajectories) -> Float[Tensor, "row trajectory 1"]:
        """Slow systems are forecast over more steps, so their errors count for more."""
        pace = tokens.diff(dim=2).square().mean((2, 3, 4)).sqrt()[..., None]
        return super()._size(tokens) * (pace / CHANGE_SCALE).clamp(0.02, 1).sqrt()
