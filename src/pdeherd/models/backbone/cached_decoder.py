"""Decoding one window with a KV cache, on buffers that never move, so that a CUDA graph can replay it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.fused_llama import Cache, FusedLlama
from pdeherd.models.backbone.layout import row_length
from pdeherd.models.backbone.llama import Backbone, Hidden, Trajectories, Unit
from pdeherd.runtime.acceleration import CudaGraph, can_compile, compiled
from pdeherd.runtime.console import say
from pdeherd.runtime.memory import is_out_of_memory
from pdeherd.tokenizers.base import FrameTokens

Frames = Shaped[Tensor, "case time cell code"]
PREFILL_CHUNK = 1024  # positions; it keeps masks and scores linear in the context
# A capture costs about as much as this many eager passes save.
PASSES_TO_REPAY_A_CAPTURE = 64
LAUNCH_BOUND_TOKENS = 1 << 15  # a larger pass keeps the GPU busy without a graph
MOST_INTERLEAVED_DRAWS = 32
KERNEL_TOLERANCE = 0.05  # several times the rounding of bf16
# cuDNN's attention is left out, because it plans anew for every shape.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class PromptShape:
    cases: int
    draws: int
    examples: int
    example_frames: int
    known_frames: int
    new_frames: int

    @property
    def sequence(self) -> tuple[int, ...]:
        return (self.example_frames,) * self.examples + (self.known_frames + self.new_frames,)


def interleaves_draws(backbone: Backbone, compile: bool) -> bool:
    """Whether all draws of a case share one cache: the prompt, the first token of each, the second of each, ..."""
    return not backbone.whole_frames and (compile or backbone.device.type == "cuda")


def bytes_needed(backbone: Backbone, llama: FusedLlama, shape: PromptShape, compile: bool, tokens: FrameTokens) -> int:
    """An estimate of a decoder's peak: its caches, and the activations of a prefill or of a step."""
    settings, per_frame = backbone.settings, tokens.per_frame
    length, new = row_length((shape.sequence,), per_frame), shape.new_frames * per_frame
    cached = length + (shape.draws - 1) * (new if interleaves_draws(backbone, compile) else length)
    caches = cached * 2 * settings.depth * settings.width * llama.dtype.itemsize
    if backbone.device.type == "cpu":  # its caches are fp32, and its batches too small for the rest to matter
        return shape.cases * caches * 4 // llama.dtype.itemsize
    in_flight = max(min(length - new, PREFILL_CHUNK + per_frame), shape.draws * per_frame // backbone.units_per_frame)
    activations = 4 * in_flight * (8 * settings.width + 3 * settings.mlp_width)
    inputs = 4 * length * (3 * settings.width + (16 + 4 * shape.draws) * tokens.code)
    return shape.cases * (caches + activations + inputs)


class CachedDecoder:
    """Reads each case's prompt once, and continues it `draws` times in one batch.

    It holds no reference to itself, so its memory is freed as soon as it is dropped.
    """

    def __init__(
        self, backbone: Backbone, llama: FusedLlama, shape: PromptShape, compile: bool, kind: FrameTokens | None = None
    ) -> None:
        self.backbone, self.llama, self.shape = backbone, llama, shape
        tokens, device, self.lag = kind or backbone.tokens, backbone.device, backbone.units_per_frame
        frames, rows = shape.known_frames + shape.new_frames, shape.cases * shape.draws
        self.layout, self.tables = backbone.lay_out((shape.sequence,), tokens)
        self.unit_length = tokens.per_frame // self.lag
        self.query_start = len(self.layout) - 2 - frames * tokens.per_frame
        self.prompt_length = self.query_start + shape.known_frames * tokens.per_frame
        chunk_ends = self.layout.end_visible[PREFILL_CHUNK - 1 : self.prompt_length : PREFILL_CHUNK].tolist()
        self.chunks = list(pairwise(sorted({0, *chunk_ends, self.prompt_length})))

        dtype = torch.long if tokens.codebook else torch.float32
        frame_shape = tokens.cell_count, tokens.code
        examples_shape = shape.cases, shape.examples, shape.example_frames, *frame_shape
        self.examples = torch.zeros(examples_shape, dtype=dtype, device=device)
        self.history = self.examples.new_zeros(shape.cases, shape.known_frames, *frame_shape)
        self.units = backbone.to_units(self.examples.new_zeros(rows, frames, *frame_shape))
        self.noise = torch.zeros(rows, shape.new_frames * self.lag, backbone.noise_per_unit(tokens), device=device)
        self.temperature = torch.zeros(rows, 1, 1, device=device)
        self.drawn = torch.zeros(1, dtype=torch.long, device=device)
        self.context = backbone.condition_on(self.examples.repeat_interleave(shape.draws, 0), tokens, frames)

        on_gpu, self.is_interleaved = device.type == "cuda", interleaves_draws(backbone, compile)
        self.is_static = compile or on_gpu
        # For a few queries, the CPU's plain attention is several times as fast in fp32 as in bf16.
        cache_dtype = None if self.is_static else torch.float32
        # Token by token on a CPU, the draws read their prompt from a cache of its own.
        shares_prompt = not self.is_static and self.unit_length == 1 and shape.draws > 1
        self.prompts = llama.new_caches(shape.cases, self.prompt_length, cache_dtype) if shares_prompt else []
        passes = shape.new_frames * self.lag
        size = (shape.cases, self.prompt_length + passes * shape.draws)
        self.caches = llama.new_caches(*(size if self.is_interleaved else (rows, len(self.layout))), cache_dtype)
        self.slots = torch.arange(max(len(self.layout), self.caches[0].shape[3]), device=device)

        self.has_kernels = self.is_interleaved and on_gpu and can_compile(device)
        self.kernels_checked = False
        self.step: Callable[[CachedDecoder], None] = CachedDecoder._step
        if compile and not self.has_kernels:
            self.step = compiled(CachedDecoder._step, device)
        self.prefill_graph = _graph(device, shape.cases * self.prompt_length, 1)
        self.step_graph = _graph(device, rows * self.unit_length, passes)

    @torch.no_grad()
    def run(
        self,
        examples: Trajectories,
        history: Frames,
        noise: Float[Tensor, "row unit noise"],
        temperatures: Float[Tensor, " row"],
        revise: Callable[[int, Unit], Unit] | None = None,
    ) -> Shaped[Tensor, "case draw time cell code"]:
        """`revise` gets the number of each new unit and its draw, and returns what is read in its place."""
        shape = self.shape
        self.examples.copy_(examples)
        self.history.copy_(history)
        self.noise.copy_(noise)
        self.temperature.copy_(temperatures[:, None, None])
        new = self.units[:, (1 + shape.known_frames) * self.lag :]
        with sdpa_kernel(ATTENTION_KERNELS):
            for unit in range(shape.new_frames * self.lag):
                if unit:
                    self.step_graph(lambda: self.step(self))
                else:
                    self.prefill_graph(self._prefill)
                if revise:
                    new[:, unit] = revise(unit, new[:, unit])
        return new.reshape(shape.cases, shape.draws, shape.new_frames, *history.shape[2:]).clone()

    def _prefill(self) -> None:
        backbone, shape, kind, content = self.backbone, self.shape, self.context.kind, []
        known_units, index = backbone.to_units(self.history), self.slots[: shape.known_frames * self.lag]
        query = backbone.condition_on(self.examples, kind, shape.known_frames + shape.new_frames)
        self.context.copy_state(query, shape.draws)  # in place, because the steps' graph holds its addresses
        if self.examples.numel():
            content.append(backbone.embed_trajectories(self.examples, backbone.fit_context(self.examples, kind)))
        if shape.known_frames:
            query = backbone.observe(known_units, index, query)
            content.append(backbone.embed(known_units, index, query).flatten(1, 2))
        nothing = self.noise.new_zeros(shape.cases, 0, backbone.settings.width)
        hidden = backbone.with_markers(torch.cat([nothing, *content], 1), self.layout.source[: self.prompt_length])
        hidden = self._read_prompt(hidden)
        self.units.unflatten(0, (shape.cases, -1))[:, :, : known_units.shape[1]] = known_units[:, None]
        self.drawn.zero_()
        latest = query.at(-1).map(lambda part: part.repeat_interleave(shape.draws, 0))
        self._draw(hidden[:, -self.unit_length :].repeat_interleave(shape.draws, 0), latest)

    def _read_prompt(self, prompt: Hidden) -> Hidden:
        """Fill the caches, and return the output of the last chunk."""
        by_case = [cache.unflatten(1, (self.shape.cases, -1)) for cache in self.prompts or self.caches]
        for start, end in self.chunks:
            visible = self.slots[:end] < self.layout.end_visible[start:end, None]
            tables = self.tables.map(lambda table: table[:, start:end])  # noqa: B023
            first_draws: list[Cache] = [cache[:, :, 0, :, :end] for cache in by_case]
            hidden = self.llama(prompt[:, start:end], tables, first_draws, self.slots[start:end], visible)
        for cache in by_case:
            if cache.shape[2] > 1:
                cache[:, :, 1:, :, :end] = cache[:, :, :1, :, :end].clone()
            if self.is_static and not (self.has_kernels and self.kernels_checked):
                cache[..., end:, :] = 0  # a mask does not hide the NaN of an earlier forecast
        return hidden

    def _step(self) -> None:
        """Read the unit drawn last, and draw the next."""
        last = self.drawn + (self.shape.known_frames * self.lag - 1)
        units = self.units.index_select(1, last + self.slots[: self.lag + 1])
        context = self.backbone.observe(units, last, self.context)
        hidden = self.backbone.embed(units, last, context)[:, 0]
        positions = self.slots[self.query_start : self.query_start + self.unit_length].add(last, alpha=self.unit_length)
        self._draw(
            (self._read_interleaved if self.is_interleaved else self._read_by_row)(hidden, positions), context.at(-1)
        )

    def _read_by_row(self, hidden: Hidden, positions: Int[Tensor, " new"]) -> Hidden:
        tables = self.tables.map(lambda table: table.index_select(1, positions))
        if self.is_static:
            return self.llama(hidden, tables, self.caches, positions, self.slots <= positions[-1:, None])
        filled = int(positions[-1]) + 1
        caches = [cache[:, :, :, :filled] for cache in self.caches]
        return self.llama(hidden, tables, caches, positions, None, self.prompts)

    def _read_interleaved(self, hidden: Float[Tensor, "row 1 width"], position: Int[Tensor, " 1"]) -> Hidden:
        if self.has_kernels and not self.kernels_checked:
            self.has_kernels, self.kernels_checked = self._kernels_agree(hidden, position), True
        return (self._read_by_kernels if self.has_kernels else self._read_by_pytorch)(hidden, position)

    def _kernels_agree(self, hidden: Float[Tensor, "row 1 width"], position: Int[Tensor, " 1"]) -> bool:
        """Triton builds them for the user's GPU, so the first token is read both ways. Both fill the same slots."""
        try:
            fast = self._read_by_kernels(hidden, position)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            problem = f"failed ({str(error)[:200]})"
        else:
            plain = self._read_by_pytorch(hidden, position)
            if (fast - plain).norm() <= KERNEL_TOLERANCE * plain.norm():
                return True
            problem = "differ from PyTorch's"
        say(f"The Triton decoding kernels {problem}. Decoding goes on without them, more slowly.")
        return False

    def _read_by_kernels(self, hidden: Float[Tensor, "row 1 width"], position: Int[Tensor, " 1"]) -> Hidden:
        from pdeherd.models.backbone.token_kernels import decode_token

        by_case = hidden.view(self.shape.cases, self.shape.draws, -1)
        return decode_token(self.llama, by_case, self.tables, self.caches, position, self.prompt_length).view_as(hidden)

    def _read_by_pytorch(self, hidden: Float[Tensor, "row 1 width"], position: Int[Tensor, " 1"]) -> Hidden:
        draws, prompt = self.shape.draws, self.prompt_length
        by_case = hidden.view(self.shape.cases, draws, -1)
        slots, new = self.slots[: self.caches[0].shape[3]], prompt + (position - prompt) * draws + self.slots[:draws]
        visible = (slots < prompt) | ((slots <= new[:, None]) & ((new[:, None] - slots) % draws == 0))
        tables = self.tables.map(lambda table: table.index_select(1, position))
        return self.llama(by_case, tables, self.caches, new, visible).view(hidden.shape)

    def _draw(self, hidden: Float[Tensor, "row token width"], context: Context) -> None:
        index = self.drawn + self.shape.known_frames * self.lag
        frame_before, noise = self.units.index_select(1, index)[:, 0], self.noise.index_select(1, self.drawn)[:, 0]
        unit = self.backbone.draw(hidden, frame_before, noise, self.temperature, context)
        self.units.index_copy_(1, index + self.lag, unit[:, None])
        self.drawn += 1


def _graph(device: torch.device, tokens: int, passes: int) -> Callable[[Callable[[], Any]], Any]:
    """How to run work on so many tokens, of which one window makes so many passes."""
    if device.type != "cuda" or tokens > LAUNCH_BOUND_TOKENS:
        return lambda work: work()
    return CudaGraph(CudaGraph.WARM_UP if passes > PASSES_TO_REPAY_A_CAPTURE else PASSES_TO_REPAY_A_CAPTURE)
