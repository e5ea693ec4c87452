"""Run by test_engines.py on each rank: one command after another, to pay for the imports once."""

import json
import os
import signal
import sys

import torch

from pdeherd.cli import main
from pdeherd.models.backbone.task import PretrainTask
from pdeherd.runtime.launch import launched
from pdeherd.tokenizers.quantizer import ResidualQuantizer


def uneven_first_batches():
    with launched("ddp") as world:
        torch.manual_seed(0)
        quantizer = ResidualQuantizer(4, 16, 2)
        before, latents = quantizer.book.clone(), torch.randn(8, 4).split([3, 5])[world.rank]
        quantizer.learn(latents, quantizer.ids(latents))
        first, second = world.gather(quantizer.book)
        assert torch.equal(first, second)
        assert not torch.equal(first, before)


def signal_last_rank(number, at_step):
    """Only one rank hears of it, and in its backward pass."""
    forward, calls = PretrainTask.forward, iter(range(1, 10**6))

    def hooked(task, batch):
        results = forward(task, batch)
        if task.training and next(calls) == at_step and os.environ["RANK"] == "1":
            results["loss"].register_hook(lambda gradient: os.kill(os.getpid(), getattr(signal, number)))
        return results

    PretrainTask.forward = hooked


for job in json.loads(sys.argv[1]):
    if job[0] == "cache":
        os.environ["PDEHERD_CACHE"] = job[1]
    elif job[0] in globals():
        globals()[job[0]](*job[1:])
    else:
        main(job)
