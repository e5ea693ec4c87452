"""The model in the package, on systems that are written down here and that no generator made."""

import numpy as np
import pytest
from helpers import error

import pdeherd as library
from pdeherd.model_folder import SHIPPED, model_folder


def test_it_is_small_and_has_its_card():
    files = [path for path in SHIPPED.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 12e6
    assert 'pdeherd.load("herd-1d")' in (model_folder("herd-1d") / "README.md").read_text()


@pytest.mark.parametrize(("points", "amplitude"), [(128, 1e-6), (300, 1), (512, 1e6)])
@pytest.mark.parametrize("law", ["advection", "heat", "forced_heat"])
def test_unseen_systems_at_any_amplitude_and_on_any_grid(law, points, amplitude):
    model, rng, errors = library.load("herd-1d"), np.random.default_rng(points), []
    k, x, t = np.arange(1, 4)[:, None], 2 * np.pi * np.arange(points) / points, np.arange(10)[:, None, None]
    for _ in range(12):
        rate = 1j * k * rng.uniform(-1, 1) if law == "advection" else -(k**2) * rng.uniform(0.002, 0.1)
        *starts, forcing = (rng.normal(size=(3, 3, 1)) + 1j * rng.normal(size=(3, 3, 1))) * np.exp(1j * k * x)
        driven = 0.1 * forcing * np.expm1(rate * t) / rate * (law == "forced_heat")
        example, query = (
            amplitude * (start * np.exp(rate * t) + driven).real.sum(1, keepdims=True) for start in starts
        )
        errors.append(error(model.forecast(query[:1], example[None], samples=1).mean, query[1:]))
    assert np.mean(errors) < (0.1 if law == "forced_heat" else 1e-3)  # without forcing, the law is fitted


def test_it_steepens_the_burgers_solution_of_the_pinn_paper(real):
    values = library.open_dataset(real / "pinns/burgers_shock.mat", key="usol", axes="x t", stride=2)[0].values
    guess = library.load("herd-1d").forecast(values[9:10], values[None, :10]).mean
    assert 1.5 * error(guess, values[10:19]) < error(values[9:10], values[10:19])
