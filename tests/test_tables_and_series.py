"""CSV files as other programs write them, series on meshes, and readers from outside."""

import h5py
import meshio
import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pdeherd import PdeherdError, open_dataset
from pdeherd.config.registry import READERS, register
from pdeherd.config.section import Section
from pdeherd.config.settings import FileSettings
from pdeherd.data.readers.opening import bare_arrays, says_its_axes
from pdeherd.data.readers.reader import Reader

FIELD = np.random.default_rng(0).normal(size=(12, 5))
TIMES = np.arange(12) / 4
SQUARE = np.array([[0.0, 0, 2], [1, 0, 2], [1, 1, 2], [0, 1, 2]])


@given(
    index=st.sampled_from([None, "", "t", "time (s)"]),
    columns=st.sampled_from([None, list("abcde")]),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    trails=st.booleans(),
)
def test_a_field_saved_by_pandas(tmp_path_factory, index, columns, separator, ending, trails):
    path, field = tmp_path_factory.mktemp("csv") / "u.csv", np.where(FIELD > 1.2, np.nan, FIELD)
    table = pandas.DataFrame(field, pandas.Index(TIMES, name=index) if index else None, columns)
    table = table[::-1] if index else table
    path.write_text(table.to_csv(sep=separator, index=index is not None, lineterminator=separator * trails + ending))
    assert_array_equal(bare_arrays(path, FileSettings()), [field])
    assert_array_equal(open_dataset(path, axes="t x")[0].values[:, 0], field)
    assert not says_its_axes(path, FileSettings())


def test_a_blank_first_cell_is_masked(tmp_path):
    (tmp_path / "u.csv").write_text(",3.5,1,2\n4,4,5,1\n")
    assert_array_equal(bare_arrays(tmp_path / "u.csv", FileSettings()), [[[np.nan, 3.5, 1, 2], [4, 4, 5, 1]]])


