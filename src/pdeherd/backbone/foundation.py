"""A frame per pass on modal tokens: one set of weights for any channels, and for one to three axes."""

import copy
import math
from functools import lru_cache
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.backbone.continuous import CHANGE_SCALE
from pdeherd.backbone.llama import Units
from pdeherd.backbone.next_frame import Frame, NextFrame
from pdeherd.backbone.prompt_scale import PromptScale
from pdeherd.settings import ModelSettings
from pdeherd.tokenizers.base import FrameTokens

AXES, CHANNEL_WAVES = 3, 4
FLAGS = 3 * AXES + 2 * CHANNEL_WAVES


@lru_cache
def _flags(tokens: FrameTokens, device: torch.device) -> Float[Tensor, "cell flag"]:
    """The axes there are, the edges that a cell touches, and its channel. Inner cells all look alike."""
    channel, *places = torch.unravel_index(torch.arange(tokens.cell_count), (tokens.channels or 1, *tokens.cells))
    edges = [[place >= 0, place == 0, place == cells - 1] for place, cells in zip(places, tokens.cells, strict=True)]
    by_axis = F.pad(torch.stack([flag for axis in edges for flag in axis], 1).float(), (0, 3 * (AXES - len(edges))))
    angles = math.pi / 2 * channel[:, None] / 2 ** torch.arange(CHANNEL_WAVES)
    return 2 * torch.cat([by_axis, angles.sin(), 1 - angles.cos()], 1).to(device)


class Foundation(NextFrame):
    mode_gain: Float[Tensor, " code"]

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context: int) -> None:
        super().__init__(settings, tokens, context)
        self.lift = nn.Linear(1 + FLAGS + (3 + 2 * AXES) * tokens.code, settings.width)
        # High modes are small, and the optimizer's noise would otherwise be as large in them as in the low ones.
        self.register_buffer("mode_gain", 2 / (1 + torch.arange(tokens.code) / 3))

    def on(self, tokens: FrameTokens) -> Self:
        other = copy.copy(self)
        other.tokens = tokens
        return other

    def scale_of(self, prompt: Float[Tensor, "row frame cell code"]) -> PromptScale:
        return PromptScale.of(prompt, self.tokens.channels or 1)

    def embed(self, units: Units, index: Int[Tensor, " new"]) -> Float[Tensor, "*lead new cell width"]:
        vectors, channels = self._vectors(units, index), self.tokens.channels or 1
        lead, by_channel = vectors[0].shape[:-1], vectors[0].unflatten(-2, (channels, -1))
        other_channels = ((by_channel.sum(-3, keepdim=True) - by_channel) / max(1, channels - 1)).flatten(-3, -2)
        flags = (4.0 * (index == 0)[:, None, None], _flags(self.tokens, units.device))
        inputs = torch.cat([*(flag.expand(*lead, -1) for flag in flags), other_channels, *vectors], -1)
        return F.linear(inputs, self.lift.weight[:, : inputs.shape[-1]], self.lift.bias)

    def _central(self, hidden: Float[Tensor, "*lead cell width"], current: Frame) -> Frame:
        return current + CHANGE_SCALE * self.mode_gain * self.head(hidden)

    def _patterns(self, hidden: Float[Tensor, "*lead cell width"]) -> Float[Tensor, "*lead cell pattern code"]:
        return self.mode_gain * self.spread(hidden)
