"""A pretrained backbone whose tokens are the cells of a grid."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.backbone.continuation import Continuation
from pdeherd.models.backbone_model import BackboneModel
from pdeherd.models.bounds import Paths
from pdeherd.models.problem import Problem, Prompt
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.base import GridTokenizer


class GridModel(BackboneModel):
    tokenizer: GridTokenizer

    def __init__(self, tokenizer: GridTokenizer, continuation: Continuation, axes: Sequence[int] = ()) -> None:
        """`axes` are the numbers of space axes that a foundation model has seen."""
        super().__init__(tokenizer, continuation)
        self.temperatures, self.can_generate = self.backbone.temperatures, not self.backbone.whole_frames
        if tokenizer.tokens.channels:
            self.any_axes = tuple(axes) or (len(self.frame.grid),)

    def describe(self, folder: Path) -> dict[str, Any]:
        return super().describe(folder) | {"axes": self.any_axes or (len(self.frame.grid),)}

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if any(len(example.values) < 2 for example in problem.examples):
            raise PdeherdError("Each example needs at least two frames to show how the system moves.")

    def paths(self, prompts: Sequence[Prompt], steps: int, temperatures: Sequence[float]) -> Iterable[Paths]:
        first = prompts[0]
        known, *shape = first.history.values.shape
        tokenizer = self.tokenizer.with_shape(tuple(shape), "history")
        length = min([known + steps + self.window, *(len(example.values) for example in first.examples)])
        history = torch.stack([prompt.history.values[-self.window :] for prompt in prompts])
        examples = [example.values[:length] for prompt in prompts for example in prompt.examples]
        shown = torch.stack(examples) if examples else history.new_zeros(0, self.window, *shape)
        tokens = tokenizer.encode(history), tokenizer.encode(shown.unflatten(0, (len(prompts), len(first.examples))))
        result, seeds = torch.empty(len(prompts), len(temperatures), steps, *shape), [each.seed for each in prompts]
        for frames, drawn in self.continuation.windows(tokenizer.tokens, *tokens, known, steps, temperatures, seeds):
            result[:, :, frames] = tokenizer.decode(drawn)
        return result.flatten(4)

    def unresolved(self, prompt: Prompt) -> Float[Tensor, " channel"]:
        frame = prompt.history.values[-1:]
        tokenizer = self.tokenizer.with_shape(tuple(frame.shape[1:]), "history")
        miss = tokenizer.decode(tokenizer.encode(frame)).cpu() - frame
        return miss[0].flatten(1).double().square().nanmean(1).sqrt().nan_to_num().float()
