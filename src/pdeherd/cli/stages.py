"""`pdeherd generate`, `tokenize`, `shard`, `pretrain`, `finetune` and `evaluate`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pdeherd.config.compose import compose
from pdeherd.config.settings import Settings
from pdeherd.pipeline.recipe_choice import suited_to_data
from pdeherd.pipeline.train import complete_run, started
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import copy_unless_there

if TYPE_CHECKING:
    from pdeherd.pipeline.stages import Stages
    from pdeherd.runtime.world import World


def generate(overrides: dict[str, str]) -> None:
    settings = compose(overrides)
    with started(settings) as world:
        from pdeherd.data.readers.split_names import MAIN_SPLITS
        from pdeherd.pipeline.splits import Splits

        if not (built_in := [data for data in (*settings.datasets, *settings.mixture.held_out) if not data.path]):
            raise PdeherdError("generate solves a built-in equation, such as data=heat. Leave out data.path.")
        for data in built_in:
            splits, own = Splits(data, world), data.name if len(built_in) > 1 else ""
            output = Path(settings.output).expanduser() / own if settings.output else None
            for name in (*MAIN_SPLITS, *splits.shifted):
                if (split := splits.generated(name)) is None:
                    say(f"The cases and their manifest are in {splits.airfoils(output)}")
                    break
                folder = split.write(world, output / name if output else split.cached_at)
                say(f"{name}: {split.environments * split.per_environment} trajectories in {folder}")


def _stages(settings: Settings, world: "World", name: str) -> Iterator[tuple["Stages", Path | None]]:
    """The stages of each dataset, and the subfolder of `output` that their result is copied to."""
    from pdeherd.pipeline.stages import stages_of

    if settings.head.kind and not settings.head.has_tokenizer:
        raise PdeherdError(f"recipe={settings.recipe} has no tokenizer of its own. Run `pdeherd finetune`.")
    for stages in (each := stages_of(settings, world)):
        own = stages.settings.data.name if len(each) > 1 else ""
        yield stages, Path(settings.output).expanduser() / own / name if settings.output else None


def tokenize(overrides: dict[str, str]) -> None:
    settings = compose(suited_to_data(overrides))
    with started(settings) as world:
        for stages, target in _stages(settings, world, "tokenizer"):
            world.on_first_rank(partial(_export, stages.tokenizer_folder, target))


def shard(overrides: dict[str, str]) -> None:
    settings = compose(suited_to_data(overrides))
    if settings.hub.repo and len(settings.datasets) > 1:
        raise PdeherdError("A hub repository holds the shards of one dataset. Give output=, and push each folder.")
    with started(settings) as world:
        for stages, target in _stages(settings, world, "shards"):
            shards = stages.shards
            world.on_first_rank(shards.verify)
            say(f"Shards: {shards.folder}")
            world.on_first_rank(partial(_export, shards.folder, target))
        if repo := settings.hub.repo:
            from pdeherd.cli.push import push_folder

            world.on_first_rank(lambda: push_folder(shards.folder, "dataset", repo, settings.hub.private))


pretrain = finetune = complete_run  # the recipe says what is trained, and they differ only in its default


def evaluate(overrides: dict[str, str]) -> None:
    from pdeherd.pipeline.evaluate import evaluate as evaluate_model

    source, output = (overrides.pop(key, None) for key in ("model", "output"))
    if source is None and output is not None and (Path(output) / "model").is_dir():
        source, output = output, None
    if source is None:
        raise PdeherdError("Name the model with model=FOLDER or model=org/name.")
    evaluate_model(source, settings=overrides, output=output)


def _export(artifact: Path, target: Path | None) -> None:
    if target is not None:
        copy_unless_there(artifact, target)
        say(f"Copied to {target}")
