"""The README.md of a model."""

from typing import Any

import yaml

from pdeherd.hub import PLACEHOLDER
from pdeherd.inference.forecaster import Forecaster
from pdeherd.settings import Settings, shareable
from pdeherd.templating import render


def model_card(model: Forecaster, settings: Settings, evaluation: dict[str, Any] | None) -> str:
    return render(
        "model_card.md",
        model=model,
        frame=model.tokenizer.frame,
        parameters=sum(weight.numel() for weight in model.backbone.parameters()),
        settings=settings,
        recipe=yaml.safe_dump(shareable(settings), sort_keys=False, default_flow_style=None),
        evaluation=evaluation,
        source=PLACEHOLDER,
    )
