"""A pretrained model, as users call it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from pdeherd.acceleration import product_dtype
from pdeherd.backbone.layout import row_length
from pdeherd.backbone.llama import Backbone, Trajectories
from pdeherd.errors import PdeherdError
from pdeherd.inference.decoder import Decoder
from pdeherd.inference.forecast import Forecast
from pdeherd.inference.session import Frames, PromptShape, Session
from pdeherd.settings import Precision
from pdeherd.tokenizers.tokenizer import Tokenizer

Ensemble = Float[Tensor, "case sample time channel *space"]
LARGEST_RESULT = 1 << 31  # numbers in the samples of one forecast


@dataclass
class Sampling:
    """Chosen on validation data. A centred ensemble is moved so that its mean is the central forecast."""

    temperature: float = 1.0
    centred: bool = True


class Forecaster:
    def __init__(
        self,
        tokenizer: Tokenizer,
        backbone: Backbone,
        window: int,
        most_examples: int,
        sampling: Sampling,
        precision: Precision = "auto",
        compile: bool | None = None,
    ) -> None:
        """`compile` defaults to true only where it soon repays itself: token by token, on a GPU."""
        self.tokenizer, self.backbone = tokenizer.eval(), backbone.eval()
        self.window, self.most_examples, self.sampling = window, most_examples, sampling
        self.compile = backbone.device.type == "cuda" and not backbone.whole_frames if compile is None else compile
        self.decoder = Decoder(backbone, product_dtype(precision, backbone.device))
        self._session = lru_cache(4)(lambda shape: Session(self.backbone, self.decoder, shape, self.compile))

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

        `history` is [time, channel, *space] and `examples` [example, time, channel, *space]: other trajectories of
        the same physics, which start when the history does. Both are NumPy or torch, in the data's own units.
        """
        frames, shown = self._checked(history, "history", ("time",)), self._checked_examples(examples)
        if len(frames) == 0:
            raise PdeherdError("history has no frames. Give at least one, or call generate().")
        steps = max(1, self.window - len(frames)) if steps is None else steps
        self._check_request(steps, samples, seed, temperature)
        sampling = self.sampling if temperature is None else Sampling(temperature, self.sampling.centred)
        drawn = self.ensemble(frames[None], shown[None], steps, samples, [seed], sampling)[0]
        return Forecast(drawn.numpy(), frames.numpy(), self.tokenizer.frame.fields)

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
        shown, steps = self._checked_examples(examples), self.window if steps is None else steps
        self._check_request(steps, samples, seed, temperature)
        nothing = shown.new_zeros(1, 0, *self.tokenizer.frame.shape)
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
        drawn = [sampling.temperature] * samples
        temperatures = drawn if not sampling.centred else [0.0] if samples == 1 else [0.0, *drawn]
        paths = self.paths(history, examples, steps, temperatures, seeds)
        return centre(paths[:, 1:], paths[:, 0]) if len(temperatures) > samples else paths

    @torch.no_grad()
    def paths(
        self,
        history: Float[Tensor, "case time channel *space"],
        examples: Float[Tensor, "case example time channel *space"],
        steps: int,
        temperatures: Sequence[float],
        seeds: Sequence[int],
    ) -> Ensemble:
        """One continuation of each case at each temperature.

        Past the window, the model goes on from its latest frames, so memory does not grow with `steps`.
        """
        cases, draws, known = len(history), len(temperatures), history.shape[1]
        generators = [torch.Generator().manual_seed(int(seed)) for seed in seeds]
        shown = self.tokenizer.encode(examples)
        recent = self.tokenizer.encode(history[:, -self.window :])[:, None]
        result = torch.empty(cases, draws, steps, *self.tokenizer.frame.shape)
        done = 0
        while done < steps:
            kept = known + done
            if kept >= self.window:
                kept = max(self.window // 2, self.window - (steps - done))
            count = min(steps - done, self.window - kept)
            # Examples keep pace with the query for as long as their frames last.
            start = max(0, min(known + done - kept, shown.shape[2] - self.window))
            size = draws, count * self.backbone.units_per_frame, self.backbone.noise_per_unit
            noise = torch.stack([torch.randn(size, generator=generator) for generator in generators])
            recent = recent[:, :, recent.shape[2] - kept :]
            new = self._continue(shown[:, :, start : start + self.window], recent, noise, torch.tensor(temperatures))
            result[:, :, done : done + count] = self.tokenizer.decode(new)
            recent, done = torch.cat([recent.expand(-1, draws, -1, -1, -1), new], 2), done + count
        return result

    def _continue(
        self,
        examples: Trajectories,
        recent: Shaped[Tensor, "case branch time cell code"],
        noise: Float[Tensor, "case draw unit noise"],
        temperatures: Float[Tensor, " draw"],
    ) -> Shaped[Tensor, "case draw time cell code"]:
        """Draws share their prompt in the first window; after it, each has a history of its own."""
        cases, branches = recent.shape[:2]
        history: Frames = recent.flatten(0, 1)
        frames = noise.shape[2] // self.backbone.units_per_frame
        draws = noise.shape[1] // branches
        shape = PromptShape(len(history), draws, examples.shape[1], examples.shape[2], history.shape[1], frames)
        new = self._session(shape).run(
            examples.repeat_interleave(branches, 0), history, noise.flatten(0, 1), temperatures.repeat(cases)
        )
        return new.view(cases, -1, *new.shape[2:])

    def _checked(self, values: Any, name: str, lead: tuple[str, ...]) -> Tensor:
        frame = self.tokenizer.frame
        try:
            if isinstance(values, list | tuple) and values and all(map(torch.is_tensor, values)):
                values = torch.stack(values)
            tensor = values if torch.is_tensor(values) else torch.tensor(np.ascontiguousarray(_native(values)))
        except (ValueError, TypeError, RuntimeError) as error:
            raise PdeherdError(f"{name} must be one array of numbers, with equally long rows: {error}") from error
        if tensor.ndim != len(lead) + len(frame.shape):
            wanted = ", ".join([*lead, *map(str, frame.shape)])
            raise PdeherdError(
                f"{name} has shape {list(tensor.shape)}, but must be [{', '.join(lead)}, channel, *space], "
                f"here [{wanted}]. Add or remove axes of length one."
            )
        frame.require(tuple(tensor.shape[len(lead) :]), name)
        if tensor.is_complex():
            raise PdeherdError(f"{name} is complex. Give the real and imaginary parts as channels.")
        tensor = tensor.detach().to("cpu", torch.float32)
        if not tensor.isfinite().all():
            where = (~tensor.isfinite()).nonzero()[0].tolist()
            raise PdeherdError(f"{name} has NaN or infinite values, first at index {where}. Fill them in.")
        return tensor

    def _checked_examples(self, examples: Any) -> Float[Tensor, "example time channel *space"]:
        if examples is None or (isinstance(examples, list | tuple) and not examples):
            return torch.zeros(0, self.window, *self.tokenizer.frame.shape)
        checked = self._checked(examples, "examples", ("example", "time"))
        self._require_room(len(checked))
        if checked.shape[1] < 2:
            raise PdeherdError("Each example needs at least two frames to show how the system moves.")
        return checked

    def _require_room(self, examples: int) -> None:
        if examples > self.most_examples:
            needed = row_length(((self.window,) * (examples + 1),), self.backbone.tokens.per_frame)
            raise PdeherdError(
                f"{examples} examples and the query take {needed} tokens, but the context holds "
                f"{self.backbone.context}, which is {self.most_examples} examples. "
                "Give fewer, or pretrain with longer train.packs on environments of more trajectories."
            )

    def _check_request(self, steps: int, samples: int, seed: int, temperature: float | None) -> None:
        for name, value, least in (("steps", steps, 1), ("samples", samples, 1), ("seed", seed, 0)):
            if not isinstance(value, int | np.integer) or value < least:
                raise PdeherdError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        if temperature is not None and not 0 <= temperature < np.inf:
            raise PdeherdError(f"temperature must be zero or more, not {temperature}.")
        numbers = int(steps) * int(samples) * int(np.prod(self.tokenizer.frame.shape))
        if numbers > LARGEST_RESULT:
            raise PdeherdError(
                f"{samples} samples of {steps} steps are {numbers:,} numbers, and the limit is {LARGEST_RESULT:,}. "
                "Ask for fewer, or forecast in parts."
            )


def _native(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    array = np.asarray(values)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def centre(samples: Ensemble, central: Float[Tensor, "case time channel *space"]) -> Ensemble:
    return samples + (central - samples.mean(1))[:, None]
