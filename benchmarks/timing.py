"""Timing contenders side by side."""

import time
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], Any]


def race(contenders: dict[str, Work], rounds: int, calls: int = 1, warm_up: int = 1) -> dict[str, float]:
    """The best seconds per call of each."""

    def timed(work: Work, count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / max(1, count)

    for work in contenders.values():
        timed(work, warm_up)
    laps = [{name: timed(work, calls) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: min(lap[name] for lap in laps) for name in contenders}
