"""Train and evaluate on any of the seven datasets, from nothing and within a time budget, and print the tables.

Other arguments, such as size=base or seed=1, go to every run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

from machine import describe
from peers import fno_on_trajectories

from pdeherd.pipeline.run_folder import settings_of
from pdeherd.runtime.files import write_json
from pdeherd.runtime.templating import figure

# One-shot relative L2 in table 8.1 of the thesis. Its data are not public, so a comparison is only indicative.
PUBLISHED = {
    "advection": 0.00794,
    "heat": 0.154,
    "burgers": 0.115,
    "wave_b": 0.245,
    "combined": 0.00965,
    "wave_2d": 0.207,
    "vorticity": 0.119,
}
TWO_DIMENSIONAL = ("wave_2d", "vorticity")
FNO_HISTORY = 3  # it takes no example, so it has to tell the physics from its own first frames
EVALUATION_SECONDS = 75  # kept back from the budget, start-up included


def run(
    data: str, family: str, minutes: float | None, output: Path, overrides: list[str], with_peer: bool
) -> dict[str, Any]:
    recipe = family if family == "zebra_gmm" else f"{family}_{'2d' if data in TWO_DIMENSIONAL else '1d'}"
    folder, began = output / f"{recipe}-{data}", time.perf_counter()
    settings = [f"recipe={recipe}", f"data={data}", "wandb.mode=disabled", *overrides]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PDEHERD_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/compiled"}
        command = [sys.executable, "-m", "pdeherd"]
        if minutes:
            for stage in ("generate", "shard"):
                subprocess.run([*command, stage, *settings], env=environment, check=True)
            left = 60 * minutes - (time.perf_counter() - began) - EVALUATION_SECONDS
            if left < 30:
                sys.exit(f"{minutes} minutes leave no time to train on {data}. Raise --minutes.")
            settings.append(f"train.seconds={left:.0f}")
        subprocess.run([*command, "pretrain", *settings, f"output={folder}"], env=environment, check=True)
        figures = json.loads((folder / "evaluation.json").read_bytes()) | {
            "minutes": (time.perf_counter() - began) / 60
        }
        if with_peer:
            with mock.patch.dict(os.environ, environment):
                figures["fno"] = fno_on_trajectories(settings_of(folder), figures["training_seconds"], FNO_HISTORY)
    return figures


def table(header: list[str], rows: list[list[Any]]) -> None:
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cell if isinstance(cell, str) else figure(cell) for cell in cells) + " |")


def print_tables(results: dict[str, dict[str, Any]]) -> None:
    errors = ["relative_l2", "relative_l2_wrong_example", "relative_l2_persistence"]
    labels = ["Relative L2", "Wrong example", "Repeated frame"]
    table(
        ["Data", "Minutes", *labels, "Zebra as published (indicative)"],
        [[data, round(e["minutes"], 1), *(e[key] for key in errors), PUBLISHED[data]] for data, e in results.items()],
    )
    table(
        ["Out of distribution", *labels],
        [
            [f"{data}, {name}", *(shifted[key] for key in errors)]
            for data, e in results.items()
            for name, shifted in e["shifted"].items()
        ],
    )
    for sweep, label, counts in (("by_examples", "Examples", "012345"), ("by_history", "History frames", "1235")):
        rows = [[data, *(e.get(sweep, {}).get(count, "") for count in counts)] for data, e in results.items()]
        table([label, *counts], rows)
    if peered := {data: e for data, e in results.items() if "fno" in e}:
        rows = [
            [data, e["training_seconds"], e["by_history"][str(FNO_HISTORY)], e["fno"]] for data, e in peered.items()
        ]
        table([f"From {FNO_HISTORY} frames", "Seconds of training", "pdeherd, with one example", "FNO"], rows)
    scores = ["crps", "rmsce", "spread_over_error", "coverage_3_sigma"]
    table(
        ["Uncertainty", "CRPS", "RMSCE", "Spread over error", "Within three deviations"],
        [[data, *(e[key] for key in scores)] for data, e in results.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=list(PUBLISHED), choices=list(PUBLISHED))
    parser.add_argument("--family", default="herd", choices=["herd", "zebra", "zebra_gmm"])
    parser.add_argument(
        "--minutes", type=float, help="for each dataset, all stages included; default: the recipe's steps"
    )
    parser.add_argument("--output", type=Path, default=Path("runs") / time.strftime("accuracy-%Y%m%d-%H%M%S"))
    parser.add_argument("--fno", action="store_true", help="also train neuraloperator's FNO for the same time")
    parser.add_argument("--json", type=Path)
    overrides = [argument for argument in sys.argv[1:] if "=" in argument and not argument.startswith("-")]
    arguments = parser.parse_args([argument for argument in sys.argv[1:] if argument not in overrides])
    results = {
        data: run(data, arguments.family, arguments.minutes, arguments.output, overrides, arguments.fno)
        for data in arguments.data
    }
    print(f"\n{describe()}")
    print_tables(results)
    if arguments.json:
        write_json(arguments.json, {"machine": describe(), "results": results})


if __name__ == "__main__":
    main()
