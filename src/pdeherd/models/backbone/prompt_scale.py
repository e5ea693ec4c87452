"""Scaling a prompt by its own statistics, so that its units do not matter."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, Shaped
from torch import Tensor

RowTokens = Shaped[Tensor, "row *frames cell code"]
# Variation below this share of the mean is rounding.
ROUNDING = 1e-5


@dataclass(frozen=True)
class PromptScale:
    """Without statistics it changes nothing."""

    offset: Float[Tensor, "row cell code"] | None = None
    size: Float[Tensor, "row cell 1"] | None = None

    @classmethod
    def of(cls, prompt: Float[Tensor, "row frame cell code"], channels: int) -> "PromptScale":
        """The mean and deviation of each channel of modal tokens."""
        tokens, code = prompt.double().unflatten(2, (channels, -1)), prompt.shape[-1]
        mean = F.pad(tokens[..., :1].mean((1, 3), keepdim=True), (0, code - 1))
        deviation = (tokens - mean).square().mean((1, 3, 4), keepdim=True).sqrt()
        size = torch.maximum(deviation, ROUNDING * mean[..., :1].abs()).clamp(min=1e-36)
        return cls(*(part.expand(-1, 1, -1, tokens.shape[3], -1).flatten(1, 3).float() for part in (mean, size)))

    def _like(self, tokens: RowTokens) -> list[Tensor]:
        parts = [part for part in (self.offset, self.size) if part is not None]
        return [part.view(len(part), *[1] * (tokens.ndim - 3), *part.shape[1:]) for part in parts]

    def apply(self, tokens: RowTokens) -> RowTokens:
        return (tokens - parts[0]) / parts[1] if (parts := self._like(tokens)) else tokens

    def undo(self, tokens: RowTokens) -> RowTokens:
        return tokens * parts[1] + parts[0] if (parts := self._like(tokens)) else tokens
