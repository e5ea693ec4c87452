"""What every tokenizer is: frames in the user's units to a fixed set of tokens, and back."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor, nn

from pdeherd.config.parts import TokenizerSettings
from pdeherd.config.registry import TOKENIZERS, Registry
from pdeherd.data.dataset import Dataset, by_axis
from pdeherd.data.frame_format import FrameFormat
from pdeherd.nn.losses import relative_l2
from pdeherd.runtime.files import write_versioned
from pdeherd.runtime.tensor_files import write_tensors
from pdeherd.tokenizers.fitting import VALIDATION_NUMBERS, Fitting, FrameTask, Sample, sample_frames
from pdeherd.training.task import Metrics, Task

Frames = Float[Tensor, "*lead_channel_space"]
Tokens = Shaped[Tensor, "*lead cell code"]


@dataclass(frozen=True)
class FrameTokens:
    """What one frame becomes: for each cell of a coarse grid, `code` ids below `codebook`, or `code` numbers."""

    cells: tuple[int, ...]
    periodic: tuple[bool, ...]  # of each axis
    code: int
    codebook: int | None
    channels: int | None = None  # if given, each channel has cells of its own, one channel after another
    mask_code: int = 0  # so many of a cell's last numbers describe its mask; the very last is the share that is masked
    masked_id: int | None = None  # the id of a cell that is wholly masked
    miss_code: int = 0  # so many of a cell's first numbers describe what an operator missed of the frame

    def __post_init__(self) -> None:
        object.__setattr__(self, "periodic", by_axis(self.periodic, self.cells))

    def with_misses(self) -> "FrameTokens":
        """A miss takes as many numbers as the fields do."""
        size = self.code - self.mask_code
        return replace(self, code=self.code + size, miss_code=size)

    def fields(self, numbers: Tokens) -> Tokens:
        """Without the numbers that describe the mask."""
        return numbers[..., : self.code - self.mask_code]

    def known(self, tokens: Tokens) -> Float[Tensor, "*lead cell 1"]:
        """The share of each cell that is not masked."""
        return 1 - tokens[..., -1:] if self.mask_code else torch.ones_like(tokens[..., -1:])

    def with_mask_of(self, before: Tokens, tokens: Tokens) -> Tokens:
        """A forecast keeps the mask of the frame before, and leaves its wholly masked cells as they were."""
        if not self.mask_code:
            return tokens
        is_field = torch.arange(self.code, device=tokens.device) < self.code - self.mask_code
        return torch.where(is_field & (self.known(before) > 0), tokens, before)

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


class Tokenizer(nn.Module, ABC):
    """Subclass `GridTokenizer` or `PointTokenizer`. The constructor sets `tokens`, and takes no data.

    A new tokenizer comes from `untrained`, is trained by its `task`, and is completed by `finish`. A stored one is
    built by the constructor and given its `state_dict`, so whatever it learns must be a parameter or a buffer.
    """

    registry: ClassVar[Registry] = TOKENIZERS
    Settings: ClassVar[type[TokenizerSettings]] = TokenizerSettings
    tokens: FrameTokens
    stores_views: ClassVar[bool] = False  # whether shards hold its tokens under several symmetries

    def __init__(self, frame: FrameFormat, shape: TokenizerSettings) -> None:
        super().__init__()
        self.frame, self.shape = frame, shape
        self.report: dict[str, Any] = {}  # how well it reconstructs validation frames

    @classmethod
    def untrained(cls, fitting: Fitting) -> Self:
        """Override this to take starting weights or statistics from the data."""
        return cls(fitting.frame, fitting.settings.shape)

    @abstractmethod
    def task(self, fitting: Fitting) -> Task | None:
        """What trains its weights in place, if it has any."""

    @abstractmethod
    def finish(self, fitting: Fitting) -> None:
        """Called once after training. It fills `report`."""

    def blocks(self) -> list[nn.Module]:
        """Its repeated hidden blocks, whose matrices Muon updates. All other weights are updated by AdamW."""
        return []

    def code_vectors(self) -> Float[Tensor, "id size"] | None:
        """The vector that each id stands for. A backbone lets near ones share what they learn."""
        return None

    def serves(self, dataset: Dataset) -> bool:
        """Whether a backbone that is adapted to these data can keep this tokenizer."""
        return False

    def with_shape(self, shape: tuple[int, ...], source: str) -> Self:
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
    """A tokenizer of whole grids needs only `encode` and `decode`. If it has parameters, `loss` trains them."""

    stores_views: ClassVar[bool] = True
    capturable = False  # whether `loss` has static shapes and never waits for the device

    @abstractmethod
    def encode(self, frames: Frames) -> Tokens:
        """From [..., channel, *space] to finite [..., cell, code]. If `frame.masked`, masked points are NaN."""

    @abstractmethod
    def decode(self, tokens: Tokens) -> Frames:
        """Back to frames, which are finite even where they are masked."""

    def loss(self, frames: Sample, settings: TokenizerSettings) -> Metrics:
        """Means over the frames, of which the one named `loss` is minimised."""
        return {"loss": _errors(self.decode(self.encode(frames)), frames).mean()}

    def task(self, fitting: Fitting) -> Task | None:
        return FrameTask(self, fitting) if list(self.parameters()) else None

    def finish(self, fitting: Fitting) -> None:
        self.report = self.reconstruction(fitting.validation_frames)

    @torch.no_grad()
    def reconstruction(self, frames: Sample) -> dict[str, float]:
        """The relative error on these frames, and how evenly they use a codebook."""
        tokens = self.encode(frames.to(next(iter(self.state_dict().values()), frames).device))
        errors = _errors(self.decode(tokens).cpu(), frames)
        report = {"relative_l2": errors.mean().nan_to_num().item()}
        if codebook := self.tokens.masked_id or self.tokens.codebook:
            counts = torch.bincount(tokens.flatten(), minlength=codebook)[:codebook]
            report["codebook_use"] = (counts > 0).float().mean().item()
            report["codebook_perplexity"] = torch.special.entr(counts / counts.sum()).sum().exp().item()
        return report

    def serves(self, dataset: Dataset) -> bool:
        """It must reconstruct these data about as well as its own, and they must have its boundaries and units."""
        for name in ("periodic", "repeats_end", "units"):
            if getattr(self.frame, name) != getattr(dataset, name):
                return False
        if self.frame.shape != dataset.frame_shape or dataset.masked > self.frame.masked:
            return False
        error = self.reconstruction(sample_frames(dataset, VALIDATION_NUMBERS, 0))["relative_l2"]
        return error < max(2 * self.report["relative_l2"], 1e-3)


def _errors(restored: Sample, frames: Sample) -> Float[Tensor, " frame"]:
    """The relative L2, over the points that are not masked, of the frames that are not all zero."""
    known = frames.nan_to_num()
    return relative_l2(restored.masked_fill(frames.isnan(), 0), known)[known.flatten(1).any(1)]
