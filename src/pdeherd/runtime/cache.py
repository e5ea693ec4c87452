"""Cached artifacts: built once, whoever asks, and picked up where an interrupted build stopped."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pdeherd.runtime.console import say

if TYPE_CHECKING:  # it imports torch, which reading a file does without
    from pdeherd.runtime.world import World


def cache_folder() -> Path:
    return Path(os.environ.get("PDEHERD_CACHE") or user_cache_path("pdeherd")).expanduser()


@contextmanager
def locked(world: "World", folder: Path) -> Iterator[None]:
    """Hold the folder for this launch, waiting for any other that is working in it."""
    lock = FileLock(folder / ".lock")

    def acquire(seconds: float) -> bool:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=seconds)
        except Timeout:
            return False
        return True

    if not world.on_first_rank(lambda: acquire(0)):
        say(f"Waiting for another process that is working in {folder}")
        while not world.on_first_rank(lambda: acquire(1)):
            world.stop_if_signalled()
    try:
        yield
    finally:
        lock.release()


def ensure(world: "World", folder: Path, is_built: Callable[[], bool], build: Callable[[], None]) -> Path:
    """Have all ranks run `build` together, unless the folder is complete."""
    if not world.on_first_rank(is_built):
        with locked(world, folder):
            if not world.on_first_rank(is_built):
                build()
    return folder
