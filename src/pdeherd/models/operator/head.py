"""The operator as a head: how it is trained, and how it forecasts."""

import math
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.parts import OperatorSettings
from pdeherd.data.clouds import Samples
from pdeherd.data.observation import Observation
from pdeherd.models.heads.head import BatchRow, CachedSplit, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.models.operator.fitting import fitted_codes
from pdeherd.models.operator.grid import Fields, SpectralGrid
from pdeherd.models.operator.network import Codes, Operator
from pdeherd.models.operator.statistics import Statistics, sampled_pairs
from pdeherd.nn.losses import root_mean_square
from pdeherd.nn.scaling import Scaling
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics

Transitions = Float[Tensor, "row transition 3 channel *space"]  # the previous frame, a frame and the next
ROW_POINTS, MOST_EPISODES = 4096, 16  # a row of small frames holds several episodes
SINGLE_STEPS = 0.4  # the share of the run that comes before rollouts
FITTED_POINTS, FEWEST_TRANSITIONS, MOST_TRANSITIONS = 1 << 14, 4, 32  # what a forecast fits its code to
FORECAST_ITERATIONS = 4
RUN_AWAY = 2.0  # deviations of the fields
LITTLE_INERTIA = 0.15


def _piece(values: Float[Tensor, "time *frame"], first: int, steps: int) -> Float[Tensor, "piece *frame"]:
    """Frame `first` and the `steps` after it, behind the frame before, which is NaN if there is none."""
    previous = values[first - 1 : first] if first else torch.full_like(values[:1], torch.nan)
    return torch.cat([previous, values[first : first + steps + 1]])


def _miss(guess: Fields, truth: Fields, start: Fields) -> Fields:
    """Zero wherever the truth or the start is masked."""
    return torch.where((truth + start).isnan(), 0, guess - truth)


def _gradient_only(penalty: Float[Tensor, ""]) -> Float[Tensor, ""]:
    """Zero, so that the loss that is shown remains the error."""
    return penalty - penalty.detach()


