"""One optimisation step in one process or under DDP, through accelerate."""

import os
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor

from pdeherd.config.settings import TrainSettings
from pdeherd.runtime.acceleration import CudaGraph
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.world import World
from pdeherd.training.optimizer import Optimizer
from pdeherd.training.task import Batch, Metrics, Split, Task


class Engine:
    """Weights are fp32 under every engine, and each task chooses the precision of its own products."""

    def __init__(self, task: Task, settings: TrainSettings, world: World) -> None:
        self.task, self.settings, self.world = task.to(world.device), settings, world
        self.optimizer = Optimizer(task, settings, world.device)
        self.micro_batch = settings.batch // (world.size * settings.accumulation)
        if settings.compile and world.engine != "zero3":  # ZeRO-3 swaps weights under the compiler's feet
            task.compile_blocks()
        self.module: Any = self._prepare()
        if self.accelerator.num_processes != world.size:
            raise PdeherdError(f"accelerate sees {self.accelerator.num_processes} of {world.size} ranks.")
        is_alone_on_gpu = world.engine == "single" and world.device.type == "cuda"
        self._captures = settings.compile and task.capturable and is_alone_on_gpu
        self._graphs: dict[tuple[Any, ...], tuple[list[Batch], CudaGraph[Metrics]]] = {}

    def _accelerate(self, cpu: bool, **options: Any) -> Accelerator:
        # The launcher's choices were read into `world.engine`; left in place, they would override it.
        os.environ["ACCELERATE_USE_CPU"] = str(cpu).lower()
        os.environ["ACCELERATE_USE_DEEPSPEED"] = str(self.world.engine.startswith("zero")).lower()
        if self.world.engine == "single":
            os.environ.pop("LOCAL_RANK", None)  # or accelerate makes DDP of one rank
        self.accelerator = Accelerator(cpu=cpu, mixed_precision="no", dynamo_backend="no", **options)
        return self.accelerator

    def _prepare(self) -> Any:
        ddp = DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)
        return self._accelerate(self.world.device.type == "cpu", kwargs_handlers=[ddp]).prepare(self.task)

    def _micro_batches(self, split: Split, step: int) -> list[Batch]:
        # Ranks take neighbouring rows, so a micro-step covers the same rows on any number of them.
        firsts = range(self.world.rank * self.micro_batch, self.settings.batch, self.world.size * self.micro_batch)
        return [self.task.batch(split, step, range(first, first + self.micro_batch)) for first in firsts]

    def _on_device(self, batch: Batch) -> Batch:
        if self.world.device.type == "cpu":
            return batch
        return {
            name: value.pin_memory().to(self.world.device, non_blocking=True) if torch.is_tensor(value) else value
            for name, value in batch.items()
        }

    def step(self, step: int, rate: float) -> Metrics:
        self.optimizer.schedule(step, rate)
        batches = [self._on_device(batch) for batch in self._micro_batches("train", step)]
        if not self._captures:
            return self._update(batches)
        shapes = tuple(value.shape if torch.is_tensor(value) else value for value in batches[0].values())
        if shapes not in self._graphs:
            other = next((graph for _, graph in self._graphs.values()), None)
            self._graphs[shapes] = batches, CudaGraph(beside=other)
        inputs, graph = self._graphs[shapes]
        for kept, fresh in zip(inputs, batches, strict=True):
            for name, value in kept.items():
                if torch.is_tensor(value):
                    value.copy_(fresh[name])
        return {name: value.clone() for name, value in graph(lambda: self._update(inputs)).items()}

    def _update(self, batches: list[Batch]) -> Metrics:
        self.optimizer.zero_grad()
        results = []
        for batch in batches:
            with nullcontext() if batch is batches[-1] else self.accelerator.no_sync(self.module):
                results.append(self.module(batch))
                self.accelerator.backward(results[-1]["loss"] / len(batches))
        torch.nn.utils.clip_grad_norm_(self.task.parameters(), self.settings.clip, foreach=True)
        self.optimizer.step()
        return average(results)

    @torch.no_grad()
    def evaluate(self, split: Split, steps: int) -> Metrics:
        """The metrics on the split's first batches, without an update."""
        self.module.eval()
        batches = (batch for step in range(steps) for batch in self._micro_batches(split, step))
        metrics = average([self.module(self._on_device(batch)) for batch in batches])
        self.module.train()
        return metrics

    def weights(self) -> dict[str, Tensor]:
        """A whole copy of the task's state, on the CPU. All ranks must ask together."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.task.state_dict().items()}

    def close(self) -> None:
        if self._graphs:
            self._graphs.clear()
            self.optimizer.zero_grad()  # the gradients lie in the graphs' memory, and would keep it
        if self.world.device.type == "cuda" or self.world.engine != "single":  # it takes a full garbage collection
            self.accelerator.free_memory()
        AcceleratorState._reset_state(reset_partial_state=True)  # a singleton, and the next stage has its own settings


def average(results: list[Metrics]) -> Metrics:
    return {name: torch.stack([result[name].detach() for result in results]).mean() for name in results[0]}
