"""The tuned path: device, precision, compilation and CUDA graphs."""

import ctypes
import gc
import os
import platform
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from pdeherd.runtime.choices import Precision
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.gpus import why_no_gpu

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def default_device() -> torch.device:
    return torch.device("cpu" if why_no_gpu() else "cuda")


def checked_device(device: str | torch.device | None) -> torch.device:
    """The device that a user named, or the default."""
    kind = str(device or default_device()).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        why = ", because Apple's GPUs have no float64" * (kind == "mps")
        raise PdeherdError(f"pdeherd cannot run on device '{device}'{why}. Use 'cpu', or 'cuda' for an NVIDIA GPU.")
    chosen = torch.device(device or kind)
    if kind == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise PdeherdError(f"There is no device '{chosen}': torch finds {count} GPU(s). Use one of those, or 'cpu'.")
    return chosen


def matmul_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The type of matrix multiplications. `auto` is bf16 wherever the hardware has it; weights always stay fp32."""
    if precision == "auto":
        on_gpu = device.type == "cuda"
        native = torch.cuda.is_bf16_supported(False) if on_gpu else torch.cpu._is_avx512_bf16_supported()
        precision = "bf16" if native else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def autocast_to(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    # Autocast's weight cache cannot be part of a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)


def can_compile(device: torch.device) -> bool:
    """Inductor builds its CPU kernels, and Triton its launchers, with the system's compiler and Python's headers."""
    compiler = os.environ.get("CXX", "g++") if device.type == "cpu" else os.environ.get("CC", "gcc")
    if shutil.which(compiler) is None:
        return _without(f"the compiler {compiler}")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return _without("Python.h, which comes with your system's python3-dev package")
    return device.type == "cpu" or find_spec("triton") is not None or _without("the triton package")


@cache
def _without(missing: str) -> bool:
    say(f"Running without compilation, which is slower. It needs {missing}.")
    return False


def compiled(function: Function, device: torch.device, **options: Any) -> Function:
    if not can_compile(device):
        return function
    torch._dynamo.config.recompile_limit = 256  # one entry per shape, and all shapes are static
    fast: Any = torch.compile(function, dynamic=False, options=options or None)
    return fast


def compile_for_training(module: torch.nn.Module, method: str) -> None:
    """On a GPU only. Validation is brief and stays plain, which spares a second compilation."""
    plain, device = getattr(module, method), next(module.parameters()).device
    if device.type != "cpu":
        fast = compiled(plain, device)
        setattr(module, method, lambda *arguments: (fast if module.training else plain)(*arguments))


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, to fault it in again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 32 << 20)


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """One for all graphs, because the allocator keeps the freed memory of each stream apart."""
    return torch.cuda.Stream(device)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Freeing a dead CUDA graph in the middle of a capture would spoil the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaGraph(Generic[Result]):
    """Runs some work eagerly for `eager_calls` calls, and from then on replays it as one CUDA graph.

    The work must read and write the same tensors at each call. Every call has its effect exactly once, because
    capturing runs nothing. The work is not kept, so its owner can hold the graph without forming a cycle.
    """

    WARM_UP = 3

    def __init__(self, eager_calls: int = WARM_UP, beside: "CudaGraph[Any] | None" = None) -> None:
        """A graph `beside` another shares its memory, so the result of one is spoilt by calling the other."""
        self.eager_calls, self.calls, self.graph = eager_calls, 0, torch.cuda.CUDAGraph()
        self.pool: Any = beside.pool if beside else torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], Result]) -> Result:
        self.calls += 1
        if self.calls > self.eager_calls + 1:
            self.graph.replay()
            return self.result
        stream = _capture_stream(torch.cuda.current_device())
        if self.calls <= self.eager_calls:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                result = work()
            torch.cuda.current_stream().wait_stream(stream)
            return result
        with _collector_paused(), torch.cuda.graph(self.graph, self.pool, stream, "thread_local"):
            self.result: Result = work()
        self.graph.replay()
        return self.result
