"""What the objectives on continuous tokens share."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.llama import Backbone
from pdeherd.tokenizers.base import FrameTokens

CHANGE_SCALE = 1 / 3  # changes from the frame before, read or predicted, are smaller than the frames
PLACE_WAVES = 4


class ContinuousBackbone(Backbone):
    places: Float[Tensor, "cell feature"]

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int, vectors: int) -> None:
        """Each token enters as `vectors` code vectors, a flag for the first frame, and its place between the walls."""
        super().__init__(settings, tokens, context_length)
        self.register_buffer("places", _place_features(tokens), persistent=False)
        self.lift = nn.Linear(vectors * tokens.code + 1 + self.places.shape[1], settings.width)
        self.model.norm.weight.requires_grad_(False)  # unused: the size of the output carries information

    def lifted(
        self, vectors: list[Float[Tensor, "*lead new token code"]], index: Int[Tensor, " new"]
    ) -> Float[Tensor, "*lead new token width"]:
        lead = vectors[0].shape[:-1]
        is_first = 4.0 * (index < self.units_per_frame)[:, None, None]
        places = self.places if self.whole_frames else self.places[index % self.units_per_frame, None]
        return self.lift(torch.cat([*vectors, is_first.expand(*lead, 1), places.expand(*lead, -1)], -1))

    def change(self, units: Tensor, index: Int[Tensor, " new"]) -> Float[Tensor, "*lead new token code"]:
        """The change since the frame before, which is zero in the first frame."""
        lag = self.units_per_frame
        return (units[..., lag:, :, :] - units[..., :-lag, :, :]) * ((index >= lag) / CHANGE_SCALE)[:, None, None]


def _place_features(tokens: FrameTokens) -> Float[Tensor, "cell feature"]:
    """Sines and cosines of a cell's position along each axis. If every axis is periodic, there are none."""
    if all(tokens.periodic):
        return torch.zeros(tokens.cell_count, 0)
    places = tokens.places[1:]
    fractions = torch.stack([(place + 0.5) / cells for place, cells in zip(places, tokens.cells, strict=True)], 1)
    fractions = fractions * (1 + torch.tensor(tokens.periodic))
    angles = (math.pi * fractions[..., None] * 2 ** torch.arange(PLACE_WAVES)).flatten(1)
    return torch.cat([angles.cos(), angles.sin()], 1)


def zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
