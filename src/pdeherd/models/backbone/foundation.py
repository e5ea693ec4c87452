"""A frame per pass on modal tokens: one set of weights for any channels, and for one to three axes."""

import copy
import math
from functools import lru_cache
from typing import Any, Self

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.continuous import CHANGE_SCALE
from pdeherd.models.backbone.llama import Row, Trajectories, Unit, Units
from pdeherd.models.backbone.next_frame import Frame, NextFrame
from pdeherd.models.backbone.precedent import ALIGNED_FLAGS, ALIGNED_VECTORS, UNEXPLAINED, ByRow, Precedent
from pdeherd.models.backbone.prompt_scale import PromptScale
from pdeherd.nn.losses import root_mean_square
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.training.task import Metrics

AXES, CHANNEL_WAVES = 3, 4
UNAIDED_BEYOND = 0.85  # of a standard normal number: a fifth of the trajectories learn without the fitted law
FLAGS = 3 * AXES + 2 * CHANNEL_WAVES


@lru_cache
def _flags(tokens: FrameTokens, device: torch.device) -> Float[Tensor, "cell flag"]:
    """The axes there are, the edges that a cell touches, and its channel. Inner cells all look alike."""
    channel, *places = tokens.places
    edges = [[place >= 0, place == 0, place == cells - 1] for place, cells in zip(places, tokens.cells, strict=True)]
    by_axis = F.pad(torch.stack([flag for axis in edges for flag in axis], 1).float(), (0, 3 * (AXES - len(edges))))
    angles = math.pi / 2 * channel[:, None] / 2 ** torch.arange(CHANNEL_WAVES)
    return 2 * torch.cat([by_axis, angles.sin(), 1 - angles.cos()], 1).to(device)


class Foundation(NextFrame):
    mode_gain: Float[Tensor, " code"]
    precedent: Precedent

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context: int) -> None:
        super().__init__(settings, tokens, context)
        vectors = ALIGNED_VECTORS + 3 + 2 * AXES
        self.lift = nn.Linear(1 + FLAGS + ALIGNED_FLAGS + vectors * tokens.code, settings.width)
        # High modes are small, and the optimizer's noise would otherwise be as large in them as in the low ones.
        self.register_buffer("mode_gain", 2 / (1 + torch.arange(tokens.code) / 3))

    def _with(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def on(self, tokens: FrameTokens) -> Self:
        return self._with(tokens=tokens)

    def scale_of(self, prompt: Float[Tensor, "row frame cell code"]) -> PromptScale:
        return PromptScale.of(prompt, self.tokens.channels or 1)

    def _told(self, examples: Trajectories, is_earlier: Bool[Tensor, "later earlier"], frames: int) -> dict[str, ByRow]:
        """What trajectories of `frames` frames get from the examples before each, as attributes."""
        return {"precedent": Precedent.of(examples, self.tokens, is_earlier, frames)}

    def after(self, examples: Trajectories, frames: int) -> Self:
        count = examples.shape[1]
        examples = examples if count else examples.new_zeros(len(examples), 1, 2, *examples.shape[3:])
        is_earlier = torch.arange(examples.shape[1], device=examples.device)[None] < count
        told = self._told(examples, is_earlier, frames)
        return self._with(**{name: record.map(lambda part: part[:, 0]) for name, record in told.items()})

    def follow(self, other: Self, draws: int) -> None:
        self.precedent.follow(other.precedent, draws)

    def embed_trajectories(self, tokens: Trajectories) -> Float[Tensor, "row token width"]:
        """Unless it was told of their sequences, they form one."""
        if hasattr(self, "precedent"):
            return super().embed_trajectories(tokens)
        order = torch.arange(tokens.shape[1], device=tokens.device)
        shown = tokens if tokens.shape[2] > 1 else tokens.expand(-1, -1, 2, -1, -1)
        return self._with(**self._told(shown, order < order[:, None], tokens.shape[2])).embed_trajectories(tokens)

    def embed(self, units: Units, index: Int[Tensor, " new"]) -> Float[Tensor, "*lead new cell width"]:
        vectors, channels = self._vectors(units, index), self.tokens.channels or 1
        lead, by_channel = vectors[0].shape[:-1], vectors[0].unflatten(-2, (channels, -1))
        other_channels = ((by_channel.sum(-3, keepdim=True) - by_channel) / max(1, channels - 1)).flatten(-3, -2)
        flags = [
            flag.expand(*lead, -1) for flag in (4.0 * (index == 0)[:, None, None], _flags(self.tokens, units.device))
        ]
        aligned, code = self.precedent.aligned.index_select(-3, index), self.tokens.code
        earlier, *changes, marks = aligned.split([code] * ALIGNED_VECTORS + [ALIGNED_FLAGS], -1)
        vectors[1] = self._paced(vectors[1])
        inputs = torch.cat([*flags, earlier, *map(self._paced, changes), marks, other_channels, *vectors], -1)
        return F.linear(inputs, self.lift.weight[:, : inputs.shape[-1]], self.lift.bias)

    def _paced(self, changes: Frame) -> Frame:
        return changes

    def noise_shape(self, trajectories: int, window: int) -> tuple[int, ...]:
        return trajectories, window, self.noise_per_unit

    def within(self, tokens: Trajectories, row: Row) -> Self:
        """The same weights, for packed rows in which each trajectory follows the earlier ones of its sequence."""
        starts = row.layout.content.view(tokens.shape[1], -1)[:, 0]
        is_earlier = (row.layout.first_visible[starts, None] <= starts) & (starts < starts[:, None])
        return self._with(**self._told(tokens, is_earlier, tokens.shape[2]))

    def loss(self, tokens: Trajectories, present: Bool[Tensor, "row trajectory"], noise: Tensor, row: Row) -> Metrics:
        reader = self.within(tokens, row)
        # Noisy data fit no law exactly, so the network must stay able to do without one.
        reader.precedent = reader.precedent.with_law_only_for(noise[:, :, 0, 0] < UNAIDED_BEYOND)
        return NextFrame.loss(reader, tokens, present, noise[:, :, 1:], row)

    def _change(self, hidden: Float[Tensor, "*lead cell width"]) -> Frame:
        return CHANGE_SCALE * self.mode_gain * self.head(hidden)

    def _central(self, hidden: Float[Tensor, "*lead cell width"], current: Frame) -> Frame:
        return self.precedent.step(current, self._change(hidden), self.tokens)

    def _patterns(self, hidden: Float[Tensor, "*lead cell width"]) -> Float[Tensor, "*lead cell pattern code"]:
        return self.mode_gain * self.spread(hidden)

    def draw(
        self,
        hidden: Float[Tensor, "row cell width"],
        frame_before: Unit,
        noise: Float[Tensor, "row noise"],
        temperature: Float[Tensor, "row 1 1"],
    ) -> Unit:
        """In the modes that follow the fitted law, a sample strays no further than that law can be wrong."""
        change, deviation = self._change(hidden), self._deviation(hidden, noise)
        both = frame_before[:, None].expand(-1, 2, -1, -1), torch.stack([change, change + deviation], 1)
        central, strayed = self.precedent.step(*both, self.tokens).unbind(1)
        held = deviation - (strayed - central)
        kept = (UNEXPLAINED**0.5 * root_mean_square(central, 1) / root_mean_square(held, 1)).clamp(max=1)
        return central + temperature * (deviation - (1 - kept[:, None, None]) * held)
