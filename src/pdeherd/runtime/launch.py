"""Connecting the processes of one launch, and turning signals into an orderly stop."""

import atexit
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from pdeherd.runtime.acceleration import keep_freed_memory
from pdeherd.runtime.choices import EngineName
from pdeherd.runtime.errors import Interrupted, PdeherdError
from pdeherd.runtime.memory import out_of_memory_as_error
from pdeherd.runtime.world import World

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def launched(engine: EngineName | None = None, whole_weights: bool = False) -> Iterator[World]:
    """Connect the ranks that accelerate, torchrun or srun started, and turn signals into an orderly stop.

    With `whole_weights`, no model in this launch can have its weights partitioned, so zero3 becomes zero2.
    """
    keep_freed_memory()
    _adopt_slurm_ranks()
    size = int(os.environ.get("WORLD_SIZE", 1))
    engine = _choose_engine(engine, size)
    world = World("zero2" if whole_weights and engine == "zero3" else engine, int(os.environ.get("RANK", 0)), size)

    def note_signal(number: int, frame: FrameType | None) -> None:
        if world.signalled and number == signal.SIGINT and world.size == 1:
            raise KeyboardInterrupt
        world.signalled = True

    handled = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note_signal) for number in handled}
    ends_together = False
    try:
        if world.engine != "single":
            _connect(world)
        with out_of_memory_as_error("pdeherd", "Free some memory or use less data, then run the same command."):
            yield world
        ends_together = True
    except Interrupted:
        ends_together = True
        raise
    except Exception as error:
        if world.signalled:  # a signal to the whole process tree also ends the compiler's workers, which fail first
            raise Interrupted(f"Stopped by a signal ({type(error).__name__}).") from error
        is_from_gloo = isinstance(error, RuntimeError) and "gloo" in str(error).lower()
        if world.size > 1 and (is_from_gloo or isinstance(error, torch.distributed.DistError)):
            raise PdeherdError(
                f"Rank {world.rank} lost contact with another rank, which died or hangs. "
                f"Run the same command to go on from the last checkpoint. ({str(error)[:200]})"
            ) from error
        raise
    finally:
        # NCCL's shutdown waits for all ranks, so after a failure of its own a rank must leave without it.
        if world.device.type == "cuda" and not ends_together:
            atexit.unregister(_disconnect)
        for number, handler in previous.items():
            signal.signal(number, handler)


def _adopt_slurm_ranks() -> None:
    if "WORLD_SIZE" in os.environ:
        return
    if "SLURM_STEP_NUM_TASKS" in os.environ and "MASTER_ADDR" in os.environ:
        names = {"RANK": "SLURM_PROCID", "LOCAL_RANK": "SLURM_LOCALID", "WORLD_SIZE": "SLURM_STEP_NUM_TASKS"}
        os.environ.update({ours: os.environ[theirs] for ours, theirs in names.items()})
        return
    for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"):
        if int(os.environ.get(name, 1)) > 1:
            raise PdeherdError(
                f"This launch started {os.environ[name]} copies ({name}) that cannot find each other. "
                "Use `pdeherd submit`, accelerate launch or torchrun."
            )


def _choose_engine(asked: EngineName | None, size: int) -> EngineName:
    launcher: Any = None
    if os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true":
        stage = os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE", "")
        launcher = f"zero{stage}" if stage in ("1", "2", "3") else "zero1"
    elif os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true" and size > 1:
        launcher = "ddp"
    engine: EngineName = asked or launcher or ("single" if size == 1 else "zero1")
    if engine == "single" and size > 1:
        raise PdeherdError(f"engine=single would run {size} unconnected copies. Use engine=ddp or engine=zero1.")
    return engine


def _connect(world: World) -> None:
    if world.device.type == "cuda":
        # With --gpus-per-task=1 every rank sees one GPU. DeepSpeed and accelerate take LOCAL_RANK as its index.
        index = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        world.device, os.environ["LOCAL_RANK"] = torch.device("cuda", index), str(index)
        torch.cuda.set_device(world.device)
    if seconds := os.environ.get("PDEHERD_TIMEOUT"):
        world.timeout = timedelta(seconds=float(seconds))
    # DeepSpeed and accelerate use names that torch is retiring, and torch says so at every step.
    warnings.filterwarnings("ignore", r"`(torch\.distributed\.\w+|broadcast_buffers)` is deprecated", FutureWarning)
    backend = "nccl" if world.device.type == "cuda" else "gloo"
    try:
        if not dist.is_initialized():
            if "WORLD_SIZE" in os.environ:
                dist.init_process_group(backend, timeout=world.timeout)
            else:  # a distributed engine in a plain process: a world of one
                dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
                os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
            atexit.register(_disconnect)  # now, so that it runs after DeepSpeed's own exit handlers
        world.control = dist.new_group(backend="gloo", timeout=world.timeout)
    except RuntimeError as error:
        raise PdeherdError(
            f"Rank {world.rank} could not connect to the other ranks. Check MASTER_ADDR and MASTER_PORT, and set "
            f"GLOO_SOCKET_IFNAME to the network interface that joins the nodes, such as eth0. ({str(error)[:200]})"
        ) from error


def _disconnect() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
