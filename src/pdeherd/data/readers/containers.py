"""Opens a file, or an object in memory, as arrays by name. Nothing here runs pickled code."""

import atexit
import pickle
import warnings
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pdeherd.config.overrides import flatten
from pdeherd.data.readers.arrow_tables import ARROW_MAGIC, PARQUET_MAGIC, columns_of, is_table, table_in
from pdeherd.data.readers.decoding import NETCDF_INTEGER_FILLS
from pdeherd.data.readers.tables import TABLE_SUFFIXES, read_matrix
from pdeherd.runtime.errors import PdeherdError, extra

ARRAY_SUFFIXES = (
    *(".h5", ".hdf5", ".hdf", ".npy", ".npz", ".pt", ".pth", ".mat", ".nc", ".nc4", ".cdf", ".zarr"),
    *(".parquet", ".arrow"),
)
XDMF_SUFFIXES = (".xdmf", ".xmf")
ROW_TIMES = "rows/time"  # the name of a table's column of times
MAPPED_BYTES = 1 << 28
# Anything with a shape and a dtype that can be sliced: NumPy's, h5py's, xarray's, or one of the classes below.
Arrays = dict[str, Any]


class Unnamed(Arrays):
    """Arrays that were saved without names. That of a .npy file, for example, is named after the file."""


class Labelled(Arrays):
    """The variables of an xarray Dataset, with times as numbers in CF units."""

    def __init__(self, dataset: Any, names_variables: bool = True) -> None:
        for name, variable in dataset.variables.items():
            is_cftime = variable.dtype == object and variable.size and hasattr(variable.values.flat[0], "calendar")
            if is_cftime or variable.dtype.kind in "Mm":
                assign = dataset.assign_coords if name in dataset.coords else dataset.assign
                dataset = assign({name: _time_as_numbers(variable)})
        super().__init__(dataset.variables)
        self.dataset, self.names_variables = dataset, names_variables


def _time_as_numbers(variable: Any) -> Any:
    import xarray

    coder = xarray.coders.CFTimedeltaCoder() if variable.dtype.kind == "m" else xarray.coders.CFDatetimeCoder()
    encoding = {key: variable.encoding[key] for key in ("units", "calendar") if key in variable.encoding}
    attributes = {key: value for key, value in variable.attrs.items() if key not in ("units", "calendar")}
    encoding["dtype"] = np.dtype(float)
    return coder.encode(xarray.Variable(variable.dims, variable.values, attributes, encoding))


@dataclass(frozen=True)
class Container:
    """A file or an object in memory. A file is opened again when it is needed, since only so many can stay open."""

    name: str
    arrays: Callable[[], Arrays]
    path: str

    @classmethod
    def of_file(cls, path: Path) -> "Container":
        return cls(path.name, partial(open_arrays, path.absolute()), str(path.absolute()))

    @classmethod
    def in_memory(cls, data: Any, name: str) -> "Container":
        arrays: Arrays
        if hasattr(data, "data_vars"):
            arrays = Labelled(data)
        elif is_table(data):
            arrays = columns_of(data)
        elif hasattr(data, "to_dataset"):
            arrays = Labelled(data.to_dataset(name=str(data.name or "values")), names_variables=bool(data.name))
        else:
            arrays = Unnamed(values=_numbers(data))
        return cls(name, lambda: arrays, name)


def _numbers(data: Any) -> np.ndarray:
    if hasattr(data, "detach"):
        return _from_tensor(data)
    try:
        values = np.ma.asarray(data)
    except ValueError as error:
        raise PdeherdError(f"The data are not one array: {error}") from error
    if values.dtype.kind not in "biufc":
        raise PdeherdError(f"Cannot read a {type(data).__name__}. Give a path, an xarray object or a numeric array.")
    return np.where(values.mask, np.nan, values.data) if values.mask.any() else np.asarray(values.data)


def _from_tensor(tensor: Any) -> np.ndarray:
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy(force=True)


class Remapped:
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


def is_case_folder(path: Path) -> bool:
    """Whether it is a folder that holds one case, as in AirfRANS, and not a Zarr store."""
    return path.is_dir() and not is_zarr(path)


def open_arrays(path: Path) -> Arrays:
    """The format is recognised by the content. Arrays stay on disk until sliced, except in .npz and MATLAB 5."""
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
    except (OSError, ValueError, RuntimeError, EOFError, IndexError, zipfile.BadZipFile) as error:
        raise unreadable(path, error) from error


