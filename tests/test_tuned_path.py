"""The tuned path against the plain one, on whatever device there is: on a GPU, this is the test of CUDA graphs."""

import numpy as np
import pytest
import torch
from helpers import metrics, pdeherd

import pdeherd as library

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="on a CPU one recipe covers the compiled path")


@pytest.mark.parametrize("recipe", ["herd_1d", *(pytest.param(r, marks=needs_gpu) for r in ("zebra_1d", "zebra_gmm"))])
def test_tuned_training_and_forecasts_equal_plain_ones(tmp_path, recipe):
    for tuned in (True, False):
        exact = "train.precision=fp32", f"train.compile={tuned}"
        pdeherd("pretrain", f"recipe={recipe}", *exact, output=tmp_path / str(tuned))
    fast, plain = ([record["loss"] for record in metrics(tmp_path / name)] for name in ("True", "False"))
    assert fast == pytest.approx(plain, rel=5e-3, abs=1e-3)
    here, on_cpu = (library.load(tmp_path / "True", device=device, precision="fp32") for device in (None, "cpu"))
    for seed in range(6):  # past the calls that come before a capture
        frames = np.sin(np.arange(256) / 40 + seed + np.arange(10)[:, None, None] / 5)
        ours, reference = (model.forecast(frames[:1], frames[None], 2, 2, seed).samples for model in (here, on_cpu))
        assert np.linalg.norm(ours - reference) < 0.02 * np.linalg.norm(reference)
