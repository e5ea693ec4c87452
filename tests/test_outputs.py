"""Forecasts as files and in notebooks, runs side by side, and copies of models."""

import copy
import json
import pickle
from html.parser import HTMLParser

import netCDF4
import numpy as np
import pytest
import pyvista
import xarray
from helpers import JOINT, drifting_waves, evaluation, refusal
from helpers import pdeherd as command

import pdeherd
from pdeherd.data.labels import Axis, Labels

MARKUP = '<img src="x"> & <b>ü'
SAMPLES = np.random.default_rng(0).normal(size=(3, 2, 2, 4, 5)).astype(np.float32)


def on_a_map():
    """Latitude comes first and descends, and the first field is 100 t + 10 lat + lon."""
    lat, lon, times = np.array([3.0, 2, 1, 0]), np.array([0, 1, 2, 4, 8.0]), np.array([0.5, 0.75])
    samples = SAMPLES - SAMPLES.mean(0)
    samples[:, :, 0] += 100 * times[:, None, None] + 10 * lat[:, None] + lon
    samples[..., 1, 0, 0] = np.nan
    space = Axis("lat", "y", tuple(lat)), Axis("lon", "x", tuple(lon))
    labels = Labels(space, Axis("time"), 0.25, True, {"h": {"units": "m"}})
    return pdeherd.Forecast(samples, samples[0], ("h", MARKUP), None, labels, times, [MARKUP])


def test_vtk_reads_each_value_at_its_place_and_time(tmp_path):
    (out := on_a_map()).to_vtk(tmp_path / "map.pvd")
    reader = pyvista.get_reader(tmp_path / "map.pvd")
    assert reader.time_values == [0.5, 0.75]
    for step, time in enumerate(reader.time_values):
        reader.set_active_time_value(time)
        mesh = reader.read()[0]
        lon, lat, _ = mesh.points.T
        np.testing.assert_allclose(mesh["h"], 100 * time + 10 * lat + lon, atol=1e-4)
        np.testing.assert_array_equal(np.isnan(mesh[MARKUP]), (lat == 3) & (lon == 0))
        np.testing.assert_array_equal(mesh["h_std"].reshape(4, 5)[::-1], out.std[step, 0])


def test_vtk_of_points(tmp_path):
    points = np.random.default_rng(1).random((20, 2))
    out = pdeherd.Forecast(SAMPLES.reshape(3, 2, 2, 20), SAMPLES[0].reshape(2, 2, 20), ("u", "v"), points)
    for _ in range(2):
        out.to_vtk(tmp_path / "cloud.pvd")
    mesh = pyvista.read(tmp_path / "cloud_steps/step_0002.vtp")
    assert mesh.n_cells == 20
    np.testing.assert_array_equal(mesh.points[:, :2], points)
    np.testing.assert_array_equal(mesh["v"], out.mean[1, 1])
    with pytest.raises(pdeherd.PdeherdError, match=r"must end in \.pvd"):
        out.to_vtk(tmp_path / "cloud.vtu")


def test_netcdf_is_read_by_the_reference_library(tmp_path):
    out = on_a_map()
    pdeherd.Forecast(out.samples[:, :, :1], out.history, ("h",), None, out.labels, out.times).to_netcdf(
        tmp_path / "map.nc"
    )
    with netCDF4.Dataset(tmp_path / "map.nc") as file:
        assert (file["h"].dimensions, file["h"].units) == (("time", "lat", "lon"), "m")
        np.testing.assert_array_equal(file["h_std"][:], out.std[:, 0])


@pytest.mark.xdist_group("trained")
def test_the_command_writes_a_vtk_series(trained, tmp_path):
    np.save(tmp_path / "start.npy", start := drifting_waves(1, 1, 1, 256)[0])
    command("forecast", model=trained("herd_1d"), history=tmp_path / "start.npy", steps=2, output=tmp_path / "u.pvd")
    expected = pdeherd.load(trained("herd_1d")).forecast(start, steps=2).mean[1, 0]
    np.testing.assert_allclose(pyvista.read(tmp_path / "u_steps/step_0002.vtr")["u"], expected, atol=1e-6)


def shown(thing):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(thing._repr_html_())
    assert tags == {"table", "caption", "b", "tr", "th", "td"}
    return " ".join(texts)


def test_a_notebook_shows_users_text_as_text():
    data = xarray.DataArray(drifting_waves()[:, :, 0], dims=("run", "time", "x"), name=MARKUP)
    assert MARKUP in shown(pdeherd.open_dataset(data))
    assert all(text in shown(on_a_map()) for text in (MARKUP, "h (m)", "5 points from 0 to 8", "from 0.5 to 0.75"))
    assert "any grid in 1D" in shown(pdeherd.load("herd-1d"))


@pytest.mark.xdist_group("trained")
def test_runs_are_compared_and_other_data_are_pointed_out(trained, tmp_path, capsys):
    runs = [trained("herd_1d"), trained("zebra_1d")]
    capsys.readouterr()
    command("compare", *map(str, runs), output=tmp_path / "both.png")
    printed = capsys.readouterr().out
    (row,) = (line for line in printed.splitlines() if line.startswith("relative L2"))
    assert [*map(float, row.split()[2:])] == pytest.approx([evaluation(run)["relative_l2"] for run in runs], 1e-3)
    assert "different data" not in printed
    assert (tmp_path / "both.png").exists()

    name = f"data.name={evaluation(runs[0])['data']}"
    other = pdeherd.evaluate(runs[0], settings={"data.seed": 5, "evaluation.sweep": False}, output=tmp_path / name)
    assert other["trajectories"] == evaluation(runs[0])["trajectories"]
    command("compare", str(runs[0]), str(tmp_path / name), "herd-1d", output=tmp_path / "three.png")
    assert capsys.readouterr().out.count("scored on different data") == 2


def test_bad_comparisons(tmp_path):
    (tmp_path / "other.json").write_text(json.dumps([1]))
    assert "Name the runs" in refusal("compare")
    assert "has no evaluation.json" in refusal("compare", str(tmp_path))
    assert "is no evaluation" in refusal("compare", str(tmp_path / "other.json"))
    assert "must end in .png" in refusal("compare", "herd-1d", output=tmp_path / "table.csv")


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(
    "run", [("herd_1d",), ("herd_1d", JOINT), ("zebra_1d",), ("foundation",), ("operator",), ("aroma_herd",)], ids=str
)
def test_a_used_model_is_pickled_and_copied(trained, run):
    model = pdeherd.load(trained(*run))
    history = np.random.default_rng(0).normal(0, 0.1, (2, len(model.frame.fields), *(model.frame.grid or (64,))))
    expected = model.forecast(history, steps=2, samples=3).samples
    twins = pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    for weight in model.network.parameters():
        weight.data.zero_()
    for twin in twins:
        np.testing.assert_array_equal(twin.forecast(history, steps=2, samples=3).samples, expected)
