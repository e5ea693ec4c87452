"""The learned operator: its parts against closed forms, and what it learns."""

import numpy as np
import pytest
import torch
from helpers import error, randomised

import pdeherd
from pdeherd.config.parts import OperatorSettings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.operator.fitting import fitted_codes
from pdeherd.models.operator.grid import SpectralGrid
from pdeherd.models.operator.network import BOUND, Operator
from pdeherd.models.operator.statistics import Statistics

X = 2 * np.pi * np.arange(32) / 32
BRIEF = {"wandb.mode": "disabled", "train.validations": 1, "train.compile": False, "evaluation.sweep": False}
BRIEF |= {"evaluation.trajectories": 4, "evaluation.ensemble_trajectories": 24, "head.width": 4, "head.filters": 2}


def grid_of(shape, periodic, fields=1, **more):
    return SpectralGrid(FrameFormat(tuple("uvw"[:fields]), shape, periodic, **more))


def operator_on(grid, substeps=2):
    torch.manual_seed(0)
    return Operator(grid, OperatorSettings(width=4, filters=2, code_size=2, substeps=substeps)).requires_grad_(False)


def blank(grid):
    """It leaves every field as it is."""
    operator = operator_on(grid)
    for weight in operator.parameters():
        weight.zero_()
    operator.bases.ceiling.zero_()
    return operator


def rollout(operator, start, steps, previous=None):
    start = torch.as_tensor(start).float()[None]
    previous = start * torch.nan if previous is None else torch.as_tensor(previous).float()[None]
    return operator(previous, start, torch.zeros(1, 2), steps)[0].numpy()


def set_multiplier(weights, basis, wanted):
    weights.copy_(torch.linalg.lstsq(basis.T.double(), wanted.double(), 1e-6, driver="gelsd").solution)


def test_diffusion_between_walls_in_3d_follows_the_closed_form():
    operator = blank(grid := grid_of((6, 8, 5), (False, True, False)))
    set_multiplier(operator.real.shared[0], operator.bases.even, -0.2 * grid.wavenumbers().square().sum(0))
    operator.bases.ceiling.fill_(1)
    z, y, x = np.meshgrid(np.arange(6) + 0.5, np.arange(8), np.arange(5) + 0.5, indexing="ij")
    k = np.pi * np.array([1 / 6, 2 / 8, 3 / 5])
    start = (np.cos(k[0] * z) * np.sin(k[1] * y) * np.cos(k[2] * x))[None]
    assert error(rollout(operator, start, 3)[-1], start * np.exp(-0.2 * 3 * k @ k)) < 1e-4


def test_a_pair_of_fields_carries_a_wave_of_any_speed_without_growing():
    """h_t = -H u_x and u_t = -g h_x, with several radians in a substep."""
    operator, depth, gravity, k = blank(grid := grid_of((32,), True, 2)), 8.0, 18.0, 3 * X[1]
    set_multiplier(
        operator.imaginary.shared[2], operator.bases.odd[:1, :-1].expand(1, -1), -12 * grid.wavenumbers()[0, :-1]
    )
    operator.imaginary.shared[2, 1:] = 0
    operator.balance.shared[0] = np.log(depth / gravity) / 2
    start, phase = np.stack([np.cos(3 * X), 0 * X]), 12 * k * 50
    truth = np.stack([np.cos(3 * X) * np.cos(phase), 1.5 * np.sin(3 * X) * np.sin(phase)])
    assert error(rollout(operator, start, 50)[-1], truth) < 1e-3


def test_inertia_continues_a_travelling_wave_from_two_frames():
    operator = blank(grid := grid_of((32,), True))
    operator.inertia.fill_(np.pi / 2)
    set_multiplier(operator.frequency.shared[0], operator.bases.dispersion, 2.5 * grid.wavenumbers()[0])
    wave = np.sin(2 * (X - 2.5 * X[1] * np.arange(12)[:, None]))[:, None]
    assert error(rollout(operator, wave[1], 10, wave[0]), wave[2:]) < 1e-3


def test_what_lies_under_the_mask_changes_nothing():
    operator = randomised(operator_on(grid_of((8, 12), (False, True), 2, masked=True)))
    previous, start = torch.randn(2, 2, 8, 12)
    start[:, 2:5, 3:7] = torch.nan
    spoilt = torch.where(start.isnan(), 1e6, previous)
    np.testing.assert_array_equal(rollout(operator, start, 3, previous), rollout(operator, start, 3, spoilt))
    assert np.isfinite(rollout(operator, start * torch.nan, 3)).all()


def test_a_thousand_steps_stay_bounded_whatever_the_weights():
    operator = randomised(operator_on(grid_of((9,), False, 2, masked=True), substeps=1), 2.0)
    start = torch.rand(2, 9) - 0.5
    start[0, 3:6] = torch.nan
    assert np.abs(rollout(operator, start, 1000)).max() <= BOUND


