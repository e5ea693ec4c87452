"""A model as a differentiable module, as an exported program, and as the dynamics of 4D-Var."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray
from helpers import JOINT, error, refusal
from helpers import pdeherd as command
from test_operator import BRIEF, X, briefly_trained, carried, forced, ringing

import pdeherd

pytestmark = pytest.mark.xdist_group("trained")
PLAIN_TORCH = """
import sys
sys.modules["pdeherd"] = None
import torch
for name in sys.argv[1:]:
    program, history = torch.export.load(f"{name}.pt2").module(), torch.load(f"{name}.pt")
    torch.save([program(history), program(history[:1])], f"{name}.pt")
"""


def island(runs, seed):
    """Two fields with walls and a mask, of which the first has an offset that float32 could not hold."""
    values = ringing(np.linspace(1, 3, runs // 2), 2, seed).astype(float)
    values = np.concatenate([1e6 + np.tanh(values), values], 2)
    values[..., 2:4, 3:5] = np.nan
    return values


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """A model for each way in which the operator steps, with runs of a new system. They need not be accurate."""
    data = {
        "masked": (island(20, 0), 2, island(2, 1)),
        "linear": (ringing(np.linspace(1, 3, 10), 5, 0), 5, ringing([4.3], 2, 1)),
        "forced": (forced(30, 4, 0), 4, forced(1, 2, 1)),
    }
    return {
        name: (briefly_trained(values, tmp_path_factory.mktemp(name), each, 2, **{"head.substeps": 1}), runs)
        for name, (values, each, runs) in data.items()
    }


def assert_same(found, expected):
    deviation = np.nanstd(expected, tuple(range(2, expected.ndim)), keepdims=True)
    np.testing.assert_allclose((np.asarray(found) - expected) / deviation, 0 * expected, atol=1e-4)


@pytest.mark.parametrize("case", ["masked", "linear", "forced"])
def test_each_row_of_a_batch_is_the_forecast_of_its_history(cases, case):
    model, runs = cases[case]
    net = model.module()
    for frames, examples in ((1, [runs[1]]), (4, None)):
        batch = net(torch.tensor(runs[:, :frames]), 3, examples)
        for history, row in zip(runs[:, :frames], batch, strict=True):
            assert_same(row, model.forecast(history, examples, 3, 1).mean)


def test_a_row_that_needs_shorter_substeps_leaves_the_others_alone(cases):
    model, runs = cases["forced"]
    starts = runs[:, :1] * np.float32([1, 30])[:, None, None, None]
    for start, row in zip(starts, model.module()(starts, 4, [runs[1]]), strict=True):
        assert_same(row, model.forecast(start, [runs[1]], 4, 1).mean)


@pytest.mark.parametrize("case", ["masked", "linear", "forced"])
def test_gradients_match_finite_differences(cases, case):
    model, runs = cases[case]
    net, history = model.module().double(), torch.tensor(runs[:, :2]).double().requires_grad_()
    torch.manual_seed(0)
    direction, weights = 1e-4 * torch.randn_like(history), torch.randn(2, 3, *runs.shape[2:])

    def value(start):
        return ((net(start, 3, [runs[1]]) - history.detach()[:, -1:].nan_to_num()) * weights).nansum()

    value(history).backward()
    slope = (value(history + direction) - value(history - direction)).item() / 2
    assert (history.grad * direction).sum().item() == pytest.approx(slope, rel=1e-3)
    assert {weight.dtype for weight in model.network.parameters()} == {torch.float32}


@pytest.mark.slow
def test_an_exported_program_runs_without_pdeherd_on_any_batch(cases, tmp_path):
    for name, (model, runs) in cases.items():
        np.save(tmp_path / "example.npy", runs[1])
        command(
            "export", model=model.folder, examples=tmp_path / "example.npy", steps=2, output=tmp_path / f"{name}.pt2"
        )
        torch.save(torch.tensor(runs[[0, 1, 0, 1], :1]), tmp_path / f"{name}.pt")
    subprocess.run([sys.executable, "-c", PLAIN_TORCH, *cases], cwd=tmp_path, check=True)
    for name, (model, runs) in cases.items():
        batch, single = torch.load(tmp_path / f"{name}.pt")
        assert_same(batch[3], model.forecast(runs[1, :1], [runs[1]], 2, 1).mean)
        assert_same(single[0], model.forecast(runs[0, :1], [runs[1]], 2, 1).mean)


@pytest.fixture(scope="module", params=["nonlinear", "linear"])
def told(tmp_path_factory, request):
    speeds = np.linspace(-0.3, 0.3, 20).repeat(2)
    values = carried(speeds, 1, 0)[:, :, 0]
    if request.param == "linear":
        values = np.sin(X - speeds[:, None, None] * np.arange(6)[:, None] + np.arange(40)[:, None, None]).astype("f4")
    data = xarray.Dataset({"u": (("run", "time", "x"), values)}, {"c": ("run", speeds)})
    settings = {"data.parameters": "c", "data.periodic": True, "train.steps": 5, "head.substeps": 1}
    model = pdeherd.train(data, "operator", tmp_path_factory.mktemp("told") / "run", BRIEF | settings)
    assert bool(model.head.linear) == (request.param == "linear")
    return model


def test_parameters_are_batched_and_differentiable(told):
    runs, speeds = carried([0.1], 2, 1), torch.tensor([0.1, -0.2], dtype=torch.float64, requires_grad=True)
    net = told.module()
    for examples in (None, [runs[1]]):
        for start, speed, row in zip(runs[:, :1], speeds, net(runs[:, :1], 3, examples, {"c": speeds}), strict=True):
            assert_same(row.detach(), told.forecast(start, examples, 3, 1, parameters={"c": speed.item()}).mean)
    starts, net = torch.tensor(runs[:, :1]).double(), net.double()
    assert torch.autograd.gradcheck(lambda c: net(starts, 3, None, {"c": c})[:, -1, 0, :3], speeds, eps=1e-3, atol=1e-7)
    for parameters, message in ((None, "value of c"), ({"cc": 1}, "cc"), ({"c": [0, np.nan]}, "c is nan")):
        with pytest.raises(pdeherd.PdeherdError, match=message):
            net(starts, 1, None, parameters)
    with pytest.warns(UserWarning, match="c lies outside"):
        net(starts, 1, None, {"c": [0, 0.5]})


@pytest.mark.slow
def test_an_exported_program_is_fed_its_parameters(told, tmp_path):
    command("export", model=told.folder, steps=2, frames=2, output=tmp_path / "fed.pt2")
    histories, speeds = torch.tensor(carried([0.1], 2, 1)[:, :2]), torch.tensor([0.1, -0.2], requires_grad=True)
    found = torch.export.load(tmp_path / "fed.pt2").module()(histories, parameters={"c": speeds})
    assert_same(found[1].detach(), told.forecast(histories[1], None, 2, 1, parameters={"c": -0.2}).mean)
    assert torch.autograd.grad(found.square().sum(), speeds)[0].all()


def test_the_module_of_a_backbone_is_its_operator(trained):
    model = pdeherd.load(trained("herd_1d", JOINT))
    example = np.float32(np.sin(np.linspace(0, 2 * np.pi, 256, False)) * 0.9 ** np.arange(10)[:, None, None])
    model.calibration = replace(model.calibration, blend="operator")
    expected = model.forecast(example[:1], [example], 2, 1).mean
    assert_same(model.module()(example[None, :1], 2, [example])[0], expected)
    model.calibration = replace(model.calibration, blend="corrected")
    with pytest.warns(UserWarning, match="operator alone"):
        model.module()


def test_bad_requests_for_a_module(cases, tmp_path):
    model, runs = cases["forced"]
    assert "recipe=operator" in refusal("export", model="herd-1d", output=tmp_path / "a.pt2")
    assert "must end in .pt2" in refusal("export", model=model.folder, output=tmp_path / "a.onnx")
    for arguments, message in (
        ((runs[0, :1],), r"\[batch, time, 1, 32\]"),
        ((runs * np.nan,), "has NaN"),
        ((runs, 0), "steps must be"),
        ((runs, 1, None, {"g": 1}), "without parameters"),
    ):
        with pytest.raises(pdeherd.PdeherdError, match=message):
            model.module()(*arguments)
    with pytest.warns(UserWarning, match="which system"):
        model.module()(runs[:, :1], 1)


def measured(truth, share, noise):
    rng = np.random.default_rng(0)
    return np.where(rng.random(truth.shape) < share, truth + noise * rng.normal(size=truth.shape), np.nan)


def assert_recovered(result, truth, within):
    assert error(result.mean, truth) < within
    assert 0.5 < np.linalg.norm(result.std) / np.linalg.norm(result.mean - truth) < 2


def test_a_wave_and_the_noise_are_recovered_from_sparse_frames_by_the_command(cases, tmp_path):
    model, (truth, example) = cases["linear"]
    sparse = measured(truth, 0.6, noise := 0.03 * truth.std())
    sparse[3] = np.nan
    assert_recovered(result := model.assimilate(sparse, [example]), truth, 0.06)
    assert list(result.noise.values()) == pytest.approx([noise], rel=0.3)

    coordinates = {"time": 5.0 + np.arange(8), "y": np.arange(6.0), "x": np.arange(8.0)}
    xarray.DataArray(sparse[:, 0], coordinates, name="u").transpose("time", "x", "y").to_netcdf(tmp_path / "sparse.nc")
    np.save(tmp_path / "example.npy", example)
    files = {"observations": tmp_path / "sparse.nc", "examples": tmp_path / "example.npy"}
    command("assimilate", model=model.folder, samples=2, output=tmp_path / "whole.nc", **files)
    whole = xarray.load_dataset(tmp_path / "whole.nc")
    np.testing.assert_array_equal(whole.time, coordinates["time"])
    assert error(whole.u.transpose("time", "y", "x").values, truth[:, 0]) < 0.06
    assert (tmp_path / "whole.png").exists()


def test_measurements_of_another_system_are_flagged(cases):
    model, (truth, _) = cases["linear"]
    result = model.assimilate(measured(truth, 0.6, 0.01), ringing([2.0], 1, 2), noise=0.01, samples=1)
    assert "cannot explain" in result.warnings[-1]


def test_the_mask_is_kept_apart_from_what_was_not_measured(cases):
    model, runs = cases["masked"]
    sparse = measured(runs[0, :2], 0.5, 0.01)
    result = model.assimilate(sparse, mask=runs[1, :1], samples=2)
    np.testing.assert_array_equal(np.isnan(result.mean), np.isnan(runs[0, :2]))
    assert np.nanmean(result.mean[:, 0]) == pytest.approx(1e6, abs=0.5)
    for arguments, message in (
        ({"observations": sparse}, "as mask="),
        ({"observations": sparse * np.nan}, "no measurement"),
        ({"observations": sparse, "mask": runs[1], "noise": 0}, "above zero"),
        ({"observations": sparse, "mask": runs[1], "noise": {"w": 1}}, "field in noise"),
    ):
        with pytest.raises(pdeherd.PdeherdError, match=message):
            model.assimilate(**arguments)


@pytest.mark.slow
def test_a_nonlinear_flow_of_unknown_speed_is_recovered(tmp_path):
    model = briefly_trained(carried(np.linspace(-0.3, 0.3, 80), 2, 0), tmp_path, 2, 200)
    (truth,) = carried([0.21], 1, 1)
    assert_recovered(model.assimilate(measured(truth, 0.3, 0.05 * truth.std())), truth, 0.05)
