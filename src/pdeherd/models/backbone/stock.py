"""transformers' Llama, with our attention. Importing it takes seconds, which a forecast is spared."""

from typing import Any

from jaxtyping import Float
from torch import Tensor, nn
from transformers import AttentionInterface, LlamaConfig, LlamaModel

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.attention import Heads
from pdeherd.models.backbone.layout import BOS, EOS, MARKERS
from pdeherd.models.backbone.positions import tagged
from pdeherd.tokenizers.base import FrameTokens


def _attend(
    module: nn.Module, query: Heads, key: Heads, value: Heads, mask: None, *, scaling: float, **extra: Any
) -> tuple[Float[Tensor, "row position head size"], None]:
    if extra["tags"] is not None:
        query, key = tagged(query, key, extra["tags"])
    return extra["packed"](query.to(value.dtype), key.to(value.dtype), value, scaling).transpose(1, 2), None


AttentionInterface.register("pdeherd", _attend)


def llama_config(settings: ModelSettings, tokens: FrameTokens, context_length: int, **options: Any) -> LlamaConfig:
    first_marker = tokens.codebook or 0
    return LlamaConfig(
        vocab_size=first_marker + MARKERS,
        hidden_size=settings.width,
        intermediate_size=settings.mlp_width,
        num_hidden_layers=settings.depth,
        num_attention_heads=settings.heads,
        max_position_embeddings=context_length,
        bos_token_id=first_marker + BOS,
        eos_token_id=first_marker + EOS,
        **options,
    )


def new_llama(settings: ModelSettings, tokens: FrameTokens, context_length: int) -> LlamaModel:
    model = LlamaModel(llama_config(settings, tokens, context_length, attn_implementation="pdeherd"))
    if settings.init == "tuned":
        nn.init.normal_(model.embed_tokens.weight, std=0.5)
        for name, weight in model.layers.named_parameters():
            if name.endswith(("o_proj.weight", "down_proj.weight")):
                nn.init.zeros_(weight)
            elif weight.ndim > 1:
                nn.init.normal_(weight, std=settings.width**-0.5)
    return model
