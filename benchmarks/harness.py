"""What the accuracy benchmarks share: overrides on the command line, a timed run, forecasts and tables."""

import json
import os
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from jaxtyping import Float

import pdeherd
from pdeherd.models.model import Model
from pdeherd.models.problem import Problem
from pdeherd.runtime.cache import cache_folder
from pdeherd.runtime.files import write_text
from pdeherd.runtime.templating import figure

SAMPLES = 16  # for a model whose best forecast is the mean of its samples
FORECASTS_AT_ONCE = 16


def parse_with_overrides(parser: ArgumentParser) -> tuple[Namespace, dict[str, str]]:
    """Arguments of the form key=value are pdeherd's settings."""
    overrides = [argument for argument in sys.argv[1:] if "=" in argument and not argument.startswith("-")]
    arguments = parser.parse_args([argument for argument in sys.argv[1:] if argument not in overrides])
    return arguments, dict(override.split("=", 1) for override in overrides)


def timed_training(output: Path, settings: Mapping[str, Any]) -> tuple[Model, float]:
    """The model, and the seconds of all stages before its test. Of the cache, the run finds only generated data."""
    (generated := cache_folder() / "data").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, PDEHERD_CACHE=cache):
        Path(cache, "data").symlink_to(generated.resolve())
        began = time.time()
        model = pdeherd.train(output=output, settings={"wandb.mode": "disabled", **settings})
    return model, (output / "model" / "pdeherd.json").stat().st_mtime - began  # last written after the calibration


def mean_forecasts(
    model: Model, problems: Sequence[Problem], steps: int
) -> Float[np.ndarray, "case step channel *space"]:
    """A forecast that runs away is infinite."""
    means, samples = [], model.samples_for_mean(SAMPLES)
    failure = np.full((steps, *model.frame.shape), np.inf, np.float32)
    for first in range(0, len(problems), FORECASTS_AT_ONCE):
        results = model.forecast_all(problems[first : first + FORECASTS_AT_ONCE], steps, samples, self_test=False)
        means += [result.mean if isinstance(result, pdeherd.Forecast) else failure for result in results]
    return np.stack(means)


def write_results(path: Path, results: Any) -> None:
    """An infinite error is written as Infinity, which Python reads back."""
    write_text(path, json.dumps(results, indent=2) + "\n")


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cell if isinstance(cell, str) else figure(cell) for cell in cells) + " |", flush=True)
