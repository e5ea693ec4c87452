"""Forecasts that would run away, and error bars on unfamiliar input."""

import numpy as np
import pytest
import torch
from helpers import drifting_waves, pdeherd
from scipy.io import loadmat

import pdeherd as library
from pdeherd.models.bounds import Bounds, Runaway
from pdeherd.models.error_bars import extrapolated, widened


def coverage(out, truth):
    return np.mean(np.abs(out.mean - truth) <= 3 * out.std)


def doubling(start, steps=20):
    return (start * 2.0 ** torch.arange(1, steps + 1)).view(1, -1, 1, 1)


def test_a_mean_that_runs_away_names_its_step_and_a_sample_is_held():
    bounds = Bounds.of(torch.tensor([[-0.5, 0.5]]), torch.zeros(1))
    with pytest.raises(Runaway, match="at step 7"):
        bounds.held(doubling(1), central=1)
    with pytest.raises(Runaway, match="at step 1"):
        bounds.held(doubling(torch.nan), central=1)
    held, (warning,) = bounds.held(torch.cat([doubling(0), doubling(1), doubling(torch.nan), doubling(1e-9)]), 1)
    assert held.abs().max() == 3
    assert "2 of the samples ran away" in warning
    assert torch.equal(held[3:], doubling(1e-9))


def test_a_small_start_may_grow_to_the_size_of_the_training_data():
    assert Bounds.of(torch.tensor([[-1e-6, 1e-6]]), torch.tensor([2.0])).held(doubling(1e-6), central=1)[1] == []


@pytest.mark.slow
def test_400_steps_of_burgers_stay_bounded(real):
    values = loadmat(real / "pysindy/burgers.mat")["usol"].real.T[:, None]
    out = library.load("herd-1d").forecast(values[9:10], values[None, :10], steps=400, samples=4)
    assert np.abs(out.mean).max() < 1.5 * values.max()
    assert np.abs(out.samples).max() < 10 * values.max()


@pytest.mark.parametrize("example_has_it", [True, False])
def test_detail_that_the_model_cannot_resolve_is_in_the_error_bars(example_has_it):
    x = 2 * np.pi * np.arange(1024) / 1024 - 0.1 * np.arange(10)[:, None, None]
    truth, example = np.sin(x) + np.sin(200 * x), np.sin(x + 1) + example_has_it * np.sin(200 * x + 2)
    out = library.load("herd-1d").forecast(truth[:1], example[None])
    assert coverage(out, truth[1:]) > 0.95
    assert any("cannot represent" in warning for warning in out.warnings)


def test_widening_adds_the_missing_variance_and_keeps_the_mean():
    deviations = torch.randn(16, 2, 1, 500) * torch.linspace(0, 1, 500)
    deviations -= deviations.mean(0)
    wider = widened(deviations, torch.tensor([[0.1], [2.0]]))
    assert torch.equal(wider[:, 0], deviations[:, 0])
    added = wider[:, 1].var(0) - deviations[:, 1].var(0)
    torch.testing.assert_close(added, (4 - deviations[:, 1].var(0).mean()).expand_as(added))
    assert wider.mean(0).abs().max() < 1e-5


@pytest.mark.parametrize("power", [0.5, 0.8, 1.0])
def test_an_error_is_extrapolated_by_its_power_law(power):
    errors = torch.arange(1, 41.0)[:, None] ** power
    torch.testing.assert_close(extrapolated(errors[:8], 40, torch.tensor([1e3])), errors)


@pytest.mark.parametrize("recipe", ["ipot_dynamics", "aroma_dynamics"])
def test_a_heads_error_bars_keep_growing_past_the_last_validated_step(trained, recipe):
    model, rng = library.load(trained(recipe)), np.random.default_rng(0)
    last = len(model.calibration.spread)
    out = model.forecast(rng.random((1, 1, 30)), points=rng.random((30, 2)), steps=3 * last, samples=4)
    spread = np.sqrt(np.square(out.std).mean((1, 2)))
    assert spread[last - 1] * 1.3 < spread[2 * last - 1] < spread[-1]


@pytest.mark.slow
def test_the_self_test_widens_the_bars_for_other_physics_time_steps_and_noise(tmp_path):
    np.save(tmp_path / "u.npy", drifting_waves(environments=300, frames=5))
    data = f"data.path={tmp_path / 'u.npy'}", "data.per_environment=4", "data.periodic=true"
    size = "train.steps=300", "train.batch=16", "train.packs=[[2]]", "evaluation.ensemble_trajectories=80"
    pdeherd("pretrain", "recipe=herd_1d", *data, *size, "evaluation.samples=16", output=tmp_path / "run")
    model, rng = library.load(tmp_path / "run"), np.random.default_rng(1)

    def forecasts(speeds, noise=0.0, **options):
        x, t = 2 * np.pi * np.arange(32) / 32, np.arange(5)[:, None, None]
        for speed in rng.uniform(*speeds, 20):
            truth, example = (
                np.sin(x - speed * t + rng.uniform(0, 6.3)) + noise * rng.normal(size=(5, 1, 32)) for _ in range(2)
            )
            yield model.forecast(truth[:1], example[None], **options), truth[1:]

    familiar = list(forecasts((-0.5, 0.5)))
    spread, miss = np.mean([(np.square(out.std), np.square(out.mean - truth)) for out, truth in familiar], (0, 2, 3, 4))
    assert 0.7 < np.sqrt(spread / miss) < 1.5
    assert sum(bool(out.warnings) for out, _ in familiar) <= 2
    for unfamiliar in ({"speeds": (0.9, 1.2)}, {"speeds": (-0.5, 0.5), "noise": 0.15}):
        tested = list(forecasts(**unfamiliar))
        assert np.mean([coverage(*pair) for pair in tested]) > 0.9
        assert np.mean([coverage(*pair) for pair in forecasts(**unfamiliar, self_test=False)]) < 0.7
        assert sum(bool(out.warnings) for out, _ in tested) >= 18
