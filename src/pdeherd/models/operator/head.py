"""The operator as a head: how it is trained, and how it forecasts."""

import math
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.config.parts import OperatorSettings
from pdeherd.data.clouds import Samples
from pdeherd.data.observation import Observation
from pdeherd.models.heads.head import BatchRow, CachedSplit, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.models.operator.fitting import fitted_codes
from pdeherd.models.operator.grid import Fields, SpectralGrid
from pdeherd.models.operator.network import Codes, Operator
from pdeherd.models.operator.statistics import Statistics, sampled_pairs
from pdeherd.models.self_test import SATURATED
from pdeherd.nn.losses import root_mean_square
from pdeherd.nn.scaling import Scaling
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics

Transitions = Float[Tensor, "row transition 3 channel *space"]  # the previous frame, a frame and the next
ROW_POINTS, MOST_EPISODES = 4096, 16  # a row of small frames holds several episodes
SINGLE_STEPS = 0.4  # the share of the run that comes before rollouts
CODE_PACE = 3.0  # a code is updated far more rarely than a weight, and so in longer steps
SPREAD_SYSTEMS = 8  # whose forecasts make the error bars of an unknown system
FITTED_POINTS, FEWEST_TRANSITIONS, MOST_TRANSITIONS = 1 << 14, 4, 32  # what a forecast fits its code to
RUN_AWAY = 2.0  # deviations of the fields
LITTLE_INERTIA = 0.15


def _piece(values: Float[Tensor, "time *frame"], first: int, steps: int) -> Float[Tensor, "piece *frame"]:
    """Frame `first` and the `steps` after it, behind the frame before, which is NaN if there is none."""
    previous = values[first - 1 : first] if first else torch.full_like(values[:1], torch.nan)
    return torch.cat([previous, values[first : first + steps + 1]])


def _miss(guess: Fields, truth: Fields, start: Fields) -> Fields:
    """Zero wherever the truth or the start is masked."""
    return torch.where((truth + start).isnan(), 0, guess - truth)


