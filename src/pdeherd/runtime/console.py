"""Messages and progress. Only the first rank speaks."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LOG_LINES, SECONDS_BETWEEN_REDRAWS = 15, 0.5
_drawn = 0  # the length of the line of progress that a notebook shows
_last_line = time.monotonic()  # shared, or many short stages in a row would all stay silent


def _is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def _redraw(line: str) -> None:
    """A carriage return works in every notebook, where a live bar would need widgets."""
    global _drawn, _last_line
    if line or _drawn:
        print("\r" + line.ljust(_drawn), end="" if line else "\r", flush=True)
        _drawn, _last_line = len(line), time.monotonic()


def say(message: str) -> None:
    global _last_line
    _last_line = time.monotonic()
    if _is_first_rank():
        _redraw("")
        print(message, flush=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Yield `show(done, total, note="")`: a bar on a terminal, a line in a notebook, or occasional lines in a log."""
    in_notebook, console = Console().is_jupyter, Console(force_jupyter=False)
    live = console.is_terminal and not in_notebook and _is_first_rank()
    text = TextColumn("{task.description}", markup=False)
    columns = text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.fields[note]}")
    with Progress(*columns, console=console, disable=not live, transient=True) as bar:
        task = bar.add_task(label, total=None, note="")

        def show(done: int, total: int, note: str = "") -> None:
            bar.update(task, completed=done, total=total, note=note)
            if in_notebook:
                if time.monotonic() - _last_line > SECONDS_BETWEEN_REDRAWS:
                    _redraw(f"{label}: {done}/{total} {note}")
            elif not live and time.monotonic() - _last_line > SECONDS_BETWEEN_LOG_LINES:
                say(f"{label}: {done}/{total} {note}")

        yield show
    _redraw("")
