"""`pdeherd.train`, which `pdeherd pretrain` and `pdeherd finetune` call too."""

import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdeherd.config.compose import compose
from pdeherd.pipeline.arguments import as_overrides
from pdeherd.pipeline.launching import started
from pdeherd.pipeline.recipe_choice import for_reading, with_recipe
from pdeherd.pipeline.run_folder import check_free_or_same

if TYPE_CHECKING:
    from pdeherd.models.storage import Model


def train(
    data: Any = None,
    recipe: str | Path | None = None,
    output: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> "Model":
    """Train a model, evaluate it, and return it. The same call goes on with a run that was stopped.

    `data` is a path, a glob, an xarray object, a dataset, an array, or the name of built-in data. Without a `recipe`,
    the one that suits the data is taken. `settings` has the keys of the command line, as in {"train.seconds": 300}.
    """
    from pdeherd.models.storage import load

    if recipe is None and (settings or {}).get("backbone") is not None:
        settings = {"recipe": "adapt", **(settings or {})}
    overrides, held = as_overrides(data, settings, for_reading, recipe=recipe, output=output)
    model = load(complete_run(overrides))
    weakref.finalize(model, held.clear)  # `evaluate(model)` finds data in memory for as long as the model lives
    return model


def complete_run(overrides: Mapping[str, Any]) -> Path:
    """Start a run, or go on with it. Returns its folder."""
    settings = compose(with_recipe(overrides))
    check_free_or_same(settings.folder, settings)
    settings.require_backbone()
    with started(settings) as world:
        from pdeherd.pipeline.finetune import HeadRun
        from pdeherd.pipeline.pretrain import BackboneRun

        return (HeadRun if settings.head.kind else BackboneRun)(settings, world).complete()
