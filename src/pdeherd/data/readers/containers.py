"""The arrays inside a file, by name. Nothing here runs pickled code."""

import pickle
import zipfile
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pdeherd.config.overrides import flatten
from pdeherd.data.readers.axes import axes_of_dimensions
from pdeherd.runtime.errors import PdeherdError, extra

SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy", ".npz", ".pt", ".pth", ".mat", ".nc", ".nc4", ".zarr")
TABLE_SUFFIXES = (".csv", ".tsv")
MAPPED_BYTES = 1 << 28
# Anything with a shape and a dtype that can be sliced: NumPy's, h5py's, xarray's, or one of the classes below.
Arrays = dict[str, Any]


class Mapped:
    """A memory-mapped array that is mapped afresh now and then, since the pages it has touched stay resident."""

    def __init__(self, array: np.ndarray, map_again: Callable[[], np.ndarray]) -> None:
        self.array, self.map_again, self.touched = array, map_again, 0
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        values = np.array(self.array[index])
        self.touched += values.nbytes
        if self.touched > MAPPED_BYTES:
            self.array, self.touched = self.map_again(), 0
        return values


class ColumnMajor:
    """An array of a MATLAB 7.3 file, with its axes in MATLAB's order."""

    def __init__(self, stored: h5py.Dataset) -> None:
        self.stored, self.shape = stored, stored.shape[::-1]
        self.dtype = np.dtype(complex) if stored.dtype.names == ("real", "imag") else stored.dtype

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        values = self.stored[index[::-1]].T
        return values["real"] + 1j * values["imag"] if values.dtype.names else values


def whole(array: Any) -> np.ndarray:
    return np.asarray(array[()])


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup"))


def open_arrays(path: Path) -> Arrays:
    """Tell the format from the content. Except in .npz and MATLAB 5 files, arrays stay on disk until sliced."""
    if not path.is_file() and not is_zarr(path):
        raise PdeherdError(f"There is no file at {path}. Check the path.")
    status = path.stat()
    try:
        return _open_version(path.resolve(), status.st_ino, status.st_mtime_ns, status.st_size)
    except PdeherdError:
        raise
    except pickle.UnpicklingError as error:
        raise PdeherdError(
            f"{path} holds pickled objects, which could run code. Save plain tensors or NumPy files instead."
        ) from error
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: Exception) -> PdeherdError:
    return PdeherdError(f"Cannot read {path}: {error}. Restore the file, or save plain arrays again.")


@lru_cache(maxsize=64)  # bounds the number of open files
def _open_version(path: Path, *version: int) -> Arrays:
    if path.is_dir():
        return _labelled(path, "zarr")
    if path.suffix.lower() in TABLE_SUFFIXES:
        return {path.stem: _matrix(path)}
    with path.open("rb") as file:
        magic = file.read(10)
    if magic.startswith(b"\x93NUMPY"):
        return _mapped(lambda: {path.stem: np.load(path, mmap_mode="r")})
    if h5py.is_hdf5(path):
        return _hdf5(path, from_matlab=magic.startswith(b"MATLAB"))
    if magic.startswith(b"MATLAB"):
        from scipy.io import loadmat

        return {name: array for name, array in loadmat(path).items() if not name.startswith("__")}
    if magic.startswith(b"CDF"):
        return _labelled(path, "scipy")
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            is_torch = any(name.endswith("data.pkl") for name in archive.namelist())
        return _mapped(lambda: _tensors(path, mmap=True)) if is_torch else dict(np.load(path))
    if magic.startswith(b"\x80"):
        return _tensors(path, mmap=False)
    raise PdeherdError(f"{path} is not an HDF5, NumPy, PyTorch, MATLAB or NetCDF file. Save it as one of these.")


def _matrix(path: Path) -> np.ndarray:
    import pandas

    try:
        table = pandas.read_csv(
            path, sep=None, header=None, engine="python", encoding="utf-8-sig", skipinitialspace=True
        )
        # Only the margins may be empty. An empty row or column inside is a gap in the field.
        rows, columns = (slice(part.first_valid_index(), part.last_valid_index()) for part in (table, table.T))
        return table.loc[rows, columns].to_numpy(float)
    except Exception as error:  # pandas and csv share no class of error
        raise PdeherdError(
            f"Cannot read {path} as a field: {str(error).splitlines()[0]}. It needs UTF-8 and only the field's values, "
            "with a decimal point: no header, and no column of times."
        ) from error


def _mapped(load: Callable[[], dict[str, np.ndarray]]) -> Arrays:
    return {name: Mapped(array, lambda name=name: load()[name]) for name, array in load().items()}  # type: ignore[misc]


def _hdf5(path: Path, from_matlab: bool) -> Arrays:
    # Opened through Python, so that HDF5 neither locks the file nor keeps its owner from writing it again.
    file = h5py.File(path.open("rb"), "r")
    arrays: Arrays = {}
    file.visititems(lambda name, node: arrays.update({name: node}) if isinstance(node, h5py.Dataset) else None)
    if from_matlab:
        return {name: ColumnMajor(array) for name, array in arrays.items() if not name.startswith("#")}
    if "_NCProperties" in file.attrs or any("_Netcdf4Dimid" in array.attrs for array in arrays.values()):
        return _labelled(path, "h5netcdf")  # which undoes NetCDF's packing and fill values
    return arrays


def _labelled(path: Path, engine: str) -> Arrays:
    xarray, _ = extra("xarray", "xarray"), extra(engine, "xarray")
    options: dict[str, Any] = {"consolidated": False} if engine == "zarr" else {}
    dataset = xarray.open_dataset(path, engine=engine, cache=False, decode_times=False, **options)
    for variable in dataset.data_vars.values():
        if axes := axes_of_dimensions([str(name) for name in variable.dims]):
            variable.attrs["axes"] = axes
    return {str(name): variable for name, variable in dataset.variables.items()}


def _tensors(path: Path, mmap: bool) -> dict[str, np.ndarray]:
    import torch

    content: Any = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    if isinstance(content, list | tuple):
        content = {str(index): item for index, item in enumerate(content)}
    named = flatten(content) if isinstance(content, Mapping) else {path.stem: content}
    return {
        name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()
        for name, tensor in named.items()
        if isinstance(tensor, torch.Tensor)
    }
