"""Given fields, which a model reads and never forecasts."""

import h5py
import numpy as np
import pytest
import torch
import xarray
from helpers import error, evaluation, pdeherd, refusal, smoke

import pdeherd as library
from pdeherd import PdeherdError, open_dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.heads.task import symmetries_of

pytestmark = pytest.mark.xdist_group("given")
X, FRAMES, DECAY = 2 * np.pi * np.arange(16) / 16, 8, 0.2
GIVEN = {"static": "heater", "forcing": "power"}


def heated(runs=1, seed=0, strength=1.0):
    """u_t = -DECAY u + power(t) heater(x), in closed form for a power that is linear between frames."""
    rng = np.random.default_rng(seed)
    start, heater = rng.uniform(0.5, 1, (2, runs, 1)) * np.sin(X + rng.uniform(0, 7, (2, runs, 1)))
    power, u, kept = (
        strength * rng.uniform(-0.5, 0.5, (runs, FRAMES)),
        [start + rng.normal(0, 0.3, (runs, 1))],
        np.exp(-DECAY),
    )
    for now, then in zip(power.T[:-1, :, None], power.T[1:, :, None], strict=True):
        u.append(kept * u[-1] + heater * (then - kept * now - (then - now) * (1 - kept) / DECAY) / DECAY)
    variables = {
        "u": (("run", "time", "x"), np.stack(u, 1)),
        "heater": (("run", "x"), heater),
        "power": (("run", "time"), power),
    }
    return xarray.Dataset(variables, {"time": xarray.date_range("2020-01-01", periods=FRAMES), "x": X})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    heated(40).to_netcdf(path := tmp_path_factory.mktemp("heated") / "runs.nc", engine="h5netcdf")
    return path


@pytest.fixture(scope="module")
def run(trained, path):
    settings = "data.static=heater", "data.forcing=power", "data.periodic=true", "data.symmetries=[shift,flip]"
    size = "train.steps=150", "train.batch=1", "evaluation.sweep=false"
    return trained("operator", f"data.path={path}", "data.vectors=[]", *settings, *size)


@pytest.fixture(scope="module")
def model(run):
    return library.load(run)


@pytest.fixture(scope="module")
def new():
    return heated(seed=1).isel(run=0)


def assert_given(data, runs):
    assert (data.fields, data.static, data.forcing) == (("u",), ("heater",), ("power",))
    expected = np.stack(np.broadcast_arrays(runs.heater.values[-1], runs.power.values[-1, :, None]), 1)
    np.testing.assert_array_equal(data[-1].given, expected)
    np.testing.assert_array_equal(data[-1].values[:, 0], runs.u.values[-1])
    np.testing.assert_array_equal(data.during(2, 7).strided(2)[-1].given, expected[2:7:2])


@pytest.mark.parametrize("key", [None, "u"])
def test_they_are_read_apart_from_the_fields(tmp_path, key):
    runs = heated(3)
    assert_given(open_dataset(runs, key, **GIVEN), runs)
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.update({name: each.values for name, each in runs.items()})
    assert_given(open_dataset(tmp_path / "plain.h5", key, "n t x", **GIVEN), runs)
    (tmp_path / "apart").mkdir()
    runs[["u", "power"]].to_netcdf(tmp_path / "apart/runs.nc", engine="h5netcdf")
    runs[["heater"]].isel(run=-1).to_netcdf(tmp_path / "apart/heater.nc", engine="h5netcdf")
    assert_given(open_dataset(tmp_path / "apart", key, **GIVEN), runs)


def test_the_well_gives_its_scalars_and_constant_fields(tmp_path):
    pytest.importorskip("the_well.utils.dummy_data").write_dummy_data(path := tmp_path / "a.hdf5")
    with h5py.File(path) as file:
        constant, scalar = file["t0_fields/constant_field"][1], file["scalars/a"][()]
    for key in (None, "field"):
        data = open_dataset(path, key, static="constant_field", parameters="a")
        assert data.fields == ("field_x", "field_y")
        np.testing.assert_array_equal(data[1].given[3, 0], constant)
        assert data[1].parameters == {"a": scalar}


