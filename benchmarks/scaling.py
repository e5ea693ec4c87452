"""The loader's speed and memory as the shards grow, and each engine's memory on two ranks."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from machine import describe

from pdeherd.config.compose import compose
from pdeherd.config.overrides import parse
from pdeherd.models.backbone.pretraining import Pretraining
from pdeherd.pipeline.stages import Stages
from pdeherd.runtime.launch import launched
from pdeherd.runtime.world import World
from pdeherd.training.loop import start_engine

# Zebra's 1D tokens and packs. The tokenizer is barely trained, which makes no difference to reading them.
LOADER = ["recipe=zebra_1d", "size=smoke", "tokenizer.cells=16", "data.trajectories=10", "shards.megabytes=2"]
LOADER += ["train.packs=[[6],[5,1],[4,2],[3,3]]", "train.batch=4", "wandb.mode=disabled"]
MEMORY = ["recipe=zebra_1d", "size=smoke", "model.width=1024", "model.depth=8", "model.heads=8", "wandb.mode=disabled"]


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def loader(overrides: list[str]) -> None:
    settings = compose(parse([*LOADER, *overrides]))
    shards = Stages(settings, World()).shards
    sampler, before = Pretraining(settings, [shards]).sources[0].samplers["train"], resident_megabytes()
    entries, tokens, began = shards.entries("train"), 0, time.perf_counter()
    for step in range(20_000):  # more than an epoch, with the checksums and indices read on the way
        tokens += sampler.read(step, range(sampler.batch))[0].size
    print(
        f"{len(entries)} shards, {sum(entry['bytes'] for entry in entries) / 1e6:.0f} MB: "
        f"{tokens / (time.perf_counter() - began) / 1e6:.1f}M tokens/s on one core, "
        f"{resident_megabytes() - before:.0f} MB of memory"
    )


def memory(overrides: list[str]) -> None:
    settings = compose(parse([*MEMORY, *overrides]))
    with launched(settings.engine) as world:
        pretraining, before = Pretraining(settings, [Stages(settings, world).shards]), resident_megabytes()
        task = pretraining.untrained()
        parameters = sum(weight.numel() for weight in task.parameters())
        engine = start_engine(task, settings.train, world, {})
        for step in range(2):
            engine.step(step, 1e-3)
        held, peak = resident_megabytes() - before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3 - before
        if world.device.type == "cuda":
            held, peak = torch.cuda.memory_allocated() / 1e6, torch.cuda.max_memory_allocated() / 1e6
        if world.is_first:
            print(f"{world.engine}: {parameters / 1e6:.0f}M parameters, {held:.0f} MB held, {peak:.0f} MB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["loader", "memory"], help="one measurement, in this process")
    arguments, overrides = parser.parse_known_args()
    if arguments.part:
        {"loader": loader, "memory": memory}[arguments.part](overrides)
        return
    print(describe())
    with tempfile.TemporaryDirectory() as cache:
        # Freed tensors go straight back to the system, so that resident memory is memory in use.
        environment = os.environ | {"PDEHERD_CACHE": cache, "MALLOC_MMAP_THRESHOLD_": "131072"}

        def python(*words: str, quiet: bool = False) -> None:
            output = subprocess.run([sys.executable, *words], env=environment, check=True, stdout=subprocess.PIPE)
            if not quiet:
                print(output.stdout.decode().splitlines()[-1], flush=True)

        for size in ("data.environments=600", "data.environments=6000"):
            python("-m", "pdeherd", "shard", *LOADER, size, quiet=True)
            python(__file__, "--part", "loader", size)
        python("-m", "pdeherd", "shard", *MEMORY, quiet=True)
        launch = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        for engine in ("ddp", "zero1", "zero2", "zero3"):
            python(*launch, __file__, "--part", "memory", f"engine={engine}")


if __name__ == "__main__":
    main()
