"""The convolutional network of both the encoder and the decoder, for one to three axes."""

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

Frames = Float[Tensor, "frame channel *space"]
Cells = Float[Tensor, "frame *cells feature"]


def to_patches(frames: Float[Tensor, "frame channel *space"], cells: tuple[int, ...]) -> Cells:
    return rearrange(frames, " -> ".join(_patterns(len(cells))), **_named(cells))


def from_patches(patches: Cells, patch: tuple[int, ...]) -> Float[Tensor, "frame channel *space"]:
    return rearrange(patches, " -> ".join(reversed(_patterns(len(patch)))), **_named(patch, "point"))


def extended(frames: Frames, padding: list[int]) -> Frames:
    """With the last point of each axis repeated."""
    return (
        F.pad(frames, [side for extra in padding[::-1] for side in (0, extra)], "replicate") if any(padding) else frames
    )


def cropped(frames: Frames, grid: tuple[int, ...]) -> Frames:
    return frames[tuple(map(slice, (None, None, *grid)))]


def _named(sizes: tuple[int, ...], stem: str = "cell") -> dict[str, int]:
    return {f"{stem}{axis}": size for axis, size in enumerate(sizes)}


def _patterns(dims: int) -> tuple[str, str]:
    cells, points = ([f"{stem}{axis}" for axis in range(dims)] for stem in ("cell", "point"))
    split = " ".join(f"({cell} {point})" for cell, point in zip(cells, points, strict=True))
    return f"frame channel {split}", f"frame {' '.join(cells)} (channel {' '.join(points)})"


def neighbours(cells: Cells, axis: int, periodic: bool) -> tuple[Cells, Cells]:
    """The cell before each cell and the one after it. Beyond a wall lie zeros, which is how a model finds the wall."""
    before, after = cells.roll(1, axis), cells.roll(-1, axis)
    if not periodic:
        before.select(axis, 0).zero_()
        after.select(axis, -1).zero_()
    return before, after


class ResidualBlock(nn.Module):
    def __init__(self, width: int, dims: int, periodic: bool) -> None:
        super().__init__()
        self.dims, self.periodic = dims, periodic
        self.up = nn.Linear(3**dims * width, 2 * width)
        self.down = nn.Linear(2 * width, width, bias=False)
        nn.init.zeros_(self.down.weight)

    def forward(self, cells: Cells, bias: Cells | None = None) -> Cells:
        # Channels stay last and the convolution is one product, which on small grids beats the convolution kernels.
        device = cells.device.type
        stencil = cells.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else cells
        for axis in range(1, 1 + self.dims):
            before, after = neighbours(stencil, axis, self.periodic)
            stencil = torch.cat([before, stencil, after], -1)
        hidden = self.up(stencil)
        return cells + self.down(F.silu(hidden if bias is None else hidden + bias))


class Coder(nn.Module):
    """A linear map of each cell, kept in fp32, plus a convolutional correction that starts at zero."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, dims: int, periodic: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.lift, self.drop = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.blocks = nn.Sequential(*(ResidualBlock(width, dims, periodic) for _ in range(depth)))
        nn.init.zeros_(self.drop.weight)
        nn.init.zeros_(self.drop.bias)

    def forward(self, cells: Cells) -> Cells:
        with torch.autocast(cells.device.type, enabled=False):
            linear, lifted = self.linear(cells), self.lift(cells)
        corrected = self.blocks(lifted)
        with torch.autocast(cells.device.type, enabled=False):
            return linear + self.drop(corrected)
