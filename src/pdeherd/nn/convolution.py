"""Convolutions over the cells of a grid of one to three axes, each of which is periodic or not."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

Cells = Float[Tensor, "frame *cells feature"]


def neighbours(cells: Cells, axis: int, periodic: bool) -> tuple[Cells, Cells]:
    """The cell before each cell and the one after it. Beyond a wall lie zeros, which is how a model finds the wall."""
    before, after = cells.roll(1, axis), cells.roll(-1, axis)
    if not periodic:
        before.select(axis, 0).zero_()
        after.select(axis, -1).zero_()
    return before, after


class ResidualBlock(nn.Module):
    def __init__(self, width: int, periodic: tuple[bool, ...]) -> None:
        super().__init__()
        self.periodic = periodic
        self.up = nn.Linear(3 ** len(periodic) * width, 2 * width)
        self.down = nn.Linear(2 * width, width, bias=False)
        nn.init.zeros_(self.down.weight)

    def forward(self, cells: Cells, bias: Cells | None = None) -> Cells:
        # Channels stay last and the convolution is one matmul, which on small grids beats the convolution kernels.
        device = cells.device.type
        stencil = cells.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else cells
        for axis, periodic in enumerate(self.periodic, 1):
            before, after = neighbours(stencil, axis, periodic)
            stencil = torch.cat([before, stencil, after], -1)
        hidden = self.up(stencil)
        return cells + self.down(F.silu(hidden if bias is None else hidden + bias))


class Coder(nn.Module):
    """A linear map of each cell, kept in fp32, plus a convolutional correction that starts at zero."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, periodic: tuple[bool, ...]) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.lift, self.drop = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.blocks = nn.Sequential(*(ResidualBlock(width, periodic) for _ in range(depth)))
        nn.init.zeros_(self.drop.weight)
        nn.init.zeros_(self.drop.bias)

    def forward(self, cells: Cells) -> Cells:
        with torch.autocast(cells.device.type, enabled=False):
            linear, lifted = self.linear(cells), self.lift(cells)
        corrected = self.blocks(lifted)
        with torch.autocast(cells.device.type, enabled=False):
            return linear + self.drop(corrected)
