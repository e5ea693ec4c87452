"""Public layouts: The Well against its own package, the others on files built to their authors' descriptions."""

import h5py
import numpy as np
import pytest
import torch
import xarray
from helpers import evaluation, pdeherd
from scipy.io import savemat

from pdeherd import PdeherdError, open_dataset


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def everything(dataset):
    return np.array([trajectory.values for trajectory in dataset])


def opened(path, arrays, **options):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return open_dataset(path, **options)


def well_file(path):
    dummy = pytest.importorskip("the_well.utils.dummy_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    dummy.write_dummy_data(path)
    with h5py.File(path, "a") as file:
        added = {"t0_fields/profile": noise(2, 10, 32, 1), "t2_fields/stress": noise(2, 10, 32, 32, 2, 2)}
        for key, values in added.items():
            file[key] = values
            file[key].attrs.update(sample_varying=True, time_varying=True, dim_varying=[True, values.shape[3] > 1])
        file["t0_fields"].attrs["field_names"] = ["constant_field", "profile"]
        file["t2_fields"].attrs["field_names"] = ["stress"]
    return path


def test_the_well_matches_its_own_package(tmp_path):
    path = well_file(tmp_path / "a.hdf5")
    from the_well.data import WellDataset

    theirs = WellDataset(path=str(tmp_path), n_steps_input=9, n_steps_output=1, use_normalization=False)
    ours = open_dataset(path)
    for row in range(2):
        sample = theirs[row]
        varying = torch.cat([sample["input_fields"], sample["output_fields"]]).movedim(-1, 1)
        np.testing.assert_array_equal(ours[row].values[:, :-1], varying)
        np.testing.assert_array_equal(ours[row].values[7, -1], sample["constant_fields"][..., 0])
    assert list(ours.fields[:-1]) == [name for names in theirs.metadata.field_names.values() for name in names]
    assert all(ours.periodic)
    assert open_dataset(path, key="FIELD").fields == ("field_x", "field_y")


def test_the_well_with_absent_axes_walls_and_varying_scalars(tmp_path):
    path = well_file(tmp_path / "a.hdf5")
    expected = everything(open_dataset(path))
    with h5py.File(path, "a") as file:
        flags, values = dict(file["t0_fields/profile"].attrs), file["t0_fields/profile"][..., 0]
        del file["t0_fields/profile"], file["scalars/a"]
        file.create_dataset("t0_fields/profile", data=values).attrs.update(flags)
        file.create_dataset("scalars/a", data=[0.1, 0.2]).attrs.update(sample_varying=True, time_varying=False)
        file["boundary_conditions/y_periodic"].attrs["bc_type"] = "wall"
    data = open_dataset(path)
    np.testing.assert_array_equal(everything(data), expected)
    assert (len(data.groups), all(data.periodic)) == (2, False)


def test_a_folder_of_the_well_trains_on_its_own_splits(tmp_path):
    for name in ("train/a", "train/b", "valid/a", "test/a"):
        well_file(tmp_path / f"set/data/{name}.hdf5")
    pdeherd("pretrain", "recipe=herd_2d", f"data.path={tmp_path / 'set'}", output=tmp_path / "run")
    assert evaluation(tmp_path / "run")["trajectories"] == 2


def test_pdebench(tmp_path):
    line, coordinates = noise(3, 5, 8), {"x-coordinate": np.arange(8), "t-coordinate": np.arange(6)}
    data = opened(tmp_path / "line.hdf5", {"tensor": line, **coordinates})
    np.testing.assert_array_equal(everything(data)[:, :, 0], line)
    assert (all(data.periodic), len(data.groups)) == (True, 1)
    flow = noise(3, 5, 4, 8, 6)
    fields = {name: flow[:, :, channel] for channel, name in enumerate(["density", "pressure", "Vx", "Vy"])}
    np.testing.assert_array_equal(everything(opened(tmp_path / "flow.hdf5", fields | coordinates)), flow)
    groups = {f"{row:04}/data": flow[row].transpose(0, 2, 3, 1) for row in range(3)} | {"0000/grid/x": np.arange(8)}
    np.testing.assert_array_equal(everything(opened(tmp_path / "grouped.h5", groups)), flow)
    np.testing.assert_array_equal(everything(open_dataset(tmp_path / "grouped.h5", key="0001/data")), flow[1:2])


def test_zebra_1d_keeps_blocks_of_ten_apart_though_their_parameters_agree(tmp_path):
    data = opened(tmp_path / "a.h5", {"train/pde_5-8": noise(30, 5, 8), "train/beta": np.repeat([0.1, 0.2, 0.1], 10)})
    np.testing.assert_array_equal(data.groups, np.arange(30).reshape(3, 10))
    np.testing.assert_array_equal(everything(data)[:, :, 0], noise(30, 5, 8))


def test_zebra_2d_and_geps_have_time_last(tmp_path):
    values = noise(20, 2, 6, 4, 5)
    arrays = {
        "val/states": values,
        "val/seed": np.arange(20),
        "val/c": np.repeat([1.0, 2.0], 10),
        "val/bc": [b"n"] * 20,
    }
    data = opened(tmp_path / "wave.h5", arrays)
    np.testing.assert_array_equal(everything(data), values.transpose(0, 4, 1, 2, 3))
    assert (len(data.groups), all(data.periodic)) == (2, False)
    data = opened(tmp_path / "geps.h5", {"states": values[:, :, 0], "seed": np.arange(20), "env": np.arange(20) % 4})
    assert (data.grid, len(data.groups), all(data.periodic)) == ((4,), 4, True)


def test_mp_pde_takes_the_finest_solve_and_turns_waves_round(tmp_path):
    solves = {"train/pde_6-20": noise(10, 6, 20), "train/pde_6-8": noise(10, 6, 8)}
    data = opened(tmp_path / "ce.h5", solves | {"train/alpha": np.ones(10)})
    assert (data.grid, len(data.groups), all(data.periodic)) == ((20,), 10, True)
    assert open_dataset(tmp_path / "ce.h5", key="pde_6-8").grid == (8,)
    data = opened(tmp_path / "we.h5", solves | {"train/bc_left": np.arange(10) % 2, "train/c": np.ones(10)}, stride=2)
    np.testing.assert_array_equal(everything(data)[:, :, 0], noise(10, 6, 20)[:, ::-2])
    assert (len(data.groups), all(data.periodic)) == (2, False)


def test_lpsda_drops_failed_solves(tmp_path):
    values = noise(10, 5, 8) * (np.arange(10) != 3)[:, None, None]
    data = opened(tmp_path / "a.h5", {"test/pde_5-8": values, "test/dx": noise(10), "test/x": noise(10, 8)})
    np.testing.assert_array_equal(everything(data)[:, :, 0], np.delete(values, 3, 0))
    assert len(data.groups) == 9


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_fno_files_read_alike_in_both_matlab_versions(tmp_path, monkeypatch, version):
    monkeypatch.setattr("pdeherd.data.readers.variables.SLAB_NUMBERS", 3 * 6 * 6 * 5)
    arrays, path = {"u": noise(7, 6, 6, 5), "a": noise(7, 6, 6), "t": np.arange(5.0)[None]}, tmp_path / "ns.mat"
    if version == "5":
        savemat(path, arrays | {"psi": (1 + 2j) * noise(8, 5)})
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            file.update({name: array.T for name, array in arrays.items()} | {"#refs#/a": noise(9, 9, 9, 9)})
            file["psi"] = np.rec.fromarrays([noise(8, 5).T, 2 * noise(8, 5).T], names="real,imag")
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")
    np.testing.assert_array_equal(everything(open_dataset(path))[:, :, 0], arrays["u"].transpose(0, 3, 1, 2))
    psi = open_dataset(path, key="psi", axes="x t")[0].values
    np.testing.assert_array_equal(psi, np.stack([noise(8, 5).T, 2 * noise(8, 5).T], 1))


@pytest.mark.parametrize("kind", ["h5netcdf", "scipy", "zarr"])
def test_netcdf_and_zarr_go_by_their_dimension_names_and_unpack(tmp_path, kind):
    u, dims = noise(3, 5, 4, 6), ("member", "time", "lat", "lon")
    dataset = xarray.Dataset(
        {"u": (dims, u), "v": (dims, 2 * u)}, {"time": np.arange(5.0), "env": ("member", [4, 4, 7])}
    )
    path, packing = tmp_path / "data", {"v": {"dtype": "int16", "scale_factor": 1e-3, "_FillValue": -32768}}
    if kind == "zarr":
        dataset.to_zarr(path, encoding=packing, consolidated=False)
    else:
        dataset.to_netcdf(path, engine=kind, encoding=packing)
    data = open_dataset(path)
    assert (sorted(data.fields), len(data.groups)) == (["u", "v"], 2)
    expected = np.stack([u, 2 * u], 2)
    np.testing.assert_allclose(everything(open_dataset(path, key="u,v")), expected, atol=1e-3)


def test_unfamiliar_dimensions_are_listed(tmp_path):
    xarray.Dataset({"u": (("case", "when", "where"), noise(3, 5, 4))}).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    with pytest.raises(PdeherdError, match="'case', 'when', 'where'"):
        open_dataset(tmp_path / "a.nc")


def test_an_array_for_each_trajectory_of_uneven_length(tmp_path):
    arrays = {f"run{row}/{name}": noise(4 + row, 8) * k for row in range(12) for k, name in enumerate("UV", 1)}
    data = opened(tmp_path / "a.h5", arrays, key="run*/u,run*/v", axes="t x")
    assert data.frames.tolist() == list(range(4, 16))
    np.testing.assert_array_equal(data[10].values, np.stack([noise(14, 8), 2 * noise(14, 8)], 1))
    pdeherd("pretrain", f"data.path={tmp_path / 'a.h5'}", "data.key=run*/u", "data.axes=t x", output=tmp_path / "run")
    assert evaluation(tmp_path / "run")["steps"] >= 3