def test_statistics_find_what_is_conserved_and_whether_places_differ():
    grid, pairs = grid_of((32,), True, 2), torch.randn(200, 2, 2, 32, generator=torch.Generator().manual_seed(0))
    pairs[:, :, 0] -= pairs[:, :, 0].mean(-1, keepdim=True)
    alike, hill = Statistics.of(pairs, grid), torch.tensor(np.cos(X)).float()
    assert alike.is_conserved.tolist() == [True, False]
    assert alike.change == pytest.approx(2**0.5, rel=0.05)
    assert not alike.maps.any()
    assert error(Statistics.of(pairs + hill, grid).maps[0], hill) < 0.15


def test_gauss_newton_recovers_a_code_and_leaves_an_idle_number_at_its_mean():
    x = torch.linspace(0, 2, 50)

    def curve(codes):
        return (-codes[..., :1] * x).exp() * (x + codes[..., 1:2]).sin()

    truth = torch.tensor([[0.5, -0.7, 0.25]])
    known = torch.tensor([[0.0, 0, 0], [1, 0, 0.5], [0, -1, 0.5], [1, -1, 0]])
    found = fitted_codes(lambda codes: curve(codes) - curve(truth), known, 1)
    torch.testing.assert_close(found, truth, atol=1e-3, rtol=0)


def carried(speeds, runs, seed, frames=6):
    """[run, time, 1, x] of u_t + c u_x = 0.02 u_xx, with that many runs at each speed."""
    rng, k, t = np.random.default_rng(seed), np.arange(1, 4)[:, None, None], np.arange(frames)[:, None]
    speed = np.repeat(speeds, runs)[:, None, None, None]
    phase = rng.uniform(0, 2 * np.pi, (len(speed), 3, 1, 1))
    return (np.exp(-0.02 * k**2 * t) * np.sin(k * (X - speed * t) + phase)).sum(1)[:, :, None].astype("f4")


@pytest.fixture(scope="module")
def transport(tmp_path_factory):
    settings = {"data.axes": "ntcx", "data.per_environment": 2, "data.periodic": True, "train.steps": 150}
    data = carried(np.linspace(-0.3, 0.3, 80), 2, 0)
    return pdeherd.train(data, "operator", tmp_path_factory.mktemp("operator") / "run", BRIEF | settings)


@pytest.mark.xdist_group("operator")
def test_a_new_system_is_recovered_from_an_example_or_from_its_history(transport):
    (query, example), other = carried([0.21], 2, 1), carried([-0.2], 1, 2)[0]
    assert error(transport.forecast(query[:1], [example], 5).mean, query[1:]) < 0.03
    assert error(transport.forecast(query[:3], steps=3).mean, query[3:]) < 0.03
    assert error(transport.forecast(query[:1], [other], 5).mean, query[1:]) > 0.5
    assert np.abs(transport.forecast(query[:1], [example], 1000, 1).mean).max() < 1.5 * np.abs(query).max()


@pytest.mark.xdist_group("operator")
@pytest.mark.parametrize("has_example", [True, False])
def test_error_bars_match_the_error_with_an_example_and_without(transport, has_example):
    pairs = carried(np.linspace(-0.27, 0.27, 8), 2, 3).reshape(8, 2, 6, 1, 32)
    results = [transport.forecast(query[:1], [example] if has_example else None, 5) for query, example in pairs]
    miss = np.stack([result.mean for result in results]) - pairs[:, 0, 1:]
    spread = np.stack([result.std for result in results])
    assert 0.5 < np.linalg.norm(spread) / np.linalg.norm(miss) < 2
    assert (np.abs(miss) < 3 * spread).mean() > 0.9


@pytest.mark.slow
def test_a_masked_3d_run_in_kelvins_learns_a_fixed_source(tmp_path):
    """u' = u / 2 + source(place), on a grid whose periodic axis repeats its first point."""
    rng = np.random.default_rng(0)
    source, frames = rng.normal(size=(4, 5, 6)), [rng.normal(size=(24, 1, 4, 5, 6))]
    for _ in range(4):
        frames.append(frames[-1] / 2 + source)
    runs = 300 + np.stack(frames, 1)[..., [*range(6), 0]]
    runs[..., 1, 2, 2:4] = np.nan
    settings = {"data.axes": "ntczyx", "data.periodic": ["x"], "train.steps": 100}
    model = pdeherd.train(runs[1:], "operator", tmp_path / "run", BRIEF | settings)
    forecast = model.forecast(runs[0, :1], steps=4).mean
    np.testing.assert_array_equal(np.isnan(forecast), np.isnan(runs[0, 1:]))
    assert error(np.nan_to_num(forecast - 300), np.nan_to_num(runs[0, 1:] - 300)) < 0.1
