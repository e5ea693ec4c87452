"""Dividing a rollout into batches that fit in memory, and keeping their decoders for reuse within a bound."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise, product

import torch

from pdeherd.models.backbone.cached_decoder import (
    MOST_INTERLEAVED_DRAWS,
    CachedDecoder,
    PromptShape,
    bytes_needed,
    interleaves_draws,
)
from pdeherd.models.backbone.fused_llama import FusedLlama
from pdeherd.models.backbone.llama import Backbone
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.memory import free_bytes, is_out_of_memory
from pdeherd.tokenizers.base import FrameTokens

# Larger batches are no faster: on a CPU they leave the cache, and a GPU is already full.
BATCH_BYTES = {"cpu": 96 << 20, "cuda": 8 << 30}
# For all kept decoders together, and so for one case with its draws.
POOL_BYTES = {"cpu": 512 << 20, "cuda": 16 << 30}
SHARE_OF_FREE_MEMORY = 0.5
MOST_ROWS, MOST_DECODERS = 4096, 6


class DecoderPool:
    def __init__(self, backbone: Backbone, llama: FusedLlama, compile: bool) -> None:
        self.backbone, self.llama, self.compile, self.device = backbone, llama, compile, backbone.device
        self.limit = POOL_BYTES[self.device.type]
        self.kept: dict[tuple[FrameTokens, PromptShape], CachedDecoder] = {}  # the least recently used comes first

    def _bytes(self, tokens: FrameTokens, shape: PromptShape) -> int:
        return bytes_needed(self.backbone, self.llama, shape, self.compile, tokens)

    def _kept_bytes(self) -> int:
        return sum(self._bytes(*key) for key in self.kept)

    def _room(self) -> int:
        return min(self.limit, int(SHARE_OF_FREE_MEMORY * (free_bytes(self.device) + self._kept_bytes())))

    def get(self, tokens: FrameTokens, shape: PromptShape) -> CachedDecoder:
        decoder = self.kept.pop((tokens, shape), None)
        if decoder is None:
            room = self._room() - self._bytes(tokens, shape)
            while self.kept and (len(self.kept) >= MOST_DECODERS or self._kept_bytes() > room):
                del self.kept[next(iter(self.kept))]
            decoder = CachedDecoder(self.backbone, self.llama, shape, self.compile, tokens)
        self.kept[tokens, shape] = decoder
        return decoder

    def _batch_shape(self, tokens: FrameTokens, whole: PromptShape, together: int) -> PromptShape:
        """The largest batch. It has at least `together` cases if memory allows: the draws of one earlier window."""
        most = MOST_INTERLEAVED_DRAWS if interleaves_draws(self.backbone, self.compile) else MOST_ROWS
        one, room = replace(whole, cases=1, draws=min(whole.draws, most)), self._room()
        while one.draws > 1 and self._bytes(tokens, one) > room:
            one = replace(one, draws=one.draws // 2)
        each = self._bytes(tokens, one)
        cases = min(max(together, BATCH_BYTES[self.device.type] // each), room // each, MOST_ROWS // one.draws)
        return replace(one, cases=max(1, min(cases, whole.cases)))

    def in_batches(
        self, tokens: FrameTokens, whole: PromptShape, together: int, run: Callable[[slice, slice], None]
    ) -> None:
        """Call `run(cases, draws)` until all are covered. If memory runs out, start again with half as much."""
        while True:
            batch = self._batch_shape(tokens, whole, together)
            try:
                # CUDA graphs and Triton use the current device, which need not be the model's.
                with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
                    for part in product(_parts(whole.cases, batch.cases), _parts(whole.draws, batch.draws)):
                        run(*part)
                return
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                self.kept.clear()
                if batch.cases == batch.draws == 1:
                    raise PdeherdError(
                        f"A single forecast does not fit in the free memory of the {self.device.type} device. "
                        "Stop other programs that use it, or give fewer examples."
                    ) from error
                self.limit = self._bytes(tokens, batch) // 2


def _parts(count: int, most: int) -> list[slice]:
    """As few slices of at most `most` as possible. They have at most two sizes, and the larger come first."""
    parts = math.ceil(count / most)
    size, extra = divmod(count, parts)
    return [slice(*ends) for ends in pairwise(part * size + min(part, extra) for part in range(parts + 1))]