def unreadable(path: Path | str, error: Exception) -> PdeherdError:
    return PdeherdError(f"Cannot read {path}: {error}. Restore the file, or save plain arrays again.")


@lru_cache(maxsize=64)  # bounds the number of open files
def _open_version(path: Path, *version: int) -> Arrays:
    """`version` only makes the cache miss when the file has changed."""
    if path.is_dir():
        return _labelled(path, "zarr")
    if path.suffix.lower() in TABLE_SUFFIXES:
        values, times = read_matrix(path)
        return Unnamed({path.stem: values} | ({} if times is None else {ROW_TIMES: times}))
    with path.open("rb") as file:
        magic = file.read(10)
    if magic.startswith(b"\x93NUMPY"):
        return _mapped(lambda: Unnamed({path.stem: np.load(path, mmap_mode="r")}))
    if magic.startswith((PARQUET_MAGIC, ARROW_MAGIC)):
        return columns_of(table_in(path, is_parquet=magic.startswith(PARQUET_MAGIC)))
    if h5py.is_hdf5(path):
        return _hdf5(path, from_matlab=magic.startswith(b"MATLAB"))
    if magic.startswith(b"MATLAB"):
        from scipy.io import loadmat

        return {name: array for name, array in loadmat(path).items() if not name.startswith("__")}
    if magic.startswith(b"CDF\x05"):
        raise PdeherdError(f"{path} is in NetCDF's CDF-5 format. Convert it, as in nccopy -k nc4 OLD NEW.")
    if magic.startswith(b"CDF"):
        return _labelled(path, "scipy")
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            is_torch = any(name.endswith("data.pkl") for name in archive.namelist())
        return _mapped(lambda: _tensors(path, mmap=True)) if is_torch else _named(dict(np.load(path)))
    if magic.startswith(b"\x80"):
        return _tensors(path, mmap=False)
    raise PdeherdError(f"{path} is not an HDF5, NumPy, PyTorch, MATLAB or NetCDF file. Save it as one of these.")


def _named(arrays: Arrays) -> Arrays:
    """NumPy and pdeherd number the arrays that were saved without names."""
    return Unnamed(arrays) if all(name.removeprefix("arr_").isdigit() for name in arrays) else arrays


def _mapped(load: Callable[[], Arrays]) -> Arrays:
    arrays = load()
    return type(arrays)({name: Remapped(array, lambda name=name: load()[name]) for name, array in arrays.items()})  # type: ignore[misc]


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


@atexit.register
def _close_hdf5_files() -> None:
    """HDF5 closes what is left after Python has ended, and crashes on a file that it reads through Python."""
    for handle in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET):
        if handle.valid:  # closing a file closes all that is in it
            file = h5py.File(h5py.h5i.get_file_id(handle))
            if (file.driver, file.mode) == ("fileobj", "r"):
                file.close()


def _labelled(path: Path, engine: str) -> Arrays:
    import xarray

    options: dict[str, Any] = {"consolidated": False} if engine == "zarr" and extra("zarr", "xarray") else {}
    opened = path.open("rb") if engine == "h5netcdf" else path  # as for HDF5, so that the file is not locked
    stored = xarray.open_dataset(opened, engine=engine, cache=False, decode_cf=False, **options)
    for variable in stored.data_vars.values() if engine != "zarr" else ():
        if variable.ndim > 1 and variable.dtype.name in NETCDF_INTEGER_FILLS:
            variable.attrs.setdefault("_FillValue", variable.dtype.type(NETCDF_INTEGER_FILLS[variable.dtype.name]))
    with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):  # of two fill values
        dataset = xarray.decode_cf(stored, decode_times=False, decode_timedelta=False)
    return Labelled(dataset, names_variables="__xarray_dataarray_variable__" not in dataset)


def _tensors(path: Path, mmap: bool) -> Arrays:
    import torch

    content: Any = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    if isinstance(content, list | tuple):
        content = {str(index): item for index, item in enumerate(content)}
    named = flatten(content) if isinstance(content, Mapping) else {path.stem: content}
    arrays = {name: _from_tensor(tensor) for name, tensor in named.items() if isinstance(tensor, torch.Tensor)}
    return _named(arrays) if isinstance(content, Mapping) else Unnamed(arrays)
