"""Messages and progress. Only the first rank speaks."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LOG_LINES = 15
_last_line = time.monotonic()  # shared, or many short stages in a row would all stay silent


def _is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def say(message: str) -> None:
    global _last_line
    _last_line = time.monotonic()
    if _is_first_rank():
        print(message, flush=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Yield `show(done, total, note="")`: a bar on a terminal, and an occasional line in a log file."""
    console = Console()
    live = console.is_terminal and _is_first_rank()
    text = TextColumn("{task.description}", markup=False)
    columns = text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.fields[note]}")
    with Progress(*columns, console=console, disable=not live, transient=True) as bar:
        task = bar.add_task(label, total=None, note="")

        def show(done: int, total: int, note: str = "") -> None:
            bar.update(task, completed=done, total=total, note=note)
            if not live and time.monotonic() - _last_line > SECONDS_BETWEEN_LOG_LINES:
                say(f"{label}: {done}/{total} {note}")

        yield show
