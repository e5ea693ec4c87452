"""The next frame, and beside it what an operator will miss of that frame."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.llama import Units
from pdeherd.models.backbone.next_frame import Frame, NextFrame, Patterns, Spread
from pdeherd.tokenizers.base import FrameTokens


class NextFrameAndMiss(NextFrame):
    """The two parts of a token have errors of very different sizes, so each has its own scores and its own spread."""

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int) -> None:
        super().__init__(settings, tokens, context_length)
        self.spread = Spread(settings.width, tokens.code - tokens.miss_code)
        self.miss_spread = Spread(settings.width, tokens.miss_code)
        # The share of a miss that recurs in the next step. At zero, a new model leaves the operator as it is.
        self.persistence = nn.Parameter(torch.zeros(tokens.miss_code))

    def embed(
        self, units: Units, index: Int[Tensor, " new"], context: Context
    ) -> Float[Tensor, "*lead new cell width"]:
        """A head shows it frames alone, whose misses count as zero."""
        return super().embed(F.pad(units, (self.tokens.code - units.shape[-1], 0)), index, context)

    def _scored_parts(self) -> dict[str, slice]:
        return {"step_error": slice(self.tokens.miss_code, None), "miss_error": slice(self.tokens.miss_code)}

    def _central(self, hidden: Float[Tensor, "*lead cell width"], current: Frame, context: Context) -> Frame:
        kept = F.pad(self.persistence, (0, self.tokens.code - self.tokens.miss_code), value=1)
        return super()._central(hidden, kept * current, context)

    def _patterns(self, hidden: Float[Tensor, "*lead cell width"], context: Context) -> Patterns:
        return torch.cat([self.miss_spread(hidden), self.spread(hidden)], -1)
