"""Triton kernels that decode one token for every draw, in seven launches a layer.

A token's arithmetic is tiny, so its time is the number of launches and the reading of the KV cache. These kernels
serve every batch size and context length, read only the filled part of the cache, and read a prompt once for all of
its draws. `FusedLlama.__call__` computes the same in PyTorch.
"""

import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from pdeherd.models.backbone import positions
from pdeherd.models.backbone.fused_llama import Cache, FusedLlama, Linear

MOST_SPLITS = 32
KEY_BLOCK_BYTES = 1 << 14  # several blocks must fit in the shared memory of a small GPU
WANTED_PROGRAMS = 1024  # enough to fill a large GPU several times
TAG_PAIRS, TAG_GAIN, NORMALISED_GAIN = map(
    tl.constexpr, (positions.TAG_PAIRS, positions.TAG_GAIN, positions.NORMALISED_GAIN)
)
Rows = Float[Tensor, "row feature"]


def decode_token(
    llama: FusedLlama,
    hidden: Float[Tensor, "case draw width"],
    tables: positions.Positions,
    caches: list[Cache],
    position: Int[Tensor, " 1"],
    prompt_length: int,
) -> Float[Tensor, "case draw width"]:
    """After its prompt, a case's cache holds the first token of each draw, then the second of each, and so on."""
    cases, draws, width = hidden.shape
    rows, heads, size, capacity = cases * draws, llama.heads, llama.head_size, caches[0].shape[3]
    splits = min(MOST_SPLITS, triton.cdiv(WANTED_PROGRAMS, cases * heads))
    sizes = {"HEADS": heads, "SIZE": size, "PADDED": triton.next_power_of_2(size)}
    keys_per_block = min(64, max(16, KEY_BLOCK_BYTES // (sizes["PADDED"] * llama.dtype.itemsize)))
    tiles = {"DRAWS": max(16, triton.next_power_of_2(draws)), "KEYS": keys_per_block}
    where = position, prompt_length, draws, capacity
    tags = (None, None) if tables.tags is None else tables.tags.contiguous()
    state = hidden.reshape(rows, width).contiguous()
    query, mixed = state.new_empty(2, rows, width, dtype=llama.dtype)
    sums, statistics = state.new_empty(rows, heads, splits, size), state.new_empty(rows, heads, splits, 2)
    for layer, (keys, values) in zip(llama.layers, caches, strict=True):
        projected = _linear(state, layer.query_key_value, normalise=True)
        _rotate_and_store[rows, heads](
            projected, query, keys, values, tables.cos, tables.sin, *tags, *where, **sizes, num_warps=1
        )
        _attend[cases * heads, splits](query, keys, values, sums, statistics, *where, llama.scale, **sizes, **tiles)
        _merge_splits[(rows * heads,)](sums, statistics, mixed, splits, size, sizes["PADDED"], MOST_SPLITS)
        state = _linear(mixed, layer.output, residual=state)
        state = _linear(_linear(state, layer.gate_up, normalise=True, gated=True), layer.down, residual=state)
    return state.view(hidden.shape)


def _linear(
    inputs: Rows, layer: Linear, normalise: bool = False, gated: bool = False, residual: Rows | None = None
) -> Rows:
    matrix, rows = layer.matrix, len(inputs)
    outputs = len(matrix) // 2 if gated else len(matrix)
    result = inputs.new_empty(rows, outputs, dtype=matrix.dtype if residual is None else residual.dtype)
    tile = (16, 16, 128) if rows <= 64 else (32, 64, 64)
    grid = triton.cdiv(rows, tile[0]), triton.cdiv(outputs, tile[1])
    _matmul[grid](inputs, matrix, residual, result, rows, matrix.shape[1], outputs, normalise, gated, *tile)
    return result


@triton.jit(do_not_specialize=["rows"])
def _matmul(
    inputs: tl.tensor,
    matrix: tl.tensor,
    residual: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    NORMALISE: tl.constexpr,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A linear layer, with the RMS norm before it and SwiGLU or the residual sum after it."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total, up = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, DEPTH), tl.float32)
    for start in range(0, INPUTS, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        x = tl.load(inputs + row * INPUTS + inner[None, :], (row < rows) & (inner[None, :] < INPUTS), 0.0)
        if NORMALISE:
            squares += x * x
        x = x.to(matrix.dtype.element_ty)
        weights, inside = matrix + column * INPUTS + inner[:, None], (column < OUTPUTS) & (inner[:, None] < INPUTS)
        total = tl.dot(x, tl.load(weights, inside, 0.0), total, input_precision="ieee")
        if GATED:
            up = tl.dot(x, tl.load(weights + OUTPUTS * INPUTS, inside, 0.0), up, input_precision="ieee")
    if NORMALISE:
        gain = tl.rsqrt(tl.sum(squares, 1) / INPUTS + 1e-6)[:, None]
        total, up = total * gain, up * gain
    if GATED:
        total = total * tl.sigmoid(total) * up
    place, is_real = row * OUTPUTS + column, (row < rows) & (column < OUTPUTS)
    if residual is not None:
        total += tl.load(residual + place, is_real)
    tl.store(result + place, total, is_real)


@triton.jit
def _rotated(head: tl.tensor, cos: tl.tensor, sin: tl.tensor, SIZE: tl.constexpr, PADDED: tl.constexpr) -> tl.tensor:
    at = tl.arange(0, PADDED)
    own = tl.load(head + at, at < SIZE, 0.0).to(tl.float32)
    partner = tl.load(head + (at + SIZE // 2) % SIZE, at < SIZE, 0.0).to(tl.float32)
    return own * cos + tl.where(at < SIZE // 2, -partner, partner) * sin


@triton.jit(do_not_specialize=["prompt_length", "draws", "capacity"])
def _rotate_and_store(
    projected: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    tags: tl.tensor,
    offsets: tl.tensor,
    position: tl.tensor,
    prompt_length: tl.tensor,
    draws: tl.tensor,
    capacity: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Rotary positions, then `positions.tagged`, then the new key and value into the cache."""
    row, head, at, now = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, PADDED), tl.load(position)
    inside, source, entry = at < SIZE, projected + (row * 3 * HEADS + head) * SIZE, now * SIZE + at
    cos, sin = tl.load(cosines + entry, inside, 0.0), tl.load(sines + entry, inside, 0.0)
    query, key = _rotated(source, cos, sin, SIZE, PADDED), _rotated(source + HEADS * SIZE, cos, sin, SIZE, PADDED)
    if tags is not None:
        query *= tl.rsqrt(tl.sum(query * query) / SIZE + 1e-6)
        key *= tl.rsqrt(tl.sum(key * key) / SIZE + 1e-6)
        tag, is_content = tl.load(tags + entry, inside, 0.0), at % (SIZE // 2) < SIZE // 2 - TAG_PAIRS
        raised = tl.sum(tl.where(at == SIZE - 1, query, 0.0)) * TAG_GAIN * tag + tl.load(offsets + entry, inside, 0.0)
        query, key = tl.where(is_content, query, raised) * NORMALISED_GAIN, tl.where(is_content, key, tag)
    slot = prompt_length + (now - prompt_length) * draws + row % draws
    target = ((row // draws * HEADS + head) * capacity + slot) * SIZE + at
    tl.store(queries + (row * HEADS + head) * SIZE + at, query, inside)
    tl.store(keys + target, key, inside)
    tl.store(values + target, tl.load(source + 2 * HEADS * SIZE + at, inside), inside)


@triton.jit(do_not_specialize=["prompt_length", "draws", "capacity"])
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    sums: tl.tensor,
    statistics: tl.tensor,
    position: tl.tensor,
    prompt_length: tl.tensor,
    draws: tl.tensor,
    capacity: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    DRAWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """The online softmax of one head, for all draws of a case, over one split of the filled cache."""
    case_head, split, splits = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    draw, at = tl.arange(0, DRAWS), tl.arange(0, PADDED)[None, :]
    row_head = (case_head // HEADS * draws + draw) * HEADS + case_head % HEADS
    is_real = (draw[:, None] < draws) & (at < SIZE)
    query = tl.load(queries + row_head[:, None] * SIZE + at, is_real, 0.0)
    filled = prompt_length + (tl.load(position).to(tl.int32) - prompt_length + 1) * draws
    share = tl.cdiv(filled, splits * KEYS) * KEYS
    largest, total = tl.full((DRAWS,), -1e30, tl.float32), tl.zeros((DRAWS,), tl.float32)
    mixed = tl.zeros((DRAWS, PADDED), tl.float32)
    for start in range(split * share, tl.minimum(filled, (split + 1) * share), KEYS):
        slot = start + tl.arange(0, KEYS)
        place, inside = (case_head * capacity + slot[:, None]) * SIZE + at, (slot[:, None] < filled) & (at < SIZE)
        scores = tl.dot(query, tl.trans(tl.load(keys + place, inside, 0.0)), input_precision="ieee") * scale
        is_own = ((slot - prompt_length) % draws)[None, :] == draw[:, None]
        visible = (slot[None, :] < prompt_length) | (is_own & (slot[None, :] < filled))
        scores = tl.where(visible, scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        block = tl.load(values + place, inside, 0.0)
        mixed = tl.dot(weights.to(block.dtype), block, mixed * fade[:, None], input_precision="ieee")
        largest, total = new_largest, total * fade + tl.sum(weights, 1)
    part = row_head * splits + split
    tl.store(sums + part[:, None] * SIZE + at, mixed, is_real)
    tl.store(statistics + 2 * part, largest, draw < draws)
    tl.store(statistics + 2 * part + 1, total, draw < draws)


@triton.jit(do_not_specialize=["splits"])
def _merge_splits(
    sums: tl.tensor,
    statistics: tl.tensor,
    mixed: tl.tensor,
    splits: tl.tensor,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    row_head, split, at = tl.program_id(0).to(tl.int64), tl.arange(0, SPLITS), tl.arange(0, PADDED)
    part, is_used = row_head * splits + split, split < splits
    largest = tl.load(statistics + 2 * part, is_used, -1e30)
    weights = tl.exp(largest - tl.max(largest))
    total = tl.sum(weights * tl.load(statistics + 2 * part + 1, is_used, 0.0))
    parts = tl.load(sums + part[:, None] * SIZE + at[None, :], is_used[:, None] & (at[None, :] < SIZE), 0.0)
    tl.store(mixed + row_head * SIZE + at, tl.sum(parts * weights[:, None], 0) / total, at < SIZE)
