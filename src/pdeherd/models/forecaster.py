"""A pretrained model of grids, as users call it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.backbone.continuation import Continuation
from pdeherd.models.checks import as_numbers, check_request, is_nothing, require_axes
from pdeherd.models.forecast import Forecast
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.base import GridTokenizer

Ensemble = Float[Tensor, "case sample time channel *space"]


@dataclass
class Sampling:
    """Chosen on validation data. A centred ensemble is moved so that its mean is the central forecast."""

    temperature: float = 1.0
    centred: bool = True

    def temperatures(self, samples: int) -> list[float]:
        """Of the paths that `ensemble` needs."""
        drawn = [self.temperature] * samples
        return drawn if not self.centred else [0.0] if samples == 1 else [0.0, *drawn]

    def ensemble(self, paths: Ensemble) -> Ensemble:
        return centre(paths[:, 1:], paths[:, 0]) if self.centred and paths.shape[1] > 1 else paths


class Forecaster:
    def __init__(
        self, tokenizer: GridTokenizer, continuation: Continuation, sampling: Sampling, axes: Sequence[int] = ()
    ) -> None:
        """`axes` are the numbers of space axes that a foundation model has seen."""
        self.axes = tuple(axes) or (len(tokenizer.frame.grid),)
        self.tokenizer, self.continuation, self.sampling = tokenizer.eval(), continuation, sampling
        self.backbone, self.frame = continuation.backbone, tokenizer.frame
        self.window, self.most_examples = continuation.window, continuation.most_examples
        self.takes_any_grid = tokenizer.shape.kind == "modal"

    def forecast(
        self,
        history: Any,
        examples: Any = None,
        steps: int | None = None,
        samples: int = 16,
        seed: int = 0,
        temperature: float | None = None,
    ) -> Forecast:
        """Predict the `steps` frames after `history`, by default to the end of the training window.

        A foundation model goes as far as its examples do.

        `history` is [time, channel, *space] and `examples` [example, time, channel, *space]: other trajectories of
        the same physics, which start when the history does. Both are NumPy or torch, in the data's own units.
        """
        frames = self._checked_history(history)
        shown = self._checked_examples(examples, shape := tuple(frames.shape[1:]))
        end = shown.shape[1] if self.takes_any_grid else self.window
        steps = max(1, end - len(frames)) if steps is None else steps
        check_request(steps, samples, seed, temperature, math.prod(shape))
        sampling = self.sampling if temperature is None else Sampling(temperature, self.sampling.centred)
        drawn = self.ensemble(frames[None], shown[None], steps, samples, [seed], sampling)[0]
        return Forecast(drawn.numpy(), frames.numpy(), self.tokenizer.on(shape, "history").frame.fields)

    def generate(
        self,
        examples: Any = None,
        steps: int | None = None,
        samples: int = 16,
        seed: int = 0,
        temperature: float | None = None,
    ) -> Float[np.ndarray, "sample time channel *space"]:
        """New trajectories, start included: of the examples' physics, or of any that the model knows."""
        if self.backbone.whole_frames:
            raise PdeherdError("A herd model continues a first frame and cannot invent one. Use a zebra recipe.")
        shown, steps = self._checked_examples(examples, self.frame.shape), self.window if steps is None else steps
        check_request(steps, samples, seed, temperature, math.prod(self.frame.shape))
        nothing = shown.new_zeros(1, 0, *self.frame.shape)
        temperatures = [1.0 if temperature is None else temperature] * samples
        return self.paths(nothing, shown[None], steps, temperatures, [seed])[0].numpy()

    def ensemble(
        self,
        history: Float[Tensor, "case time channel *space"],
        examples: Float[Tensor, "case example time channel *space"],
        steps: int,
        samples: int,
        seeds: Sequence[int],
        sampling: Sampling,
    ) -> Ensemble:
        """Many forecasts at once. A case's random numbers come from its own seed."""
        return sampling.ensemble(self.paths(history, examples, steps, sampling.temperatures(samples), seeds))

    @torch.no_grad()
    def paths(
        self,
        history: Float[Tensor, "case time channel *space"],
        examples: Float[Tensor, "case example time channel *space"],
        steps: int,
        temperatures: Sequence[float],
        seeds: Sequence[int],
    ) -> Ensemble:
        """One continuation of each case at each temperature."""
        tokenizer = self.tokenizer.on(tuple(history.shape[2:]), "history")
        shown = self.tokenizer.on(tuple(examples.shape[3:]), "examples").encode(examples)
        prompt = tokenizer.encode(history[:, -self.window :]), shown, history.shape[1]
        result = torch.empty(len(history), len(temperatures), steps, *history.shape[2:])
        for frames, tokens in self.continuation.windows(tokenizer.tokens, *prompt, steps, temperatures, seeds):
            result[:, :, frames] = tokenizer.decode(tokens)
        return result

    def _checked(self, tensor: Tensor, name: str, lead: tuple[str, ...], like: tuple[int, ...]) -> Tensor:
        require_axes(tensor, name, lead, like)
        self.tokenizer.on(tuple(tensor.shape[len(lead) :]), name)
        return tensor

    def _checked_history(self, history: Any) -> Float[Tensor, "time channel *space"]:
        frames = as_numbers(history, "history")
        if self.takes_any_grid and frames.ndim < 3:
            require_axes(frames, "history", ("time",), ("channel", *"xyz"[: self.axes[0]]))
        like = tuple(frames.shape[1:]) if self.takes_any_grid else self.frame.shape
        frames = self._checked(frames, "history", ("time",), like)
        if frames.ndim - 2 not in self.axes:
            raise PdeherdError(
                f"history has shape {list(frames.shape)}, which is [time, channel] and {frames.ndim - 2} axes of "
                f"space, but the model was trained on {' and '.join(map(str, self.axes))}. Adapt it to such data."
            )
        if self.takes_any_grid and like[0] > math.prod(like[1:]):
            raise PdeherdError(
                f"history has shape {list(frames.shape)}, which is {like[0]} channels on {math.prod(like[1:])} "
                "point(s). Channels come before space: [time, channel, *space]."
            )
        if len(frames) == 0:
            raise PdeherdError("history has no frames. Give at least one, or call generate().")
        return frames

    def _checked_examples(self, examples: Any, like: tuple[int, ...]) -> Float[Tensor, "example time channel *space"]:
        if is_nothing(examples):
            return torch.zeros(0, self.window, *like)
        checked = self._checked(as_numbers(examples, "examples"), "examples", ("example", "time"), like)
        if checked.shape[2] != like[0]:
            raise PdeherdError(f"examples have {checked.shape[2]} channels, and the history has {like[0]}.")
        self.continuation.require_room(len(checked))
        if checked.shape[1] < 2:
            raise PdeherdError("Each example needs at least two frames to show how the system moves.")
        return checked


def centre(samples: Ensemble, central: Float[Tensor, "case time channel *space"]) -> Ensemble:
    return samples + (central - samples.mean(1))[:, None]
