"""A trained head, as users call it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import nn

from pdeherd.data.shown import Shown
from pdeherd.models.case_model import CaseModel, Paths, Queries
from pdeherd.models.checks import as_numbers
from pdeherd.models.forecast import Forecast
from pdeherd.models.heads.attachment import Attachment, example_tokens
from pdeherd.models.heads.head import Condition, Head, Request
from pdeherd.runtime.acceleration import product_dtype
from pdeherd.runtime.choices import Precision
from pdeherd.runtime.errors import PdeherdError


class HeadModel(CaseModel):
    def __init__(self, head: Head, attachment: Attachment | None, precision: Precision = "auto") -> None:
        self.head, self.attachment = head, attachment
        self.network = nn.ModuleDict({"head": head} | ({"attachment": attachment} if attachment else {})).eval()
        self.frame, self.window, self.is_stochastic = head.frame, head.blueprint.window, head.is_stochastic
        self.most_examples, self.needs_examples = (attachment.examples, True) if attachment else (0, False)
        self.device = next(head.parameters()).device
        self.dtype = product_dtype(precision, self.device)

    def embed(self, examples: Any, points: Any = None) -> Float[np.ndarray, " width"]:
        """What the backbone makes of a system's examples. As `embedding=`, it spares reading them again."""
        if not self.attachment:
            raise PdeherdError("This head was trained without backbone=, and reads no examples.")
        return self.context(self.checked_examples(examples, points), None)[0].cpu().numpy()

    @torch.no_grad()
    def context(self, examples: list[Shown], embedding: Any) -> Condition:
        if not self.attachment:
            super().context(examples, embedding)
            return torch.ones(1, 1, device=self.device)
        if bool(examples) == (embedding is not None):
            raise PdeherdError("This model needs to be shown the system. Give either examples or their embedding.")
        if embedding is not None:
            if (given := as_numbers(embedding, "embedding")).shape != (width := self.head.blueprint.condition,):
                raise PdeherdError(f"embedding has shape {list(given.shape)}, but this model's have [{width}].")
            return given[None].to(self.device)
        frames = self.attachment.frames
        if min(len(example.values) for example in examples) < frames:
            raise PdeherdError(f"This model reads the first {frames} frames of each example. Give that many.")
        read = [example_tokens(self.attachment.tokenizer, example.during(slice(frames))) for example in examples]
        tokens = torch.stack([read[index % len(read)][1] for index in range(self.most_examples)])
        return self.attachment(tokens[None], read[0][0], self.dtype)

    def paths(
        self, history: Shown, context: Any, queries: Queries, steps: int, temperatures: Sequence[float], seed: int
    ) -> Paths:
        generator = torch.Generator().manual_seed(int(seed))
        return self.head.paths(Request(history, queries, steps, context, temperatures, generator))


class SeriesModel(HeadModel):
    def impute(self, times: Any, values: Any, queries: Any = None, samples: int = 16, **context: Any) -> Forecast:
        """A series at `queries`, or at its own times. `values` is [time] or [time, channel], with NaN in its gaps.

        Queries after the last observation make it a forecast.
        """
        when, series = self._points(times, "times"), as_numbers(values, "values", gaps=True)
        if series.ndim not in (1, 2) or len(series) != len(when):
            raise PdeherdError(
                f"values has shape {list(series.shape)}, but must have a row for each of {len(when)} times."
            )
        series = series.reshape(len(when), -1)
        is_known, asked = ~series.isnan().any(1), when if queries is None else queries
        return self.forecast(series[is_known].T[None], samples=samples, points=when[is_known], queries=asked, **context)
