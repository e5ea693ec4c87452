"""The optimizer and the loop in one process."""

import copy
import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from helpers import SMOKE, assert_same_weights, metrics, pdeherd, refusal, snapshot
from torch import nn

from pdeherd import PdeherdError
from pdeherd.config.settings import TrainSettings, WandbSettings
from pdeherd.models.backbone.task import PretrainTask
from pdeherd.runtime.errors import Interrupted
from pdeherd.runtime.launch import launched
from pdeherd.runtime.world import World
from pdeherd.training.checkpoints import Checkpoints
from pdeherd.training.loop import Training, learning_rate_at
from pdeherd.training.optimizer import Optimizer
from pdeherd.training.task import Task
from pdeherd.training.tracking import Tracker

CPU = torch.device("cpu")


class Regression(Task):
    def __init__(self, before_step=lambda step: 1.0):
        super().__init__()
        torch.manual_seed(0)
        self.hidden = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 16))
        self.head, self.before_step = nn.Linear(16, 1), before_step

    def blocks(self):
        return [self.hidden]

    def batch(self, split, step, rows):
        inputs = torch.randn(32, 8, generator=torch.Generator().manual_seed(step))[rows.start : rows.stop]
        return {"inputs": inputs, "targets": inputs[:, :1] * (self.before_step(step) if split == "train" else 1)}

    def forward(self, batch):
        return {"loss": (self.head(self.hidden(batch["inputs"])) - batch["targets"]).square().mean()}


def train(folder, task, world=None, seed=0, **changes):
    settings = TrainSettings(**{"steps": 20, "batch": 32, "log_every": 2, "checkpoint_every": 4} | changes)
    tracker, checkpoints = Tracker(folder, WandbSettings(mode="disabled"), {}), Checkpoints(folder / "saved", 2, "x")
    return Training("Test", task, settings, world or World(), tracker, checkpoints, seed).run()


def test_a_seed_may_have_64_bits(tmp_path):
    torch.testing.assert_close(train(tmp_path / "a", Regression(), seed=2**63), train(tmp_path / "b", Regression()))


@pytest.mark.parametrize(("kind", "tolerance"), [("adamw", 1e-4), ("muon", 0.05)])
def test_updates_match_torch_optimizers(kind, tolerance):
    ours, start = Regression(), Regression()
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(ours, TrainSettings(optimizer=kind, weight_decay=0.1, precision="fp32"), CPU)
    optimizer.start({})
    matrices = [weight for weight in theirs.hidden.parameters() if weight.ndim == 2]
    rest = [weight for weight in theirs.parameters() if all(weight is not matrix for matrix in matrices)]
    if kind == "muon":
        references = torch.optim.Muon(matrices, 0.01, 0.1), torch.optim.AdamW(rest, 0.003, (0.9, 0.95), weight_decay=0)
    else:
        references = torch.optim.AdamW(matrices, 0.01, weight_decay=0.1), torch.optim.AdamW(rest, 0.01, weight_decay=0)
    for step in range(5):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        optimizer.schedule(step, 0.01)
        for each in (optimizer, *references):
            each.step()
    for mine, other, first in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (mine - other).norm() / (other - first).norm() < tolerance


def test_schedules():
    linear, cosine = TrainSettings(rate=2, warmup=0.1), TrainSettings(rate=2, warmup=0, schedule="cosine")
    assert [learning_rate_at(step, 100, linear) for step in (0, 9, 50)] == pytest.approx([0.2, 1.82, 1])
    assert [learning_rate_at(step, 90, cosine) for step in (0, 30, 45)] == pytest.approx([2, 1.5, 1])


def test_accumulation_changes_nothing(tmp_path):
    whole, divided = (train(tmp_path / str(n), Regression(), accumulation=n, precision="fp32") for n in (1, 4))
    torch.testing.assert_close(whole, divided, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("factor", "cause"), [(float("nan"), "to nan"), (100.0, "the loss went from")])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, factor, cause):
    def spoil_weights(step):
        if step == 11:
            task.head.weight.data *= factor
        return 1.0

    task = Regression(spoil_weights)
    with pytest.raises(PdeherdError, match=f"by step 12: .*{cause}.* last good checkpoint is .*step-000000008"):
        train(tmp_path, task)
    torch.testing.assert_close(train(tmp_path, Regression()), train(tmp_path / "clean", Regression()), atol=0, rtol=0)


def test_a_diverged_tokenizer_is_never_used(tmp_path, empty_cache):
    assert "Tokenizer diverged" in refusal("pretrain", "tokenizer.train.rate=1e6", output=tmp_path / "run")
    assert not list(empty_cache.glob("tokenizers/*/tokenizer"))
    assert not (empty_cache / "shards").exists()


