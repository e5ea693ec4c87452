"""What an earlier release stored opens whole in this one."""

import shutil

import numpy as np
import pytest
import torch
import xarray
from helpers import JOINT, ROOT, pdeherd
from safetensors.torch import load_file

import pdeherd as library
from pdeherd.tokenizers.shards import ShardSet

RUNS = sorted(path.parent for path in ROOT.glob("tests/released/*/*/run"))


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_data_models_shards_and_checkpoints(stored, tmp_path, monkeypatch):
    frames = np.array([trajectory.values for trajectory in library.open_dataset(stored.parent / "data")])
    out = library.load(stored / "model", precision="fp32").forecast(
        frames[0, :1], frames[1:2], samples=2, self_test=False
    )
    np.testing.assert_allclose(out.samples, np.load(stored / "forecast.npy"), atol=1e-4)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stored, stored.name)
    pdeherd("pretrain", recipe=f"{stored.name}/run/config.yaml")
    resumed, expected = (
        load_file(folder / "model/model.safetensors") for folder in (tmp_path / stored.name / "run", stored)
    )
    torch.testing.assert_close(resumed, expected, atol=1e-3, rtol=0)


def forecast_of(folder):
    """On made-up inputs that suit any model of version 2 or later."""
    model, rng = library.load(folder, precision="fp32"), np.random.default_rng(0)
    if hasattr(model, "design"):
        return model.predict("2412", 50, 3).pressure_coefficient
    frame = model.frame
    frames = rng.random((2, 1 if frame.inputs else 4, len(frame.fields), *(frame.grid or [20])))
    where = {"points": rng.random((20, frame.axes))} if frame.axes else {}
    return model.forecast(frames[0, :1], frames[1 : 1 + model.most_examples], 1, 2, self_test=False, **where).samples


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/released/2/models/*")), ids=lambda path: path.name)
def test_stored_heads_and_foundation_models(stored):
    np.testing.assert_allclose(forecast_of(stored), np.load(stored / "forecast.npy"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/released/3/*.npy")), ids=lambda path: path.stem)
def test_each_edition_of_the_shipped_model(stored):
    np.testing.assert_allclose(forecast_of(stored.stem), np.load(stored), atol=1e-2, rtol=1e-2)


def test_stored_cases_on_points_and_the_checkpoint_of_a_head(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/2/plate", tmp_path / "plate"))
    pdeherd("finetune", recipe="resumed/config.yaml")
    expected = load_file(ROOT / "tests/released/2/models/coral_geometry/model.safetensors")
    torch.testing.assert_close(load_file("resumed/model/model.safetensors"), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("recipe", ["herd_2d", "operator"])
def test_stored_labels_masks_and_units(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/4", tmp_path / "copy"))
    with xarray.open_dataset("p.nc") as data:
        turned = data.load().transpose("run", "time", "lon", "lat")
    model = library.load(f"{recipe}/model", precision="fp32")
    out = model.forecast(turned.isel(run=0, time=0), [turned.isel(run=1)], 2, 2, self_test=False)
    np.testing.assert_allclose(out.samples.mT, np.load(f"{recipe}/forecast.npy"), atol=1e-3, rtol=0)
    pdeherd("pretrain", recipe=f"{recipe}/stopped/config.yaml")
    resumed, expected = (load_file(f"{recipe}/{run}/model/model.safetensors") for run in ("stopped", "."))
    torch.testing.assert_close(resumed, expected, atol=1e-3, rtol=0)


def test_a_stored_operator_under_a_backbone(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/5", tmp_path / "copy"))
    data = xarray.load_dataset(shutil.copy(ROOT / "tests/released/4/p.nc", "."))
    model = library.load("model", precision="fp32")
    out = model.forecast(data.isel(run=0, time=0), [data.isel(run=1)], 2, 2, self_test=False)
    np.testing.assert_allclose(out.samples, np.load("forecast.npy"), atol=1e-3, rtol=0)
    ShardSet(tmp_path / "copy/shards").verify()
    pdeherd("pretrain", JOINT, recipe="stopped/config.yaml")
    resumed, expected = (load_file(f"{run}/model/model.safetensors") for run in ("stopped", "."))
    torch.testing.assert_close(resumed, expected, atol=1e-3, rtol=0)
