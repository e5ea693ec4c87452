"""The backbone: transformers' Llama over packed rows, and what an objective must add to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.attention import Attention, best_attention
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.layout import MARKERS, Layout, Sequences, lay_out
from pdeherd.models.backbone.positions import Positions, axis_positions, stock_positions
from pdeherd.models.backbone.prompt_scale import PromptScale
from pdeherd.runtime.acceleration import autocast_to, compiled
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.training.task import Metrics

Hidden = Float[Tensor, "row position width"]
Trajectories = Shaped[Tensor, "row trajectory time cell code"]
# A unit is what one pass of the model produces: a whole frame, or a single token.
Units = Shaped[Tensor, "*lead unit token code"]
Unit = Shaped[Tensor, "row token code"]


@dataclass(frozen=True)
class PackedRow:
    """Everything static about a packed row."""

    kind: FrameTokens
    layout: Layout
    positions: Positions
    attention: Attention
    dtype: torch.dtype


def _run_layer(layer: nn.Module, hidden: Hidden, positions: Positions, attention: Attention) -> Hidden:
    return layer(hidden, position_embeddings=(positions.cos, positions.sin), packed=attention, tags=positions.tags)


def _bare_weights(settings: ModelSettings, vocabulary: int) -> nn.Module:
    """Empty weights with a Llama's names, which is all that decoding needs. Training replaces them by the Llama."""
    width, inner = settings.width, settings.mlp_width

    def weights(**shapes: tuple[int, ...]) -> nn.ModuleDict:
        return nn.ModuleDict(
            {name: nn.ParameterDict({"weight": nn.Parameter(torch.empty(shape))}) for name, shape in shapes.items()}
        )

    def layer() -> nn.Module:
        parts = weights(input_layernorm=(width,), post_attention_layernorm=(width,))
        parts["self_attn"] = weights(**{f"{name}_proj": (width, width) for name in "qkvo"})
        parts["mlp"] = weights(gate_proj=(inner, width), up_proj=(inner, width), down_proj=(width, inner))
        return parts

    model = weights(embed_tokens=(vocabulary, width), norm=(width,))
    model["layers"] = nn.ModuleList(layer() for _ in range(settings.depth))
    return model