def test_bad_data_are_named(path, tmp_path):
    runs = heated(2)
    with pytest.raises(PdeherdError, match="has no forcing wind"):
        open_dataset(runs, forcing="wind")
    with pytest.raises(PdeherdError, match="power changes in time"):
        open_dataset(runs, static="power")[0]
    runs.power[1, 3] = np.nan
    with pytest.raises(PdeherdError, match="power is NaN in frame 3 of trajectory 1"):
        open_dataset(runs, **GIVEN)[1]
    for recipe in ("herd_1d", "ipot_dynamics"):
        message = refusal("pretrain", "data.forcing=power", recipe=recipe, output=tmp_path, **{"data.path": path})
        assert "cannot use data.forcing" in message


def test_inspect_points_them_out(path, capsys):
    pdeherd("inspect", f"data.path={path}")
    shown = capsys.readouterr().out
    assert "data.static=heater" in shown
    assert "data.forcing=power" in shown


def test_a_flip_turns_a_given_vector_with_the_fields():
    frame, values = FrameFormat(("h",), (4,), (True,)), torch.arange(12.0).view(1, 3, 4)
    symmetries = symmetries_of(smoke("data.path=a.nc", "data.symmetries=[flip]").data, frame, ("bed", "wind_x"))
    views = [symmetries.draw(np.random.default_rng(seed))(values) for seed in range(8)]
    assert any(torch.equal(view, values.flip(2) * torch.tensor([1, 1, -1])[:, None]) for view in views)
    with pytest.raises(PdeherdError, match="negate symmetry does not say what becomes of bed"):
        symmetries_of(smoke("data.path=a.nc", "data.symmetries=[negate]").data, frame, ("bed",))


@pytest.mark.slow
def test_an_unseen_forcing_is_followed(model, run, new):
    out = model.forecast(new.isel(time=[0]), forcing=new.power, steps=FRAMES - 1)
    assert out.fields == tuple(evaluation(run)["by_field"]) == ("u",)
    assert error(out.mean[:, 0], new.u.values[1:]) < 0.03
    assert evaluation(run)["relative_l2"] < 0.03
    assert not out.warnings


@pytest.mark.slow
def test_every_form_gives_the_same_forecast(model, run, new, tmp_path):
    history, ask = new.isel(time=[2, 3]), {"steps": 3, "samples": 1}
    expected = model.forecast(history, forcing=new, **ask).mean
    assert error(expected[:, 0], new.u.values[4:7]) < 0.03
    power, heater, plain = new.power.values[2:], new.heater.values, history.u.values[:, None]
    for out in (
        model.forecast(plain, static=heater, forcing=power, **ask),
        model.forecast(plain, static={"heater": new.heater}, forcing={"power": power[:, None] + 0 * X}, **ask),
        model.forecast(history, forcing=new.power.isel(time=slice(3, None)), **ask),
        model.forecast(history[["u"]], static=new.isel(x=slice(None, None, -1)), forcing=new.power, **ask),
    ):
        np.testing.assert_allclose(out.mean, expected, atol=1e-6)
    backwards = model.forecast(history.isel(x=slice(None, None, -1)), static=heater[::-1], forcing=power, **ask)
    np.testing.assert_allclose(backwards.mean[..., ::-1], expected, atol=1e-6)
    history.to_netcdf(tmp_path / "history.nc", engine="h5netcdf")
    new[["power"]].to_netcdf(tmp_path / "power.nc", engine="h5netcdf")
    np.save(tmp_path / "power.npy", power)
    for suffix in ("nc", "npy"):
        files = {"history": tmp_path / "history.nc", "forcing": tmp_path / f"power.{suffix}"}
        pdeherd("forecast", model=run, output=tmp_path / f"{suffix}.npz", **files, **ask)
        np.testing.assert_allclose(np.load(tmp_path / f"{suffix}.npz")["mean"], expected, atol=1e-6)


