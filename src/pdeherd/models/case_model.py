"""What the heads and the backbones of points share: one case at a time, shown at any points and read at any others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Trajectory
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.shown import Shown
from pdeherd.models.checks import as_numbers, check_request, is_nothing, require_axes
from pdeherd.models.forecast import Forecast
from pdeherd.runtime.errors import PdeherdError

Paths = Float[Tensor, "path step channel point"]
Queries = Float[Tensor, "point axis"]


class CaseModel(ABC):
    frame: FrameFormat
    window: int
    most_examples: int
    needs_examples = False
    is_stochastic = False
    # By step and channel, from validation data: the error, over the model's own spread if it has one.
    spread: Sequence[Sequence[float]] = ((0.0,),)

    @abstractmethod
    def paths(
        self, history: Shown, context: Any, queries: Queries, steps: int, temperatures: Sequence[float], seed: int
    ) -> Paths: ...

    def context(self, examples: list[Shown], embedding: Any) -> Any:
        if embedding is not None:
            raise PdeherdError("This model reads its examples anew for each forecast, and takes no embedding.")
        return examples

    @torch.no_grad()
    def forecast(
        self,
        history: Any,
        examples: Any = None,
        steps: int | None = None,
        samples: int = 16,
        seed: int = 0,
        temperature: float | None = None,
        *,
        points: Any = None,
        queries: Any = None,
        embedding: Any = None,
    ) -> Forecast:
        """Predict the `steps` frames after `history`, at `queries` or else where the history lies.

        With `points` [point, axis], the history is [time, channel, point]; without them it lies on a grid. Examples
        lie on the same points, unless each is a `Trajectory` with points of its own.
        """
        known = self.shown(history, points, "history", blank=True)
        context = self.context(self.checked_examples(examples, known.points), embedding)
        asked = known.flat()[1] if queries is None else self._points(queries, "queries")
        is_single = self.frame.inputs or self.window == 1
        steps = (1 if is_single else max(1, self.window - len(known.values))) if steps is None else steps
        fields = self.frame.fields[self.frame.inputs :]
        check_request(steps, samples, seed, temperature, len(fields) * len(asked))
        if is_single and steps > 1:
            raise PdeherdError(f"This model gives one solution, and not {steps} steps. Leave out steps.")
        central, deviations = self._samples(known, context, asked, steps, samples, seed)
        result = central + (1.0 if temperature is None else temperature) * deviations
        on_grid = known.points is None and queries is None
        result = result.unflatten(-1, known.values.shape[2:]) if on_grid else result
        past = known.values[:, self.frame.inputs :].numpy()
        return Forecast(result.numpy(), past, fields, None if on_grid else asked.numpy())

    def predict(self, inputs: Any, examples: Any = None, samples: int = 16, seed: int = 0, **where: Any) -> Forecast:
        """Solve a steady case from its given fields, [channel, *space]. The result has one step."""
        if not self.frame.inputs:
            raise PdeherdError("This model forecasts trajectories. Call forecast().")
        history = inputs if isinstance(inputs, Trajectory) else as_numbers(inputs, "inputs")[None]
        return self.forecast(history, examples, 1, samples, seed, **where)

    def _samples(
        self, known: Shown, context: Any, queries: Queries, steps: int, samples: int, seed: int
    ) -> tuple[Paths, Paths]:
        """The central forecast, and deviations from it that average to zero."""
        temperatures = [0.0] + [1.0] * (samples if self.is_stochastic and samples > 1 else 0)
        paths = self.paths(known, context, queries, steps, temperatures, seed).float().cpu()
        if len(paths) > 1:
            deviations = paths[1:] - paths[1:].mean(0)
        else:
            levels = torch.special.ndtri((torch.arange(samples) + 0.5) / samples)
            deviations = (levels / levels.std() if samples > 1 else levels).view(-1, 1, 1, 1)
        spread = torch.tensor(self.spread)[torch.arange(steps).clamp(max=len(self.spread) - 1), :, None]
        return paths[:1], spread * deviations

    def _points(self, points: Any, name: str) -> Queries:
        if not self.frame.axes:
            raise PdeherdError(f"This model works on its grid of {self.frame.grid}, and takes no {name}.")
        places = as_numbers(points, name, torch.float64)
        places = places[:, None] if places.ndim == 1 and self.frame.axes == 1 else places
        if places.ndim != 2 or places.shape[1] != self.frame.axes or len(places) == 0:
            raise PdeherdError(f"{name} has shape {list(places.shape)}, but must be [point, {self.frame.axes}].")
        return places

    def shown(self, frames: Any, points: Any, name: str, blank: bool = False) -> Shown:
        """With `blank`, a steady case may lack its solution, and any that it has is left out."""
        if isinstance(frames, Trajectory):
            frames, points = frames.values, points if frames.points is None else frames.points
        frame, values = self.frame, as_numbers(frames, name)
        places = None if points is None else self._points(points, "points")
        space = ("point",) if places is not None else frame.grid or ("points",) * frame.axes
        require_axes(values, name, ("time",), (frame.inputs if blank and frame.inputs else len(frame.fields), *space))
        if blank and frame.inputs and values.shape[1] in (frame.inputs, len(frame.fields)):
            nothing = values.new_zeros(len(values), len(frame.fields) - frame.inputs, *values.shape[2:])
            values = torch.cat([values[:, : frame.inputs], nothing], 1)
        frame.require(tuple(values.shape[1:]), name)
        if places is not None and len(places) != values.shape[2]:
            raise PdeherdError(f"{name} has values at {values.shape[2]} points, but {len(places)} points were given.")
        if math.prod(values.shape) == 0:
            raise PdeherdError(f"{name} has shape {list(values.shape)}. Give at least one frame and one point.")
        return Shown(values, places)

    def checked_examples(self, examples: Any, points: Any = None) -> list[Shown]:
        if is_nothing(examples):
            return []
        if not isinstance(examples, list | tuple | np.ndarray | Tensor):
            raise PdeherdError("examples must be a list of trajectories, or [example, time, channel, *space].")
        if len(examples) > self.most_examples:
            raise PdeherdError(
                f"{len(examples)} examples were given, but this model reads {self.most_examples}. "
                "Give fewer, or train it with backbone= and a larger finetune.examples."
            )
        return [self.shown(example, points, f"examples[{index}]") for index, example in enumerate(examples)]
