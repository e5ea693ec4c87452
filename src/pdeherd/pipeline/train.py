"""`pdeherd.train`, which `pdeherd pretrain` and `pdeherd finetune` call too."""

import json
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdeherd.config.compose import compose
from pdeherd.config.settings import Settings
from pdeherd.pipeline.in_memory import as_overrides
from pdeherd.pipeline.recipe_choice import for_reading, suited_to_data
from pdeherd.pipeline.run_folder import check_free_or_same
from pdeherd.runtime.console import say
from pdeherd.runtime.gpus import require_usable_gpu

if TYPE_CHECKING:
    from pdeherd.models.storage import Model
    from pdeherd.runtime.world import World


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
    settings = compose(suited_to_data(overrides))
    check_free_or_same(settings.folder, settings)
    settings.require_backbone()
    with started(settings) as world:
        from pdeherd.pipeline.finetune import HeadRun
        from pdeherd.pipeline.pretrain import BackboneRun

        return (HeadRun if settings.head.kind else BackboneRun)(settings, world).complete()


@contextmanager
def started(settings: Settings) -> Iterator["World"]:
    """Connect the ranks and name the job. torch is first imported here, so a mistyped setting is answered at once."""
    from pdeherd.runtime.launch import launched

    if settings.size != "cpu":
        require_usable_gpu()
    with launched(settings.engine, whole_weights=bool(settings.head.kind)) as world:
        data = settings.shards.source or ",".join(each.path or each.name for each in settings.datasets)
        periodic = settings.data.periodic
        data += f" data.periodic={json.dumps(periodic, separators=(',', ':'))}" * bool(periodic)
        say(
            f"recipe={settings.recipe} data={data} size={settings.size} engine={world.engine} "
            f"on {world.size} x {world.device.type}"
        )
        yield world
