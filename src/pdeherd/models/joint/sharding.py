"""Shards whose tokens also hold the operator's misses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Dataset
from pdeherd.data.observation import Observation
from pdeherd.models.joint.proposer import Proposer
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.tokenizers.misses import MissCoder
from pdeherd.tokenizers.shard_writer import ShardWriter

FIT_COST = 100  # about so many frames are stepped to fit a code


def stepped_points(dataset: Dataset) -> int:
    """What the misses of a dataset cost: the grid points that the operator has to step."""
    return (int(dataset.frames.sum()) + FIT_COST * len(dataset.groups)) * math.prod(dataset.grid)


def thinned(dataset: Dataset, points: float, companions: int) -> Dataset:
    """As much of it as costs about so many points. Environments are cut to `companions` before any is left out."""
    if (share := points / stepped_points(dataset)) >= 1:
        return dataset

    def spaced(items: int, count: float) -> np.ndarray:
        return np.linspace(0, items, min(items, math.ceil(count)), endpoint=False).astype(int)

    groups = [rows[spaced(len(rows), max(companions, share * len(rows)))] for rows in dataset.groups]
    share = points / stepped_points(dataset.select(np.concatenate(groups)))
    return dataset.select(np.concatenate([groups[at] for at in spaced(len(groups), max(2, share * len(groups)))]))


@dataclass
class MissShardWriter(ShardWriter):
    proposer: Proposer
    coder: MissCoder

    @property
    def tokens(self) -> FrameTokens:
        return self.coder.tokens

    def _tokenized(self, rows: list[int]) -> Iterator[Float[np.ndarray, "view time cell code"]]:
        """An environment's code is fitted to one window of one trajectory, as it is to an example in a forecast."""
        environments, firsts = np.unique(self.dataset.environment[rows], return_index=True)
        window = slice(self.proposer.model.window)
        codes = self.proposer.codes_of([Observation.of(self.dataset[rows[first]], window)] for first in firsts)
        self._codes = dict(zip(environments.tolist(), codes, strict=True))
        return super()._tokenized(rows)

    def _encode(self, rows: list[int]) -> Float[Tensor, "view time cell code"]:
        """A miss turns as its field does, but has no offset. So the views need no further steps of the operator."""
        environments, frames = self.dataset.environment[rows].tolist(), [self._views(row) for row in rows]
        codes = torch.stack([self._codes[environment] for environment in environments])
        misses = [each.cpu() for each in self.proposer.misses([views[0] for views in frames], codes)]
        viewed = [
            torch.stack([miss, *(view._replace(bias=0 * view.bias)(miss) for view in self._transforms(environment))])
            for miss, environment in zip(misses, environments, strict=True)
        ]
        return self.coder.encode(torch.cat(frames, 1), torch.cat(viewed, 1))
