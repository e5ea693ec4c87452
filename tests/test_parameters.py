"""Known parameters: reading them, forecasting from them, and inferring them."""

import json

import h5py
import numpy as np
import pytest
import torch
import xarray
from helpers import JOINT, error, evaluation, pdeherd, refusal

import pdeherd as library
from pdeherd import PdeherdError, open_dataset
from pdeherd.models.known_inputs import KnownInputs, Parameter

pytestmark = pytest.mark.xdist_group("parameters")
X, TIMES = 2 * np.pi * np.arange(16) / 16, np.arange(6.0)
QUICK = "data.periodic=true", "evaluation.sweep=false"


def diffusing(nu, seed=0):
    """u_t = nu u_xx, in closed form, for each of some viscosities."""
    nu, modes = np.atleast_1d(nu), np.arange(1, 4)[:, None]
    amplitude, phase = np.random.default_rng(seed).uniform(0.5, 1.5, (2, len(nu), 1, 3, 1))
    decay = np.exp(-nu[:, None, None, None] * modes**2 * TIMES[:, None, None])
    u = (amplitude * decay * np.sin(modes * X + 6 * phase)).sum(2).astype(np.float32)
    return xarray.Dataset({"u": (("run", "time", "x"), u)}, {"time": TIMES, "x": X, "nu": ("run", nu)})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion")
    diffusing(np.linspace(0.02, 0.1, 20).repeat(2)).to_netcdf(folder / "pairs.nc", engine="h5netcdf")
    diffusing(np.linspace(0.02, 0.1, 40)).to_netcdf(folder / "single.nc", engine="h5netcdf")
    return folder


@pytest.fixture(scope="module")
def run(trained, files):
    """More systems than have a code of their own."""
    settings = "data.parameters=nu", "train.steps=150", "train.batch=1", "head.systems=8"
    return trained("operator", f"data.path={files / 'pairs.nc'}", *settings, *QUICK)


@pytest.fixture(scope="module")
def model(run):
    return library.load(run)


def test_labelled_files_hold_them_in_three_ways(tmp_path):
    runs = diffusing([0.1, 0.2, 0.1])
    runs.assign_attrs(g=9.0).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    runs.isel(run=1).assign_coords(g=np.float32(9.0)).to_netcdf(tmp_path / "b.nc", engine="h5netcdf")
    runs.isel(run=[0]).reset_coords("nu").assign(g=2).to_netcdf(tmp_path / "c.nc", engine="h5netcdf")
    data = open_dataset(tmp_path, parameters="nu,g")
    assert data.fields == ("u",)
    assert [tuple(each.parameters.values()) for each in data] == [(0.1, 9), (0.2, 9), (0.1, 9), (0.2, 9), (0.1, 2)]
    assert sorted(rows.tolist() for rows in data.groups) == [[0, 2], [1, 3], [4]]
    assert data.pieces([(4, 1, 3)]).strided(2)[0].parameters == {"nu": 0.1, "g": 2}
    assert len(open_dataset(tmp_path / "a.nc", parameters=["g"], per_environment=1).groups) == 3


def test_files_that_continue_in_time_stay_apart_if_their_parameters_differ(tmp_path):
    first = diffusing(0.1).isel(run=0, drop=True)
    for at, g in enumerate((1.0, 1.0, 2.0)):
        first.assign_coords(time=TIMES + 6 * at).assign_attrs(g=g).to_netcdf(tmp_path / f"{at}.nc", engine="h5netcdf")
    assert [(len(each.values), each.parameters["g"]) for each in open_dataset(tmp_path, parameters="g")] == [
        (12, 1),
        (6, 2),
    ]


