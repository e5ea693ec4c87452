"""The convolutional tokenizer of one grid, with a discrete or a continuous bottleneck.

Masked points are filled smoothly before the encoder, and are left out of the loss. Each cell's latent vector then
ends in a few more numbers, which describe its mask and are computed rather than learnt.
"""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.config.parts import AutoencoderSettings, ContinuousSettings, DiscreteSettings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.nn.convolution import Coder
from pdeherd.nn.losses import relative_l2
from pdeherd.nn.masks import filled
from pdeherd.nn.scaling import channel_statistics
from pdeherd.runtime.acceleration import autocast_to, matmul_dtype
from pdeherd.tokenizers.base import Frames, FrameTokens, GridTokenizer, Tokens
from pdeherd.tokenizers.fitting import Fitting
from pdeherd.tokenizers.quantizer import ResidualQuantizer
from pdeherd.tokenizers.tiling import Cells, Tiling
from pdeherd.training.task import Metrics

CELLS_PER_CPU_CALL = 1 << 13  # keeps the activations in cache
LATENT_BOUND = 4.0
PATCHES_FOR_PCA = 1 << 16
LARGEST_EXACT_PCA = 1024  # numbers in a patch; the exact way is cubic in them
MASK_COMPONENTS, MASK_GAIN = 7, 3.0


