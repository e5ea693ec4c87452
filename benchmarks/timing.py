"""Timing contenders side by side."""

import time
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], Any]


def seconds_per_call(work: Work, calls: int) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / max(1, calls)


def race(contenders: dict[str, Work], rounds: int, calls: int = 1, warm_up: int = 1) -> dict[str, float]:
    """The best seconds per call of each."""
    for work in contenders.values():
        seconds_per_call(work, warm_up)
    laps = [{name: seconds_per_call(work, calls) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: min(lap[name] for lap in laps) for name in contenders}