def test_plain_files_hold_them_as_arrays_and_attributes(tmp_path):
    u = diffusing([0.1, 0.2, 0.3, 0.4]).u.values
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["u"], file["settings/nu"], file.attrs["g"] = u, [1, 2, 3, 4], 9.81
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        for row in range(4):
            file[f"run{9 + row}/u"] = u[row]
            file[f"run{9 + row}"].attrs["nu"] = row + 1
    np.savez(tmp_path / "blocks.npz", u=u.reshape(2, 2, 6, 16), nu=[1, 2])
    for name, reading, expected in (
        ("rows.h5", {"axes": "n t x"}, [1, 2, 3, 4]),
        ("groups.h5", {"axes": "t x", "key": "*/u"}, [1, 2, 3, 4]),
        ("blocks.npz", {"axes": "e n t x"}, [1, 1, 2, 2]),
    ):
        assert open_dataset(tmp_path / name, parameters="nu", **reading).parameter_table()["nu"].tolist() == expected
    assert open_dataset(tmp_path / "rows.h5", axes="n t x", parameters="g")[3].parameters == {"g": 9.81}


def test_bad_parameters_in_the_data_are_named(files, tmp_path):
    with pytest.raises(PdeherdError, match=r"has no parameter mu\. Did you mean nu"):
        open_dataset(files / "pairs.nc", parameters="mu")
    with pytest.raises(PdeherdError, match="nu is nan in trajectory 1 of"):
        open_dataset(diffusing([0.1, 0.2]).assign_coords(nu=("run", [0.1, np.nan])), parameters="nu")
    with pytest.raises(PdeherdError, match=r"nu is 0\.1 in every training run"):
        KnownInputs.of(open_dataset(diffusing([0.1, 0.1]), parameters="nu"))
    told = f"data.path={files / 'pairs.nc'}", "data.parameters=nu"
    assert "only through its operator" in refusal("pretrain", "recipe=zebra_1d", *told, output=tmp_path)


def test_inspect_points_out_the_candidates(files, capsys):
    pdeherd("inspect", f"data.path={files / 'pairs.nc'}")
    assert "add data.parameters=nu:\n  nu: 20 value(s) from 0.02 to 0.1" in capsys.readouterr().out
    pdeherd("inspect", "data=advection", "size=smoke", "data.parameters=speed")
    assert "Parameters:\n  speed: " in capsys.readouterr().out


def test_a_wide_range_is_logarithmic_and_keeps_a_linear_term():
    known = KnownInputs((Parameter("nu", 1e-4, 1e-2), Parameter("t", 300, 300.001)))
    values = torch.tensor([[1e-3, 300.00075]], dtype=torch.float64)
    torch.testing.assert_close(known.features(known.scaled(values)), torch.tensor([[0, 0.5, 2 / 11 - 1]]))
    torch.testing.assert_close(known.restored(known.scaled(values)), values)


def test_parameters_or_an_example_tell_the_system(model):
    new, example = diffusing(0.045, seed=1).isel(run=0), diffusing(0.045, seed=2)
    start, truth = new.u.values[:1], new.u.values[1:, None]
    told = model.forecast(start, parameters={"nu": 0.045})
    assert error(told.mean, truth) < 0.02
    assert not told.warnings
    np.testing.assert_array_equal(model.forecast(new.isel(time=[0])).mean, told.mean)
    assert error(model.forecast(start, example).mean, truth) < 0.02
    assert error(model.forecast(start, example, parameters={"nu": 0.045}).mean, truth) < 0.02
    other = model.forecast(new.isel(time=[0]), parameters={"nu": 0.08}).mean
    assert error(other, diffusing(0.08, seed=1).u.values[0, 1:, None]) < 0.02


def test_a_value_outside_the_training_range_is_flagged_and_widens_the_error_bars(model):
    far = diffusing(0.2, seed=1).isel(run=0)
    inside, outside = (model.forecast(far.isel(time=[0]), parameters={"nu": nu}) for nu in (0.08, 0.2))
    assert "nu = 0.2 lies outside the training range" in outside.warnings[0]
    assert outside.std.mean() > 3 * inside.std.mean()
    assert (np.abs(outside.mean[:, 0] - far.u.values[1:]) < 3 * outside.std[:, 0]).mean() > 0.9


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (None, "needs the value of nu"),
        ({"mu": 0.05}, "Unknown parameter 'mu'. Did you mean nu"),
        ({"nu": np.nan}, "The parameter nu is nan"),
        ({"nu": [0.1, 0.2]}, "nu is .* Give it one number"),
        (0.05, "must be a dict"),
    ],
)
def test_bad_parameters_of_a_forecast_are_named(model, parameters, message):
    with pytest.raises(PdeherdError, match=message):
        model.forecast(np.sin(X)[None], parameters=parameters)


