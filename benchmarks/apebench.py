"""Train on scenarios of APEBench (arXiv 2411.00180), and score them by its protocol.

A model trains on the scenario's 50 trajectories, of which five are kept for validation. It then rolls the 30 test
trajectories out from their first frames, without examples. The score is the geometric mean, over steps 1 to 100, of
the mean relative L2 of a frame with all its channels. Arguments such as head.width=16 go to every run.
"""

import argparse
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import mean_forecasts, parse_with_overrides, print_table, timed_training, write_results
from jaxtyping import Float
from machine import describe

import pdeherd
from pdeherd.models.problem import Problem
from pdeherd.nn.losses import relative_l2

Trajectories = Float[np.ndarray, "trajectory time channel *space"]
SCORED_STEPS, HELD_OUT = 100, 5
PUBLISHED_POINTS = {1: 160, 2: 160, 3: 32}  # along each axis, by the number of axes


@dataclass(frozen=True)
class Scenario:
    name: str
    dims: int
    points: int

    @classmethod
    def parse(cls, text: str) -> "Scenario":
        if not (found := re.fullmatch(r"(\w+?)(?:_([123])d(?:_(\d+))?)?", text)):
            raise argparse.ArgumentTypeError(f"{text} is not like diff_ks, diff_ks_2d or diff_ks_2d_32")
        dims = int(found[2] or 1)
        return cls(found[1], dims, int(found[3] or PUBLISHED_POINTS[dims]))

    def __str__(self) -> str:
        return f"{self.name}_{self.dims}d_{self.points}"

    def load(self, folder: Path, python: str | None) -> tuple[Trajectories, Trajectories]:
        """The training and the test trajectories, which are made first if the folder lacks them."""
        if not (path := folder / f"{self}.npz").exists():
            if not python:
                sys.exit(f"There is no {path}. Install apebench in another environment, and name it with --python.")
            folder.mkdir(parents=True, exist_ok=True)
            maker = Path(__file__).with_name("apebench_data.py")
            if subprocess.run([python, "-P", maker, self.name, str(self.dims), str(self.points), path]).returncode:
                sys.exit(f"{python} could not make {path}.")
        with np.load(path) as arrays:
            return arrays["train"], arrays["test"][:, : SCORED_STEPS + 1]


def as_dataset(values: Trajectories) -> pdeherd.Dataset:
    """All trajectories of a scenario have the same physics, on a periodic domain."""
    axes = " ".join("ntcxyz"[: values.ndim])
    return pdeherd.open_dataset(values, axes=axes, per_environment=len(values), periodic=True)


def errors_by_step(forecasts: Trajectories, truth: Trajectories) -> Float[np.ndarray, " step"]:
    return relative_l2(torch.from_numpy(forecasts), torch.from_numpy(truth), lead=2).mean(0).numpy()


def geometric_mean(errors: Float[np.ndarray, " step"]) -> float:
    return float(np.exp(np.log(errors).mean()))


def run(train: Trajectories, scored: Trajectories, output: Path, settings: dict[str, Any]) -> dict[str, Any]:
    splits = {"path": train[:-HELD_OUT], "validation_path": train[-HELD_OUT:], "test_path": scored[:HELD_OUT]}
    model, seconds = timed_training(
        output, {f"data.{key}": as_dataset(part) for key, part in splits.items()} | settings
    )
    problems = [Problem(pdeherd.Trajectory(each[:1]), [], seed) for seed, each in enumerate(scored)]
    errors = errors_by_step(mean_forecasts(model, problems, scored.shape[1] - 1), scored[:, 1:])
    result = {"score": geometric_mean(errors), "seconds": seconds, "by_step": errors.tolist()}
    print(f"{output.name}: score {result['score']:.3g}, first step {errors[0]:.3g}, in {seconds:.0f} s", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenarios", nargs="+", type=Scenario.parse, help="such as diff_ks, diff_ks_2d or diff_ks_2d_32"
    )
    parser.add_argument("--folder", type=Path, default=Path("runs/apebench-data"), help="that holds the .npz files")
    parser.add_argument("--python", help="of an environment with the apebench package, which makes missing data")
    parser.add_argument("--recipe", help="default: the one that pdeherd chooses")
    parser.add_argument("--size", help="default: the recipe's")
    parser.add_argument("--seconds", type=float, help="of training; default: the recipe's steps")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="the median over them is reported")
    parser.add_argument(
        "--validation",
        action="store_true",
        help="for tuning: set five more training trajectories aside, and score their 50 steps in place of the test set",
    )
    parser.add_argument("--output", type=Path, default=Path("runs") / time.strftime("apebench-%Y%m%d-%H%M%S"))
    arguments, overrides = parse_with_overrides(parser)
    chosen = {"recipe": arguments.recipe, "size": arguments.size, "train.seconds": arguments.seconds}
    settings = {key: value for key, value in chosen.items() if value is not None} | overrides
    rows = []
    for scenario in arguments.scenarios:
        train, scored = scenario.load(arguments.folder, arguments.python)
        if arguments.validation:
            train, scored = train[:-HELD_OUT], train[-HELD_OUT:]
        runs = {
            seed: run(train, scored, arguments.output / f"{scenario}-seed-{seed}", settings | {"seed": seed})
            for seed in arguments.seeds
        }
        record = {"machine": describe(), "settings": settings, "validation": arguments.validation, "runs": runs}
        write_results(arguments.output / f"{scenario}.json", record)
        scores, seconds = ([each[key] for each in runs.values()] for key in ("score", "seconds"))
        repeated = geometric_mean(errors_by_step(scored[:, :1], scored[:, 1:]))
        rows.append([str(scenario), np.median(scores), min(scores), max(scores), repeated, f"{max(seconds):.0f}"])
    print(f"\n{describe()}; scored on {'validation' if arguments.validation else 'test'} trajectories")
    print_table(
        ["Scenario", "Median score", "Best", "Worst", "Repeated frame", "Seconds to the calibrated model"], rows
    )


if __name__ == "__main__":
    main()
