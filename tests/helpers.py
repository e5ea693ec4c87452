import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pdeherd.cli import main
from pdeherd.config.compose import compose
from pdeherd.config.overrides import parse
from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.tokenizers.base import FrameTokens

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
# The operator's stage takes time, so a test that is about it switches it on.
SMOKE, JOINT = ["size=smoke", "wandb.mode=disabled", "operator.enabled=false"], "operator.enabled=true"
STAGES = ("generate", "tokenize", "shard", "pretrain", "finetune")


def smoke(*overrides):
    return compose(parse([*SMOKE, *overrides]))


def pdeherd(command, *overrides, **named):
    """The command, in this process. Stages run at smoke size."""
    main([command, *(SMOKE if command in STAGES else []), *overrides, *(f"{k}={v}" for k, v in named.items())])


def refusal(command, *overrides, **named):
    with pytest.raises(SystemExit) as stop:
        pdeherd(command, *overrides, **named)
    assert isinstance(stop.value.code, str)
    return stop.value.code


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_ranks(ranks, *arguments, environment=None, **options):
    """Python processes that find each other as they would under torchrun."""
    shared = os.environ | (environment or {})
    if ranks > 1:
        shared |= {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=shared | ({"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        for rank in range(ranks)
    ]


def finish(processes, expect=0, seconds=240):
    try:
        outputs = [process.communicate(timeout=seconds)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [expect] * len(processes), "\n".join(outputs)
    return "\n".join(outputs)


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def evaluation(folder):
    return json.loads((folder / "evaluation.json").read_text())


def weights(run):
    own = run / "model/tokenizer/weights.safetensors"
    tokenizer = load_file(own) if own.exists() else {}
    return load_file(run / "model/model.safetensors") | {
        f"tokenizer.{name}": value for name, value in tokenizer.items()
    }


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=tolerance)


def error(guess, truth):
    return np.linalg.norm(guess - truth) / np.linalg.norm(truth)


def randomised(module, size=0.15):
    """Every weight random, since the zeroed ones of a new model would hide what it does."""
    for weight in module.parameters():
        weight.data += size * torch.randn_like(weight)
    return module


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def drifting_waves(environments=10, per_environment=4, frames=8, points=32, seed=0):
    """[n, t, c, x]: sine waves, each environment with a speed of its own."""
    rng = np.random.default_rng(seed)
    speed = rng.uniform(-0.5, 0.5, environments).repeat(per_environment)[:, None, None]
    phase = rng.uniform(0, 2 * np.pi, speed.shape)
    x, t = 2 * np.pi * np.arange(points) / points, np.arange(frames)[:, None]
    return np.sin(x - speed * t + phase)[:, :, None].astype(np.float32)


def random_backbone(objective, cells=(4,), periodic=True):
    torch.manual_seed(0)
    tokens = FrameTokens(cells, periodic, 2, 16) if objective == "next_token" else FrameTokens(cells, periodic, 3, None)
    backbone = new_backbone(ModelSettings(objective=objective, width=32, depth=2, heads=2), tokens, 1000)
    return randomised(backbone)


def random_tokens(backbone, *lead):
    shape = *lead, backbone.tokens.cell_count, backbone.tokens.code
    return torch.randint(16, shape) if backbone.tokens.codebook else torch.randn(shape)


def in_every_stage(overrides, *settings):
    """These settings of `train`, and the same for a tokenizer if the run trains one."""
    stages = ("", "tokenizer.") if smoke(*overrides).tokenizer.is_trained else ("",)
    return [f"{stage}train.{setting}" for stage in stages for setting in settings]


def with_island(job, folder):
    """A job's overrides, in which ISLAND stands for a file of 2D waves with a masked patch."""
    values = drifting_waves(points=16)[..., None] * np.cos(np.arange(16, dtype=np.float32) / 5)
    values[..., 3:7, 5:9] = np.nan
    with h5py.File(folder / "island.h5", "w") as file:
        file["values"] = values
        file["values"].attrs["axes"] = "n t c x y"
    return [override.replace("ISLAND", str(folder / "island.h5")) for override in job.split()]
