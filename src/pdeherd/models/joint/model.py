"""A backbone with a learned operator under it, as users call it."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pdeherd.data.dataset import Trajectory
from pdeherd.models.backbone.llama import Trajectories, Unit
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.bounds import Paths, Runaway, value_range
from pdeherd.models.forecast import Forecast
from pdeherd.models.grid_model import GridModel
from pdeherd.models.inference import Fit
from pdeherd.models.joint.proposer import Proposer, Values
from pdeherd.models.model import Model
from pdeherd.models.operator.network import Codes
from pdeherd.models.operator.surrogate import Surrogate
from pdeherd.models.problem import PARAMETERS, Problem, Prompt
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer
from pdeherd.tokenizers.misses import MissCoder

OPERATOR, BACKBONE = "operator", "backbone"
# The next frame is p + a m + b (u - p), for the proposal p and the backbone's miss m and frame u. These are (a, b).
WEIGHTS = {BACKBONE: (0.0, 1.0), "half corrected": (0.5, 0.0), "corrected": (1.0, 0.0), "mixed": (0.5, 0.5)}
BOUND = 4.0  # ranges of the data from their middle: far enough for a forecast that gets there to carry a warning
LARGEST_MISS = 30.0  # in typical misses; a larger one is read as this
WITHOUT_THE_BACKBONE = (
    "This is the model's operator alone. Its forecasts also use the backbone, which was more accurate on validation "
    'data, so they differ from this. The report scores the operator alone as "operator".'
)


class JointModel(GridModel):
    kind = "joint"
    blends = (OPERATOR, *WEIGHTS)
    tokenizer: ConvolutionalTokenizer

    def __init__(self, tokenizer: ConvolutionalTokenizer, sampler: RolloutSampler, proposer: Proposer) -> None:
        super().__init__(tokenizer, sampler)
        self.proposer, self.coder = proposer, MissCoder(tokenizer, proposer.summary.miss)
        self.known, self.can_infer = proposer.model.known, proposer.model.can_infer

    @classmethod
    def assembled(cls, tokenizer: Any, sampler: RolloutSampler, folder: Path, axes: Sequence[int]) -> Self:
        return cls(tokenizer, sampler, Proposer.load(folder / OPERATOR, sampler.backbone.device))

    def describe(self, folder: Path) -> dict[str, Any]:
        self.proposer.save(folder / OPERATOR)
        return super().describe(folder)

    def parts(self) -> dict[str, Model]:
        return {OPERATOR: self.proposer.model}

    def fit_parameters(self, runs: Sequence[Trajectory]) -> Fit:
        return self.proposer.model.fit_parameters(runs)

    @property
    def blend(self) -> str:
        return self.calibration.blend or OPERATOR

    @property
    def is_stochastic(self) -> bool:  # type: ignore[override]
        return self.blend != OPERATOR

    @property
    def temperatures(self) -> tuple[float, ...]:  # type: ignore[override]
        """Where each sample costs the operator's steps, only one is tried."""
        return {OPERATOR: (), BACKBONE: self.backbone.temperatures}.get(self.blend, (1.0,))

    def module(self) -> Surrogate:
        if self.blend != OPERATOR:
            warnings.warn(WITHOUT_THE_BACKBONE, stacklevel=2)
        return self.proposer.model.module()

    def unresolved(self, prompt: Prompt) -> Float[Tensor, " channel"]:
        return WEIGHTS[self.blend][1] * super().unresolved(prompt)

    def forecast_all(
        self,
        problems: Sequence[Problem],
        steps: int,
        samples: int,
        temperature: float | None = None,
        self_test: bool = True,
    ) -> list[Forecast | Runaway]:
        """Where the backbone adds nothing, the operator also makes the error bars, which cost it no further steps.

        It adds nothing to parameters without an example, since it does not read them.
        """
        self.proposer.model.calibration, results = replace(self.calibration, centred=True), []
        for problem in problems:
            self.check(problem)
        for is_alone, alike in groupby(problems, lambda each: self.blend == OPERATOR or each.information == PARAMETERS):
            forecast_all = self.proposer.model.forecast_all if is_alone else super().forecast_all
            results += forecast_all(list(alike), steps, samples, temperature, self_test)
        return results

    def sample_paths(self, prompts: Sequence[Prompt], steps: int, temperatures: Sequence[float]) -> Iterable[Paths]:
        first, proposer = prompts[0], self.proposer
        known, codes = len(first.history.values), proposer.codes_of([*each.examples, each.history] for each in prompts)
        length = min([known + steps + self.window, *(len(example.values) for example in first.examples)])
        # Two more frames than are read give the first of those its miss.
        recent = self._tokens([[each.history.values[-self.window - 2 :]] for each in prompts], codes)[:, 0]
        examples = recent.new_zeros(len(prompts), 0, self.window, *recent.shape[2:])
        if first.examples:
            examples = self._tokens([[example.values[:length] for example in each.examples] for each in prompts], codes)
        loop = ClosedLoop.starting(self, prompts, self._path_codes(first, codes, temperatures), steps)
        feedback = None if self.blend == BACKBONE else loop.advance
        seeds, frames = [each.seed for each in prompts], loop.frames.unflatten(0, (len(prompts), -1))[:, :, 2:]
        prompt = self.coder.tokens, recent[:, -self.window :], examples, known
        for during, drawn in self.sampler.windows(*prompt, steps, temperatures, seeds, feedback):
            if not feedback:
                frames[:, :, during] = self.coder.frames(drawn)
        return frames.flatten(4)

    def _tokens(self, cases: list[list[Values]], codes: Codes) -> Trajectories:
        trajectories = [values for case in cases for values in case]
        misses = self.proposer.misses(trajectories, codes.repeat_interleave(len(cases[0]), 0))
        return self.encode(torch.stack(trajectories), torch.stack(misses)).unflatten(0, (len(cases), -1))

    def encode(self, frames: Tensor, misses: Tensor) -> Float[Tensor, "*lead cell code"]:
        limit = LARGEST_MISS * self.coder.size
        return self.coder.encode(frames, misses.clamp(-limit, limit))

    def _path_codes(self, prompt: Prompt, codes: Codes, temperatures: Sequence[float]) -> Codes:
        """Where nothing shows the system, each sample takes one of the training data's, so the error bars cover all."""
        each = codes[:, None].repeat(1, len(temperatures), 1)
        if not prompt.examples and len(prompt.history.values) == 1:
            known = codes.new_tensor(self.proposer.summary.codes)
            samples = [at for at, temperature in enumerate(temperatures) if temperature]
            each[:, samples] = known[torch.linspace(0, len(known) - 1, len(samples)).long()]
        return each.flatten(0, 1)


