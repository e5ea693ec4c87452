"""Solvers against closed forms, convergence rates, other integrators and published solutions."""

import numpy as np
import pytest
import torch
from helpers import error, pdeherd, refusal, smoke, snapshot
from scipy.integrate import solve_ivp
from scipy.io import loadmat

import pdeherd as library
from pdeherd.physics.generate import GeneratedSplit

ZEBRAS = ["advection", "heat", "burgers", "wave_b", "combined", "wave_2d", "vorticity"]
CPU = torch.device("cpu")


def split(name, part="train", **physics):
    overrides = [f"data.physics.{key}={value}" for key, value in physics.items()]
    return GeneratedSplit.of(smoke(f"data={name}", *overrides).data, part)


def solve(equation, start, **parameters):
    batch = {name: torch.tensor(np.array([value]), dtype=torch.float64) for name, value in parameters.items()}
    return equation.solve(torch.tensor(np.array([start]), dtype=torch.float64), batch)[0, :, 0].numpy()


UNFORCED = {"amplitude": [0.0], "mode": [1], "phase": [0.0], "frequency": [0.1]}


def test_advection_shifts_the_start():
    equation, x = split("advection").equation, np.arange(256) / 2
    profile = lambda x: np.exp(np.sin(2 * np.pi * x / 128))  # noqa: E731
    truth = profile(x - 1.3 * equation.frame_time * np.arange(14)[:, None])
    assert error(solve(equation, profile(x), speed=1.3), truth) < 1e-12


def test_forced_heat_matches_an_ode_integrator():
    data, x = split("heat"), np.arange(256) / 16
    physics, start = data.environment(3) | {"beta": 0.05}, data.equation.draw_start(np.random.default_rng(0))
    k = 2 * np.pi * np.fft.rfftfreq(256, 1 / 16)

    def slope(t, u):
        angle = physics["frequency"] * t + 2 * np.pi * physics["mode"] * x[:, None] / 16 + physics["phase"]
        return np.fft.irfft(-0.05 * k**2 * np.fft.rfft(u)) + np.sin(angle) @ physics["amplitude"]

    times = data.equation.frame_time * np.arange(25)
    truth = solve_ivp(slope, (0, times[-1]), start, t_eval=times, rtol=1e-9, atol=1e-10).y.T
    assert error(solve(data.equation, start, **physics), truth) < 1e-7


