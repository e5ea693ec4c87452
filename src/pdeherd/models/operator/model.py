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
    """Its error bars are calibrated with an example. They are widened for a system or a forcing that none shows."""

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
        history, *examples = (observed(each, self.frame.units, False) for each in (problem.history, *problem.examples))
        if (unseen := self.head.spread_of_unseen(history, examples, steps)) is None:
            return result
        spread = unseen.cpu().numpy() * np.reshape(self.frame.units.scale or 1.0, (-1, 1)) * temperature
        deviations = gaussian_levels(count).numpy() * np.maximum(result.std.reshape(steps, shape[0], -1), spread)
        return replace(
            result, samples=(result.mean + deviations.reshape(count, steps, *shape)).astype(result.mean.dtype)
        )
