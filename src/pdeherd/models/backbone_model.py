"""What the pretrained backbones of grids and of points share."""

from pathlib import Path
from typing import Any

from pdeherd.models.backbone.continuation import Continuation
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.model import Model
from pdeherd.models.problem import Problem
from pdeherd.tokenizers.base import Tokenizer


def describe_backbone(backbone: Backbone) -> dict[str, Any]:
    return {"model": backbone.settings.model_dump(), "context": backbone.context}


class BackboneModel(Model):
    def __init__(self, tokenizer: Tokenizer, continuation: Continuation) -> None:
        self.tokenizer, self.continuation, self.frame = tokenizer.eval(), continuation, tokenizer.frame
        self.network = self.backbone = continuation.backbone
        self.window, self.most_examples = continuation.window, continuation.most_examples

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.continuation.require_room(len(problem.examples))

    def describe(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save(folder / "tokenizer")
        if self.backbone.is_stock:
            from pdeherd.models.backbone.stock import llama_config

            shape = self.backbone.settings, self.backbone.tokens, self.backbone.context
            llama_config(*shape, architectures=["LlamaForCausalLM"]).to_json_file(folder / "config.json")
        return describe_backbone(self.backbone)
