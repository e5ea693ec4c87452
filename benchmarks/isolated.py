"""Timing contenders that each live in a process of their own.

They cannot disturb each other's CUDA graphs or compiler state, they compile at the same time, and a crash loses only
the figures of the one that crashed.
"""

import faulthandler
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

from timing import Work, race, seconds_per_call

from pdeherd.runtime.acceleration import keep_freed_memory
from pdeherd.runtime.console import say

Seconds = dict[str, float]


@dataclass(frozen=True)
class Contender:
    name: str
    build: Callable[[], dict[str, Work]]  # it is sent to the process, so it must be picklable
    warm_up: int = 1
    calls: int = 1  # in each round


def _serve(contender: Contender, connection: Connection) -> None:
    faulthandler.enable()
    keep_freed_memory()
    works = contender.build()
    for work in works.values():
        seconds_per_call(work, contender.warm_up)
    connection.send({})
    while connection.recv():
        connection.send(race(works, 1, contender.calls, warm_up=0))


class Worker:
    def __init__(self, contender: Contender) -> None:
        context = multiprocessing.get_context("spawn")
        self.name, (self.connection, theirs) = contender.name, context.Pipe()
        self.process = context.Process(target=_serve, args=(contender, theirs))
        self.process.start()
        theirs.close()  # or its death would go unnoticed

    @property
    def is_lost(self) -> bool:
        return self.connection.closed

    def answer(self, patience: float) -> Seconds:
        """Nothing, if the process has died or takes too long. It is then stopped."""
        try:
            if self.connection.poll(patience):
                return self.connection.recv()
            say(f"LOST {self.name}: it took too long")
        except (EOFError, ConnectionError):
            self.process.join(5)
            say(f"LOST {self.name}: it ended with status {self.process.exitcode}")
        self.stop()
        return {}

    def lap(self, patience: float) -> Seconds:
        if self.process.is_alive():
            self.connection.send(True)
        return self.answer(patience)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


@contextmanager
def warmed_up(contenders: Sequence[Contender], patience: float) -> Iterator[dict[Contender, Worker]]:
    """Start all at once, and wait until each is idle or lost."""
    began, workers = time.perf_counter(), {contender: Worker(contender) for contender in contenders}
    try:
        busy = {worker.connection: worker for worker in workers.values()}
        while busy:
            for connection in wait(busy, max(0, began + patience - time.perf_counter())) or list(busy):
                (worker := busy.pop(connection)).answer(0)
                if not worker.is_lost:
                    say(f"{worker.name} is ready after {time.perf_counter() - began:.0f} s")
        yield workers
    finally:
        for worker in workers.values():
            worker.stop()


def in_turns(workers: list[Worker], rounds: int, patience: float) -> Seconds:
    """The best seconds per call of each work. Only one process runs at a time."""
    best: Seconds = {}
    for worker in workers * rounds:
        for name, seconds in ({} if worker.is_lost else worker.lap(patience)).items():
            best[name] = min(seconds, best.get(name, seconds))
    return best
