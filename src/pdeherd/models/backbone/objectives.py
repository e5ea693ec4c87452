"""The objectives by name."""

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.foundation import Foundation
from pdeherd.models.backbone.gated import GatedFoundation
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.mixture import Mixture
from pdeherd.models.backbone.next_frame import NextFrame
from pdeherd.models.backbone.next_token import NextToken
from pdeherd.tokenizers.base import FrameTokens

OBJECTIVES: dict[str, type[Backbone]] = {"next_token": NextToken, "next_frame": NextFrame, "mixture": Mixture}


def new_backbone(settings: ModelSettings, tokens: FrameTokens, context: int, only_decodes: bool = False) -> Backbone:
    """One that `only_decodes` has its Llama's weights and not the Llama, which is all that a `Decoder` needs."""
    objective = (
        (GatedFoundation if settings.laws else Foundation) if tokens.channels else OBJECTIVES[settings.objective]
    )
    if only_decodes:
        return objective(settings, tokens, context)
    from pdeherd.models.backbone.stock import new_llama

    llama, backbone = new_llama(settings, tokens, context), objective(settings, tokens, context)
    llama.norm.requires_grad_(backbone.model.norm.weight.requires_grad)
    backbone.model = llama
    return backbone
