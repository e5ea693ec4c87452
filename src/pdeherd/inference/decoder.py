"""The Llama's layers for decoding: fused weights, few operations, and a fixed key-value cache."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pdeherd.acceleration import product_dtype
from pdeherd.backbone.attention import Heads
from pdeherd.backbone.llama import Backbone, Hidden
from pdeherd.backbone.positions import Positions, tagged

Cache = Float[Tensor, "2 row head position size"]


class Product:
    """Multiplies by one fixed matrix."""

    def __init__(self, matrix: Float[Tensor, "output input"]) -> None:
        self.matrix = matrix
        # oneDNN would otherwise rearrange the matrix at every call, which for a few tokens is half the work.
        on_x86 = matrix.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        is_native = matrix.dtype in (torch.float32, product_dtype("auto", matrix.device))
        self.packed = torch.ops.mkldnn._reorder_linear_weight(matrix, 16) if on_x86 and is_native else None

    def __call__(self, inputs: Hidden) -> Hidden:
        matrix, is_compiling = self.matrix, torch.compiler.is_compiling()
        if is_compiling and inputs.shape[:2] == (1, 1):
            # As a sum, the product of one token fuses with its neighbours into few kernels.
            return (inputs[..., None, :].float() * matrix.float()).sum(-1).to(matrix.dtype)
        if is_compiling or self.packed is None:
            return F.linear(inputs.to(matrix.dtype), matrix)
        return torch.ops.mkldnn._linear_pointwise(inputs.to(matrix.dtype), self.packed, None, "none", [], "")


@dataclass(frozen=True)
class FusedLayer:
    """The norms' gains are folded into the matrices that follow them."""

    query_key_value: Product
    output: Product
    gate_up: Product
    down: Product


class Decoder:
    def __init__(self, backbone: Backbone, dtype: torch.dtype) -> None:
        self.heads = backbone.settings.heads
        self.head_size = backbone.settings.width // self.heads
        self.scale = self.head_size**-0.5
        self.layers = []
        for layer in backbone.layers:
            attention, mlp = layer.self_attn, layer.mlp
            matrices = (
                torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
                * layer.input_layernorm.weight,
                attention.o_proj.weight,
                torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]) * layer.post_attention_layernorm.weight,
                mlp.down_proj.weight,
            )
            self.layers.append(FusedLayer(*(Product(matrix.detach().to(dtype)) for matrix in matrices)))

    def new_caches(self, rows: int, positions: int) -> list[Cache]:
        like = self.layers[0].output.matrix
        return [like.new_zeros(2, rows, self.heads, positions, self.head_size) for _ in self.layers]

    def __call__(
        self,
        hidden: Hidden,
        tables: Positions,
        caches: list[Cache],
        positions: Int[Tensor, " new"],
        visible: Bool[Tensor, "new position"] | None,
    ) -> Hidden:
        """Add these positions to the caches, and attend to whatever of the caches is visible (None: all)."""
        rows, count, width = hidden.shape
        cos, sin = tables.cos, tables.sin
        sin = torch.cat([-sin[..., : self.head_size // 2], sin[..., self.head_size // 2 :]], -1)
        for layer, cache in zip(self.layers, caches, strict=True):
            projected = layer.query_key_value(F.rms_norm(hidden, (width,), eps=1e-6))
            projected = projected.view(rows, count, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            turned = projected[:2].float()
            turned = torch.addcmul(turned * cos, turned.roll(self.head_size // 2, -1), sin)
            if tables.tags is None:
                projected[:2] = turned
            else:
                projected[0], projected[1] = tagged(turned[0], turned[1], tables.tags)
            cache[:, :, :, positions] = projected[1:]
            mixed = self._attend(projected[0], cache[0], cache[1], visible)
            hidden = hidden + layer.output(mixed.transpose(1, 2).flatten(2))
            gate, up = layer.gate_up(F.rms_norm(hidden, (width,), eps=1e-6)).chunk(2, -1)
            hidden = hidden + layer.down(F.silu(gate) * up)
        return hidden

    def _attend(self, query: Heads, keys: Heads, values: Heads, visible: Tensor | None) -> Heads:
        if query.shape[2] == 1 and visible is not None and torch.compiler.is_compiling():
            # Attention kernels share out queries, and with only one most of the device would idle.
            scores = (query.float() * keys.float()).sum(-1) * self.scale
            weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
            return (weights[..., None] * values.float()).sum(2, keepdim=True)
        return F.scaled_dot_product_attention(query, keys, values, visible, scale=self.scale)
