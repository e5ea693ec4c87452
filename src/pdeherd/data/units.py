"""Offsets and scales that come off a field before float32, which could not hold its variation beside them."""

import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

LARGEST_OFFSET = 16.0  # in deviations; up to this, float32 keeps six digits of the variation
SIZES = (1e-6, 1e6)  # deviations whose squares and small differences float32 holds with room to spare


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
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a channel may be all NaN
            peak = np.nan_to_num(np.nanmax(np.abs(by_channel), 1))
            relative = by_channel / np.where(peak > 0, peak, 1)[:, None]  # the square of 1e-200 is zero
            mean, deviation = (np.nan_to_num(statistic(relative, 1)) * peak for statistic in (np.nanmean, np.nanstd))
        is_constant = deviation <= 1e-15 * peak
        size = np.where(is_constant, np.where(peak > 0, peak, 1), deviation)
        has_offset, has_scale = np.abs(mean) > LARGEST_OFFSET * size, (size < SIZES[0]) | (size > SIZES[1])
        if not (has_offset | has_scale).any():
            return cls()
        return cls(*(tuple(part.tolist()) for part in (has_offset * mean, np.where(has_offset | has_scale, size, 1))))

    def remove(self, values: Float[np.ndarray, "*lead_channel_space"], axis: int = 1) -> np.ndarray:
        """To float32. The leading channels may come alone."""
        if self:
            offset, scale = self._columns(slice(values.shape[axis]), values.ndim - axis - 1)
            values = (values - offset) / scale
        return np.asarray(values, np.float32)

    def restore(self, values: Float[np.ndarray, "*lead_channel_space"], axis: int = 1) -> np.ndarray:
        """To float64, if anything was removed. The last channels may come alone."""
        if not self:
            return values
        offset, scale = self._columns(slice(-values.shape[axis], None), values.ndim - axis - 1)
        return values * scale + offset

    def _columns(self, channels: slice, space_axes: int) -> list[np.ndarray]:
        return [np.reshape(part[channels], (-1, *[1] * space_axes)) for part in (self.offset, self.scale)]
