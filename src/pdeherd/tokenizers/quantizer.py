"""Residual codes from one shared book, which vector-quantize-pytorch moves by exponential averages."""

import torch
import torch.distributed as dist
from jaxtyping import Float, Int
from torch import Tensor, nn


class ResidualQuantizer(nn.Module):
    """Lookup and learning are separate calls, so training and evaluation quantize alike."""

    def __init__(self, size: int, codebook: int, codes: int) -> None:
        from vector_quantize_pytorch import VectorQuantize

        super().__init__()
        self.codes = codes
        self.averages = VectorQuantize(
            size,
            codebook,
            decay=0.95,
            dead_code_threshold_ratio=0.03,
            reset_cluster_size_ratio=0.3,  # well above the threshold, or a revived code dies at the next step
            sync_codebook=False,  # every rank learns from the whole batch
            rotation_trick=False,
        )

    @property
    def book(self) -> Float[Tensor, "code size"]:
        return self.averages.codebook

    @torch.no_grad()
    def ids(self, latents: Float[Tensor, "*lead size"]) -> Int[Tensor, "*lead codes"]:
        residual, book, chosen = latents.flatten(0, -2), self.book, []
        for _ in range(self.codes):
            chosen.append(torch.addmm(book.square().sum(-1), residual, book.T, alpha=-2).min(-1).indices)
            residual = residual - book[chosen[-1]]
        return torch.stack(chosen, -1).view(*latents.shape[:-1], self.codes)

    @torch.no_grad()
    def learn(self, latents: Float[Tensor, "*lead size"], ids: Int[Tensor, "*lead codes"]) -> None:
        """One update of the book from the residuals of all levels on all ranks."""
        picked = self.book[ids]
        residuals = latents[..., None, :] - (picked.cumsum(-2) - picked)
        self.averages(_from_all_ranks(residuals.flatten(0, -2))[None])


def _from_all_ranks(vectors: Float[Tensor, "own size"]) -> Float[Tensor, "all size"]:
    if not dist.is_initialized():
        return vectors
    counts = torch.zeros(dist.get_world_size(), dtype=torch.long, device=vectors.device)
    counts[dist.get_rank()] = len(vectors)
    dist.all_reduce(counts)
    gathered = vectors.new_zeros(int(counts.sum()), vectors.shape[1])
    gathered.split(counts.tolist())[dist.get_rank()].copy_(vectors)
    dist.all_reduce(gathered)
    return gathered