def interrupted(folder, at):
    def signal_once(step):
        if step == at:
            os.kill(os.getpid(), signal.SIGTERM)
        return 1.0

    with launched() as world, pytest.raises(Interrupted, match=f"saved at step {at + 1}"):
        train(folder, Regression(signal_once), world)
    return sorted((folder / "saved").iterdir())


def test_checkpoints_are_pruned_and_a_damaged_one_is_passed_over(tmp_path, capsys):
    older, newer = interrupted(tmp_path, at=13)
    assert (older.name, newer.name) == ("step-000000012", "step-000000014")
    os.truncate(newer / "moments.safetensors", 100)
    (tmp_path / "saved/.step-000000015.partial").mkdir()  # as a kill in the middle of a save leaves it
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    resumed = train(tmp_path, Regression())
    assert "step-000000014 is damaged" in capsys.readouterr().out
    torch.testing.assert_close(resumed, train(tmp_path / "clean", Regression()), atol=0, rtol=0)
    assert [record["loss"] for record in metrics(tmp_path)] == [
        record["loss"] for record in metrics(tmp_path / "clean")
    ]
    assert not list(tmp_path.glob("saved/.*"))


def test_with_no_whole_checkpoint_nothing_is_lost(tmp_path):
    (only,) = interrupted(tmp_path, at=1)
    (only / "checkpoint.json").write_text("{")
    before = snapshot(tmp_path)
    with pytest.raises(PdeherdError, match="no older whole one"):
        train(tmp_path, Regression())
    assert snapshot(tmp_path) == before


def test_a_time_budget_sets_the_length_of_the_schedule(tmp_path, monkeypatch):
    clock = [0.0]

    def tick(step):
        clock[0] += 0.5
        return 1.0

    monkeypatch.setattr("pdeherd.training.loop.time.perf_counter", lambda: clock[0])
    train(tmp_path, Regression(tick), steps=1000, seconds=30)
    last = metrics(tmp_path)[-1]
    assert (last["step"], last["seconds"]) == (60, 30)
    assert last["rate"] < 0.02 * 0.01


@pytest.mark.parametrize("recipe", ["herd_1d", "zebra_1d"])
def test_ten_and_ten_steps_equal_twenty(tmp_path, monkeypatch, recipe):
    def run(name):
        pdeherd("pretrain", f"recipe={recipe}", output=tmp_path / name)

    def signal_in_the_tenth_backward_pass(task, batch):
        results = forward(task, batch)
        if task.training and next(calls) == 10:
            results["loss"].register_hook(lambda gradient: os.kill(os.getpid(), signal.SIGUSR1))
        return results

    run("whole")
    forward, calls = PretrainTask.forward, iter(range(1, 100))
    monkeypatch.setattr(PretrainTask, "forward", signal_in_the_tenth_backward_pass)
    with pytest.raises(SystemExit, match="75"):
        run("halves")
    assert metrics(tmp_path / "halves")[-1]["step"] == 10
    assert "train.steps: 20 there, 30 now" in refusal(
        "pretrain", f"recipe={recipe}", "train.steps=30", output=tmp_path / "halves"
    )
    monkeypatch.setenv("PDEHERD_CACHE", str(tmp_path / "another cache"))
    pdeherd("pretrain", recipe=tmp_path / "halves/config.yaml")
    assert not (tmp_path / "another cache/tokenizers").exists()
    assert_same_weights(tmp_path / "whole", tmp_path / "halves")
    whole, halves = ([(r["step"], r["rate"], r["loss"]) for r in metrics(tmp_path / n)] for n in ("whole", "halves"))
    assert whole == halves


@pytest.mark.parametrize("limit", [100_000, 400_000])
def test_a_full_disk_is_reported_and_the_run_goes_on_afterwards(tmp_path, empty_cache, limit):
    """A limit on file size fails writes as a full disk does, in the data or the first checkpoint."""
    import resource

    arguments = "pretrain", "model.width=128", "train.checkpoint_every=5", f"output={tmp_path / 'run'}"
    if limit > 100_000:
        pdeherd("shard")
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, previous[1]))
    try:
        message = refusal(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)
    assert "Could not write" in message
    assert not list(tmp_path.rglob("*.partial"))
    pdeherd(*arguments)
    assert metrics(tmp_path / "run")[-1]["step"] == 20


def test_wandb_is_offline_by_default_and_never_prompts(tmp_path):
    assert "wandb login" in refusal("pretrain", "wandb.mode=online", output=tmp_path / "online")
    command = [
        sys.executable,
        "-m",
        "pdeherd",
        "pretrain",
        SMOKE[0],
        "operator.enabled=false",
        f"output={tmp_path / 'run'}",
    ]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True, capture_output=True, timeout=120)
    (log,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    assert json.dumps(metrics(tmp_path / "run")[-1]["validation_loss"]).encode() in log.read_bytes()
