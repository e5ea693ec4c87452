"""How a job may be run. These are apart from the code that runs it, so that settings need no torch."""

from typing import Literal

EngineName = Literal["single", "ddp", "zero1", "zero2", "zero3"]
Precision = Literal["auto", "bf16", "fp32"]
