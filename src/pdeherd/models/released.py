"""Opening the models of earlier releases."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from pdeherd.models.model import Model

DEVIATIONS_IN_RANGE = 10


def calibration_of(description: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """Before version 4 a model had either `sampling` or `spread`, and only its scaling told its data's range."""
    parts = [part for part in vars(model).values() if isinstance(part, nn.Module)]
    scales = [
        scale.abs().max().item()
        for part in parts
        for name, scale in part.named_buffers()
        if name.rpartition(".")[2] == "scale"
    ]
    extent = [DEVIATIONS_IN_RANGE * max(scales, default=0.0)]
    return description.get("sampling", {}) | {
        "spread": description.get("spread", [[1.0]]),
        "extent": extent,
        "is_fitted": True,
    }
