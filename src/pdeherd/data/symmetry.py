"""Views of the data under the symmetries that they declare."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.config.settings import Symmetry
from pdeherd.data.dataset import Dataset
from pdeherd.runtime.errors import PdeherdError


def check_symmetries(symmetries: Sequence[Symmetry], dataset: Dataset) -> None:
    if "shift" in symmetries and not all(dataset.periodic):
        raise PdeherdError("The shift symmetry needs a periodic domain. Set data.periodic=true, or drop the shift.")
    is_square = len(dataset.grid) > 1 and dataset.grid[-1] == dataset.grid[-2]
    if any(name.startswith("transpose") for name in symmetries) and not is_square:
        raise PdeherdError(f"The transpose symmetry needs a square grid, not {dataset.grid}. Drop it.")


def random_view(
    values: Float[Tensor, "*lead_channel_space"],
    dims: int,
    symmetries: Sequence[Symmetry],
    rng: np.random.Generator,
    repeats_end: Sequence[bool] = (),
) -> Float[Tensor, "*lead_channel_space"]:
    """One random transform of the last `dims` axes. Equal generators give equal transforms."""
    for symmetry in symmetries:
        sign = -1 if "negate" in symmetry else 1
        for axis in range(-dims, 0):
            if symmetry == "shift":
                repeats = bool(repeats_end) and repeats_end[axis]
                period = values.shape[axis] - repeats
                values = values.narrow(axis, 0, period).roll(int(rng.integers(period)), axis)
                values = torch.cat([values, values.narrow(axis, 0, 1)], axis) if repeats else values
            elif symmetry.startswith("flip") and rng.integers(2):
                values = sign * values.flip(axis)
        if symmetry.startswith(("negate", "transpose")) and rng.integers(2):
            values = sign * (values if symmetry == "negate" else values.mT)
    return values
