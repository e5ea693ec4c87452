"""Biases that make attention prefer what is near."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.data.clouds import Coordinates, farthest_first

TOKEN_SPACING = 2.5  # in the root mean square distance of a point from its token
NEIGHBOUR_GAIN = 3.0


class Locality(nn.Module):
    """Each head of each token prefers the points near a learnt place. It saves most of the time to learn that."""

    def __init__(self, tokens: int, heads: int, axes: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.rand(heads, tokens, axes))
        self.log_sharpness = nn.Parameter(torch.zeros(heads, tokens, 1))

    @torch.no_grad()
    def spread_over(self, points: Float[Tensor, "point axis"]) -> None:
        """Tokens divide the points by k-means, and their heads divide each token's share."""
        heads, tokens, axes = self.places.shape
        points = points.unique(dim=0)
        centres = _centres(points, tokens)
        distances = torch.cdist(points, centres)
        for token in range(tokens):
            own = points[distances[:, token].argsort()[: max(heads, len(points) // tokens)]]
            self.places[:, token] = _centres(own, heads)
        reach = distances.min(1).values.square().mean().sqrt().clamp(min=0.1 / tokens ** (1 / axes))
        self.log_sharpness.fill_(-math.log(reach))

    def forward(self, points: Coordinates) -> Float[Tensor, "row head token point"]:
        """-sharpness |point - place|^2, as one matmul."""
        of_tokens = torch.cat([2 * self.places, -self.places.square().sum(-1, True)], -1)
        of_tokens = (2 * self.log_sharpness).exp() * F.pad(of_tokens, (0, 1), value=-1)
        of_points = torch.cat([F.pad(points, (0, 1), value=1), points.square().sum(-1, True)], -1)
        with torch.autocast(points.device.type, enabled=False):
            return (of_tokens.flatten(0, 1) @ of_points.mT).unflatten(1, self.places.shape[:2])


class Neighbourhood(nn.Module):
    """Each head prefers the tokens at a learnt offset from a token's place, so one rule can serve all places."""

    def __init__(self, heads: int, axes: int) -> None:
        super().__init__()
        signs = 1 - 2 * (torch.arange(heads)[:, None] // axes % 2)
        self.offsets = nn.Parameter(torch.eye(axes).repeat(heads, 1)[:heads] * signs)
        self.log_sharpness = nn.Parameter(torch.zeros(heads, 1, 1))

    def forward(self, locality: Locality) -> Float[Tensor, "head token token"]:
        places = locality.places.detach().mean(0) * locality.log_sharpness.detach().mean().exp() / TOKEN_SPACING
        gaps = places - places[:, None] - self.offsets[:, None, None]
        return -(1 + gaps.square().sum(-1)).log() * NEIGHBOUR_GAIN * self.log_sharpness.exp()


def _centres(points: Float[Tensor, "point axis"], count: int) -> Float[Tensor, "centre axis"]:
    found = farthest_first(points, count, lambda points, centre: (points - centre).norm(dim=1))
    for _ in range(10):
        nearest = torch.cdist(points, found).argmin(1)[:, None].expand_as(points)
        found = found.scatter_reduce(0, nearest, points, "mean", include_self=False)
    return found


def spread_localities(module: nn.Module, points: Float[Tensor, "point axis"]) -> None:
    """Start every `Locality` of a module at the same places, so that a token is read out where it was gathered."""
    if localities := [part for part in module.modules() if isinstance(part, Locality)]:
        localities[0].spread_over(points)
    for other in localities[1:]:
        other.load_state_dict(localities[0].state_dict())
