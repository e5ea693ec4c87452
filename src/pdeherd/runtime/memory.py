"""How much memory there is, and what to say when it runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from pdeherd.runtime.errors import PdeherdError


def host_bytes() -> int:
    return psutil.virtual_memory().total


def free_bytes(device: torch.device) -> int:
    """On a GPU this includes what torch has reserved and is not using."""
    if device.type == "cpu":
        return psutil.virtual_memory().available
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def is_out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator and CUDA's own libraries raise a plain RuntimeError."""
    signs = "DefaultCPUAllocator", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def out_of_memory_as_error(who: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        kind = "memory" if isinstance(error, MemoryError) or "CPU" in str(error) else "GPU memory"
        raise PdeherdError(f"{who} ran out of {kind}. {remedy}") from error
