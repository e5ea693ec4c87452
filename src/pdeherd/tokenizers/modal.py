"""The foundation model's tokenizer: fixed and linear, so it takes any grid, any channels and any units.

Each channel is resampled to one standard grid and cut into cells, and a cell's token is its lowest polynomial modes.
"""

import math
from functools import lru_cache, reduce
from typing import ClassVar, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.config.parts import ModalSettings
from pdeherd.data.dataset import Dataset, component_names
from pdeherd.data.frame_format import FrameFormat
from pdeherd.nn.masks import filled
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.base import Frames, FrameTokens, GridTokenizer, Tokens
from pdeherd.tokenizers.fitting import Fitting
from pdeherd.tokenizers.tiling import from_patches, to_patches

LONGEST_AXIS = 1 << 16
SQUARE_PATCH, CUBIC_PATCH = 16, 8  # points along a cell of the standard grid; in 1D, one for each mode
CHECKED_TRAJECTORIES = 64


def _interpolation(known: int, wanted: int) -> Float[Tensor, "wanted known"]:
    """Lagrange interpolation through the four nearest points, with point i of n at i / n, for any boundaries."""
    places, order = torch.arange(wanted, dtype=torch.float64) * known / wanted, min(4, known)
    stencil = (places.floor().long() - 1).clamp(0, known - order)[:, None] + torch.arange(order)
    gaps = (stencil[:, :, None] - stencil[:, None]).double()
    weights = torch.where(gaps == 0, 1, (places[:, None] - stencil)[:, None] / gaps).prod(-1)
    return torch.zeros(wanted, known, dtype=torch.float64).scatter(1, stencil, weights)


@lru_cache(16)
def _resampling(known: int, wanted: int) -> Float[Tensor, "known wanted"]:
    """Coarsening is the least-squares inverse of refining, so a round trip through a finer grid loses nothing."""
    if wanted > known:
        return _interpolation(known, wanted).T.float()
    refining = _interpolation(wanted, known)
    return torch.linalg.solve(refining.T @ refining, refining.T).T.float()


def _resampled(frames: Frames, grid: tuple[int, ...]) -> Frames:
    for axis, points in enumerate(grid, -len(grid)):
        if frames.shape[axis] != points:
            matrix = _resampling(frames.shape[axis], points).to(frames.device)
            # About the mean, or a large offset would drown the variation in rounding.
            mean = frames.mean(axis, keepdim=True)
            frames = mean + ((frames - mean).movedim(axis, -1) @ matrix).movedim(-1, axis)
    return frames


@lru_cache
def _modes(side: int, dims: int, count: int, device: torch.device) -> Float[Tensor, "point mode"]:
    """Orthonormal polynomials on a patch, lowest degrees first."""
    x = torch.linspace(-1, 1, side, dtype=torch.float64)
    line = torch.ones(side, 1, dtype=torch.float64) / side**0.5
    for _ in range(side - 1):
        raised = x * line[:, -1]
        for _ in range(2):  # the second pass removes the rounding of the first
            raised = raised - line @ (raised @ line)
        line = torch.cat([line, raised[:, None] / raised.norm()], 1)
    degrees = sum(grid**2 for grid in torch.meshgrid(*[torch.arange(side)] * dims, indexing="ij"))
    lowest = torch.as_tensor(degrees).flatten().argsort(stable=True)[:count]
    return reduce(torch.kron, [line] * dims)[:, lowest].float().to(device)


def _patch(kind: FrameTokens) -> tuple[int, ...]:
    return ((kind.code, SQUARE_PATCH, CUBIC_PATCH)[len(kind.cells) - 1],) * len(kind.cells)


def standard_grid(kind: FrameTokens) -> tuple[int, ...]:
    return tuple(cells * side for cells, side in zip(kind.cells, _patch(kind), strict=True))


def _basis(kind: FrameTokens, device: torch.device) -> tuple[Float[Tensor, "point mode"], float]:
    """A patch's polynomials, and the gain that gives tokens the mean square of their field."""
    patch = _patch(kind)
    return _modes(patch[0], len(patch), kind.code, device), math.sqrt(kind.code / math.prod(patch))


