"""What a finished run says of itself."""

import json
from pathlib import Path
from typing import Any

from pdeherd.pipeline.run_folder import settings_of
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.world import World
from pdeherd.training.tracking import read_metrics


def evaluation_of(run: Path) -> dict[str, Any]:
    return json.loads((run / "evaluation.json").read_bytes())


def training_seconds(run: Path) -> float:
    """Of the tokenizer and the model together, compilation included."""
    return sum(records[-1]["seconds"] for records in map(read_metrics, (run, run / "tokenizer")) if records)


def splits_of(run: Path) -> Splits:
    return Splits.of(settings_of(run), World())
