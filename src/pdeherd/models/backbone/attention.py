"""Fused attention that never looks at other packed sequences, with the best kernel for the device."""

from functools import cache
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.backbone.blocked_attention import blocked_attention
from pdeherd.models.backbone.layout import Layout
from pdeherd.runtime.acceleration import can_compile, compiled

Heads = Float[Tensor, "row head position size"]
# From this length the fused causal kernels repay a compilation for each pack, where FlexAttention needs one for all.
LONG_ROW = 4096


class Attention(Protocol):
    def __call__(self, query: Heads, key: Heads, value: Heads, scale: float) -> Heads: ...


class Masked:
    """The plain path, which the others are tested against."""

    def __init__(self, layout: Layout) -> None:
        keys = torch.arange(len(layout), device=layout.source.device)
        self.visible = (layout.first_visible[:, None] <= keys) & (keys < layout.end_visible[:, None])

    def __call__(self, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
        return F.scaled_dot_product_attention(query, key, value, self.visible, scale=scale)


class Blocked:
    def __init__(self, layout: Layout) -> None:
        self.first, self.end = layout.first_visible, layout.end_visible

    def __call__(self, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
        flat = (heads.flatten(0, 1).contiguous() for heads in (query * scale, key, value))
        return blocked_attention(*flat, self.first, self.end).view(query.shape)


class Flex:
    def __init__(self, layout: Layout) -> None:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        first, end, device = layout.first_visible, layout.end_visible, layout.source.device

        def is_visible(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (first[query] <= key) & (key < end[query])

        self.mask = create_block_mask(is_visible, None, None, len(layout), len(layout), device=device)
        self.kernel: Any = compiled(flex_attention, device)

    def __call__(self, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
        return self.kernel(query, key, value, block_mask=self.mask, scale=scale)


class Flash:
    """flash-attn's kernel for sequences of differing lengths. It is causal token by token, and half precision."""

    def __init__(self, layout: Layout, rows: int) -> None:
        from flash_attn import flash_attn_varlen_func

        lengths = layout.first_visible.unique_consecutive(return_counts=True)[1]
        self.borders, self.longest = F.pad(lengths.repeat(rows).cumsum(0), (1, 0)).int(), int(lengths.max())
        self.kernel = flash_attn_varlen_func

    def __call__(self, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
        flat = [heads.transpose(1, 2).flatten(0, 1) for heads in (query, key, value)]
        spans = self.borders, self.borders, self.longest, self.longest
        mixed = self.kernel(*flat, *spans, softmax_scale=scale, causal=True)
        return mixed.unflatten(0, (len(query), -1)).transpose(1, 2)


class Causal:
    """One call of PyTorch's fused causal kernel for each packed sequence. It needs no mask."""

    def __init__(self, layout: Layout) -> None:
        self.lengths = layout.first_visible.unique_consecutive(return_counts=True)[1].tolist()

    def __call__(self, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
        sequences = zip(*(heads.split(self.lengths, 2) for heads in (query, key, value)), strict=True)
        mixed = [F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale) for q, k, v in sequences]
        return torch.cat([heads.transpose(1, 2) for heads in mixed], 1).transpose(1, 2)


@cache
def has_flash_attention() -> bool:
    """A build for another torch fails to import, and flash-attn 4 has the same name without this function."""
    try:
        from flash_attn import flash_attn_varlen_func  # noqa: F401
    except (ImportError, OSError, RuntimeError):
        return False
    return True


def best_attention(layout: Layout, rows: int, whole_frames: bool, dtype: torch.dtype, compile: bool) -> Attention:
    device = layout.source.device
    if device.type == "cpu":
        return Blocked(layout)
    if dtype == torch.bfloat16 and not whole_frames and has_flash_attention():
        return Flash(layout, rows)
    if compile and can_compile(device) and (whole_frames or len(layout) < LONG_ROW):
        return Flex(layout)
    return Masked(layout) if whole_frames else Causal(layout)
