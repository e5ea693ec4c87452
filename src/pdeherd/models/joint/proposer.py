"""The operator under a backbone: it proposes each next frame. No other part of a joint model calls the operator."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Dataset
from pdeherd.data.observation import Observation
from pdeherd.models.bounds import value_range
from pdeherd.models.head_model import HeadModel
from pdeherd.models.operator.model import OperatorModel
from pdeherd.models.operator.network import Codes
from pdeherd.nn.scaling import channel_statistics
from pdeherd.runtime.files import write_versioned
from pdeherd.runtime.model_folder import DESCRIPTION, WEIGHTS, describe
from pdeherd.runtime.tensor_files import write_tensors

Frames = Float[Tensor, "row channel *space"]
Values = Float[Tensor, "time channel *space"]
SAMPLED_NUMBERS, FEWEST_SAMPLED, MOST_SAMPLED = 1 << 18, 8, 32
SMALLEST_MISS = 1e-6  # of a field's deviation; anything less is rounding


@dataclass(frozen=True)
class TrainingSummary:
    """Of the operator on its training data, in the model's units."""

    miss: list[float]  # the size of a typical one in each channel
    low: list[float]
    high: list[float]
    codes: list[list[float]]  # of some systems


class Proposer:
    summary: TrainingSummary

    def __init__(self, model: HeadModel, description: dict[str, Any]) -> None:
        """`description` is that of the operator as a model of its own."""
        self.model, self.description = cast(OperatorModel, model), description
        self.head, self.codes_of = self.model.head, self.model.codes_of

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Proposer":
        description = describe(folder)
        proposer = cls(HeadModel.load(folder, description, device, "fp32", False), description)
        proposer.summary = TrainingSummary(**description["summary"])
        return proposer

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        write_tensors(folder / WEIGHTS, self.model.network.state_dict())
        write_versioned(folder / DESCRIPTION, "model", self.description | {"summary": asdict(self.summary)})

    def summarise(self, train: Dataset) -> None:
        """All channels share one size of miss, relative to their deviations, so that a miss weighs as it matters."""
        window = self.model.window
        count = SAMPLED_NUMBERS // (window * math.prod(train.frame_shape))
        rows = train.spaced_rows(min(max(count, FEWEST_SAMPLED), MOST_SAMPLED))
        # The windows lie ever later in their trajectories, since fields may grow or decay.
        firsts = ((train.frames[rows] - window) * np.linspace(0, 1, len(rows))).astype(int)
        sample = [Observation.of(train[row], slice(at, at + window)) for row, at in zip(rows, firsts, strict=True)]
        codes, frames = self.codes_of([each] for each in sample), torch.cat([each.values for each in sample])
        misses = torch.cat([each[1:] for each in self.misses([each.values for each in sample], codes)]).cpu()
        scale = channel_statistics(frames)[1]
        relative = (misses.flatten(2) / scale[:, None]).square().nanmean().sqrt().nan_to_num()
        low, high = (end.nan_to_num(0, 0, 0) for end in value_range(frames.transpose(0, 1).flatten(1)))
        parts = scale * relative.clamp(min=SMALLEST_MISS), low, high, codes
        self.summary = TrainingSummary(*(part.tolist() for part in parts))

    @torch.no_grad()
    def proposals(self, previous: Frames, frames: Frames, codes: Codes, *origin: Frames) -> Frames:
        """As the head's `next_frames`, for any number of rows."""
        pieces = (part.split(self.model.frames_per_call) for part in (previous, frames, codes, *origin))
        return torch.cat([self.head.next_frames(*piece) for piece in zip(*pieces, strict=True)])

    def misses(self, trajectories: Sequence[Values], codes: Codes) -> list[Values]:
        """Each frame less its proposal from the two before. The first frame of a trajectory has a miss of zero."""
        padded = [torch.cat([torch.full_like(each[:1], torch.nan), each]).to(codes.device) for each in trajectories]
        previous, frames, truth = (torch.cat([each[at : len(each) - 2 + at] for each in padded]) for at in range(3))
        steps = [len(each) - 1 for each in trajectories]
        each_step = codes.repeat_interleave(torch.tensor(steps, device=codes.device), 0, output_size=len(truth))
        misses = truth - self.proposals(previous, frames, each_step) if len(truth) else truth
        return [torch.cat([truth.new_zeros(1, *truth.shape[1:]), each]) for each in misses.split(steps)]
