"""Forecasts from files and xarray objects: matched by name, and returned with the user's labels."""

import base64
import io
import re

import numpy as np
import pandas
import pytest
import xarray
from helpers import drifting_waves, error, evaluation, pdeherd, refusal
from PIL import Image

import pdeherd as library
from pdeherd.config.yaml_files import read_yaml
from pdeherd.data.clock import later_times
from pdeherd.data.labels import Axis, Labels

pytestmark = pytest.mark.xdist_group("labelled")
LAT, LON = np.linspace(-35, 35, 8), np.arange(8) * 45.0


def ocean(runs=12, frames=8):
    """Two fields that drift east over a square grid, round an island. Transposed, they would drift north."""
    phase = np.random.default_rng(0).uniform(0, 6.3, (runs, 1, 1, 1))
    angle = np.radians(LON) - 0.4 * np.arange(frames)[:, None, None] + phase
    fields = {"h": 3 + np.sin(angle) * np.cos(np.radians(LAT))[:, None], "u": np.cos(angle) + LAT[:, None] / 50}
    for values in fields.values():
        values[..., 2:4, 5] = np.nan
    return xarray.Dataset(
        {name: (("run", "time", "lat", "lon"), values.astype("f4"), {"units": "m"}) for name, values in fields.items()},
        {
            "time": pandas.date_range("2001-01-01", periods=frames, freq="6h"),
            "lat": ("lat", LAT, {"units": "degrees_north"}),
            "lon": ("lon", LON, {"units": "degrees_east"}),
        },
    )


DATA = ocean()
HISTORY, EXAMPLE = DATA.isel(run=0, time=slice(2)), DATA.isel(run=1)


def plain(data):
    return np.stack([data.h, data.u], 1)


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    DATA.to_netcdf(path := tmp_path_factory.mktemp("ocean") / "ocean.nc", engine="h5netcdf")
    return trained("herd_2d", f"data.path={path}")


@pytest.fixture(scope="module")
def model(run):
    return library.load(run, precision="fp32")


@pytest.fixture(scope="module")
def expected(model):
    return model.forecast(plain(HISTORY), plain(EXAMPLE)[None], steps=3, samples=4)


def test_a_file_an_xarray_object_and_an_array_in_the_files_order_give_one_forecast(model, expected, tmp_path):
    for name, data in (("history", HISTORY), ("example", EXAMPLE)):
        data.to_netcdf(tmp_path / f"{name}.nc", engine="h5netcdf")
    opened = library.open_dataset(tmp_path / "history.nc")
    for history, example in (
        (HISTORY, EXAMPLE),
        (tmp_path / "history.nc", str(tmp_path / "ex*.nc")),
        (opened, EXAMPLE),
    ):
        out = model.forecast(history, [example], steps=3, samples=4)
        np.testing.assert_allclose(out.samples, expected.samples, atol=1e-5)
    assert model.frame.periodic == (False, True)
    np.testing.assert_array_equal(np.isnan(expected.mean), np.isnan(plain(EXAMPLE)[:3]))
    assert error(np.nan_to_num(expected.mean[0] - 3), np.nan_to_num(plain(DATA.isel(run=0))[2] - 3)) < 0.2


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[["u", "h"]],
        lambda data: data.transpose("lon", "time", "lat"),
        lambda data: data.isel(lat=slice(None, None, -1)),
        lambda data: data.assign_coords(lon=data.lon.copy(data=(LON + 180) % 360 - 180)).sortby("lon"),
        lambda data: data.assign(other=2 * data.h).rename(lat="latitude"),
    ],
    ids=["fields", "axes", "descending", "another_meridian", "more_fields_and_another_name"],
)
def test_another_order_is_matched_by_name_and_given_back(model, expected, change):
    out = model.forecast(change(HISTORY), [change(EXAMPLE)], steps=3, samples=4).to_xarray()
    wanted = change(model.forecast(HISTORY, [EXAMPLE], steps=3, samples=4).to_xarray())
    for name in ("h", "u"):
        xarray.testing.assert_allclose(out[name], wanted[name].transpose("time", ...), atol=1e-5)
    mixed = model.forecast(HISTORY, [change(EXAMPLE)], steps=3, samples=4)
    np.testing.assert_allclose(mixed.samples, expected.samples, atol=1e-5)


