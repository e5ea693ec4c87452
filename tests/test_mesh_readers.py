"""Files on meshes, built to their authors' descriptions or by their own libraries."""

import json

import h5py
import numpy as np
import pytest
import pyvista
from helpers import evaluation, pdeherd
from scipy.io import loadmat, savemat
from tfrecord import TFRecordWriter

from pdeherd import PdeherdError, open_dataset

rng = np.random.default_rng(0)
close = lambda ours, truth: np.testing.assert_allclose(ours, truth, atol=1e-6, rtol=1e-6)  # noqa: E731


def test_geo_fno_grids(tmp_path):
    x, y, q = rng.random((3, 6, 4)), rng.random((3, 6, 4)), rng.random((3, 5, 6, 4))
    for name, values in {"Cylinder_X": x, "Cylinder_Y": y, "Cylinder_Q": q, "theta": x[:, 0]}.items():
        np.save(tmp_path / f"NACA_{name}.npy", values)
    data = open_dataset(tmp_path)
    assert (data.fields, data.inputs, data[2].points.shape) == (("x", "y", "mach"), 2, (24, 2))
    close(data[2].values[0], np.stack([x[2], y[2], q[2, 4]]).reshape(3, -1))
    close(open_dataset(tmp_path, key="pressure")[1].values[0, 2], q[1, 3].ravel())


def test_geo_fno_elasticity_has_its_samples_last(tmp_path):
    xy, stress = rng.random((9, 2, 4)), rng.random((9, 4))
    np.save(tmp_path / "Random_UnitCell_XY_10.npy", xy)
    np.save(tmp_path / "Random_UnitCell_sigma_10.npy", stress)
    case = open_dataset(tmp_path)[3]
    close(case.values[0], [xy[:, 0, 3], xy[:, 1, 3], stress[:, 3]])
    close(case.points, xy.mean(-1))


def test_geo_fno_plasticity(tmp_path):
    savemat(tmp_path / "plas.mat", stored := {"input": rng.random((2, 5)), "output": rng.random((2, 5, 3, 6, 4))})
    values = open_dataset(tmp_path / "plas.mat")[1].values.reshape(5, 5, 3, 6)
    close(values[0, :, 2, 4], stored["input"][1])
    close(values[3], stored["output"][1, ..., 2])


def test_mesh_graph_nets_with_the_real_description(real, tmp_path):
    meta = (real / "meshgraphnets/cylinder_flow/meta.json").read_text()
    (tmp_path / "meta.json").write_text(meta)
    shapes = {
        name: feature["shape"]
        for name, feature in json.loads(meta)["features"].items()
        if feature["dtype"] == "float32"
    }
    for split in ("test", "valid", "train"):
        records = [{name: rng.random((t, n, c), np.float32) for name, (t, _, c) in shapes.items()} for n in (7, 11)]
        writer = TFRecordWriter(str(tmp_path / f"{split}.tfrecord"))
        for record in records:
            writer.write({name: (values.tobytes(), "byte") for name, values in record.items()})
        writer.close()
    data = open_dataset(tmp_path, stride=10)
    assert (data.fields, data[0].values.shape) == (("velocity_0", "velocity_1", "pressure"), (60, 3, 7))
    close(data[1].values[:, 1], records[1]["velocity"][::10, :, 1])
    close(data[1].points, records[1]["mesh_pos"][0])
    pdeherd(
        "finetune", "recipe=coral_geometry", f"data.path={tmp_path}", "data.ends_only=true", output=tmp_path / "run"
    )
    assert evaluation(tmp_path / "run")["control"] == "mean field"
    (tmp_path / "train.tfrecord").write_bytes((tmp_path / "test.tfrecord").read_bytes()[:-9])
    with pytest.raises(PdeherdError, match="not a whole TFRecord"):
        open_dataset(tmp_path)