def test_burgers_converges_to_the_cole_hopf_solution_at_second_order():
    def miss(points):
        equation = split("burgers", points=points, frames=9, substeps=points // 16).equation
        k, x, t = 2 * np.pi / 16, 16 * np.arange(points) / points, equation.frame_time * np.arange(9)[:, None]
        wave = 0.9 * np.exp(-0.5 * k**2 * t)
        truth = k * wave * np.sin(k * x) / (1 + wave * np.cos(k * x))
        return error(solve(equation, truth[0], beta=0.5, **UNFORCED), truth)

    assert miss(256) < 2e-4
    assert miss(128) / miss(256) > 3.5


def test_burgers_is_the_forced_heat_equation_at_small_amplitude():
    physics, start = split("heat").environment(1), 1e-5 * np.sin(2 * np.pi * np.arange(256) / 256)
    physics |= {"amplitude": 1e-5 * physics["amplitude"]}
    burgers, heat = (solve(split(name).equation, start, **physics) for name in ("burgers", "heat"))
    assert error(burgers, heat) < 5e-4


def test_burgers_shock_does_not_overshoot_and_keeps_its_mass():
    start = 0.3 + 2 * np.sin(2 * np.pi * np.arange(256) / 256)
    u = solve(split("burgers").equation, start, beta=1e-3, **UNFORCED)
    assert np.abs(np.diff(u[-1])).max() > 1  # there is a shock
    assert u.max() < 2.31
    np.testing.assert_allclose(u.mean(1), 0.3, atol=1e-10)


@pytest.mark.parametrize(("name", "substeps", "tolerance"), [("combined", 60, 1e-5), ("burgers", 30, 1e-3)])
def test_published_burgers_shock(real, name, substeps, tolerance):
    truth = loadmat(real / "pinns/burgers_shock.mat")["usol"][:-1].T  # the periodic end point is repeated
    equation = split(name, points=2040, length=2, frames=100, frame_time=0.01, substeps=substeps).equation
    start = -np.sin(np.pi * (2 * np.arange(2040) / 2040 - 1))
    u = solve(equation, start, alpha=0.5, beta=0.01 / np.pi, gamma=0.0, **UNFORCED)
    assert error(u[:, ::8], truth) < tolerance


def test_published_kdv(real):
    truth = library.open_dataset(real / "pinns/KdV.mat", key="uu", axes="x t")[0].values[:, 0]
    equation = split("combined", points=512, length=2, frames=201, frame_time=0.005, substeps=25).equation
    u = solve(equation, np.cos(np.pi * (np.arange(512) / 256 - 1)), alpha=0.5, beta=0.0, gamma=0.0025)
    assert error(u, truth) < 1e-6


def test_combined_carries_a_soliton_at_fourth_order():
    def miss(substeps):
        equation = split("combined", length=50, frames=2, frame_time=1, substeps=substeps).equation
        soliton = lambda t: 6 / np.cosh(2**0.5 / 2 * (50 * np.arange(256) / 256 - 25 - 2 * t)) ** 2  # noqa: E731
        return error(solve(equation, soliton(0), alpha=0.5, beta=0.0, gamma=1.0)[1], soliton(1))

    assert miss(100) < 1e-6
    assert miss(50) / miss(100) > 12


@pytest.mark.parametrize("left", [-1, 1])
@pytest.mark.parametrize("right", [-1, 1])
def test_wave_between_walls_matches_leapfrog(left, right):
    equation, cells = split("wave_b", frames=24, frame_time=1.6).equation, 1600
    x = -8 + 16 * (np.arange(cells) + 0.5) / cells
    before, u, frames = np.exp(-((x - 0.01 - 1.5) ** 2)), np.exp(-((x - 1.5) ** 2)), []
    for step in range(24 * 320):  # at Courant number one
        if step % 320 == 0:
            frames.append(np.interp(-8 * np.cos(np.pi * np.arange(256) / 255), x, u))
        padded = np.concatenate([[left * u[0]], u, [right * u[-1]]])
        before, u = u, padded[2:] + padded[:-2] - before
    assert error(solve(equation, 1.5, left=left, right=right), np.array(frames)) < 3e-3


def test_damped_wave_matches_finite_differences():
    equation, x = split("wave_2d").equation, (np.arange(64) + 0.5) / 64
    start = np.exp(-((x[:, None] - 0.4) ** 2 + (x - 0.55) ** 2) / (2 * 0.09**2))

    def slope(t, state):
        u, v = state.reshape(2, 64, 64)
        padded = np.pad(u, 2, "symmetric")
        stencil = zip(range(5), (-1 / 12, 4 / 3, -5 / 2, 4 / 3, -1 / 12), strict=True)
        laplacian = 64**2 * sum(w * (padded[i : i + 64, 2:-2] + padded[2:-2, i : i + 64]) for i, w in stencil)
        return np.stack([v, 300**2 * laplacian - 40 * v]).ravel()

    times = equation.frame_time * np.arange(10)
    states = solve_ivp(slope, (0, times[-1]), np.stack([start, 0 * start]).ravel(), t_eval=times, rtol=1e-6).y
    assert error(solve(equation, start, speed=300.0, damping=40.0), states[:4096].T.reshape(10, 64, 64)) < 2e-3


def test_vorticity_decays_as_a_taylor_green_vortex():
    equation, x = split("vorticity", solver_points=64).equation, 2 * np.pi * np.arange(64) / 64
    start = np.sin(2 * x)[:, None] * np.cos(3 * x)
    truth = start * np.exp(-0.01 * 13 * equation.frame_time * np.arange(10))[:, None, None]
    assert error(solve(equation, start, viscosity=0.01), truth) < 1e-9


def test_vorticity_is_carried_by_its_own_velocity():
    """The stream function sin x + sin 2y has u = 2 cos 2y and v = -cos x."""
    equation = split("vorticity", solver_points=64, frames=2, frame_time=1e-6, substeps=1).equation
    x, y = np.meshgrid(*[2 * np.pi * np.arange(64) / 64] * 2, indexing="ij")
    frames = solve(equation, np.sin(x) + 4 * np.sin(2 * y), viscosity=0.0)
    assert error((frames[1] - frames[0]) / 1e-6, 6 * np.cos(x) * np.cos(2 * y)) < 1e-4


def test_vorticity_starts_with_its_nominal_energy_and_survives_block_means():
    equation = split("vorticity", frames=1).equation
    start = equation.draw_start(np.random.default_rng(0))
    assert start.std() == pytest.approx(15.81 / 2, rel=0.01)  # sqrt(5/2) k0
    stored = torch.tensor(solve(equation, start, viscosity=0.0))[:, None]
    assert error(equation.start_from(stored)[0].numpy(), start) < 1e-6


@pytest.mark.parametrize("name", [*ZEBRAS, "gray_scott", "assorted"])
def test_one_start_gives_different_trajectories_in_two_environments(name):
    data = split(name, frames=6)
    start = torch.tensor(np.array([data.equation.draw_start(np.random.default_rng(0))] * 2), dtype=torch.float32)
    first, second = data.equation.solve(start, data.parameters([0, data.per_environment], CPU)).numpy()
    assert error(first[0], second[0]) < 1e-4
    assert error(first[-1], second[-1]) > 1e-2


@pytest.mark.parametrize("name", ZEBRAS)
def test_trajectories_depend_on_their_seed_and_not_on_their_batch(name):
    data = split(name, frames=2)
    together = data.solve(range(4), CPU)
    assert error(data.solve(range(3, 4), CPU)[0], together[3]) < 1e-5
    others = ("validation", "test", *smoke(f"data={name}").data.shifted)
    assert len(others) > 2
    for part in others:
        other = split(name, part, frames=2).solve(range(1), CPU)[0]
        assert other.shape == together[0].shape
        assert error(other, together[0]) > 1e-2


def test_generation_resumes_and_keeps_other_data(tmp_path):
    size = "data=heat", "data.environments=600", "data.physics.frames=3"
    pdeherd("generate", *size, output=tmp_path)
    whole, kept = snapshot(tmp_path), (tmp_path / "train/00000.h5").stat().st_mtime_ns
    (tmp_path / "train/00001.h5").unlink()
    with pytest.raises(library.PdeherdError, match="lacks some of its pieces"):
        library.open_dataset(tmp_path / "train")
    pdeherd("generate", *size, output=tmp_path)
    assert (tmp_path / "train/00000.h5").stat().st_mtime_ns == kept
    assert "other settings" in refusal("generate", "data=burgers", output=tmp_path)
    assert snapshot(tmp_path) == whole
    data = library.open_dataset(tmp_path / "train")
    assert (len(data), len(data.groups), all(data.periodic), data[-1].values.shape) == (2400, 600, True, (3, 1, 256))


def test_an_unstable_solve_is_reported(empty_cache):
    assert "substeps" in refusal("generate", "data=burgers", "data.physics.substeps=1", "data.physics.frame_time=2")


def test_kuramoto_sivashinsky_matches_a_stiff_integrator():
    equation = split("kuramoto_sivashinsky", points=64, frames=5, spin_up_frames=0).equation
    x, k = np.arange(64) / 64 * 2 * np.pi, np.fft.rfftfreq(64, 32 / 64 / (2 * np.pi))
    start = np.sin(2 * x) + 0.5 * np.cos(3 * x)

    def slope(t, u):
        return np.fft.irfft((k**2 - 0.9 * k**4) * np.fft.rfft(u) - 0.5j * k * np.fft.rfft(u**2))

    truth = solve_ivp(slope, (0, 2), start, "Radau", np.arange(5) / 2, rtol=1e-8, atol=1e-10).y.T
    assert error(solve(equation, start, viscosity=0.9), truth) < 1e-4


def test_gray_scott_matches_finite_differences():
    equation = split("gray_scott", frames=2).equation
    start, (feed, kill) = equation.draw_start(np.random.default_rng(0)), (0.03, 0.06)

    def slope(t, state):
        u, v = fields = state.reshape(start.shape)
        stencil = {0: -5 / 2, 1: 4 / 3, -1: 4 / 3, 2: -1 / 12, -2: -1 / 12}
        bend = sum(weight * np.roll(fields, shift, axis) for shift, weight in stencil.items() for axis in (1, 2)) / 1e-4
        return np.ravel([2e-5 * bend[0] - u * v**2 + feed * (1 - u), 1e-5 * bend[1] + u * v**2 - (feed + kill) * v])

    truth = solve_ivp(slope, (0, 40), start.ravel(), rtol=1e-7).y[:, -1].reshape(start.shape)
    ours = equation.solve(torch.tensor(start[None]), {"feed": torch.tensor([feed]), "kill": torch.tensor([kill])})[
        0, -1
    ]
    assert error(ours.numpy() - start, truth - start) < 5e-3


def test_forced_navier_stokes_from_rest_has_a_closed_form_on_any_grid():
    for points in (16, 48):
        equation = split("navier_stokes", points=points, spin_up_frames=2).equation
        angle, decay = 2 * np.pi * np.indices((points, points)).sum(0) / points, 8 * np.pi**2 * 1e-3
        growth = (1 - np.exp(-decay * np.arange(2, 8)))[:, None, None] / decay
        truth = 0.1 * growth * (np.sin(angle) + np.cos(angle))
        assert error(solve(equation, np.zeros((16, 16)), viscosity=1e-3, forcing=0.1), truth) < 1e-6


def test_navier_stokes_starts_have_the_published_size():
    equation = split("navier_stokes", solver_points=64).equation
    assert np.std([equation.draw_start(np.random.default_rng(seed)) for seed in range(400)]) == pytest.approx(
        0.185, rel=0.03
    )


def test_the_assorted_family_holds_advection_diffusion_and_the_combined_equation():
    x, t = 2 * np.pi * np.arange(256) / 256, np.arange(18)[:, None]
    terms = {"speed": 0.1, "diffusivity": 1e-3, "dispersivity": 0, "decay": 0.02, "steepening": 0}
    truth = np.exp(-(4e-3 * np.pi**2 + 0.02) * t) * np.sin(x - 0.2 * np.pi * t)
    assert error(solve(split("assorted").equation, np.sin(x), **terms), truth) < 1e-12
    terms = {"speed": 0, "diffusivity": 1e-4, "dispersivity": 2e-6, "decay": 0, "steepening": 0.02}
    spectral = split("combined", length=1, frame_time=1, frames=18).equation
    truth = solve(spectral, np.sin(x), alpha=0.01, beta=1e-4, gamma=2e-6)
    assert error(solve(split("assorted_nonlinear").equation, np.sin(x), **terms), truth) < 5e-3


NOTHING = {"speed": 0.0, "diffusivity": 0.0, "dispersivity": 0.0, "noise": 0.0, "parity": 0}
NOTHING |= {"flux": np.zeros(2), "reaction": np.zeros(3), "medium": np.zeros((2, 4)), "forcing": np.zeros((2, 4))}


def varied(name, start, **terms):
    return solve(split(name).equation, np.vstack([start, np.ones((16, 256))]), **NOTHING | terms)


def test_the_varied_family_against_an_ode_integrator():
    x, k = np.arange(256) / 256, 2 * np.pi * np.arange(129)
    start, angle = np.sin(2 * np.pi * x), 2 * np.pi * (x + 1 / 512)

    def along_x(u, order):
        return np.fft.irfft((1j * k) ** order * np.fft.rfft(u))

    def slope(t, u):
        flux = (0.02 + 0.005 * np.cos(angle)) * u + 0.01 * u**2 / 2 - 0.005 * u**3 / 3
        return 3e-4 * along_x(u, 2) - along_x(flux, 1) + 0.1 * (u - u**3) + 0.03 * np.sin(2 * angle)

    truth = solve_ivp(slope, (0, 15), start, t_eval=np.arange(16), rtol=1e-7, atol=1e-9).y.T
    waves = {"medium": [[0.005, 0, 0, 0], [0] * 4], "forcing": [[0] * 4, [0, 0.03, 0, 0]]}
    terms = {"speed": 0.02, "flux": [0.01, -0.005], "diffusivity": 3e-4, "reaction": [0.1, 0, -0.1], "noise": 0.01}
    assert error(varied("varied", start, **waves, **terms), truth + 0.01) < 1e-4


def test_the_varied_family_between_walls():
    x, t = np.pi * (np.arange(256) + 0.5) / 256, np.arange(16)[:, None]
    insulated = varied("varied_walls", np.cos(3 * x), diffusivity=1e-3, parity=1)
    assert error(insulated, np.cos(3 * x) * np.exp(-9e-3 * np.pi**2 * t)) < 1e-9
    held = varied("varied_walls", np.sin(2 * x) / np.tanh(4 * np.sin(x)), diffusivity=1e-3, parity=-1)
    assert error(held, np.sin(2 * x) * np.exp(-4e-3 * np.pi**2 * t)) < 1e-9
