"""The learned operator: its parts against closed forms, and what it learns."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import error, randomised

import pdeherd
from pdeherd.config.parts import OperatorSettings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.operator.envelope import Envelope
from pdeherd.models.operator.fitting import fitted_codes
from pdeherd.models.operator.grid import SpectralGrid
from pdeherd.models.operator.linear_modes import LinearModes
from pdeherd.models.operator.network import BOUND, Operator
from pdeherd.models.operator.sources import SharedSources
from pdeherd.models.operator.statistics import Statistics
from pdeherd.models.operator.stiffness import stable_refinement
from pdeherd.training.soap import Soap, is_renewal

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
    found = fitted_codes(lambda codes: (curve(codes) - curve(truth))[:, :, None], known, 1)
    torch.testing.assert_close(found, truth, atol=1e-3, rtol=0)


def carried(speeds, runs, seed, frames=6):
    """[run, time, 1, x] of u_t + (c + u) u_x = 0.05 u_xx by the Cole-Hopf transform, with that many runs at each c."""
    rng, k, t = np.random.default_rng(seed), np.arange(1, 4)[:, None, None], np.arange(frames)[:, None]
    speed = np.repeat(speeds, runs)[:, None, None, None]
    phase = k * (X - speed * t) + rng.uniform(0, 2 * np.pi, (len(speed), 3, 1, 1))
    size = 0.3 * np.exp(-0.05 * k**2 * t) / k
    return (-0.1 * (size * k * np.cos(phase)).sum(1) / (1 + (size * np.sin(phase)).sum(1)))[:, :, None].astype("f4")


@pytest.fixture(scope="module")
def transport(tmp_path_factory):
    settings = {"data.axes": "ntcx", "data.per_environment": 2, "data.periodic": True, "train.steps": 200}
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


def ringing(speeds, runs, seed):
    """[run, time, 1, y, x] of u_tt + 0.1 u_t = c^2 (u_xx + u_yy) from rest, between walls in y."""
    rng, t = np.random.default_rng(seed), np.arange(8)[:, None, None]
    ky, kx = np.pi * np.arange(1, 6)[:, None] / 6, 2 * np.pi * np.arange(4) / 8
    w = np.sqrt(np.repeat(speeds, runs)[:, None, None, None] ** 2 * (ky**2 + kx**2) - 0.05**2)
    swing = np.exp(-0.05 * t) * (np.cos(w * t) + 0.05 * np.sin(w * t) / w)
    sizes = rng.normal(size=(len(w), 1, 5, 4)) + 1j * rng.normal(size=(len(w), 1, 5, 4))
    across, along = np.cos(ky * (np.arange(6) + 0.5)), np.exp(1j * kx[:, None] * np.arange(8))
    return np.einsum("rtab,ay,bx->rtyx", sizes * swing, across, along).real[:, :, None].astype("f4")


def briefly_trained(data, folder, per_environment, steps, **more):
    settings = {"data.axes": "ntc" + "zyx"[6 - data.ndim :], "data.per_environment": per_environment}
    settings |= {"data.periodic": ["x"], "train.steps": steps, "evaluation.ensemble_trajectories": 4}
    return pdeherd.train(data, "operator", folder / "run", BRIEF | settings | more)


def test_a_damped_wave_of_a_new_speed_is_solved_from_one_example_without_training(tmp_path):
    model = briefly_trained(ringing(np.linspace(1, 3, 10), 5, 0), tmp_path, 5, 2)
    (query, example), other = ringing([4.3], 2, 1), ringing([2.0], 1, 2)[0]
    assert error(model.forecast(query[:1], [example], 7).mean, query[1:]) < 1e-3
    assert error(model.forecast(query[:1], [other], 7).mean, query[1:]) > 0.5
    assert np.abs(model.forecast(query[:1], [example], 1000, 1).mean[-1]).max() < np.abs(query).max()


def test_one_linear_system_of_two_fields_needs_no_example():
    grid, rng = grid_of((32,), True, 2), np.random.default_rng(0)
    step = torch.linalg.matrix_exp(
        torch.tensor([[-0.01, 0.4j], [0.9j, -0.03]]).cdouble() * torch.arange(17)[:, None, None]
    )
    modes = [grid.modes(torch.tensor(rng.normal(size=(5, 2, 32)))) * (torch.arange(17) < 16)]
    for _ in range(9):
        modes.append(torch.einsum("kij,rjk->rik", step, modes[-1]))
    runs, linear = grid.fields(torch.stack(modes, 1)).float(), LinearModes(grid)
    linear.start_from([list(runs[1:] + 0.01 * runs[1:] ** 2)])
    assert not linear
    linear.start_from([list(runs[1:])])
    assert error(linear.rollout(linear.rules(torch.zeros(1, 17, 2, 4), []), runs[:1, :1], 9), runs[:1, 1:]) < 1e-5


def test_a_mode_grows_only_if_the_example_shows_that_it_does():
    t, linear = np.arange(8)[:, None, None], LinearModes(grid_of((32,), True))
    runs = [torch.tensor(1.1**t * np.sin(X + phase)) for phase in range(3)]
    linear.start_from([runs])
    prior = torch.tensor([0, 1.5]).expand(1, 17, 1, 2)
    frames = linear.rollout(linear.rules(prior, []), (runs[0][:1] + torch.tensor(5 * X).sin())[None], 40)[0, -1, 0]
    assert error(frames.numpy(), 1.1**40 * np.sin(X) + np.sin(5 * X)) < 1e-4


def test_slow_nonlinear_runs_are_not_taken_for_linear_ones_each_with_a_rule_of_its_own():
    """u' = -c u^2, in three fields."""
    t, starts = 0.05 * np.arange(12)[:, None, None], np.random.default_rng(0).uniform(1, 3, (8, 1, 3, 32))
    runs, linear = 1 / (starts + t * [[1], [2], [3]]), LinearModes(grid_of((32,), True, 3))
    linear.start_from([[each] for each in torch.tensor(runs)])
    assert not linear


