"""A pretrained backbone whose tokens are the cells of a grid."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.backbone_model import BackboneModel
from pdeherd.models.bounds import Paths
from pdeherd.models.problem import Problem, Prompt
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.base import GridTokenizer


class GridModel(BackboneModel):
    kind = "grid"
    tokenizer: GridTokenizer

    def __init__(self, tokenizer: GridTokenizer, sampler: RolloutSampler, axes: Sequence[int] = ()) -> None:
        """`axes` are the numbers of space axes that a foundation model has seen."""
        super().__init__(tokenizer, sampler)
        self.can_generate = not self.backbone.whole_frames
        if tokenizer.tokens.channels:
            self.any_axes = tuple(axes) or (len(self.frame.grid),)

    @property
    def temperatures(self) -> tuple[float, ...]:  # type: ignore[override]
        return self.backbone.temperatures

    @classmethod
    def assembled(cls, tokenizer: Any, sampler: RolloutSampler, folder: Path, axes: Sequence[int]) -> Self:
        return cls(tokenizer, sampler, axes)

    def describe(self, folder: Path) -> dict[str, Any]:
        return super().describe(folder) | {"axes": self.any_axes or (len(self.frame.grid),)}

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if any(len(example.values) < 2 for example in problem.examples):
            raise PdeherdError("Each example needs at least two frames to show how the system moves.")
        if self.takes_any_grid:
            _refuse_parameters(problem)

    def sample_paths(self, prompts: Sequence[Prompt], steps: int, temperatures: Sequence[float]) -> Iterable[Paths]:
        first = prompts[0]
        known, *shape = first.history.values.shape
        tokenizer = self.tokenizer.with_shape(tuple(shape), "history")
        length = min([known + steps + self.window, *(len(example.values) for example in first.examples)])
        history = torch.stack([prompt.history.values[-self.window :] for prompt in prompts])
        examples = [example.values[:length] for prompt in prompts for example in prompt.examples]
        shown = torch.stack(examples) if examples else history.new_zeros(0, self.window, *shape)
        tokens = tokenizer.encode(history), tokenizer.encode(shown.unflatten(0, (len(prompts), len(first.examples))))
        result, seeds = torch.empty(len(prompts), len(temperatures), steps, *shape), [each.seed for each in prompts]
        for frames, drawn in self.sampler.windows(tokenizer.tokens, *tokens, known, steps, temperatures, seeds):
            result[:, :, frames] = tokenizer.decode(drawn)
        return result.flatten(4)

    def unresolved(self, prompt: Prompt) -> Float[Tensor, " channel"]:
        frame = prompt.history.values[-1:]
        tokenizer = self.tokenizer.with_shape(tuple(frame.shape[1:]), "history")
        miss = tokenizer.decode(tokenizer.encode(frame)).cpu() - frame
        return miss[0].flatten(1).double().square().nanmean(1).sqrt().nan_to_num().float()


def _refuse_parameters(problem: Problem) -> None:
    """Each channel is scaled by itself, so a number that fills one is lost, unless the examples share it."""
    shown = [problem.history, *problem.examples]
    low, high = (
        np.array([pick(each.values.swapaxes(0, 1).reshape(each.values.shape[1], -1), 1) for each in shown])
        for pick in (np.fmin.reduce, np.fmax.reduce)
    )
    is_constant = (low == high).all(0)
    is_unread = (low != low[0]).any(0) if problem.examples else (low[0] != 0) & (len(problem.history.values) > 1)
    if not is_constant.all() and (lost := np.flatnonzero(is_constant & is_unread)).size:
        raise PdeherdError(
            f"Channel {lost[0]} holds one number throughout, which a foundation model cannot read as a parameter. "
            "Leave it out, and give examples of the same system."
        )
