"""Importing this limits how long idle OpenMP threads spin. OpenMP reads the setting once, when torch loads it.

By default they spin for milliseconds, on the very core that a thread held up by another process is waiting for.
Not spinning at all would slow a quiet machine, where the next operation comes within microseconds.
"""

import os

SPINS = 3000

if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
