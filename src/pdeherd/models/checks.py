"""What a caller hands to a model, checked."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdeherd.runtime.errors import PdeherdError

LARGEST_RESULT = 1 << 31  # numbers in the samples of one forecast


def as_numbers(values: Any, name: str, dtype: torch.dtype = torch.float32, gaps: bool = False) -> Tensor:
    """A real, finite tensor on the CPU. With `gaps`, NaN stands for a missing value."""
    try:
        if isinstance(values, list | tuple) and values and all(map(torch.is_tensor, values)):
            values = torch.stack(values)
        tensor = values if torch.is_tensor(values) else torch.tensor(np.ascontiguousarray(_native(values)))
    except (ValueError, TypeError, RuntimeError) as error:
        raise PdeherdError(f"{name} must be one array of numbers, with equally long rows: {error}") from error
    if tensor.is_complex():
        raise PdeherdError(f"{name} is complex. Give the real and imaginary parts as channels.")
    tensor = tensor.detach().to("cpu", dtype)
    if (bad := tensor.isinf() if gaps else ~tensor.isfinite()).any():
        where = bad.nonzero()[0].tolist()
        raise PdeherdError(f"{name} has NaN or infinite values, first at index {where}. Fill them in.")
    return tensor


def _native(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    array = np.asarray(values)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def require_axes(tensor: Tensor, name: str, lead: tuple[str, ...], frame: tuple[int | str, ...]) -> None:
    if missing := len(lead) + len(frame) - tensor.ndim:
        remedy = (
            "Add axes of length one, as in u[:, None] for u of [time, x]"
            if missing > 0
            else "Remove axes of length one"
        )
        raise PdeherdError(
            f"{name} has shape {list(tensor.shape)}, but must be [{', '.join([*lead, 'channel'])}, *space], "
            f"here [{', '.join([*lead, *map(str, frame)])}]. {remedy}."
        )


def is_nothing(examples: Any) -> bool:
    return examples is None or (isinstance(examples, list | tuple) and not examples)


def check_request(steps: int, samples: int, seed: int, temperature: float | None, frame_numbers: int) -> None:
    for name, value, least in (("steps", steps, 1), ("samples", samples, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise PdeherdError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if temperature is not None and not 0 <= temperature < np.inf:
        raise PdeherdError(f"temperature must be zero or more, not {temperature}.")
    if (numbers := int(steps) * int(samples) * frame_numbers) > LARGEST_RESULT:
        raise PdeherdError(
            f"{samples} samples of {steps} steps are {numbers:,} numbers, and the limit is {LARGEST_RESULT:,}. "
            "Ask for fewer, or forecast in parts."
        )