def test_a_model_without_parameters_refuses_them(trained):
    model = library.load(trained("herd_1d"))
    with pytest.raises(PdeherdError, match="trained without parameters, so it cannot be told nu"):
        model.forecast(np.zeros(model.frame.shape), parameters={"nu": 0.1})
    with pytest.raises(PdeherdError, match=r"trained with data\.parameters"):
        model.infer(np.zeros((3, *model.frame.shape)))


def test_the_evaluation_scores_each_kind_of_information(run):
    figures = evaluation(run)
    assert {name: own["examples"] for name, own in figures["by_information"].items()} == {
        "parameters": 0,
        "examples": 1,
        "both": 1,
    }
    assert 0.3 < figures["by_information"]["parameters"]["spread_over_error"] < 5
    assert figures["inference"]["nu"]["mean_error"] < 0.002
    assert "Told the parameters, no example" in (run / "report.html").read_text()


def test_inference_ignores_the_label_and_finds_the_truth(model):
    value, deviation = model.infer(diffusing(0.07, seed=3).assign_coords(nu=("run", [0.03])))["nu"]
    assert abs(value - 0.07) < min(0.002, 2 * deviation)
    u = diffusing(0.07, seed=3).u.values[0]
    found = [model.infer(u + np.random.default_rng(seed).normal(0, 0.03, u.shape)).fit for seed in range(12)]
    values, deviations = np.transpose([(float(each.estimate), float(each.deviation)) for each in found])
    assert 0.7 < deviations.mean() / values.std() < 5
    with pytest.raises(PdeherdError, match="at least two frames"):
        model.infer(diffusing(0.07).isel(time=[0]))


def test_the_commands(run, model, tmp_path):
    new = diffusing(0.07, seed=3).isel(run=0, drop=True)
    new.to_netcdf(tmp_path / "run.nc", engine="h5netcdf")
    pdeherd("infer", model=run, trajectory=tmp_path / "run.nc", output=tmp_path)
    found = json.loads((tmp_path / "inferred.json").read_text())["parameters"]["nu"]
    assert found["value"] == pytest.approx(0.07, rel=0.05)
    assert (tmp_path / "inferred.png").exists()
    pdeherd("forecast", "parameters.nu=3e-2", model=run, history=tmp_path / "run.nc", output=tmp_path / "next.npz")
    expected = model.forecast(new.isel(time=[-1]), steps=1, parameters={"nu": 0.03}).mean
    np.testing.assert_allclose(np.load(tmp_path / "next.npz")["mean"], expected, atol=1e-5)


@pytest.mark.slow
def test_herd_takes_them_through_its_operator(files, tmp_path):
    told = f"data.path={files / 'single.nc'}", "data.parameters=nu", "operator.train.steps=150"
    pdeherd("pretrain", "recipe=herd_1d", JOINT, *told, *QUICK, output=tmp_path)
    model, new = library.load(tmp_path), diffusing(0.045, seed=1).isel(run=0)
    assert error(model.forecast(new.isel(time=[0])).mean[:, 0], new.u.values[1:]) < 0.02
    assert model.infer(new)["nu"][0] == pytest.approx(0.045, rel=0.05)


@pytest.mark.slow
def test_another_head_takes_them_in_its_condition(files, tmp_path):
    told = f"data.path={files / 'single.nc'}", "data.parameters=nu", "train.steps=120"
    pdeherd("pretrain", "recipe=zebra_unet", "finetune.needs_backbone=false", *told, *QUICK, output=tmp_path)
    model = library.load(tmp_path)
    for true, other in ((0.02, 0.1), (0.1, 0.02)):
        u = diffusing(true, seed=1).u.values[0]
        right, wrong = (model.forecast(u[:1], parameters={"nu": nu}).mean[:, 0] for nu in (true, other))
        assert error(right, u[1:]) < error(wrong, u[1:])
    with pytest.raises(PdeherdError, match="needs the value of nu"):
        model.forecast(u[:3])
