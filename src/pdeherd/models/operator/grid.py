"""The Fourier modes of a grid whose axes are periodic or end in walls."""

from dataclasses import dataclass

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from pdeherd.data.frame_format import FrameFormat

Fields = Float[Tensor, "*lead_channel_space"]
Modes = Complex[Tensor, "*lead_channel mode"]
WALL_REACH = 1.5  # points


@dataclass(frozen=True)
class SpectralGrid:
    """An axis with walls is continued by its mirror image, which makes it periodic and its fields continuous."""

    frame: FrameFormat

    @property
    def shape(self) -> tuple[int, ...]:
        """Without the last point of an axis that repeats its first."""
        return tuple(points - repeats for points, repeats in zip(self.frame.grid, self.frame.repeats_end, strict=True))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.frame.grid), 0))

    @property
    def walled_axes(self) -> list[int]:
        return [axis for axis in self.axes if not self.frame.periodic[axis]]

    @property
    def periods(self) -> tuple[int, ...]:
        return tuple(points * (2 - closes) for points, closes in zip(self.shape, self.frame.periodic, strict=True))

    def cropped(self, fields: Fields) -> Fields:
        for axis, points in zip(self.axes, self.shape, strict=True):
            fields = fields if fields.shape[axis] == points else fields.narrow(axis, 0, points)
        return fields

    def closed(self, fields: Fields) -> Fields:
        """On the frames' own grid."""
        for axis in (axis for axis in self.axes if self.frame.repeats_end[axis]):
            fields = torch.cat([fields, fields.narrow(axis, 0, 1)], axis)
        return fields

    def modes(self, fields: Fields) -> Modes:
        for axis in self.walled_axes:
            fields = torch.cat([fields, fields.flip(axis)], axis)
        return torch.fft.rfftn(fields, dim=self.axes).flatten(self.axes[0])

    def fields(self, modes: Modes) -> Fields:
        periods = self.periods
        return self.cropped(torch.fft.irfftn(modes.unflatten(-1, (*periods[:-1], -1)), periods, self.axes))

    def wavenumbers(self) -> Float[Tensor, "axis mode"]:
        """In radians a point."""
        *leading, last = self.periods
        lines = [*map(torch.fft.fftfreq, leading), torch.fft.rfftfreq(last)]
        return 2 * torch.pi * torch.stack(torch.meshgrid(lines, indexing="ij")).flatten(1)

    def octaves(self) -> Float[Tensor, "octave mode"]:
        """One where a mode lies in an octave of wavenumbers. The mean over space is in none."""
        size = self.wavenumbers().norm(dim=0)
        octave = (size / size[size > 0].min() + 1e-3).log2().floor()
        return (octave == torch.arange(int(octave.max()) + 1)[:, None]).float()

    def walls(self) -> Float[Tensor, "wall *space"]:
        """For each wall, a field that is one beside it and fades within a few points."""
        places = torch.meshgrid([torch.arange(points) for points in self.shape], indexing="ij")
        distances = [each for axis in self.walled_axes for each in (places[axis], places[axis].flip(axis))]
        return (-torch.stack(distances) / WALL_REACH).exp() if distances else torch.zeros(0, *self.shape)
