"""How attention knows where tokens lie: rotary angles for time and space, and a tag for the trajectory."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.backbone.attention import Heads
from pdeherd.models.backbone.layout import Layout
from pdeherd.tokenizers.base import FrameTokens

Table = Float[Tensor, "1 position size"]
TAG_PAIRS = 3  # of a head's rotary pairs: six numbers, to tell six trajectories apart
TAG_GAIN = 6.0
NORMALISED_GAIN = 1.6  # sharpens attention, as normalised queries and keys cannot grow


@dataclass(frozen=True)
class Positions:
    cos: Table
    sin: Table
    tags: Float[Tensor, "2 position size"] | None  # of keys, and an offset for queries. None for a stock Llama

    def map(self, change: Callable[[Table], Table]) -> "Positions":
        return Positions(change(self.cos), change(self.sin), None if self.tags is None else change(self.tags))


def stock_positions(layout: Layout, head_size: int) -> Positions:
    frequencies = 1 / 10000 ** (torch.arange(0, head_size, 2) / head_size)
    angles = (layout.offset[:, None] * frequencies).repeat(1, 1, 2)
    return Positions(angles.cos(), angles.sin(), None)


def axis_positions(layout: Layout, tokens: FrameTokens, head_size: int) -> Positions:
    """Frames of one time share their angles across trajectories, and a periodic axis closes on itself."""
    pairs, dims = head_size // 2, len(tokens.cells)
    per_axis = pairs * 3 // 8 if dims == 1 else (pairs * 3 // 4 - TAG_PAIRS) // dims
    angles = [layout.frame[:, None] * 1.6 * torch.logspace(0, -1, pairs // 4)]
    places = tokens.places[1:, layout.cell]
    for place, cells, periodic in zip(places, tokens.cells, tokens.periodic, strict=True):
        turns = torch.logspace(0, math.log10(max(1, 3 * cells / 8)), per_axis)
        turns = turns.round() if periodic else turns * torch.linspace(0.5, 1, per_axis)
        angles.append(place[:, None] * 2 * math.pi / cells * turns)
    turned = F.pad(torch.cat(angles, 1), (0, pairs))[:, :pairs].repeat(1, 1, 2)
    sign, slot = 1 - 2 * (layout.trajectory // (2 * TAG_PAIRS) % 2), layout.trajectory % (2 * TAG_PAIRS)
    tags = (sign[:, None] * F.one_hot(slot, 2 * TAG_PAIRS)).view(1, -1, 2, TAG_PAIRS)
    tags = F.pad(tags, (pairs - TAG_PAIRS, 0)).flatten(2).float()
    # Without this offset to the scores, five examples would draw five times the attention that one does.
    offset = layout.trajectory.clamp(min=1).log()[:, None] * math.sqrt(head_size) / NORMALISED_GAIN
    return Positions(turned.cos(), turned.sin(), torch.cat([tags, offset * tags]))


def tagged(query: Heads, key: Heads, tags: Float[Tensor, "2 position size"]) -> tuple[Heads, Heads]:
    """Normalise both, and let each query raise or lower its own trajectory against all the others.

    The others look alike whatever their order or distance, so what is learnt with one example carries over to five.
    """
    size = query.shape[-1]
    query, key = (F.rms_norm(heads.float(), (size,), eps=1e-6) for heads in (query, key))
    is_content = torch.arange(size, device=query.device) % (size // 2) < size // 2 - TAG_PAIRS
    query = torch.where(is_content, query, TAG_GAIN * query[..., -1:] * tags[0] + tags[1])
    return NORMALISED_GAIN * query, torch.where(is_content, key, tags[0])
