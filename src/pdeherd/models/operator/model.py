"""A trained operator, as users call it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from pdeherd.models.bounds import Runaway
from pdeherd.models.error_bars import gaussian_levels
from pdeherd.models.forecast import Forecast
from pdeherd.models.head_model import HeadModel
from pdeherd.models.operator.head import OperatorHead
from pdeherd.models.problem import Problem, observed


class OperatorModel(HeadModel):
    """Its error bars are calibrated with an example. Where nothing shows the system, they also cover its choice."""

    head: OperatorHead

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
        for at, (problem, result) in enumerate(zip(problems, results, strict=True)):
            is_unknown = not (self.context_encoder or problem.examples) and len(problem.history.values) == 1
            if is_unknown and samples > 1 and isinstance(result, Forecast):
                results[at] = self._over_systems(problem, result, 1.0 if temperature is None else temperature)
        return results

    def _over_systems(self, problem: Problem, result: Forecast, temperature: float) -> Forecast:
        count, steps, *shape = result.samples.shape
        spread = self.head.spread_over_systems(observed(problem.history, self.frame.units, False), steps).cpu().numpy()
        spread = spread * np.reshape(self.frame.units.scale or 1.0, (-1, 1)) * temperature
        deviations = gaussian_levels(count).numpy() * np.maximum(result.std.reshape(spread.shape), spread)
        return replace(
            result, samples=(result.mean + deviations.reshape(count, steps, *shape)).astype(result.mean.dtype)
        )
