"""Periodic axes that no file marks."""

import numpy as np
import pytest
import yaml
from scipy.ndimage import gaussian_filter

import pdeherd
from pdeherd.data.periodicity import periodic_axes
from pdeherd.pipeline.recipe_choice import suited_to_data

SINES = np.sin(np.pi * np.arange(1, 5)[:, None] * (np.arange(32) + 0.5) / 32)
CHANGES = {
    "as it is": (lambda u: u, (False, True)),
    "with noise": (lambda u: u + 0.05 * u.std() * np.random.default_rng(0).normal(size=u.shape), (False, True)),
    "with the end repeated": (lambda u: np.concatenate([u, u[..., :1]], -1), (False, True)),
    "in kelvins, with land": (lambda u: np.where(np.arange(24)[:, None] < 5, np.nan, u + 300), (False, True)),
    "cropped by two points": (lambda u: u[..., 2:], (False, False)),
    "mirror-symmetric": (lambda u: np.concatenate([u, u[..., ::-1, :]], -2), (False, True)),
    "zero at its walls": (lambda u: u[..., ::8] @ SINES, (False, False)),
    "still near its edges": (lambda u: u * (abs(np.arange(32) - 16) < 6), (False, False)),
    "with one field that jumps": (lambda u: np.concatenate([u, u + np.arange(32) * u.std()], 2), (False, False)),
}


def channel(seed):
    """[run, time, 1, y, x], between walls in y and periodic in x."""
    noise = np.random.default_rng(seed).normal(size=(6, 4, 1, 24, 32))
    return gaussian_filter(noise, (0, 0, 0, 2, 2), mode=["wrap"] * 3 + ["reflect", "wrap"])


@pytest.mark.parametrize("case", CHANGES)
def test_an_axis_is_periodic_if_the_fields_run_on_across_its_ends(case):
    change, wanted = CHANGES[case]
    for seed in range(5):
        assert periodic_axes(pdeherd.open_dataset(change(channel(seed)).astype("f4"), axes="ntcyx")) == wanted


def test_training_finds_them_unless_the_user_or_a_stopped_run_says_otherwise(tmp_path):
    np.save(tmp_path / "u.npy", channel(0))
    given = {"data.path": str(tmp_path / "u.npy"), "data.axes": "ntcyx", "output": str(tmp_path / "run")}
    assert suited_to_data(given)["data.periodic"] == "[false,true]"
    assert suited_to_data(given | {"data.periodic": "false"})["data.periodic"] == "false"
    (tmp_path / "run/model").mkdir(parents=True)
    (tmp_path / "run/config.yaml").write_text(yaml.safe_dump({"data": {"periodic": None}}))
    assert "data.periodic" not in suited_to_data(given | {"recipe": "operator"})
