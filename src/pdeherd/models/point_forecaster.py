"""A backbone that was pretrained on CORAL's or AROMA's tokens: in-context forecasts on any points."""

from collections.abc import Sequence

import torch

from pdeherd.data.shown import Shown
from pdeherd.models.backbone.continuation import Continuation
from pdeherd.models.case_model import CaseModel, Paths, Queries
from pdeherd.tokenizers.points import PointTokenizer


class PointForecaster(CaseModel):
    is_stochastic = True

    def __init__(self, tokenizer: PointTokenizer, continuation: Continuation) -> None:
        self.tokenizer, self.continuation, self.backbone = tokenizer.eval(), continuation, continuation.backbone
        self.frame, self.window, self.most_examples = tokenizer.frame, continuation.window, continuation.most_examples

    def paths(
        self,
        history: Shown,
        context: list[Shown],
        queries: Queries,
        steps: int,
        temperatures: Sequence[float],
        seed: int,
    ) -> Paths:
        tokenizer, known = self.tokenizer, 1 if self.frame.inputs else len(history.values)
        recent = tokenizer.encode(*history.during(slice(-self.window, None)).flat())[:known]
        length = min([known + steps + self.window, *(len(example.values) for example in context)])
        examples = [tokenizer.encode(*example.during(slice(length)).flat()) for example in context]
        shown = torch.stack(examples) if examples else recent.new_zeros(0, self.window, *recent.shape[1:])
        windows = self.continuation.windows(
            tokenizer.tokens, recent[None], shown[None], known, steps, temperatures, [seed]
        )
        return torch.cat([tokenizer.decode(tokens[0], queries) for _, tokens in windows], 1)
