"""The tuned path: device, precision, compilation and CUDA graphs."""

import ctypes
import os
import platform
import shutil
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

from pdeherd.runtime.choices import Precision

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def product_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The type of matrix products. `auto` is bf16 wherever the hardware has it; weights always stay fp32."""
    if precision == "auto":
        on_gpu = device.type == "cuda"
        native = torch.cuda.is_bf16_supported(False) if on_gpu else torch.cpu._is_avx512_bf16_supported()
        precision = "bf16" if native else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def products_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    # Autocast's weight cache cannot be part of a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)


def can_compile(device: torch.device) -> bool:
    """Inductor builds its CPU kernels, and Triton its launchers, with the system's compiler."""
    compiler = os.environ.get("CXX", "g++") if device.type == "cpu" else os.environ.get("CC", "gcc")
    return shutil.which(compiler) is not None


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


class Replayed(Generic[Result]):
    """Calls `work`; after a few plain calls, as one CUDA graph.

    `work` must read and write the same tensors at each call. Every call has its effect exactly once: capturing
    runs nothing.
    """

    PLAIN_CALLS = 3

    def __init__(self, work: Callable[[], Result], beside: "Replayed[Any] | None" = None) -> None:
        """A graph `beside` another shares its memory, so the result of one is spoilt by calling the other."""
        self.work, self.calls, self.graph = work, 0, torch.cuda.CUDAGraph()
        self.stream: torch.cuda.Stream = beside.stream if beside else torch.cuda.Stream()
        self.pool: Any = beside.pool if beside else torch.cuda.graph_pool_handle()

    def __call__(self) -> Result:
        self.calls += 1
        if self.calls <= self.PLAIN_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.work()
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if self.calls == self.PLAIN_CALLS + 1:
            with torch.cuda.graph(self.graph, self.pool, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.work()
        self.graph.replay()
        return self.result
