"""Error bars of deterministic models, against a model whose errors have a known distribution."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import smoke

from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.evaluation.calibration import calibrate
from pdeherd.evaluation.spread import Squares, variance_factor
from pdeherd.models.model import Model
from pdeherd.runtime.world import World

POINTS, SPEED, NOISE = 512, 3, 0.01
X = 2 * np.pi * np.arange(POINTS) / POINTS


class Shifting(Model):
    """It moves the last frame, as the data do, and knows nothing of their noise."""

    window, most_examples, is_stochastic = 5, 0, False

    def __init__(self, frame):
        self.frame = frame

    def sample_paths(self, prompts, steps, temperatures):
        for prompt in prompts:
            yield torch.stack([prompt.history.values[-1].roll(SPEED * (step + 1), -1) for step in range(steps)])[None]

    def describe(self, folder):
        return {}


def fronts(rng, share, frames, noise=NOISE):
    """A run with two moving fronts, and the deviation of its noise. So much of the variance follows their slope."""
    angle = X + rng.uniform(0, 2 * np.pi) - SPEED * X[1] * np.arange(frames)[:, None, None]
    clean = np.tanh(5 * np.sin(angle))
    slope = np.square((1 - clean**2) * np.cos(angle))
    deviation = noise * np.sqrt(np.arange(frames)[:, None, None] * (1 - share + share * slope / slope.mean()))
    return (clean + deviation * rng.normal(size=clean.shape)).astype(np.float32), deviation[1:]


class Splits(dict):
    has_training = property(lambda self: "train" in self)


def dataset_of(runs):
    lengths = np.array([len(run) for run in runs])
    return Dataset("fronts", ("u",), (POINTS,), True, np.arange(len(runs)) % 2, lengths, runs.__getitem__)


def calibrated(validation, **others):
    splits = Splits({name: dataset_of(runs) for name, runs in (others | {"validation": validation}).items()})
    model = Shifting(FrameFormat.of(splits["validation"]))
    calibrate(model, smoke("data.path=fronts", "recipe=operator"), [splits], World())
    return model


@pytest.mark.parametrize("share", [0.0, 0.9])
def test_the_bars_follow_the_true_deviation_at_each_place_and_past_the_validated_steps(share):
    rng = np.random.default_rng(0)
    model = calibrated([fronts(rng, share, 13)[0] for _ in range(4)])
    assert model.calibration.gradient_share == [share]
    truth, deviation = fronts(rng, share, 41)
    out = model.forecast(truth[:1], steps=40)
    assert 0.85 < (out.std / deviation).min() < (out.std / deviation).max() < 1.35
    assert 0.9 < np.linalg.norm(out.std) / np.linalg.norm(out.mean - truth[1:]) < 1.2
    assert (np.abs(out.mean - truth[1:]) < 3 * out.std).mean() > 0.995
    model.calibration = replace(model.calibration, gradient_share=())
    flat = model.forecast(truth[:1], steps=40)
    assert ((np.abs(out.mean - truth[1:]) < 3 * flat.std).mean() < 0.98) == (share > 0)


def test_the_bars_do_not_vanish_at_steps_that_no_calibrated_rollout_reaches():
    rng = np.random.default_rng(0)
    model = calibrated([fronts(rng, 0, frames)[0] for frames in [7] * 15 + [13]])
    truth, deviation = fronts(rng, 0, 21)
    np.testing.assert_allclose(model.forecast(truth[:1], steps=20).std, deviation, rtol=0.25)


def test_a_model_that_is_exact_to_rounding_covers_its_rounding():
    rng = np.random.default_rng(0)
    model, (truth, _) = calibrated([fronts(rng, 0, 5, 0)[0] for _ in range(4)]), fronts(rng, 0, 5, 0)
    out = model.forecast(truth[:1], steps=4, self_test=False)
    assert (np.abs(out.mean - np.nextafter(truth[1:], 2)) < 3 * out.std).all()
    assert out.std.max() < 1e-6
    assert not model.forecast(truth[:1], steps=4, temperature=0).std.any()


@pytest.mark.parametrize(("noise", "wanted"), [(3 * NOISE, 5**0.5 * NOISE), (NOISE / 3, NOISE)])
def test_training_runs_join_few_validation_systems_unless_the_model_has_overfitted(noise, wanted):
    rng = np.random.default_rng(0)
    validation, train = ([fronts(rng, 0, 5, each)[0] for _ in range(4)] for each in (NOISE, noise))
    out = calibrated(validation, train=train).forecast(validation[0][:1], steps=4)
    np.testing.assert_allclose(out.std[:, 0, 0], wanted * np.sqrt([1, 2, 3, 4]), rtol=0.06)


def test_training_systems_steady_the_estimate_from_two_validation_systems():
    """The systems' squared errors are log-normal with mean one."""
    rng, ones = np.random.default_rng(0), np.ones((1, 1))
    draws = [[Squares(at, rng.lognormal(-0.5, 1) * ones, ones) for at in range(10)] for _ in range(300)]
    alone, joined = (np.log([variance_factor(each[:2], each[2:end]) for each in draws]) for end in (2, 10))
    assert np.abs(joined).mean() < 0.8 * np.abs(alone).mean()
