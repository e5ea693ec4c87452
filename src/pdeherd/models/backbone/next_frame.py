"""A whole frame per pass: its central guess, and a spread around it that is trained by the energy score."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.continuous import CHANGE_SCALE, ContinuousBackbone, zeroed
from pdeherd.models.backbone.llama import PackedRow, Trajectories, Unit, Units, row_mean
from pdeherd.nn.convolution import neighbours
from pdeherd.nn.losses import root_mean_square
from pdeherd.runtime.acceleration import autocast_to
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.training.task import Metrics

SHARED_NOISES, LOCAL_NOISES = 6, 2
ENERGY_WEIGHT, VARIANCE_WEIGHT = 0.3, 0.1
Frame = Float[Tensor, "*lead cell code"]
Patterns = Float[Tensor, "*lead cell pattern code"]
CellWeights = Float[Tensor, "*lead cell 1"]


class Spread(nn.Module):
    """Deviations from the central guess, linear in noise that is mostly shared by the cells of a frame.

    Noise enters after the Llama, so the energy score costs no second pass through it.
    """

    def __init__(self, width: int, code: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, 2 * width)
        self.patterns = nn.Linear(2 * width, (SHARED_NOISES + LOCAL_NOISES) * code)
        self.log_size = zeroed(nn.Linear(2 * width, 1))

    def forward(self, hidden: Float[Tensor, "*lead cell width"]) -> Patterns:
        features = F.silu(self.hidden(F.rms_norm(hidden, hidden.shape[-1:])))
        size = (self.log_size(features).float() - 1.5).clamp(max=3).exp()
        return (size * self.patterns(features)).unflatten(-1, (SHARED_NOISES + LOCAL_NOISES, -1))


def deviation_of(patterns: Patterns, noise: Float[Tensor, "*lead noise"]) -> Frame:
    shared = noise[..., None, :SHARED_NOISES].expand(*patterns.shape[:-2], -1)
    weights = torch.cat([shared, noise[..., SHARED_NOISES:].unflatten(-1, (-1, LOCAL_NOISES))], -1)
    return (weights[..., None] * patterns).sum(-2)


def _distance(difference: Frame) -> Float[Tensor, "*lead"]:
    return root_mean_square(difference, -2)


def _cell_weights(known: CellWeights) -> CellWeights:
    """Of mean one in each frame, so that a score is an average over the points that are not masked."""
    return known / known.mean(-2, keepdim=True).clamp(min=1e-6)


def _energy_score(miss: Frame, deviation: Frame) -> Float[Tensor, "*lead"]:
    """From one deviation and its mirror image. Two independent ones would lie sqrt(2) times its size apart."""
    return (_distance(miss - deviation) + _distance(miss + deviation)) / 2 - _distance(deviation) / math.sqrt(2)


def _variance_misfit(miss: Frame, patterns: Patterns, weights: CellWeights) -> Float[Tensor, "*lead"]:
    """Each cell's Gaussian log score above its best. The energy score alone leaves thin spots in the error bars."""
    ratio = (miss.square().mean(-1) + 1e-10) / (patterns.square().sum(-2).mean(-1) + 1e-10)
    softened = torch.log1p((ratio - ratio.log() - 1) / 20)  # one outlier must not swamp a batch
    return 10 * (softened * weights[..., 0]).mean(-1)


def _step_weights(row: PackedRow, trajectories: int, steps: int) -> Float[Tensor, "trajectory step"]:
    """A forecast inherits the error of its first step, which without an example is mostly a guess."""
    has_example = row.layout.trajectory[row.layout.content].view(trajectories, -1)[:, :1] > 0
    first, later = torch.where(has_example, 4.0, 0.1), torch.where(has_example, 1.0, 0.5)
    return torch.cat([first, later.expand(-1, steps - 1)], 1)


