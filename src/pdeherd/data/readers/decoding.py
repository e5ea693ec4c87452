"""Turns stored numbers into field values: unpacking, missing values, precision and imaginary parts."""

import warnings
from typing import Any

import numpy as np

from pdeherd.runtime.errors import PdeherdError

NETCDF_FILL = 9.969209968386869e36  # what NetCDF leaves where no floating-point value was written
NETCDF_INTEGER_FILLS = {"int16": -32767, "int32": -2147483647, "uint16": 65535, "uint32": 4294967295}
NEGLIGIBLE = 1e-4  # of the real part's variation; spectral solvers leave imaginary parts of up to 1e-6
_ENCODING = ("_FillValue", "missing_value", "scale_factor", "add_offset")


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def texts(values: Any) -> tuple[str, ...]:
    return tuple(map(text, np.atleast_1d(values)))


def text_attributes(array: Any) -> dict[str, str]:
    """Keep the attributes that describe the quantity. Others may hold paths, which a shared model must not reveal."""
    attributes = getattr(array, "attrs", {})
    kept = ("units", "calendar", "long_name", "standard_name", "axis", "positive")
    return {name: text(attributes[name]) for name in kept if isinstance(attributes.get(name), str | bytes)}


def as_real(values: np.ndarray) -> np.ndarray:
    """Make the values C-contiguous and writable, in float64 if they are, and otherwise in float32."""
    is_double = values.dtype.kind == "f" and values.dtype.itemsize >= 8
    return np.require(values, np.float64 if is_double else np.float32, ["C", "W"])


def is_real(values: np.ndarray) -> bool:
    """Whether the imaginary part is rounding error."""
    known = values[np.isfinite(values)]
    return not known.size or bool(np.abs(known.imag).max() <= NEGLIGIBLE * np.ptp(known.real))


def require_finite(values: np.ndarray, source: str, frames: np.ndarray | None = None) -> np.ndarray:
    """Refuse infinite values, which mean a failed solve. NaN is allowed, and means a masked point."""
    if (is_infinite := np.isinf(values)).any():
        frame = int(is_infinite.reshape(len(values), -1).any(1).argmax())
        frame = frame if frames is None else frames[frame]
        raise PdeherdError(f"There are infinite values in {source}, first in frame {frame}. Mend or remove it.")
    return values


def decoded(array: Any, index: Any = ()) -> np.ndarray:
    """Read and unpack part of an array, with NaN wherever the CF conventions say that a value is missing."""
    values, attributes = np.asarray(array[index]), getattr(array, "attrs", {})
    if values.dtype.kind not in "iuf":
        return values
    packing = getattr(array, "encoding", attributes)
    if pending := {name: np.squeeze(attributes[name])[()] for name in _ENCODING if name in attributes}:
        import xarray

        stored = xarray.Dataset({"field": ("value", values.ravel(), packing := pending)})
        with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
            unpacked = xarray.decode_cf(stored)["field"].values.reshape(values.shape)
        is_single = values.dtype.kind == "f" and values.dtype.itemsize < 8
        fills = [np.asarray(pending[name], values.dtype) for name in _ENCODING[:2] if name in pending and is_single]
        values = np.where(np.isin(values, fills), np.nan, unpacked)  # a float64 attribute may stand for a float32 fill
    is_missing = values == NETCDF_FILL if values.dtype.kind == "f" and values.dtype.itemsize >= 4 else np.False_
    if getattr(array, "encoding", True):  # xarray's arithmetic drops the encoding, but keeps a range that is then void
        is_missing = is_missing | _is_invalid(values, attributes, packing)
    return np.where(is_missing, np.nan, as_real(values)) if is_missing.any() else values


def _is_invalid(values: np.ndarray, attributes: Any, packing: Any) -> np.ndarray:
    """Whether each value is outside the valid range, which xarray does not apply."""
    limits = attributes.get("valid_range", [attributes.get("valid_min"), attributes.get("valid_max")])
    scale, offset = packing.get("scale_factor", 1), packing.get("add_offset", 0)
    is_invalid: Any = np.False_
    for limit, side in zip(np.ravel(limits), (-1, 1), strict=False):
        if (limit := np.squeeze(limit)).dtype.kind in "iuf":
            if limit.dtype.kind != "f" and (scale, offset) != (1, 0):  # integer limits refer to packed numbers
                limit, side = (limit + side / 2) * scale + offset, side * np.sign(scale)
            limit = limit.astype(values.dtype) if values.dtype.kind == "f" else limit
            is_invalid = is_invalid | (values > limit if side > 0 else values < limit)
    return is_invalid
