"""Labelled files: what they say is kept, missing values are NaN, and files are joined by their coordinates."""

import subprocess
import sys

import cftime
import h5py
import netCDF4
import numpy as np
import pandas
import pytest
import torch
import xarray
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

from pdeherd import PdeherdError, open_dataset
from pdeherd.config.settings import FileSettings
from pdeherd.data.readers.opening import bare_arrays, says_its_axes

LAT, LON = np.linspace(-40, 40, 5), np.arange(6) * 60.0


def truth(times, run=0):
    """[time, (u, T), lat, lon]"""
    u = np.asarray(times, float)[:, None, None] + LAT[:, None] / 100 + LON / 1e4 + 100 * run
    return np.stack([u, -u], 1)


def weather(times=range(8), run=0, **attributes):
    fields = {name: (("time", "lat", "lon"), truth(times, run)[:, at]) for at, name in enumerate("uT")}
    return xarray.Dataset(fields, {"time": ("time", np.array(times, float), attributes), "lat": LAT, "lon": LON})


def folder(path, **datasets):
    for name, dataset in datasets.items():
        dataset.to_netcdf(path / f"{name}.nc", engine="scipy")
    return path


def everything(dataset):
    return np.array([trajectory.values for trajectory in dataset])


def test_a_file_and_its_xarray_objects_keep_their_order_and_labels(tmp_path):
    dataset = weather(units="days since 2001-01-01", calendar="noleap")
    dataset.u.attrs.update(units="m/s", history="made in /home/someone")
    dataset.to_netcdf(path := tmp_path / "a.nc", engine="h5netcdf")
    with xarray.open_dataset(path, engine="h5netcdf") as decoded:
        assert isinstance(decoded.time.values[0], cftime.datetime)
        for source in (path, [path], dataset, decoded):
            data = open_dataset(source, stride=2)
            assert_array_equal(data[0].values, truth(range(0, 8, 2)))
            assert_array_equal(data[0].times, [0, 2, 4, 6])
            assert [(axis.name, axis.letter) for axis in data.labels.space] == [("lat", "y"), ("lon", "x")]
            assert (data.fields, data.periodic, data.labels.time_step) == (("u", "T"), (False, True), 2)
            assert data.labels.time.attributes == {"units": "days since 2001-01-01", "calendar": "noleap"}
            assert data.labels.attributes == {"u": {"units": "m/s"}}
            assert data[0].values.flags.c_contiguous and data[0].values.flags.writeable
        frame = open_dataset(decoded.u.isel(time=3))[0]
        assert_array_equal(frame.values, truth([3])[:, :1])
        assert (frame.times.tolist(), frame.labels.names_fields) == ([3], True)
    assert_array_equal(open_dataset(dataset.isel(time=3, drop=True))[0].values, truth([3]))
    assert_array_equal(open_dataset(dataset.to_dataarray(), key="T")[0].values, truth(range(8))[:, 1:])
    assert open_dataset(path).name_of(0) == "a.nc"


@pytest.mark.parametrize(
    "times", [pandas.date_range("2001", periods=8, freq="6h"), pandas.timedelta_range(0, None, 8, "6h")]
)
def test_dates_and_durations_become_numbers(times):
    labels = open_dataset(weather().assign_coords(time=times)).labels
    assert labels.time_step * labels.time.seconds == 6 * 3600


@pytest.mark.parametrize(
    ("dims", "attributes"),
    [
        (("valid_time", "hlat", "hlon"), {}),
        (("timestep", "j", "i"), {}),
        (("when", "y", "x"), {}),
        (("a", "b", "q"), {"a": {"units": "days"}, "b": {"units": "degrees_north"}, "q": {"axis": "X"}}),
    ],
)
def test_dimensions_by_attributes_names_or_elimination(dims, attributes):
    coordinates = {dim: (dim, line, attributes.get(dim)) for dim, line in zip(dims, (range(8), LAT, LON), strict=True)}
    dataset = xarray.Dataset({"u": (dims, truth(range(8))[:, 0]), "crs": 0}, coordinates)
    dataset["u"] = dataset.u.expand_dims("height", 1)
    dataset["edges"] = (dims[0], "two"), np.zeros((8, 2))
    dataset[dims[0]].attrs["bounds"] = "edges"
    data = open_dataset(dataset)
    assert_array_equal(everything(data)[0], truth(range(8))[:, :1])
    assert [axis.letter for axis in data.labels.space] == ["y", "x"]


