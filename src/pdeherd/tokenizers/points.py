"""Tokenizers that take any points, and give values at any others."""

from abc import abstractmethod

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.settings import TokenizerSettings, TokenizerShape
from pdeherd.data.clouds import Cloud, Coordinates, PointValues, Samples
from pdeherd.data.frame_format import FrameFormat
from pdeherd.nn.scaling import Scaling
from pdeherd.tokenizers.base import FrameTokens, Tokenizer, Tokens
from pdeherd.training.task import Metrics

Codes = Float[Tensor, "row cell code"]


class PointTokenizer(Tokenizer):
    """Only `encode` and `decode` are in the user's units. Tokens are codes, normalised to unit deviation."""

    code_mean: Float[Tensor, "cell code"]
    code_scale: Float[Tensor, "cell code"]

    def __init__(self, frame: FrameFormat, shape: TokenizerShape, cells: int) -> None:
        super().__init__(frame, shape)
        self.scaling = Scaling(frame)
        self.learns_posed_cases = frame.inputs > 0
        self.tokens = FrameTokens((cells,), False, shape.code_size, None)
        self.register_buffer("code_mean", torch.zeros(cells, shape.code_size))
        self.register_buffer("code_scale", torch.ones_like(self.code_mean))

    @abstractmethod
    def analyse(self, cloud: Cloud) -> Codes: ...

    @abstractmethod
    def sought(self, tokens: Codes, points: Coordinates) -> PointValues:
        """The channels that are not given."""

    @abstractmethod
    def loss(self, seen: Cloud, asked: Cloud, noise: Codes, settings: TokenizerSettings) -> Metrics:
        """Of the values at the points `asked`, from a code of those `seen`."""

    @abstractmethod
    def blocks(self) -> list[nn.Module]: ...

    @abstractmethod
    def compile_blocks(self) -> None: ...

    def start_from(self, samples: Samples) -> None:
        self.scaling.fit(samples)

    def normalise_codes(self, codes: Codes) -> None:
        """Some codes hardly vary, and must not be blown up into noise."""
        deviation = codes.std(0, correction=0)
        self.code_mean.copy_(codes.mean(0))
        self.code_scale.copy_(deviation.maximum(0.5 * deviation.mean(-1, keepdim=True)).clamp(min=1e-12))

    def tokens_of(self, codes: Codes) -> Codes:
        """The leading cells may come alone."""
        return (codes - self.code_mean[: codes.shape[1]]) / self.code_scale[: codes.shape[1]]

    def codes_of(self, tokens: Codes) -> Codes:
        return tokens * self.code_scale + self.code_mean

    def posed(self, cloud: Cloud) -> Codes:
        """The tokens of a steady case before it is solved."""
        blank = Cloud(cloud.points, self.scaling.blanked(cloud.values), cloud.weights)
        return self.tokens_of(self.analyse(blank))

    @torch.no_grad()
    def encode(self, values: Float[Tensor, "time channel point"], points: Float[Tensor, "point axis"]) -> Tokens:
        """A steady case becomes two frames, as it is posed and as it is solved, so that all problems are steps."""
        cloud = self.scaling.cloud(Cloud.of(values, points))
        tokens = self.tokens_of(self.analyse(cloud))
        return torch.cat([self.posed(cloud), tokens]) if self.frame.inputs else tokens

    @torch.no_grad()
    def decode(self, tokens: Tokens, points: Float[Tensor, "point axis"]) -> Float[Tensor, "*lead channel point"]:
        values = self.sought(tokens.reshape(-1, *tokens.shape[-2:]), self.scaling.points(points[None]))
        return self.scaling.restored(values).mT.unflatten(0, tokens.shape[:-2])
