"""The tuned path against the plain one, on whatever device there is: on a GPU, this is the test of CUDA graphs."""

import numpy as np
import pytest
import torch
from helpers import SMOKE, error, evaluation, finish, in_every_stage, metrics, pdeherd, smoke, start_ranks, with_island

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
    for seed in range(6):
        frames = np.sin(np.arange(256) / 40 + seed + np.arange(10)[:, None, None] / 5)
        ours, reference = (model.forecast(frames[:1], frames[None], 2, 2, seed).samples for model in (here, on_cpu))
        assert np.linalg.norm(ours - reference) < 0.02 * np.linalg.norm(reference)


def run_beside_the_cpu(folder, job, precision, engine="single"):
    """The losses and the test error of a compiled run on this machine's device, and of a plain one on its CPU."""
    runs, job = [], with_island(job, folder)
    for name, own_precision, own_engine in (("tuned", precision, engine), ("plain", "fp32", "single")):
        settings = in_every_stage(job, f"precision={own_precision}", f"compile={name == 'tuned'}")
        environment = {"PDEHERD_CACHE": str(folder / f"cache-{name}")}
        environment |= {"CUDA_VISIBLE_DEVICES": ""} if name == "plain" else {}
        arguments = *SMOKE, *job, *settings, f"engine={own_engine}", f"output={folder / name}"
        runs += start_ranks(1, "-m", "pdeherd", "finetune", *arguments, environment=environment)
    finish(runs, seconds=450)
    return [
        [*(record["loss"] for record in metrics(folder / name)), evaluation(folder / name)["relative_l2"]]
        for name in ("tuned", "plain")
    ]


@pytest.mark.slow
def test_a_tuned_head_equals_a_plain_one_on_the_cpu(tmp_path):
    tuned, plain = run_beside_the_cpu(tmp_path, "recipe=timeflow", "fp32")
    assert tuned == pytest.approx(plain, rel=2e-2, abs=1e-3)


# The slowest come first, so that the workers end together.
JOBS = [
    "recipe=foundation",
    "recipe=shipped_1d",
    "recipe=aroma_herd",
    "recipe=coral_herd",
    "recipe=aroma_dynamics",
    "recipe=zebra_2d",
    "recipe=herd_2d data.path=ISLAND",
    "recipe=zebra_1d",
    "recipe=zebra_gmm",
    "recipe=foundation_1d",
    "recipe=adapt backbone=herd-1d data=kuramoto_sivashinsky finetune.lora_rank=2",
    "recipe=zebra_unet backbone=herd-1d data=advection",
    "recipe=coral_dynamics",
    "recipe=coral_geometry",
    "recipe=ipot_dynamics",
    "recipe=ipot_steady",
    "recipe=timeflow",
]


@needs_gpu
@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.split()[0].removeprefix("recipe="))
def test_each_recipe_in_compiled_bf16_follows_the_cpu(tmp_path, job):
    tuned, plain = run_beside_the_cpu(tmp_path, job, "bf16")
    is_sampled = job.startswith("recipe=zebra") and "unet" not in job  # rounding tips discrete choices
    assert tuned == pytest.approx(plain, rel=0.15 if is_sampled else 0.05, abs=1e-3)


@needs_gpu
@pytest.mark.parametrize("engine", ["ddp", "zero1", "zero3"])
def test_each_engine_on_one_gpu_follows_the_cpu(tmp_path, engine):
    """On 100 points some biases have a length that would leave their neighbours in ZeRO's buffer unaligned."""
    tuned, plain = run_beside_the_cpu(tmp_path, "recipe=herd_1d data=advection data.physics.points=100", "fp32", engine)
    assert tuned == pytest.approx(plain, rel=1e-2, abs=1e-3)


@needs_gpu
@pytest.mark.parametrize("name", [name for name in EQUATIONS.built_in if hasattr(EQUATIONS[name], "solve")])
def test_solvers_equal_those_on_the_cpu(name):
    split = GeneratedSplit.of(smoke(f"data={name}").data, "train")
    assert error(*(split.solve(range(4), torch.device(device)) for device in ("cuda", "cpu"))) < 1e-2


@needs_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 3e-2)])
def test_the_shipped_model_forecasts_as_on_the_cpu(precision, tolerance):
    here, on_cpu = library.load("herd-1d", precision=precision), library.load("herd-1d", device="cpu", precision="fp32")
    for seed in range(10):  # past the passes that come before a capture
        example, query = GeneratedSplit.of(smoke("data=burgers", f"data.seed={seed}").data, "test").solve(
            range(2), torch.device("cpu")
        )
        assert error(*(model.forecast(query[:1], example[None], 9).mean for model in (here, on_cpu))) < tolerance
