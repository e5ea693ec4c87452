"""A frame per pass on modal tokens: one set of weights for any channels, and for one to three axes."""

# mypy: disable-error-code=override
import math
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.continuous import CHANGE_SCALE
from pdeherd.models.backbone.llama import PackedRow, Trajectories, Unit, Units
from pdeherd.models.backbone.mode_regression import ALIGNED_FLAGS, ALIGNED_VECTORS, UNEXPLAINED, ModeRegression
from pdeherd.models.backbone.next_frame import Frame, NextFrame, Patterns, deviation_of
from pdeherd.models.backbone.prompt_scale import PromptScale
from pdeherd.nn.losses import root_mean_square
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.training.task import Metrics

IsEarlier = Bool[Tensor, "later earlier"]
AXES, CHANNEL_WAVES = 3, 4
DROPOUT_THRESHOLD = 0.85  # of a standard normal number: a fifth of the trajectories train without the regression
FLAGS = 3 * AXES + 2 * CHANNEL_WAVES


@lru_cache
def _flags(tokens: FrameTokens, device: torch.device) -> Float[Tensor, "cell flag"]:
    """Which axes exist, which edges a cell touches, and its channel. Inner cells all look alike."""
    channel, *places = tokens.places
    edges = [[place >= 0, place == 0, place == cells - 1] for place, cells in zip(places, tokens.cells, strict=True)]
    by_axis = F.pad(torch.stack([flag for axis in edges for flag in axis], 1).float(), (0, 3 * (AXES - len(edges))))
    angles = math.pi / 2 * channel[:, None] / 2 ** torch.arange(CHANNEL_WAVES)
    return 2 * torch.cat([by_axis, angles.sin(), 1 - angles.cos()], 1).to(device)


@dataclass(frozen=True)
class FoundationContext(Context):
    modes: ModeRegression


class Foundation(NextFrame):
    mode_gain: Float[Tensor, " code"]

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int) -> None:
        super().__init__(settings, tokens, context_length)
        vectors = ALIGNED_VECTORS + 3 + 2 * AXES
        self.lift = nn.Linear(1 + FLAGS + ALIGNED_FLAGS + vectors * tokens.code, settings.width)
        # High modes are small, and the optimizer's noise would otherwise be as large in them as in the low ones.
        self.register_buffer("mode_gain", 2 / (1 + torch.arange(tokens.code) / 3))

    def scale_of(self, prompt: Float[Tensor, "row frame cell code"], kind: FrameTokens) -> PromptScale:
        return PromptScale.of(prompt, kind.channels or 1)

    def _fit(self, examples: Trajectories, kind: FrameTokens, is_earlier: IsEarlier, frames: int) -> FoundationContext:
        """Fit the regressions of each trajectory, of `frames` frames, to the examples that come before it."""
        return FoundationContext(kind, ModeRegression.of(examples, kind, is_earlier, frames))

    def fit_context(self, tokens: Trajectories, kind: FrameTokens, row: PackedRow | None = None) -> Context:
        if row:
            starts = row.layout.content.view(tokens.shape[1], -1)[:, 0]
            is_earlier = (row.layout.first_visible[starts, None] <= starts) & (starts < starts[:, None])
        else:
            order = torch.arange(tokens.shape[1], device=tokens.device)
            is_earlier = order < order[:, None]
        examples = tokens if tokens.shape[2] > 1 else tokens.expand(-1, -1, 2, -1, -1)
        return self.observe(*self.indexed_units(tokens), self._fit(examples, kind, is_earlier, tokens.shape[2]))

    def condition_on(self, examples: Trajectories, kind: FrameTokens, frames: int) -> FoundationContext:
        count = examples.shape[1]
        examples = examples if count else examples.new_zeros(len(examples), 1, 2, *examples.shape[3:])
        is_earlier = torch.arange(examples.shape[1], device=examples.device)[None] < count
        return self._fit(examples, kind, is_earlier, frames).map(lambda part: part[:, 0])

    def embed(
        self, units: Units, index: Int[Tensor, " new"], context: FoundationContext
    ) -> Float[Tensor, "*lead new cell width"]:
        kind = context.kind
        (current, change, *beside), channels = self._vectors(units, index, kind), kind.channels or 1
        lead, by_channel = current.shape[:-1], current.unflatten(-2, (channels, -1))
        other_channels = ((by_channel.sum(-3, keepdim=True) - by_channel) / max(1, channels - 1)).flatten(-3, -2)
        flags = [flag.expand(*lead, -1) for flag in (4.0 * (index == 0)[:, None, None], _flags(kind, units.device))]
        aligned = context.modes.aligned.index_select(-3, index)
        earlier, *changes, marks = aligned.split([kind.code] * ALIGNED_VECTORS + [ALIGNED_FLAGS], -1)
        change, *changes = (self._paced(each, context) for each in (change, *changes))
        inputs = torch.cat([*flags, earlier, *changes, marks, other_channels, current, change, *beside], -1)
        return F.linear(inputs, self.lift.weight[:, : inputs.shape[-1]], self.lift.bias)

    def _paced(self, changes: Frame, context: FoundationContext) -> Frame:
        """Changes, in the unit that the network reads them in."""
        return changes

    def noise_shape(self, trajectories: int, window: int, kind: FrameTokens) -> tuple[int, ...]:
        return trajectories, window, self.noise_per_unit(kind)

    def loss(
        self, tokens: Trajectories, present: Bool[Tensor, "row trajectory"], noise: Tensor, row: PackedRow
    ) -> Metrics:
        context = self.fit_context(tokens, row.kind, row)
        assert isinstance(context, FoundationContext)
        # No regression fits noisy data exactly, so the network must stay able to do without one.
        modes = context.modes.only_for(noise[:, :, 0, 0] < DROPOUT_THRESHOLD)
        return self._scores(tokens, present, noise[:, :, 1:], row, replace(context, modes=modes))

    def _change(self, hidden: Float[Tensor, "*lead cell width"], context: FoundationContext) -> Frame:
        return CHANGE_SCALE * self.mode_gain * self.head(hidden)

    def _central(self, hidden: Float[Tensor, "*lead cell width"], current: Frame, context: FoundationContext) -> Frame:
        return context.modes.step(current, self._change(hidden, context), context.kind)

    def _patterns(self, hidden: Float[Tensor, "*lead cell width"], context: FoundationContext) -> Patterns:
        return self.mode_gain * self.spread(hidden)

    def draw(
        self,
        hidden: Float[Tensor, "row cell width"],
        frame_before: Unit,
        noise: Float[Tensor, "row noise"],
        temperature: Float[Tensor, "row 1 1"],
        context: FoundationContext,
    ) -> Unit:
        """In the modes that follow the regression, a sample deviates by no more than the regression can be wrong."""
        change, deviation = self._change(hidden, context), deviation_of(self._patterns(hidden, context), noise)
        both = frame_before[:, None].expand(-1, 2, -1, -1), torch.stack([change, change + deviation], 1)
        central, strayed = context.modes.step(*both, context.kind).unbind(1)
        held = deviation - (strayed - central)
        kept = (UNEXPLAINED**0.5 * root_mean_square(central, 1) / root_mean_square(held, 1)).clamp(max=1)
        return central + temperature * (deviation - (1 - kept[:, None, None]) * held)