class NextFrame(ContinuousBackbone):
    whole_frames: ClassVar[bool] = True
    temperatures: ClassVar[tuple[float, ...]] = (0.9, 1.0, 1.1, 1.2, 1.4)

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int) -> None:
        super().__init__(settings, tokens, context_length, vectors=2 + 2 * len(tokens.cells))
        self.head = zeroed(nn.Linear(settings.width, tokens.code))
        self.spread = Spread(settings.width, tokens.code)

    def noise_per_unit(self, kind: FrameTokens) -> int:
        return SHARED_NOISES + LOCAL_NOISES * kind.cell_count

    def noise_shape(self, trajectories: int, window: int, kind: FrameTokens) -> tuple[int, ...]:
        return trajectories, window - 1, self.noise_per_unit(kind)

    def _vectors(self, units: Units, index: Int[Tensor, " new"], kind: FrameTokens) -> list[Frame]:
        """A token also carries its neighbours, so that patches overlap and derivatives need no attention."""
        current, dims = units[..., 1:, :, :], len(kind.cells)
        grid = current.unflatten(-2, (kind.channels or 1, *kind.cells))
        axes = enumerate(kind.periodic, -1 - dims)
        beside = [side.reshape(current.shape) for axis, closes in axes for side in neighbours(grid, axis, closes)]
        return [current, self.change(units, index), *beside]

    def embed(
        self, units: Units, index: Int[Tensor, " new"], context: Context
    ) -> Float[Tensor, "*lead new cell width"]:
        return self.lifted(self._vectors(units, index, context.kind), index)

    def _central(self, hidden: Float[Tensor, "*lead cell width"], current: Frame, context: Context) -> Frame:
        return current + CHANGE_SCALE * self.head(hidden)

    def _patterns(self, hidden: Float[Tensor, "*lead cell width"], context: Context) -> Patterns:
        return self.spread(hidden)

    def _size(self, tokens: Trajectories) -> Float[Tensor, "row trajectory 1"]:
        """What a trajectory's errors are relative to."""
        weighted = (
            self.tokens.fields(tokens)[..., self.tokens.miss_code :] * _cell_weights(self.tokens.known(tokens)).sqrt()
        )
        return _distance(weighted).mean(-1, keepdim=True).clamp(min=0.05)

    def _penalty(
        self, hidden: Float[Tensor, "*lead cell width"], change: Frame, context: Context
    ) -> Float[Tensor, "*lead"] | float:
        """A further error to minimise, given the true change."""
        return 0.0

    def loss(
        self, tokens: Trajectories, present: Bool[Tensor, "row trajectory"], noise: Tensor, row: PackedRow
    ) -> Metrics:
        return self._scores(tokens, present, noise, row, self.fit_context(tokens, row.kind, row))

    def _scores(
        self,
        tokens: Trajectories,
        present: Bool[Tensor, "row trajectory"],
        noise: Tensor,
        row: PackedRow,
        context: Context,
    ) -> Metrics:
        hidden = self.read(tokens, row, context).index_select(1, row.layout.content)
        hidden, context = hidden.view(*tokens.shape[:-1], -1)[:, :, :-1], context.at(slice(-1))
        fields, known = self.tokens.fields, self.tokens.known(tokens)
        miss = fields(tokens[:, :, 1:] - self._central(hidden, tokens[:, :, :-1], context))
        with autocast_to(row.dtype, hidden.device):
            patterns = fields(self._patterns(hidden, context))
        size, by_cell = self._size(tokens), _cell_weights(known[:, :, 1:].minimum(known[:, :, :-1]))
        weights, gain = present[..., None] * _step_weights(row, *miss.shape[1:3]), by_cell.sqrt()
        loss, metrics = self._penalty(hidden, tokens.diff(dim=2), context) / size, {}
        for name, numbers in self._scored_parts().items():
            own, spread = miss[..., numbers], patterns[..., numbers]
            error = _distance(gain * own) / size
            energy = _energy_score(gain * own.detach(), gain * deviation_of(spread, noise)) / size
            # Scaled to the error, so that the balance holds however far training has come.
            typical = (error.detach().mean(2) * present).sum(1) / present.sum(1)
            misfit = _variance_misfit(own.detach(), spread, by_cell) * typical[:, None, None]
            loss = loss + error + ENERGY_WEIGHT * energy + VARIANCE_WEIGHT * misfit
            metrics[name] = row_mean(error.detach(), weights)
        return {"loss": row_mean(loss, weights)} | metrics

    def _scored_parts(self) -> dict[str, slice]:
        """The numbers of a token that are scored together, by the name under which their error is logged."""
        return {"step_error": slice(None)}

    def draw(
        self,
        hidden: Float[Tensor, "row cell width"],
        frame_before: Unit,
        noise: Float[Tensor, "row noise"],
        temperature: Float[Tensor, "row 1 1"],
        context: Context,
    ) -> Unit:
        deviation = deviation_of(self._patterns(hidden, context), noise)
        drawn = self._central(hidden, frame_before, context) + temperature * deviation
        return self.tokens.with_mask_of(frame_before, drawn)
