"""Two real ranks under DDP and DeepSpeed, against one process."""

import json
import os
import subprocess

import pytest
from helpers import (
    BIN,
    ROOT,
    SMOKE,
    assert_same_weights,
    evaluation,
    finish,
    free_port,
    metrics,
    pdeherd,
    refusal,
    snapshot,
    start_ranks,
)

EXACT = ["train.precision=fp32", "tokenizer.train.precision=fp32", "train.log_every=1", "train.steps=12"]
pytestmark = pytest.mark.slow
MODULES = {"ddp": "DistributedDataParallel", "zero1": "DeepSpeedEngine", "zero2": "DeepSpeedEngine"}


def two_ranks(*jobs):
    return start_ranks(2, ROOT / "tests/on_ranks.py", json.dumps(jobs))


def losses(run):
    return [record[name] for record in metrics(run) for name in ("loss", "validation_loss") if name in record]


@pytest.mark.parametrize("engine", ["ddp", "zero1", "zero2", "zero3"])
def test_every_stage_on_two_ranks_matches_one_process(tmp_path, empty_cache, engine):
    variants = {
        "herd": ["recipe=herd_1d", "train.accumulation=2", "train.activation_checkpointing=true"],
        "zebra": ["recipe=zebra_1d", "train.optimizer=adamw", "train.rate=0.001", "tokenizer.train.steps=6"],
    }
    jobs = [
        ["pretrain", *SMOKE, *EXACT, *variant, f"engine={engine}", f"output={tmp_path / name}"]
        for name, variant in variants.items()
    ]
    output = finish(two_ranks(["cache", str(tmp_path / "shared")], *jobs))
    assert f"engine={engine} on 2 x cpu" in output
    for name, variant in variants.items():
        alone, run = tmp_path / f"{name}-alone", tmp_path / name
        pdeherd("pretrain", *EXACT, *variant, "train.accumulation=1", output=alone)
        assert {(r["engine"], r["world_size"]) for r in metrics(run)} == {(MODULES.get(engine, "DeepSpeedEngine"), 2)}
        assert losses(run) == pytest.approx(losses(alone), rel=1e-3)
        assert_same_weights(run, alone, tolerance=2e-3)
        assert evaluation(run)["relative_l2"] == pytest.approx(evaluation(alone)["relative_l2"], rel=0.02)
    for tokenizer in empty_cache.glob("tokenizers/*"):
        assert losses(tmp_path / "shared/tokenizers" / tokenizer.name) == pytest.approx(losses(tokenizer), abs=1e-4)


@pytest.mark.parametrize("engine", ["ddp", "zero3"])
def test_mixtures_adaptation_and_heads_on_two_ranks_match_one_process(tmp_path, trained, engine):
    variants = {
        "mixture": ["recipe=foundation", "mixture.held_out=[]"],
        "lora": ["recipe=adapt", f"backbone={trained('herd_1d')}", "data=burgers", "finetune.lora_rank=2"],
        "unet": ["recipe=zebra_unet", f"backbone={trained('herd_1d')}"],
        "coral": ["recipe=coral_geometry"],
        "aroma": ["recipe=aroma_dynamics"],
    }
    for name in ("lora", "coral", "aroma"):
        variants[name] += ["tokenizer.train.precision=fp32", "tokenizer.train.steps=4"]
    exact = ["train.precision=fp32", "train.log_every=1", "train.steps=4"]
    jobs = [
        ["finetune", *SMOKE, *exact, *own, f"engine={engine}", f"output={tmp_path / name}"]
        for name, own in variants.items()
    ]
    finish(two_ranks(["cache", str(tmp_path / "shared")], *jobs))
    for name, own in variants.items():
        pdeherd("finetune", *exact, *own, output=(alone := tmp_path / f"{name}-alone"))
        assert losses(tmp_path / name) == pytest.approx(losses(alone), rel=3e-3)
        assert evaluation(tmp_path / name)["relative_l2"] == pytest.approx(evaluation(alone)["relative_l2"], rel=0.02)


