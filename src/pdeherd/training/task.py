"""What the training loop needs from a stage."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from jaxtyping import Float
from torch import Tensor, nn

Split = Literal["train", "validation"]
SPLITS: tuple[Split, ...] = ("train", "validation")
# Tensors have one row per sample. Any other value must be hashable, and selects a static shape.
Batch = dict[str, Any]
Metrics = dict[str, Float[Tensor, ""]]


class Task(nn.Module, ABC):
    """A model with its batches and its loss."""

    # Whether a step has static shapes and never waits for the device, so that a CUDA graph can hold it.
    capturable = True
    # ZeRO-3 finds weights by the calls of their modules, which a model that reads them directly evades.
    highest_zero_stage = 3
    done = 0.0  # the share of the run that lies behind; the loop keeps it up

    @abstractmethod
    def batch(self, split: Split, step: int, rows: range) -> Batch:
        """Some rows of a step's global batch. They depend on nothing else but `done`, which makes resume exact."""

    @abstractmethod
    def forward(self, batch: Batch) -> Metrics:
        """Means over the rows. The one named `loss` is minimised."""

    @abstractmethod
    def blocks(self) -> list[nn.Module]:
        """The repeated hidden blocks: Muon updates their matrices, and ZeRO-3 gathers them one at a time."""

    def coupled_weights(self) -> list[nn.Parameter]:
        """The few weights that SOAP updates, with those that act together next to each other."""
        return []

    def compile_blocks(self) -> None:
        """Switch to compiled code, where that repays its start-up."""
