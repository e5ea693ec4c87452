"""Offsets and scales that are removed from a field when float32 could not otherwise resolve its variation."""

import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

LARGEST_OFFSET = 16.0  # in standard deviations; up to this, float32 keeps six digits of the variation
SIZES = (1e-6, 1e6)  # deviations whose squares and small differences float32 holds with room to spare


def statistics(values: Float[np.ndarray, "*lead point"]) -> Float[np.ndarray, "3 *lead"]:
    """Return the largest magnitude, the mean and the standard deviation along the last axis, ignoring NaN."""
    peak = np.fmax.reduce(np.abs(values), -1, initial=0)
    relative = values / np.where(peak > 0, peak, 1)[..., None]  # the square of 1e-200 is zero
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a field may be all NaN
        return np.stack([peak, np.nanmean(relative, -1) * peak, np.nanstd(relative, -1) * peak])


@dataclass(frozen=True)
class Units:
    """Models compute with (value - offset) / scale. Empty tuples leave the values as they are."""

    offset: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.scale)

    @classmethod
    def of(cls, values: Float[np.ndarray, "frame channel *space"]) -> "Units":
        """Only the channels that need it are changed. NaN is left out."""
        by_channel = np.moveaxis(values, 1, 0).reshape(values.shape[1], -1).astype(np.float64)
        peak, mean, deviation = np.nan_to_num(statistics(by_channel))
        is_constant = deviation <= 1e-15 * peak
        size = np.where(is_constant, np.where(peak > 0, peak, 1), deviation)
        has_offset, has_scale = np.abs(mean) > LARGEST_OFFSET * size, (size < SIZES[0]) | (size > SIZES[1])
        if not (has_offset | has_scale).any():
            return cls()
        return cls(*(tuple(part.tolist()) for part in (has_offset * mean, np.where(has_offset | has_scale, size, 1))))

    def remove(self, values: Float[np.ndarray, "*lead_channel_space"], axis: int = 1) -> np.ndarray:
        """Return float32. The values may hold only the first channels, such as the inputs of a steady problem."""
        if self:
            offset, scale = self._columns(slice(values.shape[axis]), values.ndim - axis - 1)
            values = (values - offset) / scale
        return np.asarray(values, np.float32)

    def restore(self, values: Float[np.ndarray, "*lead_channel_space"], axis: int = 1) -> np.ndarray:
        """Return float64 if anything was removed. The values may hold only the last channels, such as the targets."""
        if not self:
            return values
        offset, scale = self._columns(slice(-values.shape[axis], None), values.ndim - axis - 1)
        return values * scale + offset

    def _columns(self, channels: slice, space_axes: int) -> list[np.ndarray]:
        return [np.reshape(part[channels], (-1, *[1] * space_axes)) for part in (self.offset, self.scale)]
