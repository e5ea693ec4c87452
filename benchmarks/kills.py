"""Kill a run with SIGKILL again and again, and check that it ends with the weights of an undisturbed one.

Half of the kills fall in each training stage, and every other one is aimed inside a checkpoint's save.
"""

import argparse
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pdeherd.runtime.files import checksum
from pdeherd.training.tracking import read_metrics

STEPS_PER_KILL = 16
WEIGHTS = ("model/model.safetensors", "model/tokenizer/weights.safetensors")


def start(folder: Path, engine: str, steps: int) -> list[subprocess.Popen[bytes]]:
    each = {"steps": steps, "checkpoint_every": 3, "log_every": 1}
    stages = [f"{stage}.{key}={value}" for stage in ("train", "tokenizer.train") for key, value in each.items()]
    run = ["recipe=zebra_1d", "size=smoke", f"engine={engine}", "wandb.mode=disabled", f"output={folder / 'run'}"]
    environment = os.environ | {"PDEHERD_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    ranks: list[dict[str, str]] = [{}]
    if engine != "single":
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
        ranks = [meeting | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    command = [sys.executable, "-m", "pdeherd", "pretrain", *run, *stages]
    return [subprocess.Popen(command, env=environment | rank, stdout=subprocess.DEVNULL) for rank in ranks]


def finish(folder: Path, engine: str, steps: int) -> list[str]:
    if any([process.wait() for process in start(folder, engine, steps)]):  # noqa: C419
        sys.exit("The run failed.")
    return [checksum(folder / "run" / name) for name in WEIGHTS]


def kill_once(folder: Path, engine: str, steps: int, stage: str, after: int, aim: bool, rng: random.Random) -> bool:
    """Kill some time after the stage has logged step `after`. Returns whether a save was cut short."""

    def saves() -> set[tuple[Path, int]]:
        try:
            return {(path, path.stat().st_mtime_ns) for path in folder.glob(f"{stage}/checkpoints/.*.partial")}
        except FileNotFoundError:
            return set()

    def is_due() -> bool:
        records = [record for run in folder.glob(stage) for record in read_metrics(run)]
        return bool(records) and records[-1]["step"] >= after

    stale, processes = saves(), start(folder, engine, steps)
    while not is_due():
        if any(process.poll() is not None for process in processes):
            sys.exit("The run ended before it could be killed.")
        time.sleep(0.005)
    patience = time.monotonic() + 0.3
    while aim and not saves() - stale and time.monotonic() < patience:
        time.sleep(0.0002)
    time.sleep(0 if aim else rng.uniform(0, 0.02))
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
    return bool(saves() - stale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", default=["single", "zero2"])
    parser.add_argument("--kills", type=int, default=20)
    arguments, rng = parser.parse_args(), random.Random(0)
    per_stage = arguments.kills // 2
    steps = STEPS_PER_KILL * per_stage + 30
    for engine in arguments.engines:
        with tempfile.TemporaryDirectory() as scratch:
            expected, folder, inside = finish(Path(scratch) / "calm", engine, steps), Path(scratch) / "killed", []
            for number, stage in enumerate(("cache/tokenizers/*", "run")):
                for kill in range(per_stage):
                    after, aim = STEPS_PER_KILL * kill + rng.randint(4, 9), (kill + number) % 2 == 0
                    inside.append(kill_once(folder, engine, steps, stage, after, aim, rng))
            equal = finish(folder, engine, steps) == expected
        print(f"{engine}: {len(inside)} kills, {sum(inside)} inside a save; weights bit-equal: {equal}", flush=True)
        if not equal:
            sys.exit(1)


if __name__ == "__main__":
    main()
