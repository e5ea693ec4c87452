"""Stage one on points: fitting CORAL's fields or AROMA's autoencoder."""

import numpy as np
import torch
from torch import nn

from pdeherd.config.settings import TokenizerSettings
from pdeherd.data.clouds import Cloud, Samples, draw_points, stacked
from pdeherd.data.dataset import Dataset
from pdeherd.data.points import points_of
from pdeherd.nn.losses import relative_l2
from pdeherd.runtime.acceleration import product_dtype, products_in
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics, Split, Task

COLUMNS = ("points", "values", "weights", "asked_points", "asked_values", "asked_weights", "noise", "is_posed")
NORMALISING_TRAJECTORIES, REPORTED_TRAJECTORIES, FRAMES_OF_EACH = 256, 32, 4


class PointTokenizerTask(Task):
    highest_zero_stage = 2

    def __init__(
        self, tokenizer: PointTokenizer, datasets: dict[Split, Dataset], settings: TokenizerSettings, seed: int
    ) -> None:
        super().__init__()
        self.tokenizer, self.settings, self.seed = tokenizer, settings, seed
        self.datasets = {split: dataset.cached() for split, dataset in datasets.items()}
        samples = Samples.of(self.datasets["train"], seed)
        tokenizer.start_from(samples)
        self.count = min(settings.train.points or samples.most_points, samples.most_points)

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
        return *seen, *asked, noise, np.array(self.tokenizer.learns_posed_cases and rng.random() < 0.5)

    def batch(self, split: Split, step: int, rows: range) -> Batch:
        generators = (np.random.default_rng([self.seed, step, row]) for row in rows)
        return stacked([self._row(self.datasets[split], rng) for rng in generators], COLUMNS)

    def forward(self, batch: Batch) -> Metrics:
        scaling, device = self.tokenizer.scaling, batch["points"].device

        def cloud(prefix: str) -> Cloud:
            values = scaling.values(batch[f"{prefix}values"][:, 0])
            values = torch.where(batch["is_posed"][:, None, None], scaling.blanked(values), values)
            return Cloud(scaling.points(batch[f"{prefix}points"]), values, batch[f"{prefix}weights"])

        with products_in(product_dtype(self.settings.train.precision, device), device):
            return self.tokenizer.loss(cloud(""), cloud("asked_"), batch["noise"], self.settings)

    def _some_frames(self, split: Split, count: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
        dataset, rng = self.datasets[split], np.random.default_rng(self.seed)
        chosen = [dataset[row] for row in rng.permutation(len(dataset))[:count]]
        frames = [each.values[rng.permutation(len(each.values))[:FRAMES_OF_EACH]] for each in chosen]
        return [
            (torch.tensor(values), torch.tensor(points_of(each))) for values, each in zip(frames, chosen, strict=True)
        ]

    @torch.no_grad()
    def finished(self) -> PointTokenizer:
        tokenizer, errors = self.tokenizer.eval(), []
        clouds = (Cloud.of(*pair) for pair in self._some_frames("train", NORMALISING_TRAJECTORIES))
        tokenizer.normalise_codes(torch.cat([tokenizer.analyse(tokenizer.scaling.cloud(cloud)) for cloud in clouds]))
        for values, points in self._some_frames("validation", REPORTED_TRAJECTORIES):
            restored = tokenizer.decode(tokenizer.encode(values, points)[-len(values) :], points).cpu()
            sought = values[:, tokenizer.frame.inputs :]
            errors.append(relative_l2(restored, sought)[sought.flatten(1).any(1)])
        tokenizer.report = {"relative_l2": torch.cat(errors).mean().nan_to_num().item()}
        return tokenizer
