"""The model in the package, on systems that are written down here and that no generator made."""

import re
import shutil

import numpy as np
import pytest
from helpers import ROOT, drifting_waves, error, pdeherd
from safetensors.numpy import load_file, save_file

import pdeherd as library
from pdeherd.runtime.model_folder import SHIPPED, model_folder


def test_it_is_small_and_has_its_card():
    files = [path for path in SHIPPED.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 12e6
    assert 'pdeherd.load("herd-1d")' in (model_folder("herd-1d") / "README.md").read_text()


@pytest.fixture(scope="module")
def zeroed(tmp_path_factory):
    """The shipped model with every weight zero, which leaves only its least-squares fits to the example."""
    folder = shutil.copytree(model_folder("herd-1d"), tmp_path_factory.mktemp("zeroed") / "model")
    weights = load_file(folder / "model.safetensors")
    save_file({name: value * (name == "mode_gain") for name, value in weights.items()}, folder / "model.safetensors")
    return library.load(folder)


def linear_errors(model, law, points, amplitude):
    rng, errors = np.random.default_rng(points), []
    k, x, t = np.arange(1, 4)[:, None], 2 * np.pi * np.arange(points) / points, np.arange(10)[:, None, None]
    for _ in range(12):
        rate = 1j * k * rng.uniform(-1, 1) if law == "advection" else -(k**2) * rng.uniform(0.002, 0.1)
        *starts, forcing = (rng.normal(size=(3, 3, 1)) + 1j * rng.normal(size=(3, 3, 1))) * np.exp(1j * k * x)
        driven = 0.1 * forcing * np.expm1(rate * t) / rate * (law == "forced_heat")
        example, query = (
            amplitude * (start * np.exp(rate * t) + driven).real.sum(1, keepdims=True) for start in starts
        )
        errors.append(error(model.forecast(query[:1], example[None], samples=1).mean, query[1:]))
    return np.mean(errors)


@pytest.mark.parametrize(("law", "points", "amplitude"), [("advection", 128, 1e-6), ("heat", 512, 1e6)])
def test_a_linear_system_is_fitted_exactly_and_needs_no_network(zeroed, law, points, amplitude):
    for model in (library.load("herd-1d"), zeroed):
        assert linear_errors(model, law, points, amplitude) < 1e-3


@pytest.mark.parametrize(("points", "amplitude"), [(128, 1e-6), (300, 1), (512, 1e6)])
def test_a_forced_system_needs_the_network_at_any_amplitude_and_on_any_grid(zeroed, points, amplitude):
    found = linear_errors(library.load("herd-1d"), "forced_heat", points, amplitude)
    assert found < min(0.05, linear_errors(zeroed, "forced_heat", points, amplitude) / 2)


def test_the_readmes_forecast_of_burgers_equation_needs_the_network(zeroed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], names := {})
    example, truth, out = names["example"], names["truth"], names["out"]
    assert error(out.mean, truth[1:]) < 0.015
    assert np.mean(np.abs(out.mean - truth[1:]) <= 3 * out.std) > 0.95
    assert error(zeroed.forecast(truth[:1], [example], samples=1).mean, truth[1:]) > 0.25


def test_it_steepens_the_burgers_solution_of_the_pinn_paper(real, zeroed):
    values = library.open_dataset(real / "pinns/burgers_shock.mat", key="usol", axes="x t", stride=2)[0].values
    guess, unaided = (each.forecast(values[9:10], values[None, :10]).mean for each in (library.load("herd-1d"), zeroed))
    assert 5 * error(guess, values[10:19]) < error(values[9:10], values[10:19])
    assert 2 * error(guess, values[10:19]) < error(unaided, values[10:19])


def test_a_mean_that_fades_is_followed_too():
    x, t = np.linspace(0, 1, 200, endpoint=False), np.arange(21)[:, None, None]
    example = np.exp(2 * np.cos(2 * np.pi * (x - 0.06 * t))) * 0.9**t
    truth = (0.3 + np.sin(2 * np.pi * (x - 0.06 * t)) + 0.5 * np.cos(6 * np.pi * (x - 0.06 * t))) * 0.9**t
    out = library.load("herd-1d").forecast(truth[:1], examples=example[None])
    assert error(out.mean, truth[1:]) < 1e-3
    assert out.std.max() < 0.05


@pytest.mark.parametrize(
    ("shape", "message"), [((5, 128, 1), "Channels come before space"), ((5, 128), r"here \[time, channel, x\]")]
)
def test_other_orders_of_axes_are_refused(shape, message):
    with pytest.raises(library.PdeherdError, match=message):
        library.load("herd-1d").forecast(np.ones(shape))


def test_it_adapts_to_one_long_run_and_still_takes_an_example(tmp_path):
    np.save(tmp_path / "u.npy", values := drifting_waves(1, 1, frames=100)[0])
    pdeherd(
        "finetune",
        "backbone=herd-1d",
        f"data.path={tmp_path / 'u.npy'}",
        "data.axes=t c x",
        "train.steps=2",
        output=tmp_path / "run",
    )
    assert error(library.load(tmp_path / "run").forecast(values[50:51], values[None, :10]).mean, values[51:60]) < 0.01
