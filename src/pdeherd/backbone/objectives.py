"""The objectives by name."""

from pdeherd.backbone.foundation import Foundation
from pdeherd.backbone.guided import Guided
from pdeherd.backbone.llama import Backbone
from pdeherd.backbone.mixture import Mixture
from pdeherd.backbone.next_frame import NextFrame
from pdeherd.backbone.next_token import NextToken
from pdeherd.settings import ModelSettings
from pdeherd.tokenizers.base import FrameTokens

OBJECTIVES: dict[str, type[Backbone]] = {"next_token": NextToken, "next_frame": NextFrame, "mixture": Mixture}


def new_backbone(settings: ModelSettings, tokens: FrameTokens, context: int) -> Backbone:
    foundation = Guided if settings.laws else Foundation
    return (foundation if tokens.channels else OBJECTIVES[settings.objective])(settings, tokens, context)