def test_scalars_vectors_and_fixed_fields_combine():
    dataset = weather()
    dataset["U"] = xarray.concat([dataset.u, dataset["T"]], "d").transpose("time", "lon", "lat", "d")
    dataset["depth"] = dataset.u[0].drop_vars("time")
    assert open_dataset(dataset).fields == ("u", "T", "U_0", "U_1")
    data = open_dataset(dataset, key="U_1,depth,u")
    expected = np.stack([dataset["T"], truth([0] * 8)[:, 0], dataset.u], 1)
    assert_array_equal(data[0].values, expected.swapaxes(-1, -2))
    with pytest.raises(PdeherdError, match="key=U_2"):
        open_dataset(dataset, key="U_2")


@pytest.mark.parametrize("asked", [["lat"], ["Y"], [True, False], "lat"])
def test_periodic_axes_by_name_or_flag(asked):
    assert open_dataset(weather(), periodic=asked).periodic == (True, False)
    assert open_dataset(weather().isel(lon=slice(4))).periodic == (False, False)
    with pytest.raises(PdeherdError, match="Did you mean lon"):
        open_dataset(weather(), periodic=["long"])


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_missing_values_are_those_of_the_netcdf_library(tmp_path, form):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=form) as file:
        for name, length in (("time", 4), ("x", 6)):
            file.createDimension(name, length)
        for name, kind in (("unwritten", "f4"), ("packed", "i2"), ("ranged", "f8")):
            file.createVariable(name, kind, ("time", "x"))
        file["packed"].setncatts({"scale_factor": 0.5, "add_offset": 3.0, "valid_max": np.int16(24)})
        file["ranged"].valid_range = [2.0, 15.0]
        for variable in file.variables.values():
            variable[:, :5] = np.arange(20).reshape(4, 5)
    with netCDF4.Dataset(path) as file:
        expected = np.stack([variable[:].astype(float).filled(np.nan) for variable in file.variables.values()], 1)
    assert np.isnan(expected).sum((0, 2)).tolist() == [4, 8, 10]
    assert_array_equal(open_dataset(path)[0].values, expected)


@pytest.mark.parametrize(("name", "fill", "kind"), [("_FillValue", -9999, "i4"), ("missing_value", 1e20, "f4")])
def test_fill_values_in_plain_hdf5(tmp_path, name, fill, kind):
    values = np.arange(12.0).reshape(3, 4)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", data=np.where(values == 5, fill, values).astype(kind)).attrs[name] = fill
    values[1, 1] = np.nan
    assert_array_equal(open_dataset(path, axes="t x")[0].values[:, 0], values)
    assert_array_equal(bare_arrays(path, FileSettings())[0], values)


def test_arrays_in_memory_keep_their_precision_and_masks():
    values = 300 + 1e-9 * truth(range(8))
    data = open_dataset(np.ma.masked_greater(values, 300 + 7e-9), axes="t c y x")
    assert_array_equal(data[0].values, np.where(values > 300 + 7e-9, np.nan, values))
    assert not data.labels.names_fields
    assert open_dataset(torch.ones(3, 4, requires_grad=True).half(), axes="t x")[0].values.dtype == np.float32
    assert open_dataset([values, values[:5]], axes="t c y x").frames.tolist() == [8, 5]
    assert open_dataset(data, stride=3).frames.tolist() == [3]
    values[6, 0, 0, 0] = np.inf
    with pytest.raises(PdeherdError, match=r"infinite.*frame 6"):
        open_dataset(values, axes="t c y x", stride=2)[0]
    sources = (values, xarray.DataArray(values), weather(), data)
    assert [says_its_axes(source, FileSettings()) for source in sources] == [False, False, True, True]


def test_files_are_aligned_or_refused_with_the_difference(tmp_path):
    turned = weather(run=2).isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    data = open_dataset(folder(tmp_path, a=weather(), b=weather(run=1)[["T", "u"]], c=turned))
    assert_array_equal(everything(data), [truth(range(8), run) for run in range(3)])
    assert len(data.groups) == 3
    with pytest.raises(PdeherdError, match=r"lat runs from -30 to 50 in c.nc"):
        open_dataset(folder(tmp_path, c=weather().assign_coords(lat=LAT + 10)))
    with pytest.raises(PdeherdError, match=r"c.nc holds u, v"):
        open_dataset(folder(tmp_path, c=weather().rename(T="v")))


