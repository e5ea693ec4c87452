"""Files that are still open when a program ends."""

import h5py
import numpy as np
import pytest
import xarray
from helpers import finish, start_ranks

pytestmark = pytest.mark.slow

# DeepSpeed's hooks and daemon threads keep objects alive beyond Python's end, as this extra reference does.
KEEPS_ARRAYS = """
import ctypes, pathlib, sys
from pdeherd.data.readers.containers import open_arrays, whole

for name in sys.argv[1:]:
    arrays = open_arrays(pathlib.Path(name))
    if pathlib.Path(name).stem == "kept":
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(arrays))
    print(whole(arrays["u"]).sum())
"""


def test_a_program_that_never_frees_its_hdf5_arrays_ends_cleanly(tmp_path):
    for stem in ("freed", "kept"):
        with h5py.File(tmp_path / f"{stem}.h5", "w") as file:
            file["u"], file["v"] = np.ones((2, 3)), np.zeros(4)
        xarray.Dataset({"u": (("time", "x"), np.ones((2, 4)))}).to_netcdf(tmp_path / f"{stem}.nc", engine="h5netcdf")
    files = [tmp_path / name for name in ("freed.h5", "freed.nc", "kept.h5", "kept.nc")]
    assert finish(start_ranks(1, "-c", KEEPS_ARRAYS, *files)).split() == ["6.0", "8.0", "6.0", "8.0"]