def _overlaid(older: Tensor, newer: Tensor) -> Float[Tensor, "channel *space"]:
    return torch.where(newer.isnan(), older, newer)


@dataclass(frozen=True)
class ClosedLoop:
    """The paths of a forecast at full resolution, which the operator and the backbone extend in turn."""

    model: JointModel
    frames: Float[Tensor, "path time channel *space"]  # on the host, from the last two of the history
    codes: Codes
    low: Float[Tensor, "path channel *ones"]
    high: Float[Tensor, "path channel *ones"]

    @classmethod
    def starting(cls, model: JointModel, prompts: Sequence[Prompt], codes: Codes, steps: int) -> "ClosedLoop":
        recent = torch.stack([prompt.history.values[-2:] for prompt in prompts])
        # A point that only the last frame lacks is forecast too, from its latest value.
        recent[:, -1] = torch.stack([reduce(_overlaid, prompt.history.values) for prompt in prompts])
        recent = recent.repeat_interleave(len(codes) // len(prompts), 0)
        frames = recent.new_full((len(codes), 2 + steps, *recent.shape[2:]), torch.nan)
        frames[:, 2 - recent.shape[1] : 2] = recent
        (low, high), summary = value_range(recent[:, -1].flatten(2)), model.proposer.summary
        low, high = low.minimum(torch.tensor(summary.low)), high.maximum(torch.tensor(summary.high))
        middle, reach, shape = (low + high) / 2, BOUND * (high - low), (*low.shape, *[1] * len(model.frame.grid))
        return cls(model, frames, codes, *((middle + side * reach).view(shape).to(codes.device) for side in (-1, 1)))

    def advance(self, paths: Int[Tensor, " row"], step: int, drawn: Unit) -> Unit:
        """Make the frame of this step from what the backbone drew. Returns the tokens of that frame and of its miss."""
        model, (of_miss, of_frame) = self.model, WEIGHTS[self.model.blend]
        previous, last = self.frames[paths, step : step + 2].to(drawn.device).unbind(1)
        proposal = model.proposer.proposals(previous, last, self.codes[paths], self.frames[paths, 1].to(drawn.device))
        frame = proposal + of_miss * model.coder.misses(drawn)
        if of_frame:
            frame = frame + of_frame * (model.coder.frames(drawn) - proposal)
        frame = frame.clamp(self.low[paths], self.high[paths])
        self.frames[paths, step + 2] = frame.cpu()
        return model.encode(frame, frame - proposal)
