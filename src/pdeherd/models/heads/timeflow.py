"""TimeFlow: the modulated field over time, fitted to what is known of a series and read wherever it is not."""

from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.parts import TimeFlowSettings
from pdeherd.data.clouds import Cloud, Samples, draw_points
from pdeherd.data.points import points_of
from pdeherd.models.heads.head import BatchRow, CachedSplit, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.nn.neural_field import ModulatedField
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics

LOOK_BACK = 0.5  # the least share of a window that lies before a forecast
MEASURED_SERIES = 256


def _standardised(cloud: Cloud) -> tuple[Float[Tensor, "row 1 channel"], Float[Tensor, "row 1 channel"]]:
    weights = cloud.weights[..., None]
    mean = (cloud.values * weights).sum(1, keepdim=True)
    deviation = ((cloud.values - mean).double().square() * weights).sum(1, keepdim=True).sqrt().float()
    return mean, deviation.maximum(1e-5 * mean.abs()).clamp(min=1e-30)


class TimeFlow(Head):
    Settings = TimeFlowSettings
    settings: TimeFlowSettings
    model_class = "pdeherd.models.head_model:SeriesModel"
    takes_series: ClassVar[bool] = True
    span: Float[Tensor, ""]  # of a training window, in the user's time

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        shape, settings = config.shape, self.settings
        self.field = ModulatedField(
            1, len(self.frame.fields), shape.code_size, settings.width, settings.depth, shape.field
        )
        self.of_condition = nn.Linear(config.condition, shape.code_size, bias=False)
        nn.init.zeros_(self.of_condition.weight)
        self.register_buffer("span", torch.ones((), dtype=torch.float64))

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        rows = split.dataset.spaced_rows(MEASURED_SERIES)
        self.span.fill_(max(float(np.ptp(points_of(split.dataset[row]))) for row in rows) or 1.0)

    def blocks(self) -> list[nn.Module]:
        return [self.field.hidden]

    def compile_blocks(self) -> None:
        self.field.compile_steps()

    def _filled(self, known: Cloud, times: Float[Tensor, "row point 1"], condition: Condition) -> tuple[Tensor, ...]:
        """The standardised values at `times`, then the mean and the deviation of the known values."""
        mean, deviation = _standardised(known)
        seen = Cloud(known.points, (known.values - mean) / deviation * (known.weights[..., None] > 0), known.weights)
        return self.field(self.field.encode(seen, self.of_condition(condition).float()), times), mean, deviation

    def row(self, episode: Episode) -> BatchRow:
        """Some points are hidden at random, and in half of the rows all those after a look-back too."""
        split, rng = episode.split, episode.rng
        series = split.dataset[episode.row]
        times, values, weights = draw_points(series, slice(1), split.points, rng)
        times = (times - points_of(series).min()).astype(np.float32)
        end = np.ptp(times) * (rng.uniform(LOOK_BACK, 1) if rng.random() < 0.5 else 1)
        is_known = (rng.random(len(times)) < rng.uniform(0.2, 1)) & (times[:, 0] <= end) & (weights > 0)
        is_known[np.where(weights > 0, times[:, 0], np.inf).argsort()[:2]] = True
        known = (is_known / is_known.sum()).astype(np.float32)
        return {"times": times, "values": values[0], "weights": weights, "known": known}

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        times, values = (batch["times"] / self.span).float(), batch["values"]
        guess, mean, deviation = self._filled(Cloud(times, values, batch["known"]), times, condition)
        whole = Cloud(times, values, batch["weights"])
        size = _standardised(whole)[1].maximum(deviation)
        return {"loss": Cloud(times, (values - mean) / size, whole.weights).misfit(guess * deviation / size).mean()}

    def paths(self, request: Request) -> Paths:
        """A long series is read through windows a quarter of a span apart, each query in the most central one."""
        values, times = request.history.flat()
        first, order = times.min(), times[:, 0].argsort()
        values = values[0].T[order].to(request.condition)
        known, asked = (((part[:, 0] - first).to(self.span) / self.span) for part in (times[order], request.queries))
        if asked.min() < -0.05 or asked.max() > max(1, float(known[-1]) + 1 - LOOK_BACK) + 1e-6:
            reach = (1 - LOOK_BACK) * self.span.item()
            raise PdeherdError(f"Queries must lie between the first observation and {reach:g} after the last.")
        starts = ((4 * asked - 2).round() / 4).clamp(0, max(0, float(known[-1].maximum(asked.max())) - 1))
        starts, asked_order = starts.sort()
        result = values.new_empty(len(asked), values.shape[1])
        windows, counts = starts.unique_consecutive(return_counts=True)
        for start, chosen in zip(windows, asked_order.split(counts.tolist()), strict=True):
            inside = slice(*torch.searchsorted(known, torch.stack([start - 1e-9, start + 1 + 1e-9])).tolist())
            if inside.start == inside.stop:
                raise PdeherdError(f"The series has a gap longer than the model's window of {self.span.item():g}.")
            cloud = Cloud.of(values[inside].T[None], (known[inside, None] - start).float())
            guess, mean, deviation = self._filled(cloud, (asked[None, chosen, None] - start).float(), request.condition)
            result[chosen] = (mean + deviation * guess)[0]
        return result.T[None, None]