@pytest.mark.parametrize(
    ("history", "examples", "message"),
    [
        (HISTORY.rename(u="v"), None, "holds h, v, and the model has h, u"),
        (HISTORY.assign_coords(lat=-35 * np.cos(np.linspace(0, np.pi, 8))), None, "spaced otherwise"),
        (DATA.isel(run=0, time=[0, 2]), None, "time step is 2 times"),
        (HISTORY, [EXAMPLE.isel(time=slice(None, None, 2))], "time step of the examples"),
        (HISTORY.assign(h=(100 * HISTORY.h).assign_attrs(units="cm")), None, "h is in 'cm' in history"),
        (DATA, None, "12 trajectories"),
        (HISTORY.where(HISTORY.time < HISTORY.time[1]), None, "last frame"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_cannot_be_matched_is_refused(model, history, examples, message):
    with pytest.raises(library.PdeherdError, match=message):
        model.forecast(history, examples)


def test_another_time_step_or_place_is_named_in_the_warnings(model):
    slow = DATA.isel(time=slice(None, None, 2)).assign_coords(lat=LAT + 20)
    warnings = " ".join(model.forecast(slow.isel(run=0, time=0), [slow.isel(run=1)], steps=1, samples=2).warnings)
    assert "time step is 2 times" in warnings
    assert "lat runs from -15 to 55" in warnings


def test_the_command_writes_netcdf_with_the_files_dimensions_and_the_next_times(run, expected, tmp_path):
    for name, data in (("history", HISTORY), ("example", EXAMPLE)):
        data.to_netcdf(tmp_path / f"{name}.nc", engine="h5netcdf")
    files = {"model": run, "history": tmp_path / "history.nc", "examples": tmp_path / "example.nc"}
    pdeherd("forecast", **files, steps=3, samples=4, output=tmp_path / "o.nc")
    with xarray.open_dataset(tmp_path / "o.nc", engine="netcdf4") as saved:
        assert (saved.u.dims, saved.h.units, saved.lon.units) == (("time", "lat", "lon"), "m", "degrees_east")
        np.testing.assert_array_equal(saved.time, DATA.time[2:5])
        np.testing.assert_array_equal(saved.lat, LAT)
        np.testing.assert_allclose(saved.u, expected.mean[:, 1], atol=0.02)
        np.testing.assert_allclose(saved.h_std, expected.std[:, 0], atol=0.02)
    assert "cannot be written" in refusal("forecast", **files, output=tmp_path / "o.h5")


@pytest.mark.parametrize("frequency", ["MS", "ME", "6h"])
@pytest.mark.parametrize("known", [2, 14])
def test_later_times_follow_the_calendar(frequency, known):
    dates = pandas.date_range("2003-01-01", periods=known + 15, freq=frequency)
    days = ((dates - pandas.Timestamp("2000-01-01")) / pandas.Timedelta(days=1)).to_numpy()
    labels = Labels(time=Axis("time", attributes={"units": "days since 2000-01-01"}), time_step=np.diff(days).mean())
    history = library.Trajectory(np.zeros((known, 1, 4)), labels=labels, times=days[:known])
    np.testing.assert_allclose(later_times(history, [], 15), days[known:])


def test_an_example_is_matched_by_its_dimensions_and_uneven_points_are_refused():
    model, (query, example) = library.load("herd-1d"), drifting_waves(1, 2, frames=32)[:, :, 0]
    labelled = xarray.DataArray(example.T, {"x": np.arange(32.0), "time": np.arange(32.0)})
    assert error(model.forecast(query[:1], [labelled], steps=9, samples=1).mean[:, 0], query[1:10]) < 1e-3
    with pytest.raises(library.PdeherdError, match="unevenly spaced"):
        model.forecast(labelled.assign_coords(x=-np.cos(np.linspace(0, np.pi, 32))).isel(time=0))


def test_the_examples_tell_whether_a_leading_axis_is_time_or_channels(tmp_path):
    query, example = drifting_waves(1, 2) * np.float32([1, -2])[:, None]
    np.save(tmp_path / "start.npy", query[0])
    np.save(tmp_path / "example.npy", example)
    assert "2 frames or 2 channels" in refusal(
        "forecast", model="herd-1d", history=tmp_path / "start.npy", output=tmp_path
    )
    out = library.load("herd-1d").forecast(tmp_path / "start.npy", tmp_path / "example.npy", samples=1)
    assert error(out.mean, query[1:]) < 1e-3


@pytest.mark.parametrize(("offset", "scale"), [(101325, 1), (300, 1e-5), (0, 1e-50)])
def test_offsets_and_scales_cost_the_shipped_model_no_accuracy(offset, scale):
    model, x = (
        library.load("herd-1d", precision="fp32"),
        np.arange(256) * np.pi / 128 - np.arange(10)[:, None, None] / 5,
    )
    query, example = (offset + scale * np.sin(x + phase) for phase in (0, 2))
    assert error((model.forecast(query[:1], example[None]).mean - offset) / scale, np.sin(x[1:])) < 1e-5


def test_offsets_and_scales_cost_a_trained_model_no_accuracy(trained, tmp_path):
    waves, forecasts = drifting_waves().astype(float), []
    for name, offset, scale in (("small", 300, 1e-5), ("tiny", 1e-47, 1e-50)):
        np.save(tmp_path / f"{name}.npy", values := offset + scale * waves)
        model = library.load(trained("herd_1d", f"data.path={tmp_path / name}.npy", "data.per_environment=4"))
        forecasts.append((model.forecast(values[0, :1], values[1:2], steps=1).mean - offset) / scale)
    assert error(*forecasts) < 1e-2
    assert error(forecasts[0], waves[0, 1:2]) < 1.5 * error(waves[0, 0], waves[0, 1])


def test_a_points_model_leaves_masked_points_out(trained):
    model, rng = library.load(trained("ipot_dynamics"), precision="fp32"), np.random.default_rng(0)
    points, values = rng.random((40, 2)), rng.random((1, 1, 40))
    out = model.forecast(np.where(np.arange(40) < 10, np.nan, values), points=points, steps=2).mean
    assert np.isnan(out[..., :10]).all()
    np.testing.assert_allclose(
        out[..., 10:], model.forecast(values[..., 10:], points=points[10:], steps=2).mean, atol=1e-4
    )


def test_a_parameter_in_a_channel_is_refused_unless_the_examples_share_it():
    model, waves = library.load("herd-1d"), drifting_waves(1, 2)
    (query, example), (_, other) = (np.concatenate([waves, 0 * waves + g], 2) for g in (0.5, 2.0))
    assert error(model.forecast(query[:1], [example], samples=1).mean, query[1:]) < 1e-3
    for history, examples in ((query[:1], [other]), (query[:3], None)):
        with pytest.raises(library.PdeherdError, match="Channel 1 holds one number"):
            model.forecast(history, examples)


def test_fields_in_files_or_bare_arrays_of_their_own_are_matched_by_name(model, expected, tmp_path):
    for part, data in (("history", HISTORY), ("example", EXAMPLE)):
        np.savez(tmp_path / f"{part}.npz", u=data.u, h=data.h)
        for name in "uh":
            data[name].to_netcdf(tmp_path / f"{part}_{name}.nc", engine="h5netcdf")
    history, example = ([tmp_path / f"{part}_{name}.nc" for name in "uh"] for part in ("history", "example"))
    for out in (
        model.forecast(history, [example], steps=3, samples=4),
        model.forecast(tmp_path / "history.npz", tmp_path / "example.npz", steps=3, samples=4, key="u,h"),
    ):
        assert out.fields == ("u", "h")
        np.testing.assert_allclose(out.mean, expected.mean[:, ::-1], atol=1e-5)
    with pytest.raises(library.PdeherdError, match=r"xarray\.merge"):
        model.forecast([HISTORY.u[0], HISTORY.h[0]])


def test_a_labelled_truth_is_drawn_in_the_forecasts_order(expected, monkeypatch):
    truth, drawn = DATA.isel(run=0, time=slice(2, 5)), []
    monkeypatch.setattr(
        "pdeherd.models.plots.forecast_figure", lambda _, values, channel: drawn.append(values[:, channel])
    )
    expected.plot(truth=truth[["u", "h"]].transpose("lon", "lat", "time").isel(lat=slice(None, None, -1)), channel="u")
    np.testing.assert_array_equal(drawn[0], truth.u)
    with pytest.raises(library.PdeherdError, match="none of h, u"):
        expected.plot(channel=2)


def test_an_evaluation_names_another_time_step_or_place(model, tmp_path):
    later = pandas.date_range("2001-01-01", periods=8, freq="400min")
    other = (DATA.isel(run=[0, 1]) + 0.1).assign_coords(time=later, lat=LAT + 20)
    notes = " ".join(library.evaluate(model, other, {"evaluation.samples": 2}, tmp_path)["notes"])
    assert "time step is 1.11 times" in notes
    assert "lat runs from -15 to 55" in notes


def test_a_points_model_of_a_grid_takes_other_grids_of_its_domain_alone(trained, run):
    path = read_yaml(run / "config.yaml")["data"]["path"]
    model = library.load(trained("ipot_dynamics", f"data.path={path}"), precision="fp32")
    coarse = HISTORY.isel(lat=slice(None, None, 2))
    turned = model.forecast(coarse.isel(lat=slice(None, None, -1)), steps=1, samples=1).mean
    np.testing.assert_allclose(turned[..., ::-1, :], model.forecast(plain(coarse), steps=1, samples=1).mean, atol=1e-5)
    with pytest.raises(library.PdeherdError, match="same domain"):
        model.forecast(HISTORY.isel(lat=slice(4)))
    with pytest.raises(library.PdeherdError, match="lat, lon as such fractions"):
        model.forecast(HISTORY, queries=[[20.0, 180.0]])


@pytest.mark.slow
def test_dimensions_that_only_the_training_settings_told_are_known_by_name(trained, tmp_path):
    values = drifting_waves(3, 2, frames=4, points=8)[:, :, 0, :, None] * np.linspace(1, 2, 8)
    data = xarray.DataArray(values, {"time": np.arange(4.0)}, ("run", "time", "eta", "xi"), "u")
    data.to_netcdf(tmp_path / "u.nc")
    model = library.load(trained("herd_2d", f"data.path={tmp_path / 'u.nc'}", "data.axes=n t y x"), precision="fp32")
    np.testing.assert_allclose(
        model.forecast(data[0, 0].T, data[1:2], steps=2, samples=1).mean.swapaxes(2, 3),
        model.forecast(values[0, 0], values[1], steps=2, samples=1).mean,
        atol=1e-5,
    )
    fresh = (2 * data[:2]).rename(eta="y", xi="x").transpose("time", "run", "y", "x")
    scores = library.evaluate(model, fresh, {"evaluation.samples": 2}, tmp_path / "scores")
    assert (scores["trajectories"], scores["steps"]) == (2, 3)


def test_a_glob_of_bare_files_gives_an_example_each(tmp_path):
    model, (query, *examples) = library.load("herd-1d"), drifting_waves(1, 3)
    for at, example in enumerate(examples):
        np.savetxt(tmp_path / f"example_{at}.csv", example[:, 0], delimiter=",")
    assert error(model.forecast(query[:1], tmp_path / "example_*.csv", samples=1).mean, query[1:]) < 1e-3


def test_the_report_of_a_2d_run_has_an_animation_of_every_step(run):
    (content,) = re.findall(r'src="data:image/gif;base64,([^"]+)"', (run / "report.html").read_text())
    with Image.open(io.BytesIO(base64.b64decode(content))) as gif:
        assert gif.n_frames == evaluation(run)["steps"]
