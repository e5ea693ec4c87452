"""DeepSpeed's ZeRO stages 1 to 3, around the project's own optimizer."""

import logging
from typing import Any

import deepspeed
import torch.distributed as dist
from accelerate import DeepSpeedPlugin, InitProcessGroupKwargs
from torch import Tensor

from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.training.engine import Engine, average
from pdeherd.training.optimizer import Group, Partition
from pdeherd.training.task import Batch, Metrics

BUCKET = 1 << 24  # numbers; DeepSpeed's default reserves 2 GB even for a small model


class ZeroEngine(Engine):
    @property
    def stage(self) -> int:
        return min(int(self.world.engine[-1]), self.task.highest_zero_stage)

    def _prepare(self) -> Any:
        deepspeed.utils.logger.setLevel(logging.ERROR)
        on_cpu = self.world.device.type == "cpu"
        if on_cpu:  # this operation takes half a minute to build, and gloo does its job
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        if deepspeed.utils.groups._WORLD_GROUP is None:  # the one that DeepSpeed would make ignores our timeout
            deepspeed.utils.groups._WORLD_GROUP = dist.new_group(timeout=self.world.timeout)
        if self.world.engine != f"zero{self.stage}":
            say(f"This stage keeps its weights whole, so it runs as zero{self.stage}.")
        if self.stage == 3:
            self._gather_by_block()
        bucket = min(BUCKET, 2 * sum(sum(group.sizes) for group in self.optimizer.groups))
        config = {
            "train_batch_size": self.settings.batch,
            "train_micro_batch_size_per_gpu": self.micro_batch,
            "gradient_accumulation_steps": self.settings.accumulation,
            "gradient_clipping": self.settings.clip,
            "zero_allow_untested_optimizer": True,
            "timers": {"throughput": {"enabled": False}},  # it waits for the device twice a step
            "zero_optimization": {
                "stage": self.stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
                "parameter_alignment": True,  # compiled kernels assume that weights start on 16 bytes
                "sub_group_size": 1 << 62,  # one flat part per group
            },
        }
        accelerator = self._accelerate(
            cpu=False,  # asking for the CPU would turn DeepSpeed into DDP
            deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False),
            kwargs_handlers=[InitProcessGroupKwargs(backend="gloo")] if on_cpu else [],
        )
        module, _ = accelerator.prepare(self.task, self.optimizer)
        if not isinstance(module, deepspeed.DeepSpeedEngine) or module.zero_optimization_stage() != self.stage:
            raise PdeherdError(f"engine={self.world.engine} was asked for, but accelerate made a {type(module)}.")
        for index, group in enumerate(self.optimizer.groups):
            group.partition = self._partition(module.optimizer, index, group)
        return module

    def _gather_by_block(self) -> None:
        blocks = self.task.blocks()
        for block in blocks:
            deepspeed.utils.set_z3_leaf_module(block, True)
        inside_blocks = {id(weight) for block in blocks for weight in block.parameters()}
        for weight in self.task.parameters():
            if id(weight) not in inside_blocks:  # few and small, and not always reached through a module's call
                deepspeed.zero.register_external_parameter(self.task, weight)

    def _own_weights(self, zero: Any, index: int) -> Tensor:
        return (zero.fp32_partitioned_groups_flat if self.stage == 3 else zero.single_partition_of_fp32_groups)[index]

    def _partition(self, zero: Any, index: int, group: Group) -> Partition:
        pieces = []
        weight: Any
        for weight, start, size in zip(group.weights.values(), group.starts, group.sizes, strict=True):
            if self.stage == 3:
                _, own, share = zero.grad_position[zero.get_param_id(weight)]
                skipped = min(size, self.world.rank * share)
                pieces.append((start + skipped, own, min(share, size - skipped)))
            elif mapping := weight._hp_mapping:
                within, own = mapping.lp_fragment_address, mapping.hp_fragment_address
                pieces.append((start + within.start, own.start, own.numel))
        return Partition(self._own_weights(zero, index).numel(), pieces)

    def _update(self, batches: list[Batch]) -> Metrics:
        results = []
        for batch in batches:
            results.append(self.module(batch))
            self.module.backward(results[-1]["loss"])
            self.module.step()  # clips and updates after the last of them
        return average(results)

    def weights(self) -> dict[str, Tensor]:
        frozen = [weight for weight in self.task.parameters() if not weight.requires_grad]
        with deepspeed.zero.GatheredParameters(frozen, enabled=self.stage == 3):
            weights = super().weights()
        if self.stage == 3:
            for index, group in enumerate(self.optimizer.groups):
                weights |= group.by_name(self._own_weights(self.module.optimizer, index).detach())
        return weights
