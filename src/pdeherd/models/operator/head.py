"""The operator as a head: how it is trained, and how it forecasts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.config.parts import OperatorSettings
from pdeherd.data.clouds import Samples
from pdeherd.data.dataset import Dataset
from pdeherd.data.observation import Observation
from pdeherd.models.heads.head import TOLD, BatchRow, CachedSplit, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.models.inference import Fit
from pdeherd.models.operator.fitting import deviations_at, fitted_codes
from pdeherd.models.operator.grid import Fields, SpectralGrid
from pdeherd.models.operator.linear_modes import LinearModes
from pdeherd.models.operator.network import Codes, Given, Operator, Sources
from pdeherd.models.operator.parameter_codes import ParameterCodes
from pdeherd.models.operator.sources import SharedSources
from pdeherd.models.operator.statistics import Frames, Statistics, sampled_pairs, sampled_systems
from pdeherd.models.operator.stepper import Stepper, System
from pdeherd.models.operator.stiffness import stable_refinement
from pdeherd.models.operator.transitions import Transitions, consecutive, miss, piece, showing_the_system, to_fit
from pdeherd.nn.losses import root_mean_square
from pdeherd.nn.scaling import Scaling
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics

ROW_POINTS, MOST_EPISODES = 4096, 16  # a row of small frames holds several episodes
CODE_PACE = 3.0  # a code is updated far more rarely than a weight, and so in longer steps
RUN_AWAY = 2.0  # deviations of the fields
LITTLE_INERTIA = 0.15
# Beside known parameters, a system's free code is only a remainder. The error that it costs rises at first with
# the slope REMAINDER_PULL, and beyond a small size ever more slowly, so that a needed remainder is nearly free.
REMAINDER_PULL, SMALL_REMAINDER = 0.3, 0.03
DOUBT = 0.1  # of the training codes' spread: how far beyond the usual remainder examples can easily move a code


class OperatorHead(Head):
    """The training systems' codes are learnt with the weights. Any other system's is fitted to frames of it."""

    model_class: ClassVar[str] = "pdeherd.models.operator.model:OperatorModel"
    takes_steady: ClassVar[bool] = False
    most_examples: ClassVar[int] = 8
    reads_parameters: ClassVar[bool] = True
    reads_given: ClassVar[bool] = True
    settings: OperatorSettings
    systems: Int[Tensor, ""]

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        self.grid, self.scaling, size = SpectralGrid(self.frame), Scaling(self.frame), self.settings.code_size
        self.operator = Operator(self.grid, self.settings, len(config.known.given))
        self.linear, self.sources = LinearModes(self.grid), SharedSources(self.grid)
        self.stepper = Stepper(self.operator, self.linear, self.sources)
        self.points = math.prod(self.grid.shape)
        self.episodes_per_row = int(np.clip(ROW_POINTS // self.points, 1, MOST_EPISODES))
        self.is_attached = config.condition > 1
        if self.is_attached:
            self.of_embedding = nn.Linear(config.condition, size, bias=False)
        else:
            self.most_environments = self.settings.systems
            self.codes = nn.Parameter(torch.zeros(self.settings.systems, size))
        self.of_parameters = (
            ParameterCodes(config.known, self.settings.systems, size) if config.known.parameters else None
        )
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
        if self.of_parameters:
            self.of_parameters.start_from(split.dataset)
        # With a backbone it never sees the examples, and given channels act through the pointwise network.
        if not (self.is_attached or self.operator.given):
            self._find_structure(split.dataset)

    def _find_structure(self, dataset: Dataset) -> None:
        """Whether the systems are forced, or else linear."""
        if starts := [each for each in sampled_systems(dataset, 256, 5, 2) if len(each) > 1]:
            count = min(map(len, starts))
            self.sources.start_from(self._normalised(torch.stack([torch.stack(each[:count]) for each in starts])))
        if not (self.sources or self.frame.masked):
            systems = [list(map(self._scaled, each)) for each in sampled_systems(dataset, 8, 16, self.config.window)]
            self.linear.start_from(systems, bool(self.operator.has_places))

    def normalised_given(self, given: Fields) -> Fields:
        """From the user's units. Masked points get the mean."""
        known, like = self.config.known.given, self.operator.extent
        parts = torch.tensor([(each.mean, each.scale) for each in known], dtype=torch.float64, device=like.device)
        mean, scale = parts.T.reshape(2, -1, *like.shape[1:])
        return ((self.grid.cropped(given).to(like.device) - mean) / scale).to(like.dtype).nan_to_num()

    def _normalised(self, frames: Fields) -> Fields:
        """The fields may be followed by the given channels."""
        channel, count = self.grid.axes[0] - 1, len(self.frame.fields)
        if frames.shape[channel] > count:
            fields, given = frames.tensor_split([count], channel)
            return torch.cat([self._normalised(fields), self.normalised_given(given)], channel)
        return self.scaling.values(self.grid.cropped(frames).movedim(channel, -1)).movedim(-1, channel).contiguous()

    def restored(self, frames: Fields) -> Fields:
        channel = self.grid.axes[0] - 1
        return self.scaling.restored(self.grid.closed(frames).movedim(channel, -1)).movedim(-1, channel)

    @property
    def _scale(self) -> Float[Tensor, "channel *ones"]:
        return self.scaling.scale.double().view_as(self.operator.extent)

    def _scaled(self, frames: Frames) -> Frames:
        """With their mean, without which a linear system would not be linear."""
        return self.grid.cropped(frames).to(self._scale) / self._scale

    @property
    def has_many_systems(self) -> bool:
        return int(self.systems) > 1 and self.linear.shared is None

    def training_codes(self) -> Codes:
        free = self.codes[: int(self.systems)]
        if not self.of_parameters:
            return CODE_PACE * free
        return free + self.of_parameters.of_scaled(self.of_parameters.trained[: len(free)])

    def _fitted(self, transitions: Transitions) -> Codes:
        misses = partial(self.stepper.trial_misses, transitions)
        return fitted_codes(misses, self.training_codes(), len(transitions), self.settings.starts)

    def _refitted(self, transitions: Transitions, told: Codes) -> Codes:
        """What is fitted is the remainder, beside the codes that the parameters give."""

        def misses(remainders: Float[Tensor, "row trial code"]) -> Float[Tensor, "row trial group number"]:
            return self.stepper.trial_misses(transitions, told[:, None] + remainders)

        codes = self.training_codes()
        usual = torch.cat([self.codes[: len(codes)], DOUBT * (codes - codes.mean(0))])
        return told + fitted_codes(misses, torch.cat([usual, -usual]), len(told))

    @torch.no_grad()
    def fit_parameters(self, trajectories: list[Observation]) -> Fit:
        """Those whose code misses single steps least."""
        of_parameters = self.of_parameters
        assert of_parameters
        transitions = self._transitions([trajectories])

        def misses(scaled: Float[Tensor, "row trial parameter"]) -> Float[Tensor, "row trial group number"]:
            return self.stepper.trial_misses(transitions, of_parameters.of_scaled(scaled))

        @torch.no_grad()
        def misfit(trials: Float[Tensor, "trial parameter"]) -> Float[Tensor, " trial"]:
            return (
                torch.cat([root_mean_square(misses(each[None, None]), 1).cpu() for each in trials])
                / self.operator.change
            )

        (best,) = fitted_codes(misses, of_parameters.trained[: int(self.systems)], 1, self.settings.starts)
        return Fit(best.cpu(), deviations_at(misses, best).cpu(), misfit)

    def row(self, episode: Episode) -> BatchRow:
        assert episode.observation
        values, rng = episode.observation.with_given(), episode.rng
        steps = min(self.settings.rollout if episode.done >= self.settings.single_steps else 1, len(values) - 1)

        def drawn(steps: int) -> int:
            """Early frames are drawn most, since forecasts start there."""
            return int(rng.random() ** 1.5 * (len(values) - steps))

        row: BatchRow = {"frames": piece(values, first := drawn(steps), steps)}
        row["withholds"] = torch.tensor(rng.random() < 0.5)
        if not episode.example:
            return row
        if self.sources:
            row["beside"] = consecutive(episode.example.values, first, steps)
        if episode.environment is not None or self.of_parameters:
            return row | {"system": torch.tensor(-1 if episode.environment is None else episode.environment)}
        count = min(len(values) - 1, 4 if self.sources else 1)
        return row | {"transitions": consecutive(episode.example.with_given(), drawn(count), count)}

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        with torch.autocast(condition.device.type, enabled=False):  # its matrices are tiny, and need every digit
            pull: Tensor | float = 0.0
            if self.is_attached:
                codes = self.embedded(condition)
            elif self.of_parameters:
                remainders = self.codes[batch["system"]] * (batch["system"][:, None] >= 0)
                codes = self.of_parameters(batch[TOLD]) + remainders
                pull = (
                    REMAINDER_PULL
                    * SMALL_REMAINDER
                    * (root_mean_square(remainders, 1) / SMALL_REMAINDER).log1p().mean()
                )
            elif "system" in batch:
                codes = CODE_PACE * self.codes[batch["system"]]
            else:
                codes = self._fitted(self._normalised(batch["transitions"]))
            # The engines want a gradient for every weight, and a linear system leaves the network's idle.
            idle = 0 * sum(weight.sum() for weight in self.parameters()) if self.linear else 0
            return {"loss": self._error(batch, codes) + pull + idle}

    def embedded(self, condition: Condition) -> Codes:
        return self.of_embedding(condition.float()) / condition.shape[1] ** 0.5

    def _error(self, batch: Batch, codes: Codes) -> Float[Tensor, ""]:
        """Of a rollout, in typical changes from one frame to the next."""
        (frames, given), inertia = self.stepper.apart(self._normalised(batch["frames"])), self.operator.shared_inertia()
        # Half of the rows lack their previous frame, so that a field leans on it only if it has to.
        is_withheld = batch["withholds"].view(-1, *[1] * inertia.ndim) & (inertia < 0.5)
        previous = frames[:, 0].masked_fill(is_withheld, torch.nan)
        sources = self.stepper.copied_sources(self._normalised(batch["beside"]), codes) if self.sources else None
        guess = self.stepper.advanced(previous, frames[:, 1], codes, frames.shape[1] - 2, sources, given=given)
        errors = root_mean_square(miss(guess, frames[:, 2:], frames[:, 1:2]) / self.operator.change, 2)
        # The gradient of a rollout that has run away points nowhere.
        error = torch.cat([errors[:, :1], errors[:, 1:].clamp(max=RUN_AWAY / self.operator.change)], 1).mean()
        # A little inertia would spoil every first step, which has no frame before it. Only the gradient shows this.
        penalty = inertia.clamp(max=LITTLE_INERTIA).sum() / LITTLE_INERTIA * (errors.shape[1] > 1)
        return error * (1 + penalty - penalty.detach())

    def _transitions(self, systems: list[list[Observation]]) -> Transitions:
        return self._normalised(torch.stack([to_fit(each, self.points, bool(self.sources)) for each in systems]))

    def codes_of(self, systems: list[list[Observation]]) -> Codes:
        """For each list of examples and a history. The lists must be alike in their frames and in having parameters."""
        shown = [showing_the_system(each) for each in systems]
        if self.of_parameters and systems[0][-1].parameters:
            told = self.of_parameters(torch.stack([self.config.known.values(each[-1].parameters) for each in systems]))
            return self._refitted(self._transitions(shown), told) if shown[0] else told
        if not shown[0]:
            return self.training_codes().mean(0).expand(len(systems), -1)
        return self._fitted(self._transitions(shown))

    def code_of(self, trajectories: list[Observation]) -> Codes:
        """Fitted to transitions at even intervals. Without any, it is the mean of the training systems."""
        return self.codes_of([trajectories])

    def next_frames(self, previous: Fields, frames: Fields, codes: Codes, origin: Fields | None = None) -> Fields:
        """One step of each row. `previous` is NaN where it is not known, and the result where `frames` is.

        With the `origin` of a forecast, the step is limited as it is within a rollout from there.
        """
        before, start = self._normalised(previous), self._normalised(frames)
        first = None if origin is None else self._normalised(origin)
        moved = self.restored(self.stepper.advanced(before, start, codes, 1, origin=first)[:, 0])
        return moved.masked_fill(frames.to(moved.device).isnan(), torch.nan)

    def _sources_of(self, examples: Sequence[Observation], first: int, steps: int, codes: Codes) -> Sources | None:
        """Of the steps from frame `first` on, for as long as the examples last: the mean of the longest ones."""
        length = min(max((len(each.values) for each in examples), default=0), first + steps + 1)
        if not self.sources or length <= first + 1:
            return None
        pieces = [
            consecutive(each.values, first, length - first - 1) for each in examples if len(each.values) >= length
        ]
        transitions = self._normalised(torch.stack(pieces))
        copied = (self.stepper.copied_sources(transitions, code.expand(len(pieces), -1)) for code in codes)
        return torch.stack([each.mean(0) for each in copied])

    def system_of(
        self, codes: Codes, examples: Sequence[Observation], first: int, steps: int, own: Sequence[Observation] = ()
    ) -> System:
        """The codes, with all else that the examples, and the history's `own` frames, show of the system.

        The forecast starts from frame `first` of the examples' time.
        """
        if not self.linear:
            return System(codes, self._sources_of(examples, first, steps, codes))
        known = [self._scaled(each.values) for each in (*examples, *own)]
        return System(codes, rules=self.linear.rules(self.operator.linear_rule(codes), known))

    def continued(
        self, histories: Float[Tensor, "row time channel *space"], system: System, steps: int
    ) -> Float[Tensor, "row step channel *space"]:
        """The forecast of each row, which is differentiable in the histories and in the system."""
        if system.rules:
            frames = self.linear.rollout(system.rules, self._scaled(histories[:, -2:]), steps)
            return self.grid.closed(frames * self._scale).to(histories.dtype)
        known = self._normalised(histories[:, -2:])
        previous = known[:, 0] if known.shape[1] > 1 else torch.full_like(known[:, 0], torch.nan)
        return self.restored(self.stepper.forecast(previous, known[:, -1], system, steps))

    def with_substeps(self, system: System, start: Observation) -> System:
        """With those that are stable from this start, whatever it is then given to continue."""
        rows = self._normalised(start.with_given()).expand(len(system.codes), 2, *[-1] * (start.values.ndim - 1))
        frames, given = self.stepper.apart(rows)
        finer = 1 if self.linear else int(stable_refinement(self.operator, frames[:, 0], system.codes, given).max())
        return replace(system, finer=finer)

    def path_of(self, history: Observation, examples: Sequence[Observation], code: Codes, steps: int) -> Paths:
        """The best forecast for the system of this code."""
        system = self.system_of(code, examples, len(history.values) - 1, steps, [] if history.parameters else [history])
        system = replace(system, given=self.given_ahead(history, steps))
        return self.continued(history.values[None], system, steps).flatten(3)

    def given_ahead(self, history: Observation, steps: int) -> Given | None:
        given = history.given_from(len(history.values) - 1, steps + 1)
        return None if given is None else self.normalised_given(given[None])

    def paths(self, request: Request) -> Paths:
        known = [*request.examples, request.history]
        code = self.embedded(request.condition) if self.is_attached else self.code_of(known)
        return self.path_of(request.history, request.examples, code, request.steps)