@pytest.mark.parametrize("header", ["", "u"])
def test_one_column_is_a_line(tmp_path, header):
    np.savetxt(tmp_path / "u.csv", FIELD[:, 0], header=header)
    assert_array_equal(bare_arrays(tmp_path / "u.csv", FileSettings()), [FIELD[:, 0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (pandas.DataFrame(FIELD, TIMES).to_csv(header=False), "first column .* rises evenly"),
        (pandas.DataFrame(FIELD, columns=np.arange(5) / 5).to_csv(index=False), "first row .* rises evenly"),
        ("about 3,1,2\n4,4,5\n", "'about 3' in row 1"),
        ("", "empty table"),
        ("0,1,2\n4,4,5\n", "header or values"),
        ("1,5;2,5\n0,5;3,5\n", "'1,5' in row 1, column 1"),
        ("1.5,2,7\n3,4\n", "short row"),
        ("t,a,b\n0,1,2\n1,3,5\nTotal,4,7\n", "'Total' in row 4"),
        ("t,a,b\n", "empty row"),
        ("t,x,u\n0,0,1\n0,1,2\n", "coordinates t, x"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "u.csv").write_text(text)
    with pytest.raises(PdeherdError, match=cause):
        bare_arrays(tmp_path / "u.csv", FileSettings())


@pytest.mark.parametrize("form", ["trailing commas", "index", "time last"])
def test_sensors_keep_their_clock(tmp_path, form):
    table = pandas.DataFrame({"time": TIMES, "a": FIELD[:, 0], "T": FIELD[:, 1]})
    header, *rows = (table[["a", "T", "time"]] if form == "time last" else table).to_csv(index=form == "index").split()
    (tmp_path / "s.csv").write_text("\n".join([header, *(row + "," * (form == "trailing commas") for row in rows)]))
    data = open_dataset(tmp_path / "s.csv")
    assert_array_equal([case.values[0, 0] for case in data], FIELD[:, :2].T)
    assert_array_equal(data[1].points[:, 0], TIMES)


def test_paraview_tables_with_two_faces_and_repeated_points(tmp_path):
    points = np.vstack([SQUARE[:3], SQUARE[:1], SQUARE[:3] + np.array([0, 0, 0.1])])
    for time in (0.05, 0.1, 0.15):
        columns = {"Block Name": "internalMesh", "U:0": time + points[:, 0], "U:1": points[:, 1], "U:2": 0}
        columns |= {f"Points:{axis}": line for axis, line in enumerate(points.T)}
        pandas.DataFrame(columns).to_csv(tmp_path / f"flow_{time}.csv", index=False)
    data = open_dataset(tmp_path)
    assert (data.fields, len(data)) == (("U_0", "U_1"), 1)
    assert_array_equal(data[0].points, SQUARE[:3, :2])
    assert_allclose(open_dataset(tmp_path, key="U_0")[0].values[:, 0], np.c_[[0.05, 0.1, 0.15]] + SQUARE[:3, 0])


def test_real_paraview_tables(real):
    data = open_dataset(folder := real / "pydmd/velocity")
    tables = np.array([pandas.read_csv(file) for file in sorted(folder.iterdir())])
    assert (len(data), data.fields) == (1, ("U_0", "U_1", "U_2", "epsilon", "k", "nut", "p"))
    assert_allclose(data[0].values, tables[..., :7].swapaxes(1, 2), rtol=1e-12)
    assert_allclose(data[0].points, tables[0, :, 7:9], rtol=1e-12)


def test_xdmf_with_values_in_cells_and_masked_points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where meshio writes the HDF5 file
    with meshio.xdmf.TimeSeriesWriter("flow.xdmf") as writer:
        writer.write_points_cells(SQUARE, [("triangle", np.array([[0, 1, 2], [0, 2, 3]]))])
        for time in (2.0, 1.0, 0.0):
            writer.write_data(time, {"p": np.array([time, np.nan, 0, 0])}, {"k": [np.array([time, 4])]})
    trajectory = open_dataset("flow.xdmf")[0]
    assert_array_equal(
        trajectory.values[1:], [[[1, np.nan, 0, 0], [2.5, 1, 2.5, 4]], [[2, np.nan, 0, 0], [3, 2, 3, 4]]]
    )
    assert_array_equal(trajectory.points, SQUARE[:, :2])
    (tmp_path / "flow.xdmf").write_text("<Xdmf")
    with pytest.raises(PdeherdError, match=r"Cannot read flow\.xdmf"):
        open_dataset("flow.xdmf")


@pytest.mark.parametrize("form", ["HDF", "XML", "Binary"])
def test_xdmf_with_cells_of_two_types(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    points, cells = np.vstack([SQUARE, [2, 0, 2]]), [("quad", np.array([[0, 1, 2, 3]])), ("triangle", [[1, 4, 2]])]
    with meshio.xdmf.TimeSeriesWriter("flow.xdmf", data_format=form) as writer:
        writer.write_points_cells(points, cells)
        writer.write_data(0.0, {"material": np.arange(5)}, {"k": [np.array([2.0]), np.array([4.0])]})
    assert_array_equal(open_dataset("flow.xdmf")[0].values, [[[2, 3, 3, 2, 4]]])


@pytest.mark.parametrize("name", ["", "2D_single_fracture_HT.h5", "2D_single_fracture_HT_2D_single_fracture.xdmf"])
def test_real_xdmf_with_parts_of_arrays(real, name):
    data = open_dataset(real / "ogstools" / name)
    with h5py.File(real / "ogstools/2D_single_fracture_HT.h5") as file:
        mesh = file["meshes/2D_single_fracture"]
        expected = np.dstack([mesh[name] for name in ("darcy_velocity", "pressure", "temperature")])
        np.testing.assert_allclose(data[0].values, expected.swapaxes(1, 2), rtol=0, atol=1e-30)
        assert not data[0].values[:, 1].any()  # only rounding in the file
        assert_array_equal(data[0].points, mesh["geometry"][0, :, :2])
        assert_array_equal(data[0].times, file["times"])


@pytest.mark.parametrize("suffix", ["xdmf", "h5"])
def test_real_xdmf_with_a_dataset_for_each_step(real, suffix):
    data = open_dataset(real / f"pyvista/no_checkpoint.{suffix}")
    with h5py.File(real / "pyvista/no_checkpoint.h5") as file:
        assert_array_equal(data[0].values, [file[f"VisualisationVector/{step}"][()].T for step in range(5)])
        assert_array_equal(data[0].points, file["Mesh/0/mesh/geometry"])


def test_a_registered_reader_is_asked_first_and_has_its_own_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(READERS, "added", {})

    @register("raw")
    class Raw(Reader):
        suffixes = (".npy", ".raw")

        class Settings(Section):
            points: int = 2

        def read(self, files, settings):
            return open_dataset([np.fromfile(file).reshape(-1, self.settings.points) for file in files], axes="t x")

    for name in ("a.npy", "b.raw"):
        FIELD.tofile(tmp_path / name)
    data = open_dataset(tmp_path, periodic=True, options={"points": 5})
    assert_array_equal([trajectory.values[:, 0] for trajectory in data], [FIELD, FIELD])
    assert data.periodic == (True,)
    with pytest.raises(PdeherdError, match="pionts"):
        open_dataset(tmp_path, options={"pionts": 5})
