"""Stage one on points: fitting CORAL's fields or AROMA's autoencoder."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from pdeherd.data.clouds import Cloud, Samples, draw_points, stacked
from pdeherd.data.dataset import Dataset
from pdeherd.runtime.acceleration import autocast_to, matmul_dtype
from pdeherd.tokenizers.fitting import Fitting
from pdeherd.training.task import Batch, Metrics, Split, Task

if TYPE_CHECKING:
    from pdeherd.tokenizers.points import PointTokenizer

COLUMNS = ("points", "values", "weights", "asked_points", "asked_values", "asked_weights", "noise", "is_inputs_alone")


class PointTokenizerTask(Task):
    highest_zero_stage = 2

    def __init__(self, tokenizer: "PointTokenizer", fitting: Fitting) -> None:
        super().__init__()
        self.tokenizer, self.settings, self.seed = tokenizer, fitting.settings, fitting.seed
        self.datasets = {split: dataset.cached() for split, dataset in fitting.datasets.items()}
        samples = Samples.of(self.datasets["train"], self.seed)
        tokenizer.start_from(samples)
        self.count = min(self.settings.train.points or samples.most_points, samples.most_points)

    def blocks(self) -> list[nn.Module]:
        return self.tokenizer.blocks()

    def compile_blocks(self) -> None:
        self.tokenizer.compile_blocks()

    def _row(self, dataset: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Two draws of one frame's points, so that a code has to hold between the points it was made from."""
        trajectory, tokens = dataset[int(rng.integers(len(dataset)))], self.tokenizer.tokens
        frame = slice(at := int(rng.integers(len(trajectory.values))), at + 1)
        kept = max(1, round(self.count * (1 - self.settings.dropout)))
        seen, asked = (draw_points(trajectory, frame, count, rng) for count in (kept, self.count))
        noise = rng.standard_normal((tokens.cell_count, tokens.code), np.float32)
        return *seen, *asked, noise, np.array(self.tokenizer.learns_inputs_alone and rng.random() < 0.5)

    def batch(self, split: Split, step: int, rows: range) -> Batch:
        generators = (np.random.default_rng([self.seed, step, row]) for row in rows)
        return stacked([self._row(self.datasets[split], rng) for rng in generators], COLUMNS)

    def forward(self, batch: Batch) -> Metrics:
        scaling, device = self.tokenizer.scaling, batch["points"].device

        def cloud(prefix: str) -> Cloud:
            values = scaling.values(batch[f"{prefix}values"][:, 0])
            values = torch.where(batch["is_inputs_alone"][:, None, None], scaling.blanked(values), values)
            return Cloud(scaling.points(batch[f"{prefix}points"]), values, batch[f"{prefix}weights"])

        with autocast_to(matmul_dtype(self.settings.train.precision, device), device):
            return self.tokenizer.loss(cloud(""), cloud("asked_"), batch["noise"], self.settings)
