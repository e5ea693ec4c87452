"""The tuned path against the plain one, on whatever device there is: on a GPU, this is the test of CUDA graphs."""

import numpy as np
import pytest
import torch
from helpers import SMOKE, error, evaluation, finish, metrics, pdeherd, smoke, start_ranks

import pdeherd as library
from pdeherd.config.registry import EQUATIONS
from pdeherd.physics.generate import GeneratedSplit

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


GPU_ONLY = [
    "foundation",
    "shipped_1d",
    "herd_2d",
    "zebra_2d",
    "ipot_dynamics",
    "zebra_unet",
    "coral_dynamics",
    "aroma_dynamics",
    "aroma_herd",
    "ipot_steady",
    "coral_geometry",
]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["timeflow", *(pytest.param(recipe, marks=needs_gpu) for recipe in GPU_ONLY)])
def test_tuned_mixtures_and_heads_equal_plain_ones_on_the_cpu(tmp_path, trained, monkeypatch, recipe):
    backbone = [f"backbone={trained('herd_1d')}"] * (recipe == "zebra_unet")
    for tuned in (True, False):
        exact = [
            f"{stage}train.{key}" for stage in ("", "tokenizer.") for key in ("precision=fp32", f"compile={tuned}")
        ]
        monkeypatch.setenv("PDEHERD_CACHE", str(tmp_path / f"cache-{tuned}"))
        job = [
            "-m",
            "pdeherd",
            "finetune",
            *SMOKE,
            f"recipe={recipe}",
            *backbone,
            *exact,
            f"output={tmp_path / str(tuned)}",
        ]
        finish(start_ranks(1, *job, environment={} if tuned else {"CUDA_VISIBLE_DEVICES": ""}), seconds=400)
    fast, plain = ([record["loss"] for record in metrics(tmp_path / name)] for name in ("True", "False"))
    assert fast == pytest.approx(plain, rel=2e-2, abs=1e-3)
    assert evaluation(tmp_path / "True")["relative_l2"] == pytest.approx(
        evaluation(tmp_path / "False")["relative_l2"], rel=0.03
    )


@needs_gpu
@pytest.mark.parametrize("name", [name for name in EQUATIONS.built_in if hasattr(EQUATIONS[name], "solve")])
def test_solvers_equal_those_on_the_cpu(name):
    split = GeneratedSplit.of(smoke(f"data={name}").data, "train")
    assert error(*(split.solve(range(4), torch.device(device)) for device in ("cuda", "cpu"))) < 1e-2


@needs_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 3e-2)])
def test_the_shipped_model_forecasts_as_on_the_cpu(precision, tolerance):
    here, on_cpu = library.load("herd-1d", precision=precision), library.load("herd-1d", device="cpu", precision="fp32")
    for seed in range(6):
        example, query = GeneratedSplit.of(smoke("data=burgers", f"data.seed={seed}").data, "test").solve(
            range(2), torch.device("cpu")
        )
        assert error(*(model.forecast(query[:1], example[None], 9).mean for model in (here, on_cpu))) < tolerance