def test_files_in_other_units_are_refused_and_other_spellings_are_not(tmp_path):
    def in_units(units):
        return weather().u.assign_attrs(units=units)

    assert len(open_dataset(folder(tmp_path, a=in_units("m/s"), b=in_units("m s**-1")))) == 2
    with pytest.raises(PdeherdError, match=r"'km/h' in b.nc, and in 'm/s' in a.nc"):
        open_dataset(folder(tmp_path, b=in_units("km/h")))
    assert len(open_dataset(folder(tmp_path, a=in_units("%"), b=in_units("percent")))) == 2
    with pytest.raises(PdeherdError, match=r"'1' in b.nc, and in '%' in a.nc"):
        open_dataset(folder(tmp_path, b=in_units("1")))


def test_fields_of_one_run_must_lie_on_the_same_points(tmp_path):
    def at_nodes(name, x):
        coordinates = {"time": np.arange(8.0), "x": ("node", x), "y": ("node", LON**2)}
        return xarray.Dataset({name: (("time", "node"), truth(range(8))[:, 0, 0])}, coordinates)

    assert open_dataset(folder(tmp_path, u=at_nodes("u", LON), v=at_nodes("v", LON))).fields == ("u", "v")
    with pytest.raises(PdeherdError, match="at different points"):
        open_dataset(folder(tmp_path, v=at_nodes("v", LON[::-1])))


def test_runs_of_a_file_for_each_variable_and_month(tmp_path):
    for run in range(2):
        for name in "uT":
            for month, start in (("jan", 0), ("feb", 31), ("mar", 59))[: 3 - run]:
                days = range(start, {0: 31, 31: 59, 59: 90}[start])
                own = ("time", np.arange(len(days)) * 24.0, {"units": f"hours since 2001-{start // 29 + 1}-1"})
                folder(tmp_path, **{f"{name}_run{run}_{month}": weather(days, run)[[name]].assign_coords(time=own)})
    data = open_dataset(tmp_path, key="u,T")
    assert (data.frames.tolist(), len(data.groups), data.labels.time_step) == ([90, 59], 2, 24)
    assert_array_equal(data[0].values, truth(range(90)))
    assert_array_equal(data[1].values, truth(range(59), 1))
    assert_array_equal(open_dataset(tmp_path, key="T", stride=7)[1].values, truth(range(0, 59, 7), 1)[:, 1:])


def test_runs_share_a_file_of_fixed_fields(tmp_path):
    folder(tmp_path, a=weather(), b=weather(run=1), floor=weather().u.isel(time=2, drop=True).rename("depth"))
    assert open_dataset(tmp_path).fields == ("u", "T")
    expected = np.stack([truth([2] * 8)[:, 0], truth(range(8), 1)[:, 0]], 1)
    assert_array_equal(open_dataset(tmp_path, key="depth,u")[1].values, expected)


@pytest.mark.parametrize("dims", [("time", "a", "b"), ("Re", "time", "x"), ("time", "step", "x")])
def test_doubtful_dimensions_are_never_guessed(dims):
    with pytest.raises(PdeherdError, match="Name each with axes"):
        open_dataset(xarray.DataArray(np.zeros((4, 5, 6)), dims=dims))


def test_a_file_for_each_time_step(tmp_path):
    folder(tmp_path, **{f"out{7 - step}": weather().isel(time=step).assign_coords(cycle=step) for step in range(8)})
    assert_array_equal(everything(open_dataset(tmp_path)), [truth(range(8))])


def test_steps_that_only_their_names_number(tmp_path):
    with h5py.File(tmp_path / "steps.h5", "w") as file:
        for step in range(12):
            file[f"steps/{50 * step}"] = truth([step])[0]
            for run in range(2):
                np.save(tmp_path / f"run{run}_{step / 20:g}.npy", truth([step], run)[0])
    assert_array_equal(everything(open_dataset(tmp_path / "steps.h5", "steps/*", "c y x")), [truth(range(12))])
    data = open_dataset([*sorted(tmp_path.glob("*.npy"))], axes="c y x")
    assert_array_equal(everything(data), [truth(range(12), run) for run in range(2)])


def test_a_restart_must_agree_where_it_overlaps(tmp_path):
    assert_array_equal(
        everything(open_dataset(folder(tmp_path, a=weather(), b=weather(range(6, 14))))), [truth(range(14))]
    )
    with pytest.raises(PdeherdError, match="time 6 is repeated"):
        open_dataset(folder(tmp_path, b=weather(range(6, 14), run=1)))
    assert len(open_dataset(folder(tmp_path, b=weather(range(1, 9), run=1))).groups) == 2


