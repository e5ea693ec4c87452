"""Cutting a grid into equal patches, one for each cell of a coarser grid, and joining them again."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from pdeherd.data.frame_format import FrameFormat

Frames = Float[Tensor, "frame channel *space"]
Cells = Float[Tensor, "frame *cells feature"]


def to_patches(frames: Frames, cells: tuple[int, ...]) -> Cells:
    return rearrange(frames, " -> ".join(_patterns(len(cells))), **_named(cells))


def from_patches(patches: Cells, patch: tuple[int, ...]) -> Frames:
    return rearrange(patches, " -> ".join(reversed(_patterns(len(patch)))), **_named(patch, "point"))


def _named(sizes: tuple[int, ...], stem: str = "cell") -> dict[str, int]:
    return {f"{stem}{axis}": size for axis, size in enumerate(sizes)}


def _patterns(dims: int) -> tuple[str, str]:
    cells, points = ([f"{stem}{axis}" for axis in range(dims)] for stem in ("cell", "point"))
    split = " ".join(f"({cell} {point})" for cell, point in zip(cells, points, strict=True))
    return f"frame channel {split}", f"frame {' '.join(cells)} (channel {' '.join(points)})"


@dataclass(frozen=True)
class Tiling:
    """Where patches do not divide an axis, they overlap evenly if it is periodic, and repeat its last point if not."""

    grid: tuple[int, ...]
    distinct: tuple[int, ...]  # points along each axis, less a repeated end
    cells: tuple[int, ...]
    patch: tuple[int, ...]
    periodic: tuple[bool, ...]

    @classmethod
    def of(cls, frame: FrameFormat, divide: Callable[[int], tuple[int, int]], drops_end: bool = True) -> "Tiling":
        """`divide` gives the number of cells and the length of a patch for an axis of so many points."""
        distinct = tuple(size - (drops_end and end) for size, end in zip(frame.grid, frame.repeats_end, strict=True))
        cells, patch = zip(*map(divide, distinct), strict=True)
        # Models stored before version 3 were trained with walls wherever one axis needed padding.
        has_walls = frame.is_by_letter and math.prod(cells) * math.prod(patch) != math.prod(distinct)
        return cls(frame.grid, distinct, cells, patch, tuple(closes and not has_walls for closes in frame.periodic))

    def cut(self, frames: Frames) -> Cells:
        for axis, points, _ in _lookups(self, frames.device):
            frames = frames.index_select(axis, points)
        return to_patches(frames, self.cells)

    def join(self, patches: Cells) -> Frames:
        frames = from_patches(patches, self.patch)
        for axis, _, slots in _lookups(self, frames.device):
            frames = frames.index_select(axis, slots)
        return frames


@cache
def _lookups(tiling: Tiling, device: torch.device) -> list[tuple[int, Int[Tensor, " slot"], Int[Tensor, " point"]]]:
    """For each axis that needs it, the point in each slot of its patches, and the first slot of each point."""
    lookups = []
    for axis, (size, distinct, cells, length, periodic) in enumerate(zip(*vars(tiling).values(), strict=True), 2):
        if size == distinct == cells * length:
            continue
        starts = torch.arange(cells) * distinct // cells if periodic else torch.arange(cells) * length
        points = (starts[:, None] + torch.arange(length)).flatten().clamp(max=distinct - 1)
        slots = torch.searchsorted(points, torch.arange(size) % distinct)
        lookups.append((axis, points.to(device), slots.to(device)))
    return lookups
