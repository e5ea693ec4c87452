"""The arrays inside a file, by name. Nothing here runs pickled code."""

import pickle
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from pdeherd.errors import PdeherdError
from pdeherd.overrides import flatten

SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy", ".npz", ".pt", ".pth", ".mat")
Array: TypeAlias = np.ndarray | h5py.Dataset


def open_arrays(path: Path) -> dict[str, Array]:
    """Tell the format from the content. HDF5, .npy and .pt arrays stay on disk until they are sliced."""
    if not path.is_file():
        raise PdeherdError(f"There is no file at {path}. Check the path.")
    status = path.stat()
    return _open_version(path.resolve(), status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=64)  # bounds the number of open files
def _open_version(path: Path, *version: int) -> dict[str, Array]:
    with path.open("rb") as file:
        magic = file.read(10)
    try:
        if magic.startswith(b"\x93NUMPY"):
            return {path.stem: np.load(path, mmap_mode="r")}
        if h5py.is_hdf5(path):
            return _hdf5(path)
        if magic.startswith(b"MATLAB"):
            from scipy.io import loadmat

            return {name: array for name, array in loadmat(path).items() if not name.startswith("__")}
        if magic.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                is_torch = any(name.endswith("data.pkl") for name in archive.namelist())
            return _tensors(path, mmap=True) if is_torch else dict(np.load(path))
        if magic.startswith(b"\x80"):
            return _tensors(path, mmap=False)
    except pickle.UnpicklingError as error:
        raise PdeherdError(
            f"{path} holds pickled objects, which could run code. Save plain tensors or NumPy files instead."
        ) from error
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise PdeherdError(f"Cannot read {path}: {error}. Restore the file, or save plain arrays again.") from error
    raise PdeherdError(f"{path} is not an HDF5, NumPy, PyTorch or MATLAB file. Save the arrays in one of these.")


def _hdf5(path: Path) -> dict[str, Array]:
    # Opened through Python, so that HDF5 neither locks the file nor keeps its owner from writing it again.
    file = h5py.File(path.open("rb"), "r")
    arrays: dict[str, Array] = {}
    file.visititems(lambda name, node: arrays.update({name: node}) if isinstance(node, h5py.Dataset) else None)
    return arrays


def _tensors(path: Path, mmap: bool) -> dict[str, Array]:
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
