"""The forecasting problems that a split poses."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeherd.data.dataset import Dataset
from pdeherd.runtime.errors import PdeherdError

VANISHED = 1e-3  # of the history's size


@dataclass(frozen=True)
class CaseBatch:
    history: Float[Tensor, "case time channel *space"]
    examples: Float[Tensor, "case example time channel *space"]
    truth: Float[Tensor, "case time channel *space"]
    seeds: list[int]

    @property
    def has_truth(self) -> Bool[Tensor, " case"]:
        return self.truth.flatten(1).abs().amax(1) > VANISHED * self.history.flatten(1).abs().amax(1)


@dataclass(frozen=True)
class Cases:
    """Each query is continued from its first `history` frames, beside the next trajectories of its environment."""

    dataset: Dataset
    queries: list[tuple[int, int]]  # the group, and the place in it
    examples: int
    history: int
    window: int
    examples_from_next_environment: bool = False

    @classmethod
    def of(cls, dataset: Dataset, examples: int, history: int, window: int) -> "Cases":
        """Every trajectory whose environment is large enough."""
        window = min(window, int(dataset.frames.min()))
        history = 0 if dataset.inputs or dataset.is_series else history  # their one frame is what is sought
        if history >= window:
            raise PdeherdError(f"evaluation.history={history} leaves nothing to predict of {window} frames.")
        groups = dataset.groups
        queries = [(at, place) for at, rows in enumerate(groups) if len(rows) > examples for place in range(len(rows))]
        if not queries:
            raise PdeherdError(
                f"{examples} examples need an environment of {examples + 1} trajectories, and the largest in "
                f"{dataset.name} has {max(map(len, groups))}. Lower evaluation.examples."
            )
        return cls(dataset, queries, examples, history, window)

    def __len__(self) -> int:
        return len(self.queries)

    def at_most(self, count: int) -> "Cases":
        chosen = np.linspace(0, len(self), min(count, len(self)), endpoint=False).astype(int)
        return replace(self, queries=[self.queries[index] for index in chosen])

    def row(self, group: int, place: int) -> int:
        rows = self.dataset.groups[group % len(self.dataset.groups)]
        return int(rows[place % len(rows)])

    def rows(self, group: int, place: int) -> list[int]:
        """Of a query, and then of its examples."""
        other = group + self.examples_from_next_environment
        return [self.row(group, place), *(self.row(other, place + 1 + k) for k in range(self.examples))]

    def load(self, part: slice) -> CaseBatch:
        rows = [self.rows(*query) for query in self.queries[part]]
        read = {row: self.dataset[row].values[: self.window] for row in {row for case in rows for row in case}}
        values = torch.from_numpy(np.array([[read[row] for row in case] for case in rows]))
        query = values[:, 0]
        return CaseBatch(query[:, : self.history], values[:, 1:], query[:, self.history :], [case[0] for case in rows])
