"""What the pretrained backbones of grids and of points share."""

from pathlib import Path
from typing import Any

from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.model import Model
from pdeherd.models.problem import Problem
from pdeherd.tokenizers.base import Tokenizer


def describe_backbone(backbone: Backbone) -> dict[str, Any]:
    return {"model": backbone.settings.model_dump(), "context": backbone.context_length}


class BackboneModel(Model):
    def __init__(self, tokenizer: Tokenizer, sampler: RolloutSampler) -> None:
        self.tokenizer, self.sampler, self.frame = tokenizer.eval(), sampler, tokenizer.frame
        self.network = self.backbone = sampler.backbone
        self.window, self.most_examples = sampler.window, sampler.most_examples

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.sampler.require_room(len(problem.examples))

    def describe(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save(folder / "tokenizer")
        if self.backbone.is_stock:
            from pdeherd.models.backbone.stock import llama_config

            shape = self.backbone.settings, self.backbone.tokens, self.backbone.context_length
            llama_config(*shape, architectures=["LlamaForCausalLM"]).to_json_file(folder / "config.json")
        return describe_backbone(self.backbone)
