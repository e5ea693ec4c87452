import numpy as np
import pytest
import torch
from helpers import smoke
from scipy.stats import norm, wasserstein_distance

from pdeherd.evaluation.generation import diversity, fidelity, wasserstein
from pdeherd.evaluation.metrics import calibration, calibration_sums
from pdeherd.nn.losses import relative_l2
from pdeherd.physics.generate import GeneratedSplit


def scores(deviation):
    torch.manual_seed(0)
    samples, truth = deviation * torch.randn(40, 400, 500), torch.randn(40, 500)
    return calibration([calibration_sums(*part) for part in zip(samples.split(7), truth.split(7), strict=True)])


def test_a_calibrated_gaussian_scores_its_closed_forms():
    expected = {"crps": 1 / np.sqrt(np.pi), "rmsce": 0, "spread_over_error": 1, "coverage_3_sigma": 0.9973}
    assert scores(1.0) == pytest.approx(expected, abs=0.01)


def test_an_overconfident_gaussian_scores_its_closed_forms():
    levels = np.linspace(0, 1, 100)
    observed = 2 * norm.cdf(0.5 * norm.ppf(0.5 + levels / 2)) - 1
    expected = {
        "crps": np.sqrt(2 * 1.25 / np.pi) - 0.5 / np.sqrt(np.pi),
        "rmsce": np.sqrt(np.mean((observed - levels) ** 2)),
        "spread_over_error": 0.5,
        "coverage_3_sigma": 2 * norm.cdf(1.5) - 1,
    }
    assert scores(0.5) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
def test_relative_l2_has_no_unit(unit):
    truth = unit * torch.tensor([[3.0, 4.0]])
    assert relative_l2(truth + unit * torch.tensor([1.0, 0.0]), truth).item() == pytest.approx(0.2)


def test_wasserstein_matches_scipy_on_a_line():
    first, second = torch.randn(200, 1), 2 * torch.randn(200, 1) + 1
    assert wasserstein(first, second) == pytest.approx(wasserstein_distance(first[:, 0], second[:, 0]), rel=1e-4)


def test_independent_samples_are_root_two_apart():
    assert diversity(torch.randn(4, 5, 10_000)) == pytest.approx(2**0.5, rel=0.01)


def test_true_trajectories_are_faithful_to_their_own_physics_only():
    split = GeneratedSplit.of(smoke("data=heat").data, "test")
    solved = torch.from_numpy(split.solve(range(2), torch.device("cpu")))[:, :10]
    assert fidelity(solved, [0, 1], split) < 1e-5
    assert fidelity(solved, [3, 4], split) > 0.1
