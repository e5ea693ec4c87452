"""Tokenize and shard files larger than the allowed memory, and report the time and the most resident memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from machine import describe

SHAPE = 20, 1, 128, 128  # of a trajectory
SHARD = ["shard", "recipe=herd_2d", "size=cpu", "data.axes=n t c x y", "data.per_environment=10", "wandb.mode=disabled"]
SHARD += ["operator.enabled=false"]  # its training takes the same time on a file of any size


def write(path: Path, gigabytes: float) -> None:
    count, rng = 10 * round(gigabytes * 1e9 / (40 * np.prod(SHAPE))), np.random.default_rng(0)
    t, _, x, y = np.indices(SHAPE, np.float32, sparse=True)
    with path.open("wb") if path.suffix == ".npy" else h5py.File(path, "w") as file:
        if path.suffix == ".npy":
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (count, *SHAPE)}
            )
        else:
            stored = file.create_dataset("u", (count, *SHAPE), np.float32)
        for row in range(count):
            values = np.sin(x / 9 + rng.random() * t) * np.cos(y / 13 + 6 * rng.random())
            if path.suffix == ".npy":
                file.write(values.tobytes())
            else:
                stored[row] = values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", nargs="+", type=float, default=[2, 4, 8])
    parser.add_argument("--formats", nargs="+", default=["h5", "npy"], choices=["h5", "npy"])
    arguments = parser.parse_args()
    print(describe())
    for suffix in arguments.formats:
        for gigabytes in arguments.gigabytes:
            with tempfile.TemporaryDirectory() as scratch:
                write(path := Path(scratch) / f"large.{suffix}", gigabytes)
                began, command = time.perf_counter(), [sys.executable, "-m", "pdeherd", *SHARD, f"data.path={path}"]
                process = subprocess.Popen(
                    command, env=os.environ | {"PDEHERD_CACHE": scratch}, stdout=subprocess.DEVNULL
                )
                _, status, usage = os.wait4(process.pid, 0)
                if status:
                    sys.exit(f"Sharding {path.name} failed.")
                seconds, most = time.perf_counter() - began, usage.ru_maxrss / 1e6
                print(f"{gigabytes:g} GB of .{suffix}: {seconds:.0f} s, {most:.2f} GB resident at most")


if __name__ == "__main__":
    main()
