"""`pdeherd generate`, `tokenize`, `shard` and `pretrain`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pdeherd.compose import compose
from pdeherd.console import say
from pdeherd.errors import PdeherdError
from pdeherd.files import copy_unless_there
from pdeherd.run_folder import check_free_or_same, output_folder
from pdeherd.settings import Settings

if TYPE_CHECKING:
    from pdeherd.world import World


@contextmanager
def _started(settings: Settings) -> Iterator["World"]:
    """Settings are checked before this point, so a typing error is answered without waiting for torch."""
    from pdeherd.acceleration import keep_freed_memory
    from pdeherd.world import launched

    keep_freed_memory()
    with launched(settings.engine) as world:
        data = settings.shards.source or settings.data.path or settings.data.equation
        say(
            f"recipe={settings.recipe} data={data} size={settings.size} engine={world.engine} "
            f"on {world.size} x {world.device.type}"
        )
        yield world


def generate(overrides: dict[str, str]) -> None:
    settings = compose(overrides)
    with _started(settings) as world:
        from pdeherd.data.splits import MAIN_SPLITS, Splits

        splits = Splits(settings.data, world)
        for name in (*MAIN_SPLITS, *splits.shifted):
            if (split := splits.generated(name)) is None:
                raise PdeherdError("generate solves a built-in equation, such as data=heat. Leave out data.path.")
            folder = Path(settings.output).expanduser() / name if settings.output else split.cached_at
            say(f"{name}: {split.environments * split.per_environment} trajectories in {split.write(world, folder)}")


def tokenize(overrides: dict[str, str]) -> None:
    settings = compose(overrides)
    with _started(settings) as world:
        from pdeherd.stages import Stages

        folder = Stages(settings, world).tokenizer_run / "tokenizer"
        world.on_first_rank(lambda: _export(folder, settings.output, "tokenizer"))


def shard(overrides: dict[str, str]) -> None:
    settings = compose(overrides)
    with _started(settings) as world:
        from pdeherd.stages import Stages

        shards = Stages(settings, world).shards
        world.on_first_rank(shards.verify)
        say(f"Shards: {shards.folder}")
        world.on_first_rank(lambda: _export(shards.folder, settings.output, "shards"))
        if repo := settings.hub.repo:
            from pdeherd.commands.push import push_folder

            world.on_first_rank(lambda: push_folder(shards.folder, "dataset", repo, settings.hub.private))


def pretrain(overrides: dict[str, str]) -> None:
    settings = compose(overrides)
    check_free_or_same(output_folder(settings), settings)
    with _started(settings) as world:
        from pdeherd import pretrain

        pretrain.pretrain(settings, world)


def _export(artifact: Path, output: str | None, name: str) -> None:
    """Into a subfolder, so that all stages can be given the same output."""
    if output is not None:
        copy_unless_there(artifact, target := Path(output).expanduser() / name)
        say(f"Copied to {target}")
