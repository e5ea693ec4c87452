"""CORAL's processor for dynamics: a neural ODE on the codes, trained with scheduled sampling."""

from typing import ClassVar

import numpy as np
import torch
from torch import nn

from pdeherd.config.parts import ProcessorSettings
from pdeherd.models.heads.code_mlp import ConditionedMLP, Features
from pdeherd.models.heads.head import BatchRow, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.nn.losses import root_mean_square
from pdeherd.runtime.acceleration import compile_for_training
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics

RESTART_DECAY = 5.0  # the chance of restarting from the truth is 0.99 exp(-RESTART_DECAY * the share of the run)


class NeuralODE(Head):
    Settings = ProcessorSettings
    settings: ProcessorSettings
    takes_steady: ClassVar[bool] = False

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        size = self.tokenizer.tokens.cell_count * self.tokenizer.tokens.code
        self.slope = ConditionedMLP(size, size, self.settings.width, self.settings.depth, config.condition)

    def blocks(self) -> list[nn.Module]:
        return self.slope.blocks()

    def compile_blocks(self) -> None:
        compile_for_training(self, "_step")

    def _step(self, code: Features, modulation: Features) -> Features:
        """Classical Runge-Kutta over one frame."""
        first = self.slope(code, modulation)
        second = self.slope(code + first / 2, modulation)
        third = self.slope(code + second / 2, modulation)
        return code + (first + 2 * (second + third) + self.slope(code + third, modulation)) / 6

    def row(self, episode: Episode) -> BatchRow:
        tokens = episode.split.tokens(episode.row)[episode.frames]
        restarts = episode.rng.random(len(tokens)) < 0.99 * np.exp(-RESTART_DECAY * episode.done)
        return {"tokens": tokens, "restarts": restarts}

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        truth, modulation = batch["tokens"].flatten(2), self.slope.modulation(condition)
        codes = [truth[:, 0].clone().requires_grad_(self.training)]  # all steps then share one compilation
        for time in range(truth.shape[1] - 1):
            start = torch.where(batch["restarts"][:, time, None], truth[:, time], codes[-1])
            codes.append(self._step(start, modulation))
        return {"loss": root_mean_square(torch.stack(codes[1:], 1) - truth[:, 1:], 2).mean()}

    def paths(self, request: Request) -> Paths:
        start = self.tokenize(request.history.during(slice(-1, None)))
        modulation = self.slope.modulation(request.condition)
        codes = [start.flatten(1)]
        for _ in range(request.steps):
            codes.append(self._step(codes[-1], modulation))
        return self.tokenizer.decode(torch.stack(codes[1:], 1).unflatten(2, start.shape[1:]), request.queries)
