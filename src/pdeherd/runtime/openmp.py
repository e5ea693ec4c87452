"""Importing this limits how long idle OpenMP threads spin. OpenMP reads the setting once, when torch loads it.

By default they spin for milliseconds, on the very core that a thread held up by another process is waiting for. On a
busy machine they should not spin at all. On a quiet one a short spin bridges the gap to the next operation, and limits
the harm if another process starts later.
"""

import os
from pathlib import Path

SPINS_WHEN_QUIET = 1000


def spins(load: Path = Path("/proc/loadavg")) -> int:
    """Linux's fourth figure is running/all threads, and counts this one. Other systems do not use GNU's OpenMP."""
    if not load.exists():
        return SPINS_WHEN_QUIET
    others, asked = int(load.read_text().split()[3].partition("/")[0]) - 1, os.environ.get("OMP_NUM_THREADS", "")
    is_busy = others + (int(asked) if asked.isdigit() else len(os.sched_getaffinity(0))) > (os.cpu_count() or 1)
    return 0 if is_busy else SPINS_WHEN_QUIET


if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", str(spins()))