def test_data_shards_and_evaluation_do_not_depend_on_the_ranks(tmp_path, empty_cache):
    size = ["data=burgers", "data.environments=300", "data.physics.frames=3", "shards.megabytes=0.5"]
    pdeherd("pretrain", *size, output=tmp_path / "run")
    pdeherd("evaluate", model=tmp_path / "run", output=tmp_path / "one")
    alone = snapshot(empty_cache)
    for folder in ("data", "shards"):
        (empty_cache / folder).rename(tmp_path / folder)
    evaluate = ["evaluate", f"model={tmp_path / 'run'}", f"output={tmp_path / 'two'}"]
    finish(two_ranks(["uneven_first_batches"], ["shard", *SMOKE, *size], evaluate))
    assert len(list(empty_cache.glob("shards/*/train-*.tar"))) > 2
    assert snapshot(empty_cache) == alone
    assert evaluation(tmp_path / "two") == evaluation(tmp_path / "one")


def test_a_signal_stops_all_ranks_at_one_step_and_one_process_goes_on(tmp_path):
    pdeherd("pretrain", *EXACT, output=tmp_path / "alone")
    job = ["pretrain", *SMOKE, *EXACT, "engine=zero3", f"output={tmp_path / 'run'}"]
    assert finish(two_ranks(["signal_last_rank", "SIGTERM", 7], job), expect=75).count("saved at step 7") == 2
    pdeherd("pretrain", *EXACT, output=tmp_path / "run")
    assert [record["world_size"] for record in metrics(tmp_path / "run")] == [2] * 7 + [1] * 5
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "alone"), rel=1e-3)
    assert_same_weights(tmp_path / "run", tmp_path / "alone", tolerance=1e-3)


def test_a_dead_rank_is_reported_and_the_run_goes_on(tmp_path):
    job = ["pretrain", *SMOKE, "engine=ddp", "train.checkpoint_every=3", f"output={tmp_path / 'run'}"]
    survivor, victim = two_ranks(["signal_last_rank", "SIGKILL", 8], job)
    finish([victim], expect=-9)
    message = finish([survivor], expect=1, seconds=60)
    assert "lost contact with another rank" in message
    assert "Traceback" not in message
    pdeherd("pretrain", output=tmp_path / "run")
    assert {record["step"]: record["world_size"] for record in metrics(tmp_path / "run")}[6] == 2


def test_accelerate_launches_deepspeed_from_an_empty_cache(tmp_path, empty_cache):
    launch = ["--use_deepspeed", "--num_processes", "2", "--main_process_port", str(free_port())]
    script = ["pretrain/train.py", *SMOKE, "recipe=zebra_2d", f"output={tmp_path / 'run'}"]
    subprocess.run([BIN / "accelerate", "launch", *launch, *script], cwd=ROOT, check=True, timeout=240)
    assert (metrics(tmp_path / "run")[-1]["engine"], metrics(tmp_path / "run")[-1]["world_size"]) == (
        "DeepSpeedEngine",
        2,
    )
    assert len(list(empty_cache.glob("tokenizers/*"))) == 1


def test_two_launches_build_a_shared_stage_once(empty_cache):
    scripts = [ROOT / "tokenizers/train.py", ROOT / "tokenizers/shard.py"]
    output = finish([process for script in scripts for process in start_ranks(1, script, *SMOKE)])
    assert output.count("Tokenizer: trained in") == 1
    assert len(list(empty_cache.glob("shards/*/manifest.json"))) == 1


@pytest.mark.parametrize(
    ("variables", "argument"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "seed=0"),
        ({"SLURM_STEP_NUM_TASKS": "4"}, "seed=0"),
        ({"WORLD_SIZE": "2"}, "engine=single"),
    ],
)
def test_unconnected_copies_are_refused(tmp_path, monkeypatch, variables, argument):
    monkeypatch.setattr(os, "environ", {**os.environ, **variables})
    assert "copies" in refusal("pretrain", argument, output=tmp_path / "run")
