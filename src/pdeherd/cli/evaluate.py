"""`pdeherd evaluate`."""

from pathlib import Path

from pdeherd.pipeline.evaluate import evaluate as evaluate_model
from pdeherd.runtime.errors import PdeherdError


def evaluate(overrides: dict[str, str]) -> None:
    source, output = (overrides.pop(key, None) for key in ("model", "output"))
    if source is None and output is not None and (Path(output) / "model").is_dir():
        source, output = output, None
    if source is None:
        raise PdeherdError("Name the model with model=FOLDER or model=org/name.")
    evaluate_model(source, settings=overrides, output=output)
