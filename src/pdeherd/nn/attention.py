"""The attention blocks of AROMA and IPOT: from points to a few tokens, among the tokens, and back to any points."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.data.clouds import POINTS_PER_PIECE, Coordinates, PointValues
from pdeherd.nn.locality import Locality

Latents = Float[Tensor, "row token width"]
Heads = Float[Tensor, "row head position size"]
Scores = Float[Tensor, "row head query key"]
Condition = Float[Tensor, "row width"]
WAVES_PER_AXIS = 8


def fourier_features(points: Coordinates, lowest: float, highest: float) -> Float[Tensor, "row point feature"]:
    """At frequencies from 2^lowest pi to 2^highest pi, along each axis."""
    frequencies = math.pi * torch.logspace(lowest, highest, WAVES_PER_AXIS, 2, device=points.device)
    angles = (points[..., None] * frequencies).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)


def feature_count(axes: int) -> int:
    return 2 * WAVES_PER_AXIS * axes


def _normalised(latents: Latents) -> Latents:
    return F.layer_norm(latents, latents.shape[-1:])


def _split(features: Latents, heads: int) -> Heads:
    return features.unflatten(-1, (heads, -1)).transpose(1, 2)


def _scores(query: Heads, key: Heads, bias: Scores | None) -> Scores:
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return scores if bias is None else scores + bias


def _attend(query: Heads, key: Heads, value: Heads, bias: Scores | None = None) -> Latents:
    if query.is_cuda:
        query = query.expand(len(key), -1, -1, -1)
        mixed = F.scaled_dot_product_attention(query, key, value, None if bias is None else bias.to(query.dtype))
    else:  # plain matmuls beat the fused kernel here
        mixed = _scores(query, key, bias).softmax(-1) @ value
    return mixed.transpose(1, 2).flatten(2)


def feed_forward(width: int, ratio: int = 2) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, ratio * width), nn.GELU("tanh"), nn.Linear(ratio * width, width))


class Gather(nn.Module):
    """Tokens attend to points."""

    def __init__(self, width: int, heads: int, key_size: int, value_size: int, locality: Locality | None) -> None:
        super().__init__()
        self.heads, self.locality = heads, locality
        self.query, self.key = nn.Linear(width, width, bias=False), nn.Linear(key_size, width, bias=False)
        self.value, self.output = nn.Linear(value_size, width), nn.Linear(width, width)
        self.feed_forward = feed_forward(width)

    def _heads(
        self, tokens: Latents, points: Coordinates, keys: Tensor, weights: Tensor
    ) -> tuple[Heads, Heads, Scores]:
        bias = torch.where(weights > 0, 0.0, -1e30)[:, None, None]
        query, key = _split(self.query(_normalised(tokens)), self.heads), _split(self.key(keys), self.heads)
        return query, key, bias + self.locality(points) if self.locality else bias

    def attention(self, tokens: Latents, points: Coordinates, keys: Tensor, weights: Tensor) -> Scores:
        return _scores(*self._heads(tokens, points, keys, weights)).softmax(-1)

    def forward(self, tokens: Latents, pieces: Iterable[tuple[Coordinates, Tensor, Tensor, Tensor]]) -> Latents:
        """Each piece has its points, keys, values and weights. Only one is held at a time, however many there are."""
        mixes, masses = [], []
        for points, keys, values, weights in pieces:
            query, key, bias = self._heads(tokens, points, keys, weights)
            values = _split(self.value(values), self.heads)
            if self.training:
                mixes.append(_attend(query, key, values, bias))
                continue
            shares = (scores := _scores(query, key, bias)).softmax(-1)
            mixes.append((shares @ values).transpose(1, 2).flatten(2))
            masses.append((scores.amax(-1) - shares.amax(-1).log()).mT)  # the log of what softmax divided by
        if len(mixes) > 1:
            shares = torch.stack(masses).softmax(0).repeat_interleave(mixes[0].shape[-1] // self.heads, -1)
            mixes = [(shares * torch.stack(mixes)).sum(0)]
        tokens = tokens + self.output(mixes[0])
        return tokens + self.feed_forward(_normalised(tokens))


class Block(nn.Module):
    """Tokens attend to each other. A condition shifts, scales and gates both branches, as in DiT."""

    def __init__(self, width: int, heads: int, ratio: int = 2, conditioned: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value, self.output = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.feed_forward = feed_forward(width, ratio)
        self.modulation = nn.Linear(width, 6 * width) if conditioned else None
        for weight in (self.output.weight, self.feed_forward.get_parameter("2.weight")):
            nn.init.zeros_(weight)

    def _mix(self, tokens: Latents, bias: Scores | None) -> Latents:
        query, key, value = _split(self.query_key_value(tokens), 3 * self.heads).chunk(3, 1)
        return self.output(_attend(query, key, value, bias))

    def forward(self, tokens: Latents, condition: Condition | None = None, bias: Scores | None = None) -> Latents:
        if self.modulation is None:
            tokens = tokens + self._mix(_normalised(tokens), bias)
            return tokens + self.feed_forward(_normalised(tokens))
        modulations = 0.3 * self.modulation(condition).float().view(len(tokens), 1, 2, 3, -1)
        branches: list[Callable[[Latents], Latents]] = [partial(self._mix, bias=bias), self.feed_forward]
        for branch, modulation in zip(branches, modulations.unbind(2), strict=True):
            shift, scale, gate = modulation.unbind(2)
            tokens = tokens + (1 + gate) * branch((1 + scale) * _normalised(tokens) + shift)
        return tokens


class Scatter(nn.Module):
    """Points attend to tokens, once for each band of frequencies, and an MLP turns what they find into values."""

    def __init__(
        self, width: int, heads: int, axes: int, channels: int, bands: list[float], locality: Locality | None
    ) -> None:
        super().__init__()
        self.heads, self.locality, self.bands = heads, locality, list(zip([0, *bands], bands, strict=False))
        self.queries = nn.ModuleList(nn.Linear(feature_count(axes), width) for _ in bands)
        self.keys_values = nn.Linear(width, 2 * len(bands) * width)
        self.found = nn.Linear(len(bands) * width + feature_count(axes), width)
        self.hidden, self.last = feed_forward(width, 1), nn.Linear(width, channels)

    def forward(self, tokens: Latents, points: Coordinates) -> PointValues:
        """One set of points may serve all rows."""
        keys_values = _split(self.keys_values(tokens), 2 * len(self.bands) * self.heads).split(self.heads, 1)
        pieces = [points] if self.training else points.split(max(1, POINTS_PER_PIECE // len(tokens)), 1)
        return torch.cat([self._values(keys_values, piece) for piece in pieces], 1)

    def _values(self, keys_values: tuple[Heads, ...], points: Coordinates) -> PointValues:
        bias, features = self.locality(points).mT if self.locality else None, []
        found = []
        for query, band, key, value in zip(self.queries, self.bands, keys_values[::2], keys_values[1::2], strict=True):
            features.append(fourier_features(points, *band))
            found.append(_attend(_split(query(features[-1]), self.heads), key, value, bias))
        hidden = self.found(torch.cat([*found, features[0].expand(len(found[0]), -1, -1).to(found[0].dtype)], -1))
        hidden = hidden + self.hidden(F.gelu(hidden, approximate="tanh"))
        return F.linear(hidden, self.last.weight) + self.last.bias
