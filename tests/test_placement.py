"""Every kind of run, on the stand-in for a GPU."""

import pytest
import torch
from helpers import evaluation, in_every_stage, pdeherd, with_island
from stand_in_gpu import stand_in_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the real one is tested instead")
BRIEF = ["evaluation.trajectories=4", "evaluation.ensemble_trajectories=2"]


def test_the_stand_in_refuses_what_cuda_would():
    with stand_in_gpu() as gpu:
        there = torch.ones(2).to("cuda")
        assert (2 * there).is_cuda
        assert there.cpu().numpy().sum() == 2
        for mistake in (lambda: there + torch.ones(2), there.numpy):
            with pytest.raises(AssertionError):
                mistake()
        gpu.capturing = True
        with pytest.raises(AssertionError, match="waits"):
            there[there > 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        "recipe=herd_1d data=combined",
        "recipe=herd_2d data=vorticity",
        "recipe=zebra_1d data=burgers evaluation.generated=2",
        "recipe=zebra_gmm data=wave_b",
        "recipe=herd_2d data.path=ISLAND",
        "recipe=herd_2d data.path=ISLAND operator.enabled=true",
        "recipe=foundation",
        "recipe=shipped_1d",
        "recipe=adapt backbone=herd-1d data=kuramoto_sivashinsky finetune.lora_rank=2",
        "recipe=zebra_unet backbone=herd-1d data=advection",
        "recipe=operator data.path=ISLAND",
        "recipe=coral_dynamics",
        "recipe=coral_geometry",
        "recipe=aroma_dynamics",
        "recipe=aroma_herd",
        "recipe=ipot_steady",
        "recipe=ipot_dynamics",
        "recipe=timeflow",
        "recipe=infinity",
    ],
)
def test_tensors_are_where_they_belong_and_graphs_never_wait(job, tmp_path, empty_cache, request):
    if "infinity" in job:
        request.getfixturevalue("openfoam")
    job = with_island(job, tmp_path)
    with stand_in_gpu() as gpu:
        pdeherd("pretrain", *job, *in_every_stage(job, "steps=10", "compile=true"), *BRIEF, output=tmp_path / "run")
    assert gpu.captures
    assert evaluation(tmp_path / "run")["relative_l2"] > 0
