"""The solvers on meshes, against closed forms and published benchmarks."""

import numpy as np
import pytest
import torch
from helpers import error

from pdeherd.config.compose import compose
from pdeherd.physics.finite_elements import Plate
from pdeherd.physics.generate import GeneratedSplit
from pdeherd.physics.shallow_water import DEPTH, GRAVITY, sphere


def solved(name, seed=0, **physics):
    overrides = {f"data.physics.{key}": str(value) for key, value in physics.items()}
    split = GeneratedSplit.of(compose({"data": name, "size": "cpu"} | overrides).data, "train")
    return split.equation.solve_case(np.random.default_rng(seed), split.environment(0))


def at(case, point):
    return case.values[..., np.linalg.norm(case.points - point, axis=1).argmin()]


def test_darcy_converges_at_second_order_to_the_series_solution():
    odd = np.arange(1, 400, 2)
    centre = (
        16
        / np.pi**4
        * np.sum((-1) ** (odd[:, None] // 2 + odd // 2) / (odd[:, None] * odd * (odd[:, None] ** 2 + odd**2)))
    )
    coarse, fine = (
        at(solved("darcy", points=n, permeabilities=[4, 4]), [0.5, 0.5])[0, 1] - centre / 4 for n in (17, 33)
    )
    assert abs(fine) < 1e-3 * centre / 4
    assert coarse / fine == pytest.approx(4, rel=0.05)


def test_a_small_round_hole_triples_the_stress(monkeypatch):
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    monkeypatch.setattr(Plate, "draw_hole", lambda *_: 0.5 + 0.03 * np.stack([np.cos(angles), np.sin(angles)], 1))
    case = solved("plate", spacing=0.02)
    assert at(case, [0.53, 0.5])[0] == pytest.approx([0, 300], rel=0.04, abs=1e-6)  # Kirsch's solution
    assert at(case, [0.15, 0.85])[0, 1] == pytest.approx(100, rel=0.03)


def test_plates_have_meshes_of_their_own():
    assert len({len(solved("plate", seed).points) for seed in range(3)}) == 3


@pytest.mark.slow
def test_the_cylinder_meets_schaefer_and_tureks_benchmarks():
    channel = {
        "size": [2.2, 0.41],
        "centre_x": [0.2, 0.2],
        "centre_y": [0.2, 0.2],
        "radius": [0.05, 0.05],
        "spacing": 0.03,
    }
    steady = solved("cylinder", **channel, peak_speed=[0.3, 0.3], frames=1, spin_up=6, substeps=5)
    assert at(steady, [0.15, 0.2])[0, 2] - at(steady, [0.25, 0.2])[0, 2] == pytest.approx(0.1175, rel=0.03)
    shedding = solved("cylinder", **channel, peak_speed=[1.5, 1.5], frames=100, frame_time=0.02, spin_up=3, substeps=28)
    swing = at(shedding, [0.5, 0.2])[:, 1]
    frequency = np.fft.rfftfreq(4096, 0.02)[
        np.abs(np.fft.rfft((swing - swing.mean()) * np.hanning(100), 4096)).argmax()
    ]
    assert frequency * 0.1 == pytest.approx(0.3, rel=0.05)  # the Strouhal number


def test_the_sphere_differentiates_a_tilted_rotation_exactly():
    on = sphere(16)
    latitude, longitude = on.latitude, torch.arange(32)[:, None] * 2 * np.pi / 32
    velocity = torch.stack([-latitude.sin() * longitude.cos(), longitude.sin() + 0 * latitude])  # about the x axis
    found = on.curl_and_divergence(velocity)
    along_axis = latitude.cos() * longitude.cos()
    torch.testing.assert_close(on.grid(found), torch.stack([2 * along_axis, 0 * along_axis]), atol=1e-5, rtol=0)
    torch.testing.assert_close(on.velocity(found), velocity, atol=1e-5, rtol=0)


def test_balanced_jets_stay_and_a_bump_spreads_as_gravity_waves_without_losing_mass():
    calm = solved("shallow_water", frames=10, spin_up_frames=[0, 0], bump_height=0, hyperviscosity=0).values
    assert error(calm[-1], calm[0]) < 1e-3
    case = solved("shallow_water", frames=5, spin_up_frames=[0, 0], jet_speed=[0, 0])
    height, weights = case.values[:, 0], np.tile(sphere(64).weights.numpy(), 128)
    assert height[-1] @ weights == pytest.approx(height[0] @ weights, rel=1e-4)
    is_on_meridian = (
        (np.abs(case.points[:, 1]) < 1e-3) & (case.points[:, 0] < 0) & (np.abs(case.points[:, 2] - 0.45) < 0.35)
    )
    crest = np.arcsin(case.points[is_on_meridian, 2][height[2, is_on_meridian].argmax()])
    assert np.pi / 4 - crest == pytest.approx(2 * np.sqrt(GRAVITY * DEPTH), rel=0.15)
