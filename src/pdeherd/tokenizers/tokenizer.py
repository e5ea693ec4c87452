"""Frames in the user's units to tokens, and back."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Shaped
from torch import Tensor, nn

from pdeherd.errors import PdeherdError
from pdeherd.files import read_versioned, write_versioned
from pdeherd.settings import TokenizerShape
from pdeherd.tensor_files import read_tensors, write_tensors
from pdeherd.tokenizers.convolution import Cells, Coder, from_patches, to_patches
from pdeherd.tokenizers.quantizer import ResidualQuantizer

Frames = Float[Tensor, "*lead_channel_space"]
Tokens = Shaped[Tensor, "*lead cell code"]
CELLS_PER_CPU_CALL = 1 << 13  # keeps the activations in cache
LATENT_BOUND = 4.0


@dataclass(frozen=True)
class FrameTokens:
    """What one frame becomes: for each cell of a coarse grid, `code` ids below `codebook`, or `code` numbers."""

    cells: tuple[int, ...]
    periodic: bool
    code: int
    codebook: int | None

    @property
    def cell_count(self) -> int:
        return math.prod(self.cells)

    @property
    def per_cell(self) -> int:
        """Each id takes a position in a sequence, and a whole vector takes one."""
        return self.code if self.codebook else 1

    @property
    def per_frame(self) -> int:
        return self.cell_count * self.per_cell


@dataclass(frozen=True)
class FrameFormat:
    fields: tuple[str, ...]
    grid: tuple[int, ...]
    periodic: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.fields), *self.grid

    def require(self, shape: tuple[int, ...], source: str) -> None:
        """Check the [channel, *space] shape of some frames."""
        if len(shape) == len(self.shape) and shape[0] != len(self.fields):
            raise PdeherdError(
                f"{source} has {shape[0]} channels, but the model was trained on {len(self.fields)} "
                f"({', '.join(self.fields)}). Give those fields, on the axis before space."
            )
        if tuple(shape[1:]) != self.grid:
            raise PdeherdError(
                f"{source} is on a grid of {tuple(shape[1:])}, but the tokenizer takes {self.grid}. "
                "Resample the frames to that grid, or pretrain on this one."
            )


def patch_length(points: int, cells: int) -> int:
    """About points / cells: a divisor if one is near, so that the axis needs no padding."""
    longest = math.ceil(points / cells)
    return next((length for length in range(longest, longest * 2 // 3, -1) if points % length == 0), longest)


class Tokenizer(nn.Module):
    mean: Float[Tensor, "channel *ones"]
    scale: Float[Tensor, "channel *ones"]

    def __init__(self, frame: FrameFormat, shape: TokenizerShape) -> None:
        super().__init__()
        self.frame, self.shape = frame, shape
        self.patch = tuple(patch_length(points, shape.cells) for points in frame.grid)
        cells = tuple(math.ceil(points / length) for points, length in zip(frame.grid, self.patch, strict=True))
        self.padding = [-points % length for points, length in zip(frame.grid, self.patch, strict=True)]
        periodic, discrete = frame.periodic and not any(self.padding), shape.kind == "discrete"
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
        frames = (frames - self.mean) / self.scale
        if any(self.padding):
            frames = F.pad(frames, [side for extra in self.padding[::-1] for side in (0, extra)], "replicate")
        return to_patches(frames, self.tokens.cells)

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
        pieces, inside = [], tuple(slice(length) for length in (None, None, *self.frame.grid))
        for piece in self._pieces(tokens.reshape(-1, *self.tokens.cells, self.tokens.code)):
            padded = from_patches(self.decoder(self.quantizer.vectors(piece) if self.quantizer else piece), self.patch)
            pieces.append(padded[inside] * self.scale + self.mean)
        return torch.cat(pieces).view(*tokens.shape[:-2], *self.frame.shape)

    def save(self, folder: Path, report: dict[str, Any]) -> None:
        folder.mkdir(exist_ok=True)
        write_tensors(folder / "weights.safetensors", self.state_dict())
        description = {"frame": asdict(self.frame), "shape": self.shape.model_dump(), "report": report}
        write_versioned(folder / "codec.json", "tokenizer", description)

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        description = read_versioned(folder / "codec.json", "tokenizer")
        frame = description["frame"]
        frame_format = FrameFormat(tuple(frame["fields"]), tuple(frame["grid"]), frame["periodic"])
        with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
            tokenizer = cls(frame_format, TokenizerShape(**description["shape"]))
        tokenizer.load_state_dict(read_tensors(folder / "weights.safetensors"))
        return tokenizer.eval()


def tokenizer_report(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / "codec.json", "tokenizer")["report"]
