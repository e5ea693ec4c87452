"""Train pdeherd and its peers on one dataset for equal times, and show each one's error against its time.

`operator` is the learned operator alone, `backbone` the Llama alone, and `herd` both. They tell the physics from one
example. `fno` and `unet` are told the true parameters, and are tuned on validation data at no cost to their time.
Results are added to a JSON file, and all that it holds are shown, so contenders can be run at different times.
Arguments such as size=base or data.test_path=FOLDER are pdeherd's settings.
"""

import argparse
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from accuracy_report import Result, plot, print_report
from filelock import FileLock
from finished import evaluation_of
from forecast_task import ForecastTask, repeated_frame, score
from harness import mean_forecasts, parse_with_overrides, timed_training, write_results
from machine import describe
from stepping_peer import NETWORKS, SteppingPeer

from pdeherd.config.compose import compose
from pdeherd.config.overrides import is_under
from pdeherd.config.recipes import data_names
from pdeherd.evaluation.cases import Case, Cases, Rollout

OURS = {
    "operator": {"recipe": "operator"},
    "backbone": {"recipe": "herd_{}", "operator.enabled": "false"},
    "herd": {"recipe": "herd_{}"},
    "zebra": {"recipe": "zebra_{}"},
    "zebra_gmm": {"recipe": "zebra_gmm"},
}
SHARED_KEYS = ["data", "size", "seed", "plugins", "evaluation", "train.compile"]  # these bear on the peers too
BRIEF_EVALUATION = {"evaluation.trajectories": 24, "evaluation.sweep": False}
TRIAL_SHARE = 0.05  # of the longest budget, for each trial of a peer's search


@dataclass
class Record:
    """The JSON file of one dataset's results. Several processes may add to it at once."""

    path: Path

    def read(self) -> dict[str, Any]:
        return json.loads(self.path.read_bytes()) if self.path.exists() else {"results": {}, "tuned": {}}

    def add(self, section: str, entries: dict[str, Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            content = self.read()
            write_results(self.path, content | {section: content.get(section, {}) | entries})

    def add_result(self, contender: str, budget: float, result: Result) -> None:
        print(f"{contender}: {result['window']['relative_l2']:.4g} after {result['seconds']:.0f} s", flush=True)
        labels = {"contender": contender, "budget": budget, "machine": describe()}
        self.add("results", {f"{contender}, {budget:g} s": labels | result})


def run_ours(settings: dict[str, Any], tests: dict[str, Cases], folder: Path, details: bool) -> Result:
    model, seconds = timed_training(folder, ({} if details else BRIEF_EVALUATION) | settings)

    def forecaster(batch: Sequence[Case], rollouts: Sequence[Rollout], cases: Cases) -> np.ndarray:
        return mean_forecasts(model, [case.problem for case in batch], cases.steps)

    result = {"seconds": seconds, "settings": settings, "run": str(folder)}
    result |= {horizon: score("Scoring", cases, forecaster) for horizon, cases in tests.items()}
    if tests["window"].examples and len(tests["window"].dataset.groups) > 1:
        wrong = replace(tests["window"], wrong_examples=True)
        result["wrong_example"] = score("Wrong example", wrong, forecaster)["relative_l2"]
    return result | ({"details": evaluation_of(folder)} if details else {})


def run_peer(peer: SteppingPeer, tests: dict[str, Cases], budgets: list[float], trial: float, record: Record) -> None:
    """At each budget it gets the whole time of pdeherd's slowest run, which has stages besides training."""
    search = f"{peer.kind}, trials of {trial:g} s"
    options = record.read()["tuned"].get(search) or peer.tuned(trial)
    record.add("tuned", {search: options})
    for budget in budgets:
        ours = [each for each in record.read()["results"].values() if each["contender"] in OURS]
        seconds = max([budget, *(each["seconds"] for each in ours if each["budget"] == budget)])
        forecaster = peer.forecaster(peer.trained(seconds, options, peer.task.settings.train.compile), "test")
        scored = {horizon: score("Scoring", cases, forecaster) for horizon, cases in tests.items()}
        record.add_result(peer.kind, budget, {"seconds": seconds, "options": options, **scored})


def measure(arguments: argparse.Namespace, overrides: dict[str, str], name: str, record: Record) -> None:
    shared = {key: value for key, value in overrides.items() if is_under(key, SHARED_KEYS)}
    task = ForecastTask(compose(shared | {"recipe": "operator"}), arguments.parameter)
    train, tests = task.splits["train"], task.cases("test", arguments.cases)
    task.splits["validation"]  # generated now, outside every contender's time
    task.parameters("train", train)  # a misspelt name fails now, and not after the training
    about = {"name": name, "key": task.splits.key, "cases": [[len(each), each.steps] for each in tests.values()]}
    if record.read().get("data", about) != about:
        raise SystemExit(f"{record.path} holds results on other data or cases. Choose another --json.")
    record.add("data", about)
    record.add("repeated_frame", {horizon: score("Scoring", cases, repeated_frame) for horizon, cases in tests.items()})
    for contender in (each for each in arguments.contenders if each in OURS):
        own = {key: value.format("1d" if len(train.grid) == 1 else "2d") for key, value in OURS[contender].items()}
        for budget in arguments.seconds:
            folder = arguments.output / name / time.strftime(f"{contender}-{budget:g}s-%Y%m%d-%H%M%S")
            settings = own | {"train.seconds": budget} | overrides
            details = arguments.details and budget == max(arguments.seconds)
            record.add_result(contender, budget, run_ours(settings, tests, folder, details))
    trial = arguments.trial_seconds or TRIAL_SHARE * max(arguments.seconds)
    for kind in (each for each in arguments.contenders if each in NETWORKS):
        run_peer(SteppingPeer(kind, task), tests, arguments.seconds, trial, record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="built-in data such as heat, or the path of your own")
    parser.add_argument("--parameter", nargs="+", default=[], help="scalars in your NetCDF files, to tell the peers")
    parser.add_argument(
        "--contenders",
        nargs="*",
        default=["operator", "backbone", "herd", *NETWORKS],
        choices=[*OURS, *NETWORKS],
        help="with none, the results so far are shown",
    )
    parser.add_argument("--seconds", nargs="+", type=float, default=[30, 300], help="a run for each train.seconds")
    parser.add_argument("--trial-seconds", type=float, help="of a peer's search; default: a 20th of the longest run")
    parser.add_argument("--cases", type=int, default=240, help="the most test forecasts that are scored")
    parser.add_argument("--details", action="store_true", help="add shifted data, sweeps and error bars")
    parser.add_argument("--output", type=Path, default=Path("runs/accuracy"), help="the folder of the runs")
    parser.add_argument("--json", type=Path, help="default: OUTPUT/DATA.json. The figure is written beside it")
    arguments, overrides = parse_with_overrides(parser)
    is_built_in = arguments.data in data_names()
    name = arguments.data if is_built_in else "-".join(Path(arguments.data).resolve().parts[-2:])
    record = Record(arguments.json or arguments.output / f"{name}.json")
    if arguments.contenders:
        measure(arguments, {"data" if is_built_in else "data.path": arguments.data} | overrides, name, record)
    if not (content := record.read())["results"]:
        parser.error(f"{record.path} holds no results yet. Name some --contenders.")
    print_report(content, list(NETWORKS))
    plot(content, list(NETWORKS), record.path.with_suffix(".png"))
    print(f"\nResults: {record.path}, with the figure {record.path.with_suffix('.png').name}")


if __name__ == "__main__":
    main()
