"""Stage two: pretraining the backbone on sequences from the shards of one dataset or several."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import nn

from pdeherd.config.settings import PretrainSettings
from pdeherd.data.interleaving import Interleaving
from pdeherd.data.symmetry import Symmetries, View
from pdeherd.models.backbone.layout import Sequences, row_length
from pdeherd.models.backbone.llama import Backbone, PackedRow, Trajectories
from pdeherd.runtime.acceleration import matmul_dtype
from pdeherd.tokenizers.base import FrameTokens, Tokenizer
from pdeherd.tokenizers.modal import from_standard, standard_grid, to_standard
from pdeherd.tokenizers.sequences import Pack, SequenceSampler
from pdeherd.tokenizers.shards import as_tensor
from pdeherd.training.task import Batch, Metrics, Split, Task

# A sequence is scaled by all of its frames, and a forecast only by its prompt. This hides what the scale foretells.
SCALE_JITTER = 0.2


def sequences_of(pack: Pack, window: int) -> Sequences:
    return tuple((window,) * count for count in pack)


@dataclass(frozen=True)
class Source:
    """One dataset, as pretraining sees it."""

    samplers: dict[Split, SequenceSampler]
    tokenizer: Tokenizer
    symmetries: Symmetries
    weight: float = 1.0


class PretrainTask(Task):
    def __init__(self, backbone: Backbone, sources: list[Source], settings: PretrainSettings) -> None:
        super().__init__()
        self.backbone, self.sources, self.settings = backbone, sources, settings
        self.turns = Interleaving([source.weight for source in sources])
        backbone.recomputes_activations = settings.activation_checkpointing
        self._row = cache(self._lay_out)

    def blocks(self) -> list[nn.Module]:
        return list(self.backbone.layers)

    def compile_blocks(self) -> None:
        self.backbone.compile_layers()

    def _lay_out(self, source: int, pack: Pack, rows: int) -> PackedRow:
        sampler, kind = self.sources[source].samplers["train"], self.sources[source].tokenizer.tokens
        # Packs of equally many trajectories differ by a few markers. Padded alike, they share one compilation.
        alike = [other for other in sampler.packs if sum(other) == sum(pack)]
        length = max(row_length(sequences_of(other, sampler.window), kind.per_frame) for other in alike)
        dtype = matmul_dtype(self.settings.precision, self.backbone.device)
        return self.backbone.packed_row(
            sequences_of(pack, sampler.window), length, rows, dtype, self.settings.compile, kind
        )

    def batch(self, split: Split, step: int, rows: range) -> Batch:
        source, turn = self.turns.at(step)
        sampler, kind = self.sources[source].samplers[split], self.sources[source].tokenizer.tokens
        (stored, is_there), pack = sampler.read(turn, rows), sampler.pack(turn)
        shape = self.backbone.noise_shape(stored.shape[1], sampler.window, kind)
        noise = [np.random.default_rng([sampler.seed, 3, step, row]).standard_normal(shape, np.float32) for row in rows]
        batch: Batch = {"tokens": as_tensor(stored), "present": torch.from_numpy(is_there)}
        batch |= {"noise": torch.from_numpy(np.stack(noise)), "source": source, "pack": pack}
        if kind.channels:
            # Modal tokens are linear, so views need not be stored. They are drawn here and applied on the device.
            rng = np.random.default_rng([sampler.seed, 4, step])
            jitter = np.exp(SCALE_JITTER * rng.standard_normal((sampler.batch, len(pack))))[rows.start : rows.stop]
            view = self.sources[source].symmetries.draw(rng, standard_grid(kind))
            batch |= {name: part.repeat(len(rows), *[1] * part.ndim) for name, part in view._asdict().items()}
            batch["jitter"] = torch.from_numpy(jitter).float()
        return batch

    def forward(self, batch: Batch) -> Metrics:
        row = self._row(batch["source"], batch["pack"], len(batch["tokens"]))
        tokens = self._viewed_and_scaled(batch, row.kind) if row.kind.channels else batch["tokens"]
        return self.backbone.loss(tokens, batch["present"], batch["noise"], row)

    def _viewed_and_scaled(self, batch: Batch, kind: FrameTokens) -> Trajectories:
        """Each sequence by its own statistics, with its first trajectory standing in for any that are absent."""
        view, pack, scaled = View(*(batch[name][0] for name in View._fields)), batch["pack"], []
        tokens = from_standard(view(to_standard(batch["tokens"], kind)), kind)
        parts = tokens.split(pack, 1), batch["present"].split(pack, 1), batch["jitter"].unbind(1)
        for stored, is_there, jitter in zip(*parts, strict=True):
            sequence = torch.where(is_there[..., None, None, None], stored, stored[:, :1])
            scale = self.backbone.scale_of(sequence.flatten(1, 2), kind)
            scaled.append(scale.apply(sequence) * jitter.view(-1, 1, 1, 1, 1))
        return torch.cat(scaled, 1)
