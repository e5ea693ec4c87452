"""The README.md of a model."""

from typing import Any

import yaml

from pdeherd.config.settings import Settings, shareable
from pdeherd.models.model import Model
from pdeherd.runtime.hub import PLACEHOLDER
from pdeherd.runtime.templating import render


def model_card(model: Model, settings: Settings, evaluation: dict[str, Any] | None) -> str:
    return render(
        "model_card.md",
        model=model,
        frame=model.frame,
        parameters=sum(weight.numel() for weight in model.network.parameters()),
        settings=settings,
        any_grid=model.takes_any_grid,
        data=[data.name if data.equation else "its author's own data" for data in settings.datasets],
        example_frames=max(model.window, model.fewest_example_frames),
        recipe=yaml.safe_dump(shareable(settings), sort_keys=False, default_flow_style=None),
        evaluation=evaluation,
        source=PLACEHOLDER,
    )
