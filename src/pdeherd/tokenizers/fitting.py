"""What a tokenizer is fitted to, and the task that trains one on a sample of frames."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import Symmetries
from pdeherd.runtime.acceleration import compiled
from pdeherd.training.task import Batch, Metrics, Split, Task

if TYPE_CHECKING:
    from pdeherd.tokenizers.base import GridTokenizer

Sample = Float[Tensor, "frame channel *space"]
TRAINING_NUMBERS, VALIDATION_NUMBERS = 1 << 25, 1 << 21


def sample_frames(dataset: Dataset, numbers: int, seed: int) -> Sample:
    """Random frames, about `numbers` values in all, from as many trajectories as is cheap to read."""
    rng = np.random.default_rng(seed)
    wanted = max(2, numbers // math.prod(dataset.frame_shape))
    rows = np.sort(rng.permutation(len(dataset))[: min(wanted, 4096)])
    each = math.ceil(wanted / len(rows))
    frames = [dataset[row].values[rng.permutation(dataset.frames[row])[:each]] for row in rows]
    return torch.from_numpy(np.concatenate(frames))


@dataclass(frozen=True)
class Fitting:
    """The data and the settings that a tokenizer is fitted with."""

    datasets: dict[Split, Dataset]
    settings: Any  # the tokenizer's own subclass of TokenizerSettings
    symmetries: Symmetries
    seed: int = 0

    @property
    def frame(self) -> FrameFormat:
        return self.symmetries.frame

    @cached_property
    def training_frames(self) -> Sample:
        return sample_frames(self.datasets["train"], TRAINING_NUMBERS, self.seed)

    @cached_property
    def validation_frames(self) -> Sample:
        return sample_frames(self.datasets["validation"], VALIDATION_NUMBERS, self.seed)


class FrameTask(Task):
    """Minimises a grid tokenizer's own loss, on random frames under a random symmetry."""

    def __init__(self, tokenizer: "GridTokenizer", fitting: Fitting) -> None:
        super().__init__()
        self.tokenizer, self.fitting, self.capturable = tokenizer, fitting, tokenizer.capturable

    def blocks(self) -> list[nn.Module]:
        return self.tokenizer.blocks()

    def compile_blocks(self) -> None:
        device = next(self.parameters()).device
        if device.type == "cuda":  # on a CPU the whole stage is shorter than its compilation
            for block in self.blocks():
                block.forward = compiled(block.forward, device)

    def batch(self, split: Split, step: int, rows: range) -> Batch:
        fitting, rng = self.fitting, np.random.default_rng([self.fitting.seed, step])
        sample = fitting.training_frames if split == "train" else fitting.validation_frames
        frames = sample[rng.integers(len(sample), size=fitting.settings.train.batch)[rows.start : rows.stop]]
        return {"frames": fitting.symmetries.draw(rng)(frames) if fitting.symmetries else frames}

    def forward(self, batch: Batch) -> Metrics:
        return self.tokenizer.loss(batch["frames"], self.fitting.settings)