def test_shallow_water_of_dino_and_of_coral(tmp_path):
    longitude, colatitude = np.arange(8) * np.pi / 4, np.array([2.7, 2.0, 1.1, 0.4])
    height = np.arange(80)[:, None, None] * np.sin(colatitude) * np.cos(longitude)[:, None]
    with h5py.File(tmp_path / "dino.h5", "w") as file:
        file.update(
            {"tasks/height": height, "tasks/vorticity": -height, "scales/phi": longitude, "scales/theta": colatitude}
        )
        for axis, name in ((1, "scales/phi"), (2, "scales/theta")):
            file[name].make_scale()
            file["tasks/height"].dims[axis].attach_scale(file[name])
    with h5py.File(tmp_path / "coral.h5", "w") as file:
        file.update({"height": height.swapaxes(1, 2)[None], "vorticity": -height.swapaxes(1, 2)[None]})
    second = open_dataset(tmp_path / "dino.h5")[1]
    np.testing.assert_allclose(second.values[3], np.outer([3000, -2], 43 * second.points[:, 0]), atol=0.1)
    close(open_dataset(tmp_path / "coral.h5")[1].values, second.values)


def write_series(folder, cells):
    folder.mkdir()
    mesh = pyvista.Plane(i_resolution=cells, j_resolution=2).cast_to_unstructured_grid()
    mesh.clear_data()
    for step in range(12):
        mesh.point_data.update({"p": step * mesh.points[:, 0], "U": step + mesh.points})
        mesh.save(folder / f"flow_{step}.vtu")
    return mesh.points


def test_vtk_series_in_numeric_order_or_by_their_index(tmp_path):
    _, points = write_series(tmp_path / "run2", 2), write_series(tmp_path / "run10", 3)
    data = open_dataset(tmp_path)
    assert (data.fields, data[0].values.shape) == (("p", "U_0", "U_1"), (12, 3, 9))
    close(data[1].values[:, 0], np.arange(12)[:, None] * points[:, 0])
    close(data[1].points, points[:, :2])
    listed = "".join(f'<DataSet timestep="{-step}" file="run10/flow_{step}.vtu"/>' for step in range(3))
    (tmp_path / "back.pvd").write_text(f"<VTKFile><Collection>{listed}</Collection></VTKFile>")
    close(open_dataset(tmp_path / "back.pvd")[0].values, data[1].values[2::-1])
    assert len(open_dataset(tmp_path / "run2", inputs="U")) == 12
    with pytest.raises(PdeherdError, match="It holds: "):
        open_dataset(tmp_path / "run2", key="T")


def test_real_files_of_points_and_of_steady_grids(real):
    case = open_dataset(real / "openfoam_airfoil2d/internal.vtu", key="p")[0]
    close(case.values[0, 0], pyvista.read(real / "openfoam_airfoil2d/internal.vtu").point_data["p"])
    darcy = open_dataset(real / "neuraloperator/darcy_train_16.pt", inputs="x", axes="n x y")
    assert (len(darcy), darcy.fields, darcy.inputs, darcy[0].values.shape) == (1000, ("x", "y"), 1, (1, 2, 16, 16))
    wake = open_dataset(path := real / "pinns/cylinder_nektar_t0_vorticity.mat", key="w", points="x,y", axes="t x")[0]
    close(wake.points, np.vstack([loadmat(path)["x"], loadmat(path)["y"]]).T)


def test_arrays_with_points_of_their_own(tmp_path):
    np.savez(tmp_path / "u.npz", u=(values := rng.random((4, 3, 7))), xy=(points := rng.random((4, 7, 2))))
    case = open_dataset(tmp_path / "u.npz", points="xy", axes="n t x")[2]
    close(case.values[:, 0], values[2])
    close(case.points, points[2])
    with pytest.raises(PdeherdError, match=r"must be \[3, axis\]"):
        open_dataset(tmp_path / "u.npz", points="xy", axes="n x t")


@pytest.mark.parametrize(("separator", "ending", "mark"), [(",", "\n", ""), (";", "\r\n", "\ufeff"), ("\t", "\n", "")])
def test_a_table_of_series_with_gaps(tmp_path, separator, ending, mark):
    rows = [
        ["time", "a", "b"],
        *([f"2024-01-01 {hour:02}:00", str(hour), str(-hour) * (hour % 2)] for hour in range(20)),
    ]
    (tmp_path / "s.csv").write_bytes((mark + ending.join(map(separator.join, rows)) + 2 * ending).encode())
    data = open_dataset(tmp_path / "s.csv")
    close(data[1].values[0, 0], -np.arange(1, 20, 2))
    close(data[1].points[:, 0] - data[0].points[0], 3600 * np.arange(1, 20, 2))
    (tmp_path / "s.csv").write_text("t,a\n01/02/2024,1\n")
    with pytest.raises(PdeherdError, match="ISO dates"):
        open_dataset(tmp_path / "s.csv")
