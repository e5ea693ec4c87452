"""The objectives by name."""

from pdeherd.backbone.llama import Backbone
from pdeherd.backbone.mixture import Mixture
from pdeherd.backbone.next_frame import NextFrame
from pdeherd.backbone.next_token import NextToken

OBJECTIVES: dict[str, type[Backbone]] = {"next_token": NextToken, "next_frame": NextFrame, "mixture": Mixture}
