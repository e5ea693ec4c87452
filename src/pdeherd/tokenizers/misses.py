"""Tokens that hold a frame, and what an operator missed of it."""

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.tokenizers.base import Frames, Tokens
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer


class MissCoder:
    """A miss is projected on the tokenizer's linear basis of patches. Its numbers lead each cell's token."""

    def __init__(self, tokenizer: ConvolutionalTokenizer, size: list[float]) -> None:
        """`size` is that of a typical miss in each channel."""
        self.tokenizer, self.tokens = tokenizer, tokenizer.tokens.with_misses()
        self.size = torch.tensor(size).view_as(tokenizer.scale).to(tokenizer.scale)
        self.basis = tokenizer.decoder.linear.weight.detach()[:, : self.tokens.miss_code].T
        self.projection = torch.linalg.pinv(self.basis.cpu().double()).to(self.basis)

    def encode(self, frames: Frames, misses: Frames) -> Tokens:
        """A miss counts as zero where it is NaN."""
        of_frames = self.tokenizer.encode(frames)
        scaled = misses.reshape(-1, *self.tokenizer.frame.shape).to(self.size).nan_to_num() / self.size
        of_misses = self.tokenizer.tiling.cut(scaled) @ self.projection
        return torch.cat([of_misses.view(*of_frames.shape[:-1], self.tokens.miss_code), of_frames], -1)

    def frames(self, tokens: Tokens) -> Frames:
        return self.tokenizer.decode(tokens[..., self.tokens.miss_code :])

    def misses(self, tokens: Float[Tensor, "row cell code"]) -> Frames:
        patches = tokens[..., : self.tokens.miss_code] @ self.basis
        return self.tokenizer.tiling.join(patches.unflatten(1, self.tokens.cells)) * self.size
