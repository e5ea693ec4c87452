"""A frozen backbone with LoRA, which sums up example trajectories in its output at a [DYN] token."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from jaxtyping import Float, Shaped
from torch import Tensor, nn

from pdeherd.data.observation import Observation
from pdeherd.models.backbone.llama import Backbone, PackedRow, Trajectories
from pdeherd.tokenizers.base import FrameTokens, GridTokenizer, Tokenizer
from pdeherd.tokenizers.points import PointTokenizer


def example_tokens(
    tokenizer: Tokenizer, observation: Observation
) -> tuple[FrameTokens, Shaped[Tensor, "time cell code"]]:
    if isinstance(tokenizer, PointTokenizer):
        tokenizer.frame.require(tuple(observation.values.shape[1:]), "The example")
        return tokenizer.tokens, tokenizer.encode(*observation.flat())
    assert isinstance(tokenizer, GridTokenizer)
    frames = observation.on_grid()
    tokenizer = tokenizer.with_shape(tuple(frames.shape[1:]), "The example")
    return tokenizer.tokens, tokenizer.encode(frames)


class ContextEncoder(nn.Module):
    def __init__(self, backbone: Backbone, tokenizer: Tokenizer, examples: int, frames: int) -> None:
        """It reads the first `frames` of `examples` trajectories."""
        super().__init__()
        self.backbone, self.tokenizer = backbone.requires_grad_(False), tokenizer.requires_grad_(False)
        self.examples, self.frames = examples, frames
        self.dynamics_token = nn.Parameter(0.5 * torch.randn(backbone.settings.width))
        self._row = lru_cache(8)(self._lay_out)

    def _lay_out(self, kind: FrameTokens, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> PackedRow:
        rows, examples, frames = shape[:3]
        return self.backbone.packed_row(((frames,) * examples,), 0, rows, dtype, kind=kind)

    def forward(self, tokens: Trajectories, kind: FrameTokens, dtype: torch.dtype) -> Float[Tensor, "row width"]:
        backbone, row = self.backbone, self._row(kind, tokens.shape, dtype, tokens.device)
        scaled = backbone.scale_of(tokens.flatten(1, 2), kind).apply(tokens)
        content = backbone.embed_trajectories(scaled, backbone.fit_context(scaled, kind))
        hidden = backbone.with_markers(content, row.layout.source[:-1])
        hidden = torch.cat([hidden, self.dynamics_token.expand(len(hidden), 1, -1)], 1)  # in the place of eos
        summary = backbone.run_layers(hidden, row)[:, -1]
        return F.rms_norm(summary, summary.shape[-1:])
