"""Data augmentation: random shifts, flips, transposes and sign changes under the symmetries of the data."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pdeherd.config.settings import DataSettings, Symmetry
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.vectors import PSEUDOSCALARS, Vector, axis_letters, found_vectors, named_vectors
from pdeherd.runtime.errors import PdeherdError

Values = Float[Tensor, "*lead_channel_space"]


class View(NamedTuple):
    """One transform, stored as tensors so that it can be part of a batch. A mask moves with its points."""

    points: Int[Tensor, "*space"]  # where each point comes from, counted through the whole grid
    channels: Int[Tensor, " channel"]  # where each channel comes from
    gain: Float[Tensor, "channel 1"]
    bias: Float[Tensor, "channel 1"]

    def __call__(self, values: Values) -> Values:
        flat = values.flatten(-self.points.ndim).index_select(-1, self.points.flatten())
        return (flat.index_select(-2, self.channels) * self.gain + self.bias).view(values.shape)


@dataclass(frozen=True)
class Symmetries:
    frame: FrameFormat
    names: Sequence[Symmetry] = ()
    vectors: Sequence[Vector] = ()

    def __bool__(self) -> bool:
        return bool(self.names)

    @classmethod
    def of(cls, data: DataSettings, frame: FrameFormat) -> "Symmetries":
        """Refuse symmetries that the grid or the fields cannot have. Models of points use none."""
        names = [] if frame.axes else data.symmetries
        turning = [name for name in names if name.startswith(("flip", "transpose"))]
        negated, transposes = [name for name in turning if "negated" in name], "transpose" in "".join(names)
        if "shift" in names and not any(frame.periodic):
            raise PdeherdError("The shift symmetry needs a periodic axis. Set data.periodic, or drop the shift.")
        if transposes and (len(frame.grid) < 2 or frame.grid[-1] != frame.grid[-2]):
            raise PdeherdError(f"The transpose symmetry needs a square grid, not {frame.grid}. Drop it.")
        if transposes and frame.periodic[-1] != frame.periodic[-2]:
            raise PdeherdError("The transpose symmetry would swap a periodic axis with one that is not. Drop it.")
        if not turning:
            return cls(frame, names)
        if data.vectors is not None:
            vectors = named_vectors(frame, data.vectors)
        else:  # built-in equations have scalar fields, and a single negated field already has its sign rule
            vectors = found_vectors(frame) if data.path and (len(frame.fields) > 1 or not negated) else []
        if vectors and negated:
            plain = negated[0].removesuffix("_negated")
            raise PdeherdError(f"The {negated[0]} symmetry is for scalar fields. Use {plain}, which turns vectors.")
        symmetries = cls(frame, names, vectors)
        if transposes and any(len(vector.keys() & symmetries._letters[-2:]) == 1 for vector in vectors):
            raise PdeherdError("The transpose symmetry needs both components of each vector. Drop it.")
        return symmetries

    @property
    def _letters(self) -> Sequence[str]:
        return axis_letters(self.frame) or "xyz"[: len(self.frame.grid)]

    def draw(self, rng: np.random.Generator, grid: tuple[int, ...] | None = None) -> View:
        """Draw a transform of the frames, or of frames resampled to `grid`. Equal generators give equal views."""
        frame, axes = self.frame, range(-len(self.frame.grid), 0)
        points = torch.arange(math.prod(grid or frame.grid)).view(grid or frame.grid)
        matrix = np.eye(len(frame.fields))  # maps the channels to those of the view
        for symmetry in self.names:
            sign = -1 if "negate" in symmetry else 1
            for axis in axes:
                if symmetry == "shift" and frame.periodic[axis]:
                    period = points.shape[axis] - (frame.repeats_end[axis] and not grid)
                    moved = (torch.arange(points.shape[axis]) - int(rng.integers(period))) % period
                    points = points.index_select(axis, moved)
                elif symmetry.startswith("flip") and rng.integers(2):
                    points, matrix = points.flip(axis), sign * self._flipping(axis) @ matrix
            if symmetry == "negate" and rng.integers(2):
                matrix = -matrix
            elif symmetry.startswith("transpose") and rng.integers(2):
                points, matrix = points.mT, sign * self._transposing() @ matrix
        # Signs and swaps act on the user's values, and these have had offsets and scales removed.
        offset = np.array(frame.units.offset or np.zeros(len(matrix)))
        scale = np.array(frame.units.scale or np.ones(len(matrix)))
        affine = (torch.tensor(part / scale).float()[:, None] for part in (matrix @ scale, matrix @ offset - offset))
        return View(points.contiguous(), torch.from_numpy(np.abs(matrix).argmax(1)), *affine)

    def _mirroring(self) -> Float[np.ndarray, "channel channel"]:
        """In 2D data that hold vectors, a vorticity or a stream function changes sign under any reflection."""
        in_plane = bool(self.vectors) and len(self.frame.grid) == 2
        return np.diag([-1 if in_plane and re.fullmatch(PSEUDOSCALARS, n.lower()) else 1 for n in self.frame.fields])

    def _flipping(self, axis: int) -> Float[np.ndarray, "channel channel"]:
        matrix, letter = self._mirroring(), self._letters[axis]
        matrix[[vector[letter] for vector in self.vectors if letter in vector]] *= -1
        return matrix

    def _transposing(self) -> Float[np.ndarray, "channel channel"]:
        """If the coordinates rise along one axis and fall along the other, x becomes -y."""
        matrix, (first, second) = self._mirroring(), self._letters[-2:]
        lines = [axis.coordinates for axis in self.frame.labels.space[-2:] if axis.coordinates]
        sign = math.prod(-1 if line[-1] < line[0] else 1 for line in lines)
        for pair in ([vector[first], vector[second]] for vector in self.vectors if first in vector):
            matrix[pair] = sign * matrix[pair[::-1]]
        return matrix