def forced(systems, runs, seed, strength=0.3):
    """[run, time, 1, x] of u_t = 0.05 u_xx + a forcing that turns slowly, and that the runs of a system share."""
    rng, k, t = np.random.default_rng(seed), np.arange(1, 4)[:, None, None], np.arange(8)[:, None]

    def complex_normal(count):
        return rng.normal(size=(count, 3, 1, 1)) + 1j * rng.normal(size=(count, 3, 1, 1))

    pushes, turning = (np.repeat(each, runs, 0) for each in (complex_normal(systems), complex_normal(systems).real / 9))
    decay = np.exp(-0.05 * k**2 * t)
    response = strength * pushes * (np.exp(1j * turning * t) - decay) / (0.05 * k**2 + 1j * turning)
    modes = complex_normal(systems * runs) * decay + response
    return (modes * np.exp(1j * k * X)).real.sum(1)[:, :, None].astype("f4")


@pytest.mark.parametrize("case", ["forced", "free", "alike from the start", "mostly at rest"])
def test_forcing_is_found_only_where_there_is_some(case):
    starts = torch.tensor(forced(64, 2, 0, 0.3 * (case == "forced"))[:, :2]).unflatten(0, (64, 2))
    if case == "mostly at rest":
        starts[16:, :, 1] = starts[16:, :, 0]
    sources = SharedSources(grid_of((32,), True))
    sources.start_from(starts[:, :1] + 0.01 * starts if case == "alike from the start" else starts)
    assert bool(sources) == (case == "forced")


def test_forcing_is_copied_from_the_example_and_is_in_the_error_bars_without_one(tmp_path):
    model = briefly_trained(forced(30, 4, 0), tmp_path, 4, 100, **{"head.substeps": 1, "head.single_steps": 1})
    (query, example), other = forced(1, 2, 1), forced(1, 1, 2)[0]
    assert error(model.forecast(query[:1], [example], 7).mean, query[1:]) < 0.03
    assert error(model.forecast(query[:4], [example], 4).mean, query[4:]) < 0.03
    assert error(model.forecast(query[:1], [other], 7).mean, query[1:]) > 0.3
    for examples in (None, [example[:3]]):
        unknown = model.forecast(query[:1], examples, 7)
        assert 0.4 < np.linalg.norm(unknown.std) / np.linalg.norm(unknown.mean - query[1:]) < 3


def test_substeps_are_shortened_until_a_stiff_decay_is_stable():
    """The midpoint rule is stable on u' = -r u if r times the substep is below two."""
    operator, start = blank(grid_of((32,), True)), torch.zeros(1, 1, 32)
    operator.hidden[0][0, 0] = operator.hidden[1][0, 3] = operator.hidden[2][0, 3] = 1
    for rate, wanted in ((3.0, 1), (7.0, 2), (13.0, 4)):
        operator.output.shared[0, 0] = -rate
        assert stable_refinement(operator, start, torch.zeros(1, 2)) == wanted


def test_the_envelope_cuts_small_scales_back_and_lets_the_whole_field_grow():
    envelope = Envelope(grid := grid_of((32,), True))
    smooth, ripple = (torch.tensor(np.sin(k * X)).float()[None, None] for k in (1, 12))
    envelope.start_from(frame := smooth + 0.1 * ripple)
    limited = envelope.limiter(grid.modes(frame))
    assert error(grid.fields(limited(grid.modes(smooth + 5 * ripple))), smooth + 0.2 * ripple) < 0.01
    assert error(grid.fields(limited(grid.modes(30 * frame))), 30 * frame) < 1e-5


def test_soap_solves_a_badly_conditioned_regression_that_adam_does_not():
    generator = torch.Generator().manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(20, 20, generator=generator)).Q * torch.logspace(0, -2.5, 20)
    truth, distances = torch.randn(20, generator=generator), []
    for renews in (True, False):  # in its first basis it is Adam
        rule, weights = Soap(20, torch.device("cpu"), {}), torch.zeros(20)
        for step in range(600):
            if renews and is_renewal(step):
                rule.renew_basis()
            inputs = torch.randn(8, 20, generator=generator) @ mixing.T
            gradient = inputs.T @ F.normalize(inputs @ (weights - truth), dim=0)
            weights -= 0.05 * (1 - step / 600) * rule.direction(gradient, torch.tensor(step))
        distances.append(error(weights, truth))
    assert distances[0] < 0.05 < 0.2 < distances[1]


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
