"""What an earlier release stored opens whole in this one."""

import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, pdeherd
from safetensors.torch import load_file

import pdeherd as library

RUNS = sorted(path.parent for path in ROOT.glob("tests/released/*/*/run"))


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_data_models_shards_and_checkpoints(stored, tmp_path, monkeypatch):
    frames = np.array([trajectory.values for trajectory in library.open_dataset(stored.parent / "data")])
    out = library.load(stored / "model", precision="fp32").forecast(frames[0, :1], frames[1:2], samples=2)
    np.testing.assert_allclose(out.samples, np.load(stored / "forecast.npy"), atol=1e-4)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stored, stored.name)
    pdeherd("pretrain", recipe=f"{stored.name}/run/config.yaml")
    resumed, expected = (
        load_file(folder / "model/model.safetensors") for folder in (tmp_path / stored.name / "run", stored)
    )
    torch.testing.assert_close(resumed, expected, atol=1e-3, rtol=0)
