"""The processes of one launch: who they are, and how they share work and stop together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pdeherd.runtime.acceleration import default_device
from pdeherd.runtime.choices import EngineName
from pdeherd.runtime.console import progress
from pdeherd.runtime.errors import Interrupted, PdeherdError

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class World:
    engine: EngineName = "single"
    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=default_device)
    control: Any = None  # a gloo group, so that agreeing on something never waits for the GPU
    signalled: bool = False
    timeout: timedelta = timedelta(minutes=30)  # how long a rank waits for the others

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather(self, value: Item) -> list[Item]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self.control)
        return values

    def on_every_rank(self, work: Callable[[], Result]) -> list[Result]:
        """Every rank's result. A failure on one rank is raised on all, so that none is left waiting."""
        if self.size == 1:
            return [work()]
        outcome: Any
        try:
            outcome = work()
        except (PdeherdError, OSError) as error:
            outcome = error
        outcomes = self.gather(outcome)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def on_first_rank(self, work: Callable[[], Result]) -> Result:
        result: Any = self.on_every_rank(lambda: work() if self.is_first else None)[0]
        return result

    def share(self, label: str, items: Sequence[Item], work: Callable[[Item], Result]) -> list[Result]:
        """`[work(item) for item in items]`, dealt out over the ranks."""
        results: list[Result] = []
        with progress(label) as show:
            for start in range(0, len(items), self.size):
                self.stop_if_signalled()
                mine = items[start + self.rank : start + self.rank + 1]
                for done in self.on_every_rank(lambda mine=mine: [work(item) for item in mine]):  # type: ignore[misc]
                    results += done
                show(len(results), len(items))
        return results

    def must_stop(self) -> bool:
        """Whether any rank has had a signal. All ranks get the same answer."""
        if self.size == 1:
            return self.signalled
        flag = torch.tensor(int(self.signalled))
        dist.all_reduce(flag, group=self.control)
        return bool(flag)

    def stop_if_signalled(self) -> None:
        if self.must_stop():
            raise Interrupted("Stopped by a signal.")