class OperatorHead(Head):
    model_class: ClassVar[str] = "pdeherd.models.operator.model:OperatorModel"
    takes_steady: ClassVar[bool] = False
    most_examples: ClassVar[int] = 8
    settings: OperatorSettings

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        self.grid, self.scaling, size = SpectralGrid(self.frame), Scaling(self.frame), self.settings.code_size
        self.operator = Operator(self.grid, self.settings)
        self.points = math.prod(self.grid.shape)
        self.episodes_per_row = int(np.clip(ROW_POINTS // self.points, 1, MOST_EPISODES))
        self.is_attached = config.condition > 1
        if self.is_attached:
            self.of_embedding = nn.Linear(config.condition, size, bias=False)
        else:
            self.mean_code, self.code_covariance = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.eye(size))

    def blocks(self) -> list[nn.Module]:
        operator = self.operator
        return [operator.hidden, nn.ParameterList([operator.before, operator.after, operator.output.shared])]

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        self.scaling.fit_values(samples)
        self.operator.start_from(Statistics.of(self._normalised(sampled_pairs(split.dataset)), self.grid))

    def _normalised(self, frames: Fields) -> Fields:
        channel = self.grid.axes[0] - 1
        return self.scaling.values(self.grid.cropped(frames).movedim(channel, -1)).movedim(-1, channel).contiguous()

    def _fitted(self, transitions: Transitions, iterations: int) -> Codes:
        def misses(codes: Float[Tensor, "row trial code"]) -> Float[Tensor, "row trial number"]:
            lead = *codes.shape[:2], transitions.shape[1]
            each = transitions[:, None].expand(*lead, *transitions.shape[2:]).flatten(0, 2)
            previous, start, truth = each.unbind(1)
            guess = self.operator(previous, start, codes[:, :, None].expand(*lead, -1).flatten(0, 2), 1)[:, 0]
            # The more inertia, the less a step without its previous frame says.
            weights = 1 - self.operator.shared_inertia() * previous.isnan()
            return (weights * _miss(guess, truth, start)).reshape(*lead[:2], -1)

        return fitted_codes(misses, transitions.new_zeros(len(transitions), self.settings.code_size), iterations)

    def row(self, episode: Episode) -> BatchRow:
        assert episode.observation
        values, rng = episode.observation.values, episode.rng
        steps = min(self.settings.rollout if episode.done >= SINGLE_STEPS else 1, len(values) - 1)

        def piece(values: Tensor, steps: int) -> Tensor:
            """Early frames are drawn most, since forecasts start there."""
            return _piece(values, int(rng.random() ** 1.5 * (len(values) - steps)), steps)

        row: BatchRow = {"frames": piece(values, steps), "is_alone": torch.tensor(rng.random() < 0.5)}
        return row | ({"transitions": piece(episode.example.values, 1)[None]} if episode.example else {})

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        with torch.autocast(condition.device.type, enabled=False):  # its products are tiny, and need every digit
            if self.is_attached:
                return {"loss": self._error(batch, self._embedded(condition))}
            codes = self._fitted(self._normalised(batch["transitions"]), 3 if self.episodes_per_row > 1 else 2)
            return {"loss": self._error(batch, codes) + self._pull_on_moments(codes)}

    def _embedded(self, condition: Condition) -> Codes:
        return self.of_embedding(condition.float()) / condition.shape[1] ** 0.5

    def _error(self, batch: Batch, codes: Codes) -> Float[Tensor, ""]:
        """Of a rollout, in typical changes from one frame to the next."""
        frames, inertia = self._normalised(batch["frames"]), self.operator.shared_inertia()
        # Half of the rows lack their previous frame, so that a field leans on it only if it has to.
        is_withheld = batch["is_alone"].view(-1, *[1] * inertia.ndim) & (inertia < 0.5)
        guess = self.operator(
            frames[:, 0].masked_fill(is_withheld, torch.nan), frames[:, 1], codes, frames.shape[1] - 2
        )
        errors = root_mean_square(_miss(guess, frames[:, 2:], frames[:, 1:2]) / self.operator.change, 2)
        # The gradient of a rollout that has run away points nowhere.
        error = torch.cat([errors[:, :1], errors[:, 1:].clamp(max=RUN_AWAY / self.operator.change)], 1).mean()
        # A little inertia would spoil every first step, which has no frame before it.
        return error * (1 + _gradient_only(inertia.clamp(max=LITTLE_INERTIA).sum() / LITTLE_INERTIA))

    def _pull_on_moments(self, codes: Codes) -> Float[Tensor, ""]:
        """Zero, with a gradient that keeps the codes' mean and covariance up to date under any engine."""
        offsets = codes - self.mean_code
        products = (offsets[:, :, None] * offsets[:, None]).detach()
        pull = 1e-4 * (offsets.square().mean() + (self.code_covariance - products).square().mean())
        return _gradient_only(pull)

    def code_of(self, trajectories: list[Observation]) -> Codes:
        """Fitted to transitions at even intervals. Without any, it is the mean of the training systems."""
        every = [(each.values, first) for each in trajectories for first in range(len(each.values) - 1)]
        if not every:
            return self.mean_code[None]
        count = min(len(every), int(np.clip(FITTED_POINTS // self.points, FEWEST_TRANSITIONS, MOST_TRANSITIONS)))
        chosen = [_piece(*every[at], 1) for at in np.linspace(0, len(every), count, endpoint=False).astype(int)]
        return self._fitted(self._normalised(torch.stack(chosen))[None], FORECAST_ITERATIONS)

    def rollouts(self, history: Observation, codes: Codes, steps: int) -> Paths:
        """One for each code."""
        known = self._normalised(_piece(history.values, len(history.values) - 1, 0))
        frames = self.grid.closed(self.operator(*known[:, None].expand(-1, len(codes), *known.shape[1:]), codes, steps))
        return self.scaling.restored(frames.flatten(3).mT).mT

    def spread_over_systems(self, history: Observation, steps: int) -> Float[Tensor, "step channel point"]:
        """How far forecasts lie from the mean code's, over codes that have the training systems' covariance."""
        variances, directions = torch.linalg.eigh(self.code_covariance)
        offsets = (directions * (len(variances) * variances).clamp(min=0).sqrt()).T
        paths = self.rollouts(history, self.mean_code + torch.cat([0 * offsets[:1], offsets, -offsets]), steps)
        return (paths[1:] - paths[0]).square().mean(0).sqrt()

    def paths(self, request: Request) -> Paths:
        known = [*request.examples, request.history]
        codes = self._embedded(request.condition) if self.is_attached else self.code_of(known)
        return self.rollouts(request.history, codes, request.steps)
