"""Attention on the CPU, a block of queries at a time, touching only the keys that the block can see.

Plain matmuls in bf16 run several times faster than PyTorch's fused CPU kernel, and a block stays in cache.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

Heads = Float[Tensor, "head position size"]
QUERIES_PER_BLOCK = 128
SCORES_PER_BLOCK = 1 << 20


@lru_cache(64)
def _plan(first_visible: bytes, end_visible: bytes, dtype: torch.dtype) -> list[tuple[slice, slice, Tensor]]:
    """Each block's queries, its keys, and the mask among its own positions. Earlier keys are all visible."""
    first, end = np.frombuffer(first_visible, np.int64), np.frombuffer(end_visible, np.int64)
    blocks = []
    for start, length in zip(*np.unique(first, return_counts=True), strict=True):
        count = max(1, round(length / QUERIES_PER_BLOCK))
        borders = sorted({start, *(end[start + length * part // count - 1] for part in range(1, count + 1))})
        for low, high in zip(borders, borders[1:], strict=False):  # noqa: RUF007
            hidden = torch.from_numpy(np.arange(low, high) >= end[low:high, None])
            mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, -torch.inf)
            blocks.append((slice(low, high), slice(start, high), mask))
    return blocks


def _weights(query: Heads, key: Heads, first: Tensor, end: Tensor) -> Iterator[tuple[Any, Any, Tensor]]:
    for queries, keys, mask in _plan(first.numpy().tobytes(), end.numpy().tobytes(), query.dtype):
        count = max(2, SCORES_PER_BLOCK // (len(mask) * (keys.stop - keys.start)) // 2 * 2)
        for heads in (slice(head, head + count) for head in range(0, len(query), count)):
            scores = torch.bmm(query[heads, queries], key[heads, keys].mT)
            scores[..., -len(mask) :] += mask
            yield (heads, queries), (heads, keys), scores.softmax(-1)


@torch.library.custom_op("pdeherd::blocked_attention", mutates_args=())
def blocked_attention(query: Tensor, key: Tensor, value: Tensor, first: Tensor, end: Tensor) -> Tensor:
    """Position i attends to first[i] <= j < end[i]. Tensors are [head, position, size], and `query` is scaled."""
    output = query.new_empty(query.shape)
    with torch.autocast("cpu", enabled=False):
        for queries, keys, weights in _weights(query, key, first, end):
            output[queries] = torch.bmm(weights, value[keys])
    return output


@torch.library.custom_op("pdeherd::blocked_attention_backward", mutates_args=())
def _gradients(
    upstream: Tensor, query: Tensor, key: Tensor, value: Tensor, first: Tensor, end: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    of_query, of_key, of_value = (torch.zeros(query.shape, dtype=query.dtype) for _ in range(3))
    upstream = upstream.contiguous()
    with torch.autocast("cpu", enabled=False):
        for queries, keys, weights in _weights(query, key, first, end):
            of_weights = torch.bmm(upstream[queries], value[keys].mT)
            of_scores = torch._softmax_backward_data(of_weights, weights, -1, weights.dtype)
            of_query[queries] = torch.bmm(of_scores, key[keys])
            of_key[keys].add_(torch.bmm(of_scores.mT, query[queries]))
            of_value[keys].add_(torch.bmm(weights.mT, upstream[queries]))
    return of_query, of_key, of_value


blocked_attention.register_fake(lambda query, *_: query.new_empty(query.shape))
_gradients.register_fake(lambda _, query, *__: tuple(query.new_empty(query.shape) for _ in range(3)))
blocked_attention.register_autograd(
    lambda ctx, upstream: (*_gradients(upstream, *ctx.saved_tensors), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
