"""The Llama's layers for decoding: fused weights, few operations, and a fixed key-value cache."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pdeherd.backbone.attention import Heads
from pdeherd.backbone.llama import NORMALISED_GAIN, Backbone, Hidden, Rotary

Matrix = Float[Tensor, "output input"]
Cache = Float[Tensor, "2 row head position size"]


@dataclass(frozen=True)
class FusedLayer:
    """The norms' gains are folded into the matrices that follow them."""

    query_key_value: Matrix
    output: Matrix
    gate_up: Matrix
    down: Matrix


class Decoder:
    def __init__(self, backbone: Backbone, dtype: torch.dtype) -> None:
        self.dtype, self.heads, self.normalised = dtype, backbone.settings.heads, not backbone.is_stock
        self.head_size = backbone.settings.width // self.heads
        self.scale = self.head_size**-0.5 * (NORMALISED_GAIN if self.normalised else 1)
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
            self.layers.append(FusedLayer(*(matrix.detach().to(dtype) for matrix in matrices)))

    def new_caches(self, rows: int, positions: int) -> list[Cache]:
        like = self.layers[0].output
        return [like.new_zeros(2, rows, self.heads, positions, self.head_size) for _ in self.layers]

    def __call__(
        self,
        hidden: Hidden,
        rotary: Rotary,
        caches: list[Cache],
        positions: Int[Tensor, " new"],
        visible: Bool[Tensor, "new position"] | None,
    ) -> Hidden:
        """Add these positions to the caches, and attend to whatever of the caches is visible (None: all)."""
        rows, count, width = hidden.shape
        cos, sin = rotary
        sin = torch.cat([-sin[..., : self.head_size // 2], sin[..., self.head_size // 2 :]], -1)
        for layer, cache in zip(self.layers, caches, strict=True):
            projected = self._product(F.rms_norm(hidden, (width,), eps=1e-6), layer.query_key_value)
            projected = projected.view(rows, count, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            turned = projected[:2].float()
            if self.normalised:
                turned = F.rms_norm(turned, (self.head_size,), eps=1e-6)
            projected[:2] = torch.addcmul(turned * cos, turned.roll(self.head_size // 2, -1), sin)
            cache[:, :, :, positions] = projected[1:]
            mixed = self._attend(projected[0], cache[0], cache[1], visible)
            hidden = hidden + self._product(mixed.transpose(1, 2).flatten(2), layer.output)
            gate, up = self._product(F.rms_norm(hidden, (width,), eps=1e-6), layer.gate_up).chunk(2, -1)
            hidden = hidden + self._product(F.silu(gate) * up, layer.down)
        return hidden

    def _attend(self, query: Heads, keys: Heads, values: Heads, visible: Tensor | None) -> Heads:
        if query.shape[2] == 1 and visible is not None and torch.compiler.is_compiling():
            # Attention kernels share out queries, and with only one most of the device would idle.
            scores = (query.float() * keys.float()).sum(-1) * self.scale
            weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
            return (weights[..., None] * values.float()).sum(2, keepdim=True)
        return F.scaled_dot_product_attention(query, keys, values, visible, scale=self.scale)

    def _product(self, inputs: Hidden, matrix: Matrix) -> Hidden:
        if inputs.shape[:2] == (1, 1) and torch.compiler.is_compiling():
            # As a sum, the product of one token fuses with its neighbours into few kernels.
            return (inputs[..., None, :].float() * matrix.float()).sum(-1).to(self.dtype)
        return F.linear(inputs.to(self.dtype), matrix)
