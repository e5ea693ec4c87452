"""Adam in the eigenbasis of the gradients' covariance, for a few thousand weights that act together.

This is the rule of "SOAP: Improving and Stabilizing Shampoo using Adam", with the whole covariance in place of its
Kronecker factors.
"""

from collections.abc import Mapping
from functools import cache

import torch
import torch.distributed as dist
from jaxtyping import Float
from torch import Tensor

Flat = Float[Tensor, " number"]
LARGEST = 2560  # weights in one covariance: a step takes their square in time, and a new basis their cube
FIRST_DECAY, SECOND_DECAY, COVARIANCE_DECAY = 0.9, 0.97, 0.997
SHORTEST_INTERVAL, LONGEST_INTERVAL, INTERVAL_SHARE = 25, 400, 0.15  # steps between two bases, and their share of all
SHRINKAGE = 1e-4  # towards the diagonal, which orders the directions that no gradient has taken yet


@cache
def _renewals() -> list[int]:
    steps = [SHORTEST_INTERVAL]
    while (interval := max(SHORTEST_INTERVAL, int(INTERVAL_SHARE * steps[-1]))) < LONGEST_INTERVAL:
        steps.append(steps[-1] + interval)
    return steps


def is_renewal(step: int) -> bool:
    """The covariance changes fast at first, and then ever more slowly."""
    return step in (early := _renewals()) or (step > early[-1] and (step - early[-1]) % LONGEST_INTERVAL == 0)


class Soap:
    """Its state is whole on every rank, and is changed in place, as a CUDA graph needs."""

    def __init__(self, size: int, device: torch.device, saved: Mapping[str, Tensor]) -> None:
        fresh = {"first": torch.zeros(size), "second": torch.zeros(size)}
        fresh |= {"covariance": torch.zeros(size, size), "basis": torch.eye(size)}
        self.state = {name: saved.get(name, start).to(device) for name, start in fresh.items()}

    def direction(self, gradient: Flat, count: Float[Tensor, ""]) -> Flat:
        """`count` steps came before this one."""
        first, second, covariance, basis = self.state.values()
        covariance.addr_(gradient, gradient, beta=COVARIANCE_DECAY)
        rotated = basis @ gradient
        mean = first.lerp_(rotated, 1 - FIRST_DECAY) / (1 - FIRST_DECAY ** (count + 1))
        square = second.lerp_(rotated.square(), 1 - SECOND_DECAY) / (1 - SECOND_DECAY ** (count + 1))
        return (mean / (square.sqrt() + 1e-8)) @ basis

    def renew_basis(self) -> None:
        first, second, covariance, basis = self.state.values()
        shrunk = covariance.nan_to_num(0, 0, 0)  # a run that has diverged is stopped by the loop, with a message
        shrunk.diagonal().mul_(1 + SHRINKAGE).add_(1e-12 * shrunk.diagonal().max())
        renewed = torch.linalg.eigh(shrunk).eigenvectors.T.contiguous()
        if dist.is_initialized():  # eigenvectors are not unique, and all ranks must take the same steps
            dist.broadcast(renewed, 0)
        change = renewed @ basis.T
        first.copy_(change @ first)
        second.copy_(change.square_() @ second)
        basis.copy_(renewed)