def from_standard(frames: Frames, kind: FrameTokens) -> Tokens:
    dims, (basis, gain) = len(kind.cells), _basis(kind, frames.device)
    tokens = to_patches(frames.reshape(-1, 1, *frames.shape[-dims:]), kind.cells) @ (basis * gain)
    return tokens.view(*frames.shape[: -1 - dims], kind.cell_count, kind.code)


def to_standard(tokens: Tokens, kind: FrameTokens) -> Frames:
    basis, gain = _basis(kind, tokens.device)
    frames = from_patches(tokens.reshape(-1, *kind.cells, kind.code) @ (basis.T / gain), _patch(kind))
    return frames.reshape(*tokens.shape[:-2], kind.channels or 1, *frames.shape[2:])


def _refuse_parameter_channels(dataset: Dataset) -> None:
    """A backbone scales each channel of a prompt by its own mean and deviation, which leaves nothing of a constant."""
    rows = dataset.spaced_rows(CHECKED_TRAJECTORIES)
    by_channel = (dataset[row].values.swapaxes(0, 1).reshape(len(dataset.fields), -1) for row in rows)
    low, high = np.stack([(np.fmin.reduce(each, 1), np.fmax.reduce(each, 1)) for each in by_channel], 1)
    rounding = 1e-5 * np.fmax.reduce(np.abs(high))
    is_parameter = ~(high - low > rounding).any(0) & (np.fmax.reduce(high) - np.fmin.reduce(low) > rounding)
    if is_parameter.any():
        raise PdeherdError(
            f"{dataset.fields[is_parameter.argmax()]} is constant within each trajectory of {dataset.name} and differs "
            "between them, like a parameter. A foundation model removes each channel's mean, so it would never see "
            "that value. Leave the field out and let examples of the same environment show the system, or pretrain "
            "recipe=herd_1d or herd_2d, which read it."
        )


class ModalTokenizer(GridTokenizer):
    """Tokens keep the field's units. The first mode of each is the cell's mean. Masked points are filled smoothly."""

    Settings = ModalSettings
    shape: ModalSettings
    layout: Tensor
    stores_views: ClassVar[bool] = False  # it is linear, so pretraining makes views of the tokens

    def __init__(self, frame: FrameFormat, shape: ModalSettings) -> None:
        super().__init__(frame, shape)
        if shape.code_size > SQUARE_PATCH**2:
            raise PdeherdError(f"A modal tokenizer takes tokenizer.code_size up to {SQUARE_PATCH**2}.")
        # Shards are keyed by a tokenizer's weights, and this is all that tells two of these apart.
        self.register_buffer("layout", torch.tensor([*shape.modal_cells, shape.code_size]))
        # Cells always wrap round. Whether there is a wall instead, the backbone learns from the prompt.
        cells = (shape.modal_cells[len(frame.grid) - 1],) * len(frame.grid)
        self.tokens = FrameTokens(cells, (True,) * len(cells), shape.code_size, None, len(frame.fields))

    @classmethod
    def untrained(cls, fitting: Fitting) -> Self:
        _refuse_parameter_channels(fitting.datasets["train"])
        return super().untrained(fitting)

    def with_shape(self, shape: tuple[int, ...], source: str) -> Self:
        if not 2 <= len(shape) <= 4 or min(shape) < 1 or max(shape) > LONGEST_AXIS:
            raise PdeherdError(
                f"{source} has frames of {list(shape)}, but they must be [channel, *space] with one to three axes "
                f"of space, each of at most {LONGEST_AXIS:,} points."
            )
        frame = FrameFormat(tuple(component_names("u", shape[0])), tuple(shape[1:]), ())
        return type(self)(frame, self.shape).to(self.layout.device)

    def encode(self, frames: Frames) -> Tokens:
        frames, dims = frames.to(self.layout.device), len(self.frame.grid)
        if frames.isnan().any():
            frames = filled(frames.reshape(-1, *frames.shape[-1 - dims :]), (False,) * dims).view(frames.shape)
        return from_standard(_resampled(frames, standard_grid(self.tokens)), self.tokens)

    def decode(self, tokens: Tokens) -> Frames:
        return _resampled(to_standard(tokens.to(self.layout.device), self.tokens), self.frame.grid)
