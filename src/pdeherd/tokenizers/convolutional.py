"""The convolutional tokenizer of one grid, with a discrete or a continuous bottleneck."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from pdeherd.config.settings import TokenizerShape
from pdeherd.data.frame_format import FrameFormat
from pdeherd.tokenizers.base import Frames, FrameTokens, GridTokenizer, Tokens
from pdeherd.tokenizers.convolution import Cells, Coder, cropped, extended, from_patches, to_patches
from pdeherd.tokenizers.quantizer import ResidualQuantizer

CELLS_PER_CPU_CALL = 1 << 13  # keeps the activations in cache
LATENT_BOUND = 4.0


def patch_length(points: int, cells: int) -> int:
    """About points / cells: a divisor if one is near, so that the axis needs no padding."""
    longest = math.ceil(points / cells)
    return next((length for length in range(longest, longest * 2 // 3, -1) if points % length == 0), longest)


class ConvolutionalTokenizer(GridTokenizer):
    mean: Float[Tensor, "channel *ones"]
    scale: Float[Tensor, "channel *ones"]

    def __init__(self, frame: FrameFormat, shape: TokenizerShape) -> None:
        super().__init__(frame, shape)
        self.grid = tuple(points - all(frame.repeats_end) for points in frame.grid)
        self.patch = tuple(patch_length(points, shape.cells) for points in self.grid)
        cells = tuple(math.ceil(points / length) for points, length in zip(self.grid, self.patch, strict=True))
        self.padding = [-points % length for points, length in zip(self.grid, self.patch, strict=True)]
        periodic, discrete = all(frame.periodic) and not any(self.padding), shape.kind == "discrete"
        numbers = len(frame.fields) * math.prod(self.patch)
        self.encoder = Coder(numbers, shape.code_size, shape.width, shape.depth, len(cells), periodic)
        self.decoder = Coder(shape.code_size, numbers, shape.width, shape.depth, len(cells), periodic)
        self.quantizer = ResidualQuantizer(shape.code_size, shape.codebook, shape.codes) if discrete else None
        code, codebook = (shape.codes, shape.codebook) if discrete else (shape.code_size, None)
        self.tokens = FrameTokens(cells, periodic, code, codebook)
        self.register_buffer("mean", torch.zeros(len(frame.fields), *[1] * len(cells)))
        self.register_buffer("scale", torch.ones_like(self.mean))

    def patches(self, frames: Float[Tensor, "frame channel *space"]) -> Cells:
        """Normalised, and cut into one patch per cell."""
        frames = (cropped(frames, self.grid) - self.mean) / self.scale
        return to_patches(extended(frames, self.padding), self.tokens.cells)

    def analyse(self, patches: Cells) -> Cells:
        latents = self.encoder(patches)
        # Unbounded latents run away from the book.
        return LATENT_BOUND * torch.tanh(latents / LATENT_BOUND) if self.quantizer else latents

    def _pieces(self, batch: Tensor) -> tuple[Tensor, ...]:
        cells = CELLS_PER_CPU_CALL * (16 if self.mean.is_cuda else 1)
        return batch.to(self.mean.device).split(max(1, cells // self.tokens.cell_count))

    @torch.no_grad()
    def encode(self, frames: Frames) -> Tokens:
        lead, pieces = frames.shape[: -len(self.frame.shape)], []
        for piece in self._pieces(frames.reshape(-1, *self.frame.shape)):
            latents = self.analyse(self.patches(piece))
            pieces.append(self.quantizer.ids(latents) if self.quantizer else latents)
        return torch.cat(pieces).view(*lead, self.tokens.cell_count, self.tokens.code)

    @torch.no_grad()
    def decode(self, tokens: Tokens) -> Frames:
        pieces = []
        for piece in self._pieces(tokens.reshape(-1, *self.tokens.cells, self.tokens.code)):
            padded = from_patches(self.decoder(self.quantizer.vectors(piece) if self.quantizer else piece), self.patch)
            frames = cropped(padded, self.grid) * self.scale + self.mean
            pieces.append(F.pad(frames, (0, 1) * len(self.grid), "circular") if all(self.frame.repeats_end) else frames)
        return torch.cat(pieces).view(*tokens.shape[:-2], *self.frame.shape)
