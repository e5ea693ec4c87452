"""What every tokenizer is: frames in the user's units to a fixed set of tokens, and back."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor, nn

from pdeherd.config.settings import TokenizerShape
from pdeherd.data.frame_format import FrameFormat
from pdeherd.runtime.files import write_versioned
from pdeherd.runtime.tensor_files import write_tensors

Frames = Float[Tensor, "*lead_channel_space"]
Tokens = Shaped[Tensor, "*lead cell code"]


@dataclass(frozen=True)
class FrameTokens:
    """What one frame becomes: for each cell of a coarse grid, `code` ids below `codebook`, or `code` numbers."""

    cells: tuple[int, ...]
    periodic: bool
    code: int
    codebook: int | None
    channels: int | None = None  # if given, each channel has cells of its own, one channel after another

    @property
    def cell_count(self) -> int:
        return math.prod(self.cells) * (self.channels or 1)

    @property
    def places(self) -> Int[Tensor, "1+axis cell"]:
        """Each cell's channel, and its number along each axis."""
        return torch.from_numpy(np.indices((self.channels or 1, *self.cells))).flatten(1)

    @property
    def per_cell(self) -> int:
        """Each id takes a position in a sequence, and a whole vector takes one."""
        return self.code if self.codebook else 1

    @property
    def per_frame(self) -> int:
        return self.cell_count * self.per_cell


def channel_statistics(
    sample: Float[Tensor, "frame channel *space"],
) -> tuple[Float[Tensor, " channel"], Float[Tensor, " channel"]]:
    """The mean of each channel, and a scale that is not zero even for a constant one."""
    by_channel = (sample[:, channel].double() for channel in range(sample.shape[1]))
    mean, deviation = torch.stack([torch.stack([field.mean(), field.std()]) for field in by_channel]).T
    return mean, torch.where(deviation > 0, deviation, mean.abs().clamp(min=1e-30))


class Tokenizer(nn.Module, ABC):
    tokens: FrameTokens

    def __init__(self, frame: FrameFormat, shape: TokenizerShape) -> None:
        super().__init__()
        self.frame, self.shape = frame, shape
        self.report: dict[str, Any] = {}  # how well it reconstructs validation frames

    def on(self, shape: tuple[int, ...], source: str) -> Self:
        """The tokenizer for frames of this [channel, *space] shape, if it can take them."""
        self.frame.require(shape, source)
        return self

    def describe(self) -> dict[str, Any]:
        return {"frame": asdict(self.frame), "shape": self.shape.model_dump(), "report": self.report}

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        write_tensors(folder / "weights.safetensors", self.state_dict())
        write_versioned(folder / "codec.json", "tokenizer", self.describe())


class GridTokenizer(Tokenizer):
    @abstractmethod
    def encode(self, frames: Frames) -> Tokens: ...

    @abstractmethod
    def decode(self, tokens: Tokens) -> Frames: ...
