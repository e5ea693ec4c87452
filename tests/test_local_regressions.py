"""The laws that are fitted to examples, by themselves, against closed forms and published solutions."""

import numpy as np
import pytest
import torch
from helpers import error
from hypothesis import given
from hypothesis import strategies as st

import pdeherd as library
from pdeherd.models.backbone.local_regressions import PERIODIC_FORMS, WALL_FORMS, LocalRegressions, mirrored, unmirrored

X, T = np.arange(256) / 256, np.arange(10)[:, None]


def rollouts(examples, start, steps, walls=False):
    """[law, step, x]: each law goes on from its own frames."""
    ring, line = (mirrored, unmirrored) if walls else (lambda lines: lines,) * 2
    lines, pool = torch.tensor(np.array(examples)).float()[None, :, :, None], torch.ones(1, len(examples), dtype=bool)
    laws = LocalRegressions.of(ring(lines), pool, steps, WALL_FORMS if walls else PERIODIC_FORMS)
    results = []
    for law in range(2 * len(WALL_FORMS) if walls else len(PERIODIC_FORMS)):
        frames = [torch.tensor(start).float().view(1, 1, 1, 1, -1)]
        for step in range(steps):
            frames.append(frames[-1] + line(laws.changes(ring(frames[-1]), torch.tensor([step])))[..., law, :])
        results.append(torch.cat(frames[1:]).view(steps, -1).numpy())
    return results


def waves(modes, speed=0.0, diffusivity=0.0):
    return sum(np.exp(-diffusivity * k**2 * T) * np.sin(2 * np.pi * k * (X - speed * T) + k) for k in modes)


def test_transport_and_diffusion_carry_over_to_modes_that_the_example_lacks():
    example, query = (waves(modes, 0.13, 0.004) for modes in ([1, 2, 5], [3, 4]))
    assert error(rollouts([example], query[0], 9)[0], query[1:]) < 0.01


def test_a_forcing_is_copied_from_the_example():
    forced = np.cos(4 * np.pi * X) * -np.expm1(-0.08 * T)
    example, query = (waves(modes, 0, 0.02) + forced for modes in ([1, 3], [2, 3]))
    free, *_, steady, curved, smoothing = (error(each, query[1:]) for each in rollouts([example], query[0], 9))
    assert max(steady, curved, smoothing) < 0.01 < free / 5


@pytest.mark.parametrize(("shape", "ramp", "law"), [(np.cos, 0, 0), (np.sin, 2, 2)])
def test_heat_between_insulating_walls_and_between_held_ones(shape, ramp, law):
    x = np.linspace(0, 1, 256)
    example, query = (
        ramp * x + sum(np.exp(-0.01 * k**2 * T) * shape(np.pi * k * x) for k in modes) for modes in ([1, 4], [2, 3])
    )
    flexible, lean = (error(each, query[1:]) for each in rollouts([example], query[0], 9, walls=True)[law : law + 2])
    assert lean < 2e-3
    assert flexible < 0.05  # two modes do not settle its four filters


def test_the_start_of_the_published_kdv_solution_gives_its_law(real):
    values = library.open_dataset(real / "pinns/KdV.mat", key="uu", axes="x t", stride=2)[0].values[:, 0, ::2]
    assert 10 * error(rollouts([values[:15]], values[14], 9)[0], values[15:24]) < error(values[14], values[15:24])


@given(st.integers(0, 99), st.integers(2, 6), st.sampled_from([0, 1e-12, 1, 1e4]), st.booleans())
def test_any_example_gives_bounded_frames(seed, frames, size, walls):
    rng = np.random.default_rng(seed)
    results = rollouts(size * rng.normal(size=(2, frames, 32)), rng.normal(size=32), 8, walls)
    assert np.abs(results).max() < 200
