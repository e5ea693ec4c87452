"""The objectives by name."""

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.foundation import Foundation
from pdeherd.models.backbone.gated import GatedFoundation
from pdeherd.models.backbone.gaussian_mixture import GaussianMixture
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.next_frame import NextFrame
from pdeherd.models.backbone.next_miss import NextFrameAndMiss
from pdeherd.models.backbone.next_token import NextToken
from pdeherd.tokenizers.base import FrameTokens

OBJECTIVES: dict[str, type[Backbone]] = {"next_token": NextToken, "next_frame": NextFrame, "mixture": GaussianMixture}


def new_backbone(
    settings: ModelSettings, tokens: FrameTokens, context_length: int, only_decodes: bool = False
) -> Backbone:
    """One that `only_decodes` has its Llama's weights and not the Llama, which is all that a `FusedLlama` needs."""
    objective = NextFrameAndMiss if tokens.miss_code else OBJECTIVES[settings.objective]
    if tokens.channels:
        objective = GatedFoundation if settings.laws else Foundation
    if only_decodes:
        return objective(settings, tokens, context_length)
    from pdeherd.models.backbone.stock import new_llama

    llama, backbone = new_llama(settings, tokens, context_length), objective(settings, tokens, context_length)
    llama.norm.requires_grad_(backbone.model.norm.weight.requires_grad)
    backbone.model = llama
    return backbone