@given(st.permutations([*range(6), 3, *range(9, 14)]))
def test_times_are_sorted_and_split_at_a_gap(times):
    data = open_dataset(weather(times).expand_dims(run=2))
    assert (data.frames.tolist(), len(data.groups)) == ([6, 5, 6, 5], 1)
    assert_array_equal(data[2].values, truth(range(6)))
    assert_array_equal(data[3].values, truth(data[3].times))
    assert_array_equal(data[3].times, range(9, 14))


@pytest.mark.parametrize("times", [np.geomspace(1, 100, 9), [0, 1, 2, 3, 5, 7, 9, 11], np.cumsum([1, 2] * 5)])
def test_uneven_times_are_refused(times):
    with pytest.raises(PdeherdError, match="uneven"):
        open_dataset(weather(times))


def test_files_with_different_time_steps(tmp_path):
    data = open_dataset(folder(tmp_path, a=weather(0.02 * np.arange(12)), b=weather(0.06 * np.arange(4), 1)))
    assert_allclose(everything(data), [truth(0.06 * np.arange(4), run) for run in range(2)])
    assert data.labels.time_step == pytest.approx(0.06)
    for step in (0.05, 0.022):
        with pytest.raises(PdeherdError, match=f"0.02 in a.nc and {step} in b.nc"):
            open_dataset(folder(tmp_path, b=weather(step * np.arange(4))))


@pytest.mark.parametrize(
    "labels", [np.arange(20), np.arange(20) / 7, np.array([b"system %d" % at for at in range(20)])]
)
def test_files_share_their_environment_labels(tmp_path, labels):
    for name, rows in {"a": slice(None), "b": slice(None, None, -1), "c": slice(5, None)}.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.update(env=labels[rows], u=np.arange(20.0)[rows, None, None, None] + np.zeros((4, 1, 8)))
    data = open_dataset(tmp_path)
    assert sorted(np.unique(everything(data.select(group))).item() for group in data.groups) == list(range(20))
    assert_array_equal(open_dataset(tmp_path / "c.h5").environment, open_dataset(tmp_path / "a.h5").environment[5:])


@pytest.mark.parametrize(
    ("name", "fields", "periodic"),
    [
        ("geocat/fice.nc", ("fice",), True),
        ("geocat/wind", ("uas", "vas"), True),
        ("geocat/storm", ("u", "v"), False),
        ("iris", ("air_temperature",), False),
        ("pyvista/tos_O1_2001-2002.nc", ("tos",), True),
    ],
)
def test_real_netcdf_files_need_no_settings(real, name, fields, periodic):
    data, path, expected = open_dataset(real / name), real / name, []
    for field, each in zip(fields, sorted(path.glob("*.[nc]*")) or [path], strict=True):
        with netCDF4.Dataset(each) as file:
            expected.append(file[field][:].filled(np.nan))
            names = file[field].dimensions
            lines = [file[dim][:] for dim in names]
    assert (data.fields, data.periodic) == (fields, (False, periodic))
    assert_array_equal(everything(data), [np.stack(expected, 1)])
    assert (data.labels.time.name, *(axis.name for axis in data.labels.space)) == names
    for ours, theirs in zip((data[0].times, *(axis.coordinates for axis in data.labels.space)), lines, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("key", [None, "usol_real"])
@pytest.mark.parametrize("name", ["burgers.mat", "kdv.mat"])
def test_a_negligible_imaginary_part_is_dropped(real, name, key):
    data, stored = open_dataset(path := real / "pysindy" / name, key=key), loadmat(path)
    assert_array_equal(data[0].values, stored["usol"].real.T[:, None])
    assert (data.fields, data.labels.time_step) == (("usol",), pytest.approx(0.1))
    assert_array_equal(bare_arrays(path, FileSettings(key=key)), [stored["usol"].real])


def test_inspect_describes_labels_and_masks_without_torch(tmp_path):
    path = folder(tmp_path, a=weather(units="days").where(lambda data: data.lat > -40))
    program = f"import sys; from pdeherd.cli import main; main(['inspect', {f'data.path={path}'!r}])"
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{program}; assert 'torch' not in sys.modules"], text=True
    )
    assert "time (days): from 0 to 7 in the first trajectory, in steps of 1" in printed
    assert "lat: 5 points from -40 to 40, not periodic\n  lon: 6 points from 0 to 300, periodic" in printed
    assert "u: from -0.2 to 7.43, mean 3.615, 20.0% masked" in printed
