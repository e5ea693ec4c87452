"""Stage two: pretraining the backbone on sequences from the shards."""

from functools import cache

import numpy as np
import torch
from torch import nn

from pdeherd.acceleration import product_dtype
from pdeherd.backbone.layout import Sequences, row_length
from pdeherd.backbone.llama import Backbone, Row
from pdeherd.data.sequences import Pack, SequenceSampler
from pdeherd.data.shards import as_tensor
from pdeherd.settings import PretrainSettings
from pdeherd.training.task import Batch, Metrics, Split, Task


def sequences_of(pack: Pack, window: int) -> Sequences:
    return tuple((window,) * count for count in pack)


class PretrainTask(Task):
    def __init__(self, backbone: Backbone, samplers: dict[Split, SequenceSampler], settings: PretrainSettings) -> None:
        super().__init__()
        self.backbone, self.samplers, self.settings = backbone, samplers, settings
        backbone.recomputes_activations = settings.activation_checkpointing
        self._row = cache(self._lay_out)

    def blocks(self) -> list[nn.Module]:
        return list(self.backbone.layers)

    def compile_blocks(self) -> None:
        self.backbone.compile_layers()

    def _lay_out(self, pack: Pack, rows: int) -> Row:
        sampler, backbone = self.samplers["train"], self.backbone
        # Packs of equally many trajectories differ by a few markers. Padded alike, they share one compilation.
        alike = [other for other in sampler.packs if sum(other) == sum(pack)]
        length = max(row_length(sequences_of(other, sampler.window), backbone.tokens.per_frame) for other in alike)
        dtype = product_dtype(self.settings.precision, backbone.device)
        return backbone.row(sequences_of(pack, sampler.window), length, rows, dtype, self.settings.compile)

    def batch(self, split: Split, step: int, rows: range) -> Batch:
        sampler = self.samplers[split]
        tokens, present = sampler.read(step, rows)
        shape = self.backbone.noise_shape(tokens.shape[1], sampler.window)
        noise = [np.random.default_rng([sampler.seed, 3, step, row]).standard_normal(shape, np.float32) for row in rows]
        return {
            "tokens": as_tensor(tokens),
            "present": torch.from_numpy(present),
            "noise": torch.from_numpy(np.stack(noise)),
            "pack": sampler.pack(step),
        }

    def forward(self, batch: Batch) -> Metrics:
        row = self._row(batch["pack"], len(batch["tokens"]))
        return self.backbone.loss(batch["tokens"], batch["present"], batch["noise"], row)