def patch_length(points: int, cells: int) -> int:
    """About points / cells: a divisor if one is near, so that the axis needs no padding."""
    longest = math.ceil(points / cells)
    return next((length for length in range(longest, longest * 2 // 3, -1) if points % length == 0), longest)


def _principal_components(
    patches: Float[Tensor, "patch number"], count: int
) -> tuple[Float[Tensor, " component"], Float[Tensor, "number component"]]:
    """At least the leading `count`, if there are so many, with their sums of squares."""
    if patches.shape[1] <= LARGEST_EXACT_PCA:
        energies, directions = torch.linalg.eigh(patches.T @ patches)
        return energies.flip(0), directions.flip(1)
    _, singular, directions = torch.svd_lowrank(patches, min(count + 32, *patches.shape), niter=3)
    return singular.square(), directions


class ConvolutionalTokenizer(GridTokenizer):
    Settings = ContinuousSettings
    shape: AutoencoderSettings
    mean: Float[Tensor, "channel *ones"]
    scale: Float[Tensor, "channel *ones"]
    mask_basis: Float[Tensor, "number component"]

    def __init__(self, frame: FrameFormat, shape: AutoencoderSettings) -> None:
        super().__init__(frame, shape)

        def divide(points: int) -> tuple[int, int]:
            return math.ceil(points / (length := patch_length(points, shape.cells))), length

        self.tiling = tiling = Tiling.of(frame, divide)
        numbers, size = len(frame.fields) * math.prod(tiling.patch), shape.code_size
        self.mask_code = mask_code = 1 + min(MASK_COMPONENTS, numbers, max(1, size // 4)) if frame.masked else 0
        self.encoder = Coder(numbers + mask_code, size, shape.width, shape.depth, tiling.periodic)
        self.decoder = Coder(size + mask_code, numbers, shape.width, shape.depth, tiling.periodic)
        self.quantizer = None
        self.tokens = FrameTokens(tiling.cells, tiling.periodic, size + mask_code, None, mask_code=mask_code)
        if isinstance(shape, DiscreteSettings):
            self.quantizer = ResidualQuantizer(size + mask_code, shape.codebook, shape.codes)
            ids, masked_id = shape.codebook + frame.masked, shape.codebook if frame.masked else None
            self.tokens = FrameTokens(tiling.cells, tiling.periodic, shape.codes, ids, masked_id=masked_id)
        self.capturable = self.quantizer is None  # reviving codes waits for the device
        self.register_buffer("mean", torch.zeros(len(frame.fields), *[1] * len(frame.grid)))
        self.register_buffer("scale", torch.ones_like(self.mean))
        if frame.masked:
            self.register_buffer("mask_basis", torch.zeros(numbers, mask_code - 1))

    @classmethod
    def untrained(cls, fitting: Fitting) -> Self:
        """It starts as the principal components of the patches.

        A continuous one keeps only as many as `tolerance` needs. Being a rotation, it preserves distances, so the
        backbone's loss on tokens is the error on frames.
        """
        settings, sample = fitting.settings, fitting.training_frames
        statistics = channel_statistics(sample)
        cutter = cls._normalising(fitting, settings.code_size, *statistics)
        every = max(1, len(sample) * cutter.tokens.cell_count // PATCHES_FOR_PCA)
        patches, known = (part.flatten(0, -2).double() for part in cutter._patches(sample[::every]))
        patches = patches * known.mean(1, keepdim=True).sqrt()
        energies, directions = _principal_components(patches, settings.code_size)
        size, total = min(settings.code_size, len(energies)), patches.square().sum()
        if not cutter.quantizer:
            size = min(size, 1 + int((total - energies.cumsum(0) > settings.tolerance**2 * total).sum()))
        tokenizer = cls._normalising(fitting, size, *statistics)
        gain, padding = math.sqrt(size / patches.shape[1]), (0, tokenizer.mask_code)  # to unit mean square
        tokenizer.encoder.linear.weight.data.copy_(F.pad(directions[:, :size].T * gain, padding))
        tokenizer.decoder.linear.weight.data.copy_(F.pad(directions[:, :size] / gain, padding))
        if count := max(0, tokenizer.mask_code - 1):
            forms = _principal_components(1 - known, count)[1][:, :count]
            tokenizer.mask_basis[:, : forms.shape[1]] = forms * MASK_GAIN / math.sqrt(len(forms))
        return tokenizer

    @classmethod
    def _normalising(cls, fitting: Fitting, code_size: int, mean: Tensor, scale: Tensor) -> Self:
        tokenizer = cls(fitting.frame, fitting.settings.shape.model_copy(update={"code_size": code_size}))
        tokenizer.mean.copy_(mean.view_as(tokenizer.mean))
        tokenizer.scale.copy_(scale.view_as(tokenizer.scale))
        return tokenizer

    def blocks(self) -> list[nn.Module]:
        return [*self.encoder.blocks, *self.decoder.blocks]

    def code_vectors(self) -> Float[Tensor, "id size"] | None:
        return F.pad(self.quantizer.book, (0, 0, 0, int(self.frame.masked))) if self.quantizer else None

    def _patches(self, frames: Float[Tensor, "frame channel *space"]) -> tuple[Cells, Cells]:
        """The normalised and filled values of each cell, and ones where they are known."""
        frames = (frames - self.mean) / self.scale
        if not self.frame.masked:
            return (patches := self.tiling.cut(frames)), patches.new_ones(()).expand_as(patches)
        return self.tiling.cut(filled(frames, self.frame.periodic)), self.tiling.cut(~frames.isnan()).float()

    def _latents(self, patches: Cells, known: Cells) -> Cells:
        if not self.frame.masked:
            return self._bounded(self.encoder(patches))
        share = known.mean(-1, keepdim=True)
        with torch.autocast(known.device.type, enabled=False):
            mask = torch.cat([(1 - known) @ self.mask_basis, 1 - share], -1)
        fields = self._bounded(self.encoder(torch.cat([patches * (share > 0), mask], -1)))
        return torch.cat([fields * (share > 0), mask], -1)

    def _bounded(self, latents: Cells) -> Cells:
        """Unbounded latents run away from the book."""
        return LATENT_BOUND * torch.tanh(latents / LATENT_BOUND) if self.quantizer else latents

    def _ids(self, latents: Cells) -> Int[Tensor, "frame *cells code"]:
        assert self.quantizer
        ids, masked_id = self.quantizer.ids(latents), self.tokens.masked_id
        return ids if masked_id is None else ids.masked_fill(latents[..., -1:] == 1, masked_id)

    def _vectors(self, tokens: Tokens) -> Cells:
        return tokens if (book := self.code_vectors()) is None else book[tokens].sum(-2)

    def loss(self, frames: Float[Tensor, "frame channel *space"], settings: Any) -> Metrics:
        (patches, known), dtype = self._patches(frames), matmul_dtype(settings.train.precision, frames.device)
        with autocast_to(dtype, frames.device):
            latents = self._latents(patches, known)
        if self.quantizer:
            ids, has_values = self._ids(latents), known.any(-1)
            codes = self._vectors(ids)
            if self.training:
                self.quantizer.learn(latents.detach()[has_values], ids[has_values])
            penalty = settings.commitment * F.mse_loss(latents * has_values[..., None], codes)
            latents = latents + (codes - latents).detach()
        else:
            parts, share = (latents[..., : self.shape.code_size], patches), known.mean(-1, keepdim=True)
            size, wanted = (((cells.square() * share).flatten(1).mean(1) + 1e-8).sqrt() for cells in parts)
            penalty = F.mse_loss(size, wanted)  # keeps the scale of the latents
        with autocast_to(dtype, frames.device):
            restored = self.decoder(latents)
        error = relative_l2(restored * known, patches * known, floor=0.05 * math.sqrt(patches[0].numel())).mean()
        return {"loss": error + penalty, "reconstruction": error}

    def _pieces(self, batch: Tensor) -> tuple[Tensor, ...]:
        cells = CELLS_PER_CPU_CALL * (16 if self.mean.is_cuda else 1)
        return batch.to(self.mean.device).split(max(1, cells // self.tokens.cell_count))

    @torch.no_grad()
    def encode(self, frames: Frames) -> Tokens:
        lead, pieces = frames.shape[: -len(self.frame.shape)], []
        for piece in self._pieces(frames.reshape(-1, *self.frame.shape)):
            patches, known = self._patches(piece)
            if not self.frame.masked and patches.isnan().any():  # a head's examples may have a mask that it never saw
                patches = self.tiling.cut(filled((piece - self.mean) / self.scale, self.frame.periodic))
            latents = self._latents(patches, known)
            pieces.append(self._ids(latents) if self.quantizer else latents)
        return torch.cat(pieces).view(*lead, self.tokens.cell_count, self.tokens.code)

    @torch.no_grad()
    def decode(self, tokens: Tokens) -> Frames:
        pieces = self._pieces(tokens.reshape(-1, *self.tokens.cells, self.tokens.code))
        frames = [self.tiling.join(self.decoder(self._vectors(piece))) * self.scale + self.mean for piece in pieces]
        return torch.cat(frames).view(*tokens.shape[:-2], *self.frame.shape)