class Backbone(nn.Module, ABC):
    """A subclass is an objective: how units enter the Llama, how they are scored, and how one is drawn.

    `tokens` is the format of the frames that it was built for. A foundation model takes other formats too, so its
    methods get the format as `kind`, alone or in a `Context`.
    """

    whole_frames: ClassVar[bool] = False
    # Normalised queries and keys, and rotary positions by axis: better, but no longer a stock Llama.
    is_stock: ClassVar[bool] = False
    # Tried on the validation split after training.
    temperatures: ClassVar[tuple[float, ...]] = (0.25, 0.5, 0.75, 1.0)

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int) -> None:
        super().__init__()
        self.settings, self.tokens, self.context_length = settings, tokens, context_length
        self.first_marker = tokens.codebook or 0
        self.units_per_frame = 1 if self.whole_frames else tokens.per_frame
        self.model: Any = _bare_weights(settings, self.first_marker + MARKERS)
        self.run_layer: Callable[..., Hidden] = _run_layer
        self.recomputes_activations = False

    @property
    def device(self) -> torch.device:
        return self.model.norm.weight.device

    @property
    def layers(self) -> list[Any]:
        return list(self.model.layers)

    def scale_of(self, prompt: Shaped[Tensor, "row frame cell code"], kind: FrameTokens) -> PromptScale:
        """The offset and the scale that normalise a prompt. Only a foundation model has any."""
        return PromptScale()

    def fit_context(self, tokens: Trajectories, kind: FrameTokens, row: PackedRow | None = None) -> Context:
        """Each trajectory's context, from the earlier ones of its sequence. Without `row`, all are one sequence."""
        return Context(kind)

    def condition_on(self, examples: Trajectories, kind: FrameTokens, frames: int) -> Context:
        """The context of one trajectory in each row, which has `frames` frames and follows these examples."""
        return Context(kind)

    def observe(self, units: Units, index: Int[Tensor, " new"], context: Context) -> Context:
        """Add to the context what it needs of these units. The result of `fit_context` has it already."""
        return context

    def compile_layers(self) -> None:
        """All layers share one compiled function, so the depth adds nothing to the start-up."""
        self.run_layer = compiled(_run_layer, self.device)

    def lay_out(self, sequences: Sequences, kind: FrameTokens, length: int = 0) -> tuple[Layout, Positions]:
        layout = lay_out(sequences, kind.cell_count, kind.per_cell, self.whole_frames, length)
        head_size = self.settings.width // self.settings.heads
        positions = stock_positions(layout, head_size) if self.is_stock else axis_positions(layout, kind, head_size)
        return layout.to(self.device), positions.map(lambda table: table.to(self.device))

    def packed_row(
        self,
        sequences: Sequences,
        length: int,
        rows: int,
        dtype: torch.dtype,
        compile: bool = False,
        kind: FrameTokens | None = None,
    ) -> PackedRow:
        layout, positions = self.lay_out(sequences, kind := kind or self.tokens, length)
        attention = best_attention(layout, rows, self.whole_frames, dtype, compile)
        return PackedRow(kind, layout, positions, attention, dtype)

    def to_units(self, tokens: Shaped[Tensor, "*lead time cell code"]) -> Units:
        """A trajectory's units, after one frame of zeros that stands for the time before it."""
        padded = F.pad(tokens, (0, 0, 0, 0, 1, 0))
        if self.whole_frames:
            return padded
        return padded.reshape(*tokens.shape[:-3], -1, 1, self.tokens.code // self.tokens.per_cell)

    def indexed_units(self, tokens: Trajectories) -> tuple[Units, Int[Tensor, " new"]]:
        units = self.to_units(tokens)
        return units, torch.arange(units.shape[2] - self.units_per_frame, device=units.device)

    def embed_trajectories(self, tokens: Trajectories, context: Context) -> Float[Tensor, "row token width"]:
        return self.embed(*self.indexed_units(tokens), context).flatten(1, 3)

    def with_markers(self, content: Float[Tensor, "row token width"], source: Int[Tensor, " position"]) -> Hidden:
        markers = self.model.embed_tokens.weight[self.first_marker :].expand(len(content), -1, -1)
        return torch.cat([markers, content], 1).index_select(1, source)

    def read(self, tokens: Trajectories, row: PackedRow, context: Context | None = None) -> Hidden:
        """The last layer's output at every position of the rows."""
        content = self.embed_trajectories(tokens, context or self.fit_context(tokens, row.kind, row))
        return self.run_layers(self.with_markers(content, row.layout.source), row)

    def run_layers(self, hidden: Hidden, row: PackedRow) -> Hidden:
        run = self.run_layer if self.training else _run_layer
        if self.recomputes_activations and self.training:
            run = partial(checkpoint, run, use_reentrant=False, preserve_rng_state=False)
        with autocast_to(row.dtype, hidden.device):
            for layer in self.layers:
                hidden = run(layer, hidden, row.positions, row.attention)
        return hidden

    def noise_shape(self, trajectories: int, window: int, kind: FrameTokens) -> tuple[int, ...]:
        """The standard normal numbers that `loss` needs for one row."""
        return (0,)

    @abstractmethod
    def embed(
        self, units: Units, index: Int[Tensor, " new"], context: Context
    ) -> Float[Tensor, "*lead new token width"]:
        """Embed all but the first frame's worth of units. `index` counts them from their trajectory's start."""

    @abstractmethod
    def loss(
        self, tokens: Trajectories, present: Bool[Tensor, "row trajectory"], noise: Tensor, row: PackedRow
    ) -> Metrics:
        """Means over the rows, each row counting alike, so that dividing a batch changes nothing."""

    @abstractmethod
    def noise_per_unit(self, kind: FrameTokens) -> int: ...

    @abstractmethod
    def draw(
        self,
        hidden: Float[Tensor, "row token width"],
        frame_before: Unit,
        noise: Float[Tensor, "row noise"],
        temperature: Float[Tensor, "row 1 1"],
        context: Context,
    ) -> Unit:
        """The next unit, from the output at the last one. At temperature zero it is the central forecast."""


def row_mean(values: Float[Tensor, "row *rest"], weights: Tensor) -> Float[Tensor, ""]:
    weights = weights.to(values).expand_as(values).flatten(1)
    return ((values.flatten(1) * weights).sum(1) / weights.sum(1).clamp(min=1e-6)).mean()
