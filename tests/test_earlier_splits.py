"""A run that release 0.3 began keeps the split that it was trained under, though files are now read otherwise."""

import h5py
import numpy as np
import pytest
import xarray

from pdeherd.config.settings import DataSettings
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.world import World


def numbered(first, count):
    """Trajectories whose first frame holds their number."""
    return np.arange(first, first + count)[:, None, None, None] + np.linspace(0, 0.5, 4)[:, None, None] + np.zeros(8)


def held_out(folder):
    splits = Splits(DataSettings(path=str(folder)), World(), is_earlier=True)
    return [int(each.values[0, 0, 0]) for name in ("validation", "test") for each in splits[name]], splits.notes


# The lists are what release 0.3 held out of the same files.
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.arange(12), [2, 4, 30, 34, 3, 20, 21, 26]),
        (np.arange(12) * 1.5, [7, 9, 29, 35, 8, 15, 16, 31]),
        (np.array([b"s%d" % at for at in range(12)]), [2, 10, 28, 32, 11, 18, 19, 34]),
    ],
)
def test_files_that_share_environment_labels(tmp_path, labels, expected):
    for at in range(3):
        with h5py.File(tmp_path / f"{at}.h5", "w") as file:
            file.update(u=numbered(12 * at, 12), env=labels)
    assert held_out(tmp_path) == (expected, [])


def test_names_of_splits_that_were_not_known(tmp_path):
    for at, name in enumerate(["train", "valid", "test", "ood"]):
        np.save(tmp_path / f"{name}.npy", numbered(9 * at, 9))
    assert held_out(tmp_path) == ([32, 33, 7, 8, 34, 35, 5, 6], [])


def test_files_that_continue_each_other(tmp_path):
    for at in range(12):
        month = xarray.Dataset({"u": (("time", "x"), numbered(at, 1)[0, :, 0])}, {"time": 4 * at + np.arange(4.0)})
        month.to_netcdf(tmp_path / f"m{at}.nc")
    assert held_out(tmp_path) == ([2, 9, 4, 7], [])


def test_a_split_that_cannot_be_made_again_is_named(tmp_path):
    runs = xarray.Dataset({"u": (("run", "time", "x"), numbered(0, 12)[:, :, 0])}, {"time": [0, 1, 5, 6.0]})
    runs.to_netcdf(tmp_path / "u.nc")
    assert "may have been trained on" in held_out(tmp_path)[1][0]
