"""Tokenizers that take any points, and give values at any others."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.config.parts import PointTokenizerSettings
from pdeherd.data.clouds import Cloud, Coordinates, PointValues, Samples
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.points import points_of
from pdeherd.nn.losses import relative_l2
from pdeherd.nn.scaling import Scaling
from pdeherd.tokenizers.base import FrameTokens, Tokenizer, Tokens
from pdeherd.tokenizers.fitting import Fitting
from pdeherd.tokenizers.point_task import PointTokenizerTask
from pdeherd.training.task import Metrics, Task

Codes = Float[Tensor, "row cell code"]
NORMALISING_TRAJECTORIES, REPORTED_TRAJECTORIES, FRAMES_OF_EACH = 256, 32, 4


def _some_frames(dataset: Dataset, count: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    """The values and the points of a few frames from each of `count` trajectories."""
    rng = np.random.default_rng(seed)
    chosen = [dataset[row] for row in rng.permutation(len(dataset))[:count]]
    frames = [each.values[rng.permutation(len(each.values))[:FRAMES_OF_EACH]] for each in chosen]
    return [(torch.tensor(values), torch.tensor(points_of(each))) for values, each in zip(frames, chosen, strict=True)]


class PointTokenizer(Tokenizer):
    """Only `encode` and `decode` are in the user's units. Tokens are codes, normalised to unit deviation."""

    Settings: ClassVar[type[PointTokenizerSettings]] = PointTokenizerSettings
    shape: PointTokenizerSettings
    code_mean: Float[Tensor, "cell code"]
    code_scale: Float[Tensor, "cell code"]

    def __init__(self, frame: FrameFormat, shape: PointTokenizerSettings, cells: int) -> None:
        super().__init__(frame, shape)
        self.scaling = Scaling(frame)
        self.learns_inputs_alone = frame.inputs > 0
        self.tokens = FrameTokens((cells,), (False,), shape.code_size, None)
        self.register_buffer("code_mean", torch.zeros(cells, shape.code_size))
        self.register_buffer("code_scale", torch.ones_like(self.code_mean))

    @abstractmethod
    def analyse(self, cloud: Cloud) -> Codes:
        """The code of each row of points."""

    @abstractmethod
    def targets(self, tokens: Codes, points: Coordinates) -> PointValues:
        """The channels that are not inputs, at these points."""

    @abstractmethod
    def loss(self, seen: Cloud, asked: Cloud, noise: Codes, settings: Any) -> Metrics:
        """The error at the points `asked`, of a code that is made from the points `seen`."""

    def compile_blocks(self) -> None:
        """Switch to compiled code, where that repays its start-up."""

    def task(self, fitting: Fitting) -> Task:
        return PointTokenizerTask(self, fitting)

    @torch.no_grad()
    def finish(self, fitting: Fitting) -> None:
        sample, errors = _some_frames(fitting.datasets["train"], NORMALISING_TRAJECTORIES, fitting.seed), []
        self.normalise_codes(torch.cat([self.analyse(self.scaling.cloud(Cloud.of(*pair))) for pair in sample]))
        for values, points in _some_frames(fitting.datasets["validation"], REPORTED_TRAJECTORIES, fitting.seed):
            restored = self.decode(self.encode(values, points)[-len(values) :], points).cpu()
            targets = values[:, self.frame.inputs :]
            errors.append(relative_l2(restored, targets)[targets.flatten(1).any(1)])
        self.report = {"relative_l2": torch.cat(errors).mean().nan_to_num().item()}

    def start_from(self, samples: Samples) -> None:
        self.scaling.fit(samples)

    def normalise_codes(self, codes: Codes) -> None:
        """Some codes hardly vary, and must not be blown up into noise."""
        deviation = codes.std(0, correction=0)
        self.code_mean.copy_(codes.mean(0))
        self.code_scale.copy_(deviation.maximum(0.5 * deviation.mean(-1, keepdim=True)).clamp(min=1e-12))

    def tokens_of(self, codes: Codes) -> Codes:
        """Normalised codes. The leading cells may be given alone."""
        return (codes - self.code_mean[: codes.shape[1]]) / self.code_scale[: codes.shape[1]]

    def codes_of(self, tokens: Codes) -> Codes:
        return tokens * self.code_scale + self.code_mean

    def input_tokens(self, cloud: Cloud) -> Codes:
        """The tokens of a steady case's inputs, with its targets blank."""
        blank = Cloud(cloud.points, self.scaling.blanked(cloud.values), cloud.weights)
        return self.tokens_of(self.analyse(blank))

    @torch.no_grad()
    def encode(self, values: Float[Tensor, "time channel point"], points: Float[Tensor, "point axis"]) -> Tokens:
        """A steady case becomes two frames, its inputs alone and then its solution, as if it were one time step."""
        cloud = self.scaling.cloud(Cloud.of(values, points))
        tokens = self.tokens_of(self.analyse(cloud))
        return torch.cat([self.input_tokens(cloud), tokens]) if self.frame.inputs else tokens

    @torch.no_grad()
    def decode(self, tokens: Tokens, points: Float[Tensor, "point axis"]) -> Float[Tensor, "*lead channel point"]:
        values = self.targets(tokens.reshape(-1, *tokens.shape[-2:]), self.scaling.points(points[None]))
        return self.scaling.restored(values).mT.unflatten(0, tokens.shape[:-2])
