"""Refusing a batch that cannot fit in host memory, where the kernel would kill the process without a word."""

from collections.abc import Iterable

import torch
from torch import Tensor

from pdeherd.config.settings import Settings, TrainSettings
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.memory import host_bytes
from pdeherd.runtime.world import World
from pdeherd.training.task import Task

LEAST_SAMPLE_BYTES = 1024
UNCHECKED_BATCH = 8  # measuring takes three samples' work
LESS_MEMORY = (
    "Lower this stage's train.batch. To keep the result instead, raise its train.accumulation, use more ranks or, "
    "for a backbone, set train.activation_checkpointing=true."
)


def check_batches_are_possible(settings: Settings, world: World) -> None:
    """Before any data exist, so it only catches what no data could make fit."""
    for key, train in (("train", settings.train), ("tokenizer.train", settings.tokenizer.train)):
        _require(train.batch // world.size * LEAST_SAMPLE_BYTES, f"{key}.batch={train.batch}", "Lower it.")


def check_step_fits(task: Task, settings: TrainSettings, world: World, label: str) -> None:
    """By what a second sample adds to a batch of one. A GPU needs no estimate of activations: it fails cleanly."""
    samples = settings.batch // world.size
    if samples <= UNCHECKED_BATCH:
        return
    counts_activations = world.device.type == "cpu" and not getattr(settings, "activation_checkpointing", False)
    one, two = (_measure(task, count, counts_activations) for count in (1, 2))
    needed = samples * (two[0] - one[0]) + samples // settings.accumulation * (two[1] - one[1])
    _require(needed, f"{label}: a batch of {settings.batch}", LESS_MEMORY)


def _measure(task: Task, samples: int, counts_activations: bool) -> tuple[int, int]:
    """The bytes of a batch, and of what its forward pass keeps for the backward pass."""
    batch, saved = task.batch("train", 0, range(samples)), list[Tensor]()

    def note(tensor: Tensor) -> Tensor:
        saved.append(tensor.detach())
        return saved[-1]

    if counts_activations:
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            task.eval()(batch)
        task.train()
    return sum(value.nbytes for value in batch.values() if torch.is_tensor(value)), _distinct_bytes(saved)


def _distinct_bytes(tensors: Iterable[Tensor]) -> int:
    storages = (tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def _require(needed: int, what: str, remedy: str) -> None:
    if needed > host_bytes():
        raise PdeherdError(
            f"{what} needs at least {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{host_bytes() / 1e9:.0f} GB. {remedy}"
        )
