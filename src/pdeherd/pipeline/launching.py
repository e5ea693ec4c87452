"""Starting the ranks of a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pdeherd.config.settings import Settings
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import Interrupted
from pdeherd.runtime.gpus import require_usable_gpu

if TYPE_CHECKING:
    from pdeherd.runtime.world import World


@contextmanager
def started(settings: Settings) -> Iterator["World"]:
    """Settings are checked before this point, so a typing error is answered without waiting for torch."""
    from pdeherd.runtime.acceleration import keep_freed_memory
    from pdeherd.runtime.launch import launched

    if settings.size != "cpu":
        require_usable_gpu()
    keep_freed_memory()
    world = None
    try:
        with launched(settings.engine, whole_weights=bool(settings.head.kind)) as world:
            data = settings.shards.source or ",".join(each.path or each.name for each in settings.datasets)
            say(
                f"recipe={settings.recipe} data={data} size={settings.size} engine={world.engine} "
                f"on {world.size} x {world.device.type}"
            )
            yield world
    except Exception as error:
        # A signal to the whole process tree also ends helpers, such as the compiler's, and they fail first.
        if world and world.signalled and not isinstance(error, Interrupted):
            raise Interrupted(f"Stopped by a signal ({type(error).__name__}).") from error
        raise
