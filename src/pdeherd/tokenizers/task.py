"""Stage one on a grid: fitting a tokenizer to a sample of frames."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.settings import Symmetry, TokenizerSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import random_view
from pdeherd.nn.losses import relative_l2
from pdeherd.runtime.acceleration import compiled, product_dtype, products_in
from pdeherd.tokenizers.base import GridTokenizer, Tokenizer, channel_statistics
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer
from pdeherd.training.task import Batch, Metrics, Split, Task

Sample = Float[Tensor, "frame channel *space"]
PATCHES_FOR_PCA = 1 << 16
SAMPLED_NUMBERS: dict[Split, int] = {"train": 1 << 25, "validation": 1 << 21}
LARGEST_EXACT_PCA = 1024  # numbers in a patch; the exact way is cubic in them


def sample_frames(dataset: Dataset, numbers: int, seed: int) -> Sample:
    """Random frames, about `numbers` values in all, from as many trajectories as is cheap to read."""
    rng = np.random.default_rng(seed)
    wanted = max(2, numbers // math.prod(dataset.frame_shape))
    rows = np.sort(rng.permutation(len(dataset))[: min(wanted, 4096)])
    each = math.ceil(wanted / len(rows))
    frames = [dataset[row].values[rng.permutation(dataset.frames[row])[:each]] for row in rows]
    return torch.from_numpy(np.concatenate(frames))


def _principal_components(
    patches: Float[Tensor, "patch number"], count: int
) -> tuple[Float[Tensor, " component"], Float[Tensor, "number component"]]:
    """At least the leading `count`, if there are so many, with their sums of squares."""
    if patches.shape[1] <= LARGEST_EXACT_PCA:
        energies, directions = torch.linalg.eigh(patches.T @ patches)
        return energies.flip(0), directions.flip(1)
    _, singular, directions = torch.svd_lowrank(patches, min(count + 32, *patches.shape), niter=3)
    return singular.square(), directions


def initial_tokenizer(dataset: Dataset, sample: Sample, settings: TokenizerSettings) -> ConvolutionalTokenizer:
    """A tokenizer that starts as the principal components of the patches.

    A continuous one keeps only as many as `tolerance` needs. Being a rotation, it preserves distances, so the
    backbone's loss on tokens is the error on frames.
    """
    frame, shape = FrameFormat.of(dataset), settings.shape
    mean, scale = channel_statistics(sample)

    def normalising(tokenizer: ConvolutionalTokenizer) -> ConvolutionalTokenizer:
        tokenizer.mean.copy_(mean.view_as(tokenizer.mean))
        tokenizer.scale.copy_(scale.view_as(tokenizer.scale))
        return tokenizer

    cutter = normalising(ConvolutionalTokenizer(frame, shape))
    every = max(1, len(sample) * cutter.tokens.cell_count // PATCHES_FOR_PCA)
    patches = cutter.patches(sample[::every]).flatten(0, -2).double()
    energies, directions = _principal_components(patches, settings.code_size)
    size, total = min(settings.code_size, len(energies)), patches.square().sum()
    if settings.kind == "continuous":
        size = min(size, 1 + int((total - energies.cumsum(0) > settings.tolerance**2 * total).sum()))
    tokenizer = normalising(ConvolutionalTokenizer(frame, shape.model_copy(update={"code_size": size})))
    gain = math.sqrt(size / patches.shape[1])  # latents then have unit mean square
    tokenizer.encoder.linear.weight.data.copy_(directions[:, :size].T * gain)
    tokenizer.decoder.linear.weight.data.copy_(directions[:, :size] / gain)
    return tokenizer


class TokenizerTask(Task):
    def __init__(
        self,
        tokenizer: ConvolutionalTokenizer,
        samples: dict[Split, Sample],
        settings: TokenizerSettings,
        symmetries: list[Symmetry],
        seed: int,
    ) -> None:
        super().__init__()
        self.tokenizer, self.samples, self.settings = tokenizer, samples, settings
        self.symmetries, self.seed = symmetries, seed
        self.capturable = tokenizer.quantizer is None  # reviving codes waits for the device

    def blocks(self) -> list[nn.Module]:
        return [*self.tokenizer.encoder.blocks, *self.tokenizer.decoder.blocks]

    def compile_blocks(self) -> None:
        if self.tokenizer.mean.is_cuda:  # on a CPU the whole stage is shorter than its compilation
            for block in self.blocks():
                block.forward = compiled(block.forward, self.tokenizer.mean.device)

    def batch(self, split: Split, step: int, rows: range) -> Batch:
        rng, sample = np.random.default_rng([self.seed, step]), self.samples[split]
        frames = sample[rng.integers(len(sample), size=self.settings.train.batch)[rows.start : rows.stop]]
        return {"frames": random_view(frames, frames.ndim - 2, self.symmetries, rng, self.tokenizer.frame.repeats_end)}

    def forward(self, batch: Batch) -> Metrics:
        tokenizer, device = self.tokenizer, batch["frames"].device
        patches = tokenizer.patches(batch["frames"])
        with products_in(product_dtype(self.settings.train.precision, device), device):
            latents = tokenizer.analyse(patches)
        if quantizer := tokenizer.quantizer:
            ids = quantizer.ids(latents)
            codes = quantizer.vectors(ids)
            if self.training:
                quantizer.learn(latents.detach(), ids)
            penalty = self.settings.commitment * F.mse_loss(latents, codes)
            latents = latents + (codes - latents).detach()
        else:
            size, wanted = ((cells.square().flatten(1).mean(1) + 1e-8).sqrt() for cells in (latents, patches))
            penalty = F.mse_loss(size, wanted)  # keeps the scale of the latents
        with products_in(product_dtype(self.settings.train.precision, device), device):
            restored = tokenizer.decoder(latents)
        error = relative_l2(restored, patches, floor=0.05 * math.sqrt(patches[0].numel())).mean()
        return {"loss": error + penalty, "reconstruction": error}

    def finished(self) -> Tokenizer:
        self.tokenizer.report = reconstruction_report(self.tokenizer.eval(), self.samples["validation"])
        return self.tokenizer


def reconstruction_report(tokenizer: GridTokenizer, sample: Sample) -> dict[str, float]:
    tokens = tokenizer.encode(sample)
    errors = relative_l2(tokenizer.decode(tokens).cpu(), sample)
    report = {"relative_l2": errors[sample.flatten(1).any(1)].mean().nan_to_num().item()}
    if codebook := tokenizer.tokens.codebook:
        shares = torch.bincount(tokens.flatten(), minlength=codebook) / tokens.numel()
        report["codebook_use"] = (shares > 0).float().mean().item()
        report["codebook_perplexity"] = torch.special.entr(shares).sum().exp().item()
    return report
