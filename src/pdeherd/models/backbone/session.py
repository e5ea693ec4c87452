"""Cached decoding of one window, on buffers that never move, so that a CUDA graph can replay it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from pdeherd.models.backbone.decoder import Cache, Decoder
from pdeherd.models.backbone.llama import Backbone, Trajectories
from pdeherd.runtime.acceleration import Replayed, compiled

Frames = Shaped[Tensor, "case time cell code"]


@dataclass(frozen=True)
class PromptShape:
    cases: int
    draws: int
    examples: int
    example_frames: int
    known_frames: int
    new_frames: int


class Session:
    """Reads each case's prompt once, and continues it `draws` times in one batch."""

    def __init__(self, backbone: Backbone, decoder: Decoder, shape: PromptShape, compile: bool) -> None:
        self.backbone, self.decoder, self.shape = backbone, decoder, shape
        tokens, device, self.lag = backbone.tokens, backbone.device, backbone.units_per_frame
        frames, rows = shape.known_frames + shape.new_frames, shape.cases * shape.draws
        self.layout, self.tables = backbone.lay_out(((shape.example_frames,) * shape.examples + (frames,),))
        self.unit_length = tokens.per_frame // self.lag
        self.query_start = len(self.layout) - 2 - frames * tokens.per_frame
        self.prompt_length = self.query_start + shape.known_frames * tokens.per_frame
        self.keys = torch.arange(len(self.layout), device=device)

        dtype = torch.long if tokens.codebook else torch.float32
        frame_shape = tokens.cell_count, tokens.code
        examples_shape = shape.cases, shape.examples, shape.example_frames, *frame_shape
        self.examples = torch.zeros(examples_shape, dtype=dtype, device=device)
        self.history = self.examples.new_zeros(shape.cases, shape.known_frames, *frame_shape)
        self.units = backbone.to_units(self.examples.new_zeros(rows, frames, *frame_shape))
        self.noise = torch.zeros(rows, shape.new_frames * self.lag, backbone.noise_per_unit, device=device)
        self.temperature = torch.zeros(rows, 1, 1, device=device)
        self.drawn = torch.zeros(1, dtype=torch.long, device=device)
        self.reader = backbone.after(self.examples.repeat_interleave(shape.draws, 0), frames)

        self.is_static = compile or device.type == "cuda"
        # For a few queries, the CPU's plain attention is several times as fast in fp32 as in bf16.
        self.cache_dtype = None if self.is_static else torch.float32
        self.caches = decoder.new_caches(rows, len(self.layout), self.cache_dtype)
        self.prompts: list[Cache] = []  # where draws share their prompt, and have no copy of it
        self.begin: Callable[[], Any] = self._begin
        self.advance: Callable[[], Any] = compiled(self._advance, device) if compile else self._advance
        if device.type == "cuda":
            self.begin, self.advance = Replayed(self.begin), Replayed(self.advance)

    @torch.no_grad()
    def run(
        self,
        examples: Trajectories,
        history: Frames,
        noise: Float[Tensor, "row unit noise"],
        temperatures: Float[Tensor, " row"],
    ) -> Shaped[Tensor, "case draw time cell code"]:
        shape = self.shape
        self.examples.copy_(examples)
        self.history.copy_(history)
        self.noise.copy_(noise)
        self.temperature.copy_(temperatures[:, None, None])
        self.begin()
        for _ in range(shape.new_frames * self.lag - 1):
            self.advance()
        new = self.units[:, (1 + shape.known_frames) * self.lag :]
        return new.reshape(shape.cases, shape.draws, shape.new_frames, *history.shape[2:]).clone()

    def _begin(self) -> None:
        backbone, shape, length = self.backbone, self.shape, self.prompt_length
        known_units = backbone.to_units(self.history)
        query = backbone.after(self.examples, shape.known_frames + shape.new_frames)
        content = [backbone.embed_trajectories(self.examples)] if self.examples.numel() else []
        if shape.known_frames:
            content.append(query.embed(known_units, self.keys[: shape.known_frames * self.lag]).flatten(1, 2))
        self.reader.follow(query, shape.draws)
        nothing = self.noise.new_zeros(shape.cases, 0, backbone.settings.width)
        hidden = backbone.with_markers(torch.cat([nothing, *content], 1), self.layout.source[:length])
        visible = self.keys[:length] < self.layout.end_visible[:length, None]
        shared = self.decoder.new_caches(shape.cases, length, self.cache_dtype)
        tables = self.tables.map(lambda table: table[:, :length])
        hidden = self.decoder(hidden, tables, shared, self.keys[:length], visible)
        if not self.is_static and self.unit_length == 1 and shape.draws > 1:
            self.prompts = shared
        else:
            for cache, prompt in zip(self.caches, shared, strict=True):
                cache.unflatten(1, (shape.cases, -1))[..., :length, :] = prompt[:, :, None]
        self.units.unflatten(0, (shape.cases, -1))[:, :, : known_units.shape[1]] = known_units[:, None]
        self.drawn.zero_()
        self._draw(hidden[:, -self.unit_length :].repeat_interleave(shape.draws, 0))

    def _advance(self) -> None:
        """Read the unit drawn last, and draw the next."""
        last = self.drawn + (self.shape.known_frames * self.lag - 1)
        hidden = self.reader.embed(self.units.index_select(1, last + self.keys[: self.lag + 1]), last)[:, 0]
        positions = last * self.unit_length + self.keys[self.query_start : self.query_start + self.unit_length]
        tables = self.tables.map(lambda table: table.index_select(1, positions))
        if self.is_static:
            hidden = self.decoder(hidden, tables, self.caches, positions, self.keys <= positions[-1:, None])
        else:
            filled = int(positions[-1]) + 1
            caches = [cache[:, :, :, :filled] for cache in self.caches]
            hidden = self.decoder(hidden, tables, caches, positions, None, self.prompts)
        self._draw(hidden)

    def _draw(self, hidden: Float[Tensor, "row token width"]) -> None:
        index = self.drawn + self.shape.known_frames * self.lag
        frame_before, noise = self.units.index_select(1, index)[:, 0], self.noise.index_select(1, self.drawn)[:, 0]
        unit = self.reader.draw(hidden, frame_before, noise, self.temperature)
        self.units.index_copy_(1, index + self.lag, unit[:, None])
        self.drawn += 1
