"""A trained operator, as users call it."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Parameters, Trajectory
from pdeherd.data.observation import Observation
from pdeherd.models.bounds import Paths, Runaway
from pdeherd.models.error_bars import gaussian_levels
from pdeherd.models.forecast import Forecast
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.context_encoder import ContextEncoder
from pdeherd.models.heads.head import Head
from pdeherd.models.inference import Fit
from pdeherd.models.operator.head import OperatorHead
from pdeherd.models.operator.network import Codes
from pdeherd.models.operator.stepper import System
from pdeherd.models.operator.surrogate import Surrogate
from pdeherd.models.operator.transitions import showing_the_system
from pdeherd.models.problem import Problem, Prompt, observed
from pdeherd.models.self_test import SATURATED
from pdeherd.nn.losses import root_mean_square
from pdeherd.runtime.choices import Precision

NUMBERS_PER_CALL = {"cpu": 1 << 15, "cuda": 1 << 23}  # on a CPU, the operator's activations stay in cache
FIT_FRAMES = 32  # that a fit steps at once, roughly
REMEMBERED_CODES = 4096
SPREAD_SYSTEMS = 8  # whose forecasts make the error bars of an unknown system


class OperatorModel(HeadModel):
    """Its error bars are calibrated with an example. They are widened for a system or a forcing that none shows."""

    head: OperatorHead

    def __init__(self, head: Head, context_encoder: ContextEncoder | None, precision: Precision = "auto") -> None:
        super().__init__(head, context_encoder, precision)
        self.can_infer = bool(self.known.parameters)

    def fit_parameters(self, runs: Sequence[Trajectory]) -> Fit:
        return self.head.fit_parameters([observed(each, self.frame.units, False) for each in runs])

    @cached_property
    def frames_per_call(self) -> int:
        return max(1, NUMBERS_PER_CALL[self.device.type] // math.prod(self.frame.shape))

    @cached_property
    def _codes(self) -> dict[bytes, Float[Tensor, " code"]]:
        return {}

    @torch.no_grad()
    def codes_of(self, systems: Iterable[list[Observation]]) -> Codes:
        """Each is fitted to some trajectories of a system. A fit costs far more than a forecast, and so is kept."""
        if len(self._codes) > REMEMBERED_CODES:
            self._codes.clear()
        keys, waiting = list[bytes](), dict[bytes, list[Observation]]()

        def fit() -> None:
            for _, alike in groupby(
                waiting, lambda key: [(len(each.values), len(each.parameters)) for each in waiting[key]]
            ):
                own = list(alike)
                self._codes.update(zip(own, self.head.codes_of([waiting[key] for key in own]), strict=True))
            waiting.clear()

        for system in systems:
            digests = (
                hashlib.sha256(each.with_given().numpy().tobytes()).digest() for each in showing_the_system(system)
            )
            keys.append(key := b"".join(digests) + repr(system[-1].parameters).encode())
            if key not in self._codes:
                waiting[key] = system
            if len(waiting) * FIT_FRAMES >= self.frames_per_call:
                fit()
        fit()
        return torch.stack([self._codes[key] for key in keys])

    def fitted_codes(self, examples: list[Observation], told: Sequence[Parameters]) -> Codes:
        """Of the examples' system, for each set of parameters that it is told to have. A set may be empty."""
        if self.context_encoder:
            return self.head.embedded(self.condition(examples, None)).detach()
        return self.codes_of([*examples, Observation(torch.empty(0), parameters=each)] for each in told)

    def module(self) -> Surrogate:
        return Surrogate(self)

    def sample_paths(self, prompts: Sequence[Prompt], steps: int, temperatures: Sequence[float]) -> Iterable[Paths]:
        if self.context_encoder:
            return super().sample_paths(prompts, steps, temperatures)
        codes = self.codes_of([*prompt.examples, prompt.history] for prompt in prompts)
        return (
            self.head.path_of(prompt.history, prompt.examples, code[None], steps)
            for prompt, code in zip(prompts, codes, strict=True)
        )

    @torch.no_grad()
    def forecast_all(
        self,
        problems: Sequence[Problem],
        steps: int,
        samples: int,
        temperature: float | None = None,
        self_test: bool = True,
    ) -> list[Forecast | Runaway]:
        results = super().forecast_all(problems, steps, samples, temperature, self_test)
        if self.context_encoder or samples == 1:
            return results
        return [
            self._widened(problem, result, 1.0 if temperature is None else temperature)
            if isinstance(result, Forecast)
            else result
            for problem, result in zip(problems, results, strict=True)
        ]

    def _widened(self, problem: Problem, result: Forecast, temperature: float) -> Forecast:
        count, steps, *shape = result.samples.shape
        parts = self._variance_of_system(problem, steps), self._variance_of_forcing(problem, steps)
        if not (variances := [part.cpu().numpy() for part in parts if part is not None]):
            return result
        spread = np.sqrt(sum(variances)) * np.reshape(self.frame.units.scale or 1.0, (-1, 1)) * temperature
        deviations = gaussian_levels(count).numpy() * np.maximum(result.std.reshape(steps, shape[0], -1), spread)
        return replace(
            result, samples=(result.mean + deviations.reshape(count, steps, *shape)).astype(result.mean.dtype)
        )

    def _variance_of_system(self, problem: Problem, steps: int) -> Float[Tensor, "step channel point"] | None:
        """If nothing shows the system: how far some training systems' forecasts lie from that of their mean code."""
        head, known = self.head, self.head.training_codes()
        is_shown = problem.examples or problem.history.parameters or len(problem.history.values) > 1
        if is_shown or not head.has_many_systems:
            return None
        codes = torch.cat([known.mean(0, keepdim=True), known[:: math.ceil(len(known) / SPREAD_SYSTEMS)]])
        history = observed(problem.history, self.frame.units, False)
        system = System(codes, given=head.given_ahead(history, steps))
        paths = head.continued(history.values.expand(len(codes), *history.values.shape), system, steps).flatten(3)
        offsets = paths[1:] - paths[0]
        # A forecast that runs away counts as no further off than an unrelated state.
        excess = root_mean_square(offsets, 3) / (SATURATED * head.scaling.scale)
        return (offsets / excess.clamp(min=1)[..., None]).square().mean(0)

    def _variance_of_forcing(self, problem: Problem, steps: int) -> Float[Tensor, "step channel 1"] | None:
        """Where the examples end, a forcing of the usual strength is missing from each step."""
        covered = max([0, *(len(each.values) - len(problem.history.values) for each in problem.examples)])
        if (strength := self.head.sources.strength) is None or covered >= steps:
            return None
        drift = (strength * (torch.arange(1, steps + 1).to(strength) - covered)).clamp(0, SATURATED)
        return (drift[:, None, None] * self.head.scaling.scale[:, None]).square()