@pytest.mark.slow
def test_an_example_brings_its_own_forcing(model, new):
    out = model.forecast(new.isel(time=[0]), heated(seed=2), forcing=new.power[:3], steps=2)
    assert error(out.mean[:, 0], new.u.values[1:3]) < 0.03
    with pytest.raises(PdeherdError, match="needs heater beside the examples"):
        model.forecast(new.isel(time=[0]), new.u.values, forcing=new.power, steps=2)


@pytest.mark.slow
def test_a_stronger_forcing_is_flagged_and_widens_the_error_bars(model, new):
    usual, strong = (model.forecast(new.isel(time=[0]), forcing=factor * new.power, steps=5) for factor in (1, 4))
    assert any(text.startswith("power, from") and "outside the training range" in text for text in strong.warnings)
    assert strong.std.mean() > 3 * usual.std.mean()


@pytest.mark.slow
def test_bad_arguments_are_named(model, new):
    start = new.isel(time=[0])
    for history, arguments, message in (
        (start, {"forcing": new.power[:4]}, "The forcing power has 4 frame.* need 6"),
        (start, {}, "The forcing power has 1 frame"),
        (start[["u"]], {"forcing": new.power}, "needs heater beside the history"),
        (start, {"forcing": {"powr": new.power}}, "Did you mean power"),
        (start, {"forcing": new.power[2:]}, "no frame at the history's last time"),
        (start, {"forcing": new.power[::2]}, "time step of the forcing power is 2 times"),
        (start, {"forcing": np.zeros((8, 5))}, r"power must be \[time, 16\]"),
        (start, {"forcing": np.full(8, np.nan)}, "power is NaN in frame 0"),
    ):
        with pytest.raises(PdeherdError, match=message):
            model.forecast(history, steps=5, **arguments)


@pytest.mark.slow
def test_the_module_has_the_true_gradient_and_the_program_agrees(model, run, new, tmp_path):
    start, heater = torch.tensor(new.u.values[None, :1, None]).float(), torch.tensor(new.heater.values[None]).float()
    power = torch.tensor(new.power.values[None, :2]).float().requires_grad_()
    frames = model.module()(start, steps=1, static=heater, forcing=power)
    np.testing.assert_allclose(
        frames[0].detach(), model.forecast(new.isel(time=[0]), forcing=new, steps=1).mean, atol=1e-5
    )
    (frames[0, 0, 0] * heater[0]).sum().backward()
    kept = np.exp(-DECAY)
    weights = np.array([(1 - kept) / DECAY - kept, 1 - (1 - kept) / DECAY]) / DECAY
    np.testing.assert_allclose(power.grad[0], weights * float(heater.square().sum()), rtol=0.1)
    with pytest.raises(PdeherdError, match="The forcing power has 2 frame"):
        model.module()(start, steps=2, static=heater, forcing=power)
    pdeherd("export", model=run, steps=1, output=tmp_path / "step.pt2")
    given = {"static": {"heater": heater}, "forcing": {"power": power.detach()[..., None].repeat(1, 1, len(X))}}
    torch.testing.assert_close(torch.export.load(tmp_path / "step.pt2").module()(start, **given), frames.detach())


@pytest.mark.slow
def test_assimilation_uses_them(model, new):
    whole = new.isel(time=slice(4))
    sparse = whole.assign(u=whole.u.where(np.random.default_rng(0).random(whole.u.shape) < 0.4))
    assert error(model.assimilate(sparse, noise=0.01, samples=2).mean[:, 0], whole.u.values) < 0.1
    with pytest.raises(PdeherdError, match="heater is NaN"):
        model.assimilate(sparse.assign(heater=sparse.heater.where(sparse.u[0].notnull())))