class OperatorHead(Head):
    """The training systems' codes are learnt with the weights. Any other system's is fitted to frames of it."""

    model_class: ClassVar[str] = "pdeherd.models.operator.model:OperatorModel"
    takes_steady: ClassVar[bool] = False
    most_examples: ClassVar[int] = 8
    settings: OperatorSettings
    systems: Int[Tensor, ""]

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
            self.most_environments = self.settings.systems
            self.codes = nn.Parameter(torch.zeros(self.settings.systems, size))
        self.register_buffer("systems", torch.tensor(1))  # the codes that are in use

    def blocks(self) -> list[nn.Module]:
        operator = self.operator
        return [operator.hidden, nn.ParameterList([operator.before, operator.after, operator.output.shared])]

    def coupled_weights(self) -> list[nn.Parameter]:
        operator = self.operator
        filters = [operator.after, operator.before]  # the most numerous, and so the first to be left apart
        apart = {id(weight) for weight in (*filters, operator.places)}
        return [*(weight for weight in self.parameters() if id(weight) not in apart), *filters]

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        self.scaling.fit_values(samples)
        self.systems.fill_(min(len(split.dataset.groups), self.settings.systems))
        self.operator.start_from(Statistics.of(self._normalised(sampled_pairs(split.dataset)), self.grid))

    def _normalised(self, frames: Fields) -> Fields:
        channel = self.grid.axes[0] - 1
        return self.scaling.values(self.grid.cropped(frames).movedim(channel, -1)).movedim(-1, channel).contiguous()

    def training_codes(self) -> Codes:
        return CODE_PACE * self.codes[: int(self.systems)]

    def _fitted(self, transitions: Transitions) -> Codes:
        def misses(codes: Float[Tensor, "row trial code"]) -> Float[Tensor, "row trial number"]:
            lead = *codes.shape[:2], transitions.shape[1]
            each = transitions[:, None].expand(*lead, *transitions.shape[2:]).flatten(0, 2)
            previous, start, truth = each.unbind(1)
            guess = self.operator(previous, start, codes[:, :, None].expand(*lead, -1).flatten(0, 2), 1)[:, 0]
            # The more inertia, the less a step without its previous frame says.
            weights = 1 - self.operator.shared_inertia() * previous.isnan()
            return (weights * _miss(guess, truth, start)).reshape(*lead[:2], -1)

        return fitted_codes(misses, self.training_codes(), len(transitions))

    def row(self, episode: Episode) -> BatchRow:
        assert episode.observation
        values, rng = episode.observation.values, episode.rng
        steps = min(self.settings.rollout if episode.done >= SINGLE_STEPS else 1, len(values) - 1)

        def piece(values: Tensor, steps: int) -> Tensor:
            """Early frames are drawn most, since forecasts start there."""
            return _piece(values, int(rng.random() ** 1.5 * (len(values) - steps)), steps)

        row: BatchRow = {"frames": piece(values, steps), "withholds": torch.tensor(rng.random() < 0.5)}
        if not episode.example:
            return row
        if episode.environment is None:
            return row | {"transitions": piece(episode.example.values, 1)[None]}
        return row | {"system": torch.tensor(episode.environment)}

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        with torch.autocast(condition.device.type, enabled=False):  # its products are tiny, and need every digit
            if self.is_attached:
                codes = self._embedded(condition)
            elif "system" in batch:
                codes = CODE_PACE * self.codes[batch["system"]]
            else:
                codes = self._fitted(self._normalised(batch["transitions"]))
            return {"loss": self._error(batch, codes)}

    def _embedded(self, condition: Condition) -> Codes:
        return self.of_embedding(condition.float()) / condition.shape[1] ** 0.5

    def _error(self, batch: Batch, codes: Codes) -> Float[Tensor, ""]:
        """Of a rollout, in typical changes from one frame to the next."""
        frames, inertia = self._normalised(batch["frames"]), self.operator.shared_inertia()
        # Half of the rows lack their previous frame, so that a field leans on it only if it has to.
        is_withheld = batch["withholds"].view(-1, *[1] * inertia.ndim) & (inertia < 0.5)
        previous = frames[:, 0].masked_fill(is_withheld, torch.nan)
        guess = self.operator(previous, frames[:, 1], codes, frames.shape[1] - 2)
        errors = root_mean_square(_miss(guess, frames[:, 2:], frames[:, 1:2]) / self.operator.change, 2)
        # The gradient of a rollout that has run away points nowhere.
        error = torch.cat([errors[:, :1], errors[:, 1:].clamp(max=RUN_AWAY / self.operator.change)], 1).mean()
        # A little inertia would spoil every first step, which has no frame before it. Only the gradient shows this.
        penalty = inertia.clamp(max=LITTLE_INERTIA).sum() / LITTLE_INERTIA * (errors.shape[1] > 1)
        return error * (1 + penalty - penalty.detach())

    def _transitions(self, trajectories: list[Observation]) -> Float[Tensor, "transition 3 channel *space"]:
        every = [(each.values, first) for each in trajectories for first in range(len(each.values) - 1)]
        count = min(len(every), int(np.clip(FITTED_POINTS // self.points, FEWEST_TRANSITIONS, MOST_TRANSITIONS)))
        return torch.stack([_piece(*every[at], 1) for at in np.linspace(0, len(every), count, False).astype(int)])

    def codes_of(self, systems: list[list[Observation]]) -> Codes:
        """For each list of trajectories. The lists must be alike in their numbers of frames."""
        if all(len(each.values) < 2 for each in systems[0]):
            return self.training_codes().mean(0).expand(len(systems), -1)
        return self._fitted(self._normalised(torch.stack([self._transitions(each) for each in systems])))

    def code_of(self, trajectories: list[Observation]) -> Codes:
        """Fitted to transitions at even intervals. Without any, it is the mean of the training systems."""
        return self.codes_of([trajectories])

    def _restored(self, frames: Fields) -> Fields:
        channel = self.grid.axes[0] - 1
        return self.scaling.restored(self.grid.closed(frames).movedim(channel, -1)).movedim(-1, channel)

    def next_frames(self, previous: Fields, frames: Fields, codes: Codes) -> Fields:
        """One step of each row. `previous` is NaN where it is not known, and the result where `frames` is."""
        moved = self._restored(self.operator(self._normalised(previous), self._normalised(frames), codes, 1)[:, 0])
        return moved.masked_fill(frames.to(moved.device).isnan(), torch.nan)

    def rollouts(self, history: Observation, codes: Codes, steps: int) -> Paths:
        """One for each code. If one leaves the range of the data, they are made again in shorter substeps."""
        known = self._normalised(_piece(history.values, len(history.values) - 1, 0))
        previous, start = known[:, None].expand(-1, len(codes), *known.shape[1:])
        frames = self.operator(previous, start, codes, steps)
        if (frames.abs() > self.operator.extent).any():
            frames = self.operator(previous, start, codes, steps, finer=2)
        return self._restored(frames).flatten(3)

    def spread_over_systems(self, history: Observation, steps: int) -> Float[Tensor, "step channel point"]:
        """How far the forecasts of some training systems lie from that of their mean code."""
        known = self.training_codes()
        some = known[:: math.ceil(len(known) / SPREAD_SYSTEMS)]
        paths = self.rollouts(history, torch.cat([known.mean(0, keepdim=True), some]), steps)
        offsets = paths[1:] - paths[0]
        # A forecast that runs away counts as no further off than an unrelated state.
        excess = root_mean_square(offsets, 3) / (SATURATED * self.scaling.scale)
        return (offsets / excess.clamp(min=1)[..., None]).square().mean(0).sqrt()

    def paths(self, request: Request) -> Paths:
        known = [*request.examples, request.history]
        codes = self._embedded(request.condition) if self.is_attached else self.code_of(known)
        return self.rollouts(request.history, codes, request.steps)
