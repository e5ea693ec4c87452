"""A trained head, as users call it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float
from torch import nn

from pdeherd.config.chosen_parts import checked_parts
from pdeherd.config.registry import HEADS
from pdeherd.data.dataset import Trajectory
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.observation import Observation
from pdeherd.models.backbone_model import describe_backbone, described_backbone
from pdeherd.models.bounds import Paths
from pdeherd.models.forecast import Forecast
from pdeherd.models.heads.context_encoder import ContextEncoder, example_tokens
from pdeherd.models.heads.head import Condition, Head, HeadConfig, Request
from pdeherd.models.inputs import as_numbers
from pdeherd.models.known_inputs import KnownInputs
from pdeherd.models.model import Model
from pdeherd.models.point_model import tokenizer_pictures
from pdeherd.models.problem import Problem, Prompt, observed
from pdeherd.runtime.acceleration import matmul_dtype
from pdeherd.runtime.choices import Precision
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.model_folder import WEIGHTS
from pdeherd.runtime.tensor_files import read_tensors
from pdeherd.tokenizers.loading import described_tokenizer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class HeadModel(Model):
    kind = "head"

    def __init__(self, head: Head, context_encoder: ContextEncoder | None, precision: Precision = "auto") -> None:
        self.head, self.context_encoder = head, context_encoder
        stored = {"attachment": context_encoder} if context_encoder else {}  # its name in model.safetensors
        self.network = nn.ModuleDict({"head": head} | stored).eval()
        self.frame, self.window, self.is_stochastic = head.frame, head.config.window, head.is_stochastic
        self.most_examples = context_encoder.examples if context_encoder else head.most_examples
        self.needs_examples = context_encoder is not None
        self.known, self.needs_parameters = head.config.known, bool(head.told_numbers(head.config.known))
        self.fewest_example_frames = context_encoder.frames if context_encoder else 2
        self.device = next(head.parameters()).device
        self.dtype = matmul_dtype(precision, self.device)

    @staticmethod
    def of(head: Head, context_encoder: ContextEncoder | None, precision: Precision) -> "HeadModel":
        """Of the class that the head's own code names."""
        return resolve_name(head.model_class)(head, context_encoder, precision)

    @classmethod
    def load(
        cls, folder: Path, description: dict[str, Any], device: torch.device, precision: Precision, compile: bool | None
    ) -> "HeadModel":
        shape, settings = checked_parts({"tokenizer": description["shape"], "head": description["head"]})
        encoder, condition = None, 1
        if attached := description["attachment"]:
            reader = described_tokenizer(attached["tokenizer"])
            backbone, condition = described_backbone(attached, reader), attached["model"]["width"]
            encoder = ContextEncoder(backbone, reader, description["most_examples"], attached["frames"]).to(device)
        frame = FrameFormat.from_json(description["frame"])
        known = KnownInputs.from_json(description.get("known", {}))
        condition += HEADS[settings.kind].told_numbers(known)
        config = HeadConfig(settings, frame, shape, description["window"], condition, known)
        tokenizer: Any = description["tokenizer"] and described_tokenizer(description["tokenizer"])
        model = cls.of(HEADS[settings.kind](config, tokenizer).to(device), encoder, precision)
        model.network.load_state_dict(read_tensors(folder / WEIGHTS))
        return model

    def describe(self, folder: Path) -> dict[str, Any]:
        config, context_encoder = self.head.config, self.context_encoder
        return {
            "head": config.settings.model_dump(),
            "frame": asdict(config.frame),
            "known": asdict(config.known),
            "shape": config.shape.model_dump(),
            "tokenizer": self.head.tokenizer.describe() if config.settings.has_tokenizer else None,
            "attachment": context_encoder
            and describe_backbone(context_encoder.backbone)
            | {"tokenizer": context_encoder.tokenizer.describe(), "frames": context_encoder.frames},
        }

    def pictures(self, trajectory: Trajectory) -> dict[str, "Figure"]:
        return tokenizer_pictures(getattr(self.head, "tokenizer", None), trajectory)

    def check(self, problem: Problem) -> None:
        if not self.context_encoder:
            super().check(problem)

    def embed(self, examples: Any, points: Any = None) -> Float[np.ndarray, " width"]:
        """The backbone's embedding of a system's examples. Pass it as `embedding=` to skip reading them again."""
        if not self.context_encoder:
            raise PdeherdError("This head was trained without backbone=, and has no embedding.")
        return self.condition(self.read_examples(examples, points), None)[0].cpu().numpy()

    def read_examples(self, examples: Any, points: Any = None) -> list[Observation]:
        read = self.input_parser().examples(examples, points)
        return [observed(example, self.frame.units, bool(self.frame.axes)) for example in read]

    @torch.no_grad()
    def condition(self, examples: list[Observation], embedding: Any) -> Condition:
        if len(examples) > self.most_examples:
            raise PdeherdError(
                f"{len(examples)} examples were given, but this model reads {self.most_examples}. "
                "Give fewer, or train it with backbone= and a larger finetune.examples."
            )
        if not self.context_encoder:
            return torch.ones(1, 1, device=self.device)
        if bool(examples) == (embedding is not None):
            raise PdeherdError("This model needs examples of the system. Give either examples or their embedding.")
        if embedding is not None:
            width = self.context_encoder.backbone.settings.width
            if (given := as_numbers(embedding, "embedding")).shape != (width,):
                raise PdeherdError(f"embedding has shape {list(given.shape)}, but this model's have [{width}].")
            return torch.tensor(given[None], dtype=torch.float32, device=self.device)
        frames = self.context_encoder.frames
        if min(len(example.values) for example in examples) < frames:
            raise PdeherdError(f"This model reads the first {frames} frames of each example. Give that many.")
        read = [example_tokens(self.context_encoder.tokenizer, example.during(slice(frames))) for example in examples]
        tokens = torch.stack([read[index % len(read)][1] for index in range(self.most_examples)])
        return self.context_encoder(tokens[None], read[0][0], self.dtype)

    def sample_paths(self, prompts: Sequence[Prompt], steps: int, temperatures: Sequence[float]) -> Iterable[Paths]:
        for prompt in prompts:
            condition, generator = self.condition(prompt.examples, prompt.embedding), torch.Generator()
            if self.needs_parameters:
                condition = self.head.told(condition, self.known.values(prompt.history.parameters)[None])
            generator.manual_seed(int(prompt.seed))
            yield self.head.paths(
                Request(prompt.history, prompt.queries, steps, condition, temperatures, generator, prompt.examples)
            )


class SeriesModel(HeadModel):
    def impute(self, times: Any, values: Any, queries: Any = None, samples: int = 16, **context: Any) -> Forecast:
        """A series at `queries`, or at its own times. `values` is [time] or [time, channel], with NaN in its gaps.

        Queries after the last observation make it a forecast.
        """
        when, series = as_numbers(times, "times"), as_numbers(values, "values", gaps=True)
        if series.ndim not in (1, 2) or len(series) != len(when):
            raise PdeherdError(
                f"values has shape {list(series.shape)}, but must have a row for each of {len(when)} times."
            )
        history, asked = series.reshape(len(when), -1).T[None], when if queries is None else queries
        return self.forecast(history, samples=samples, points=when, queries=asked, **context)
