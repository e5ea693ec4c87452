"""What the pretrained backbones of grids and of points share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.model import Model
from pdeherd.models.problem import Problem
from pdeherd.runtime.choices import Precision
from pdeherd.runtime.model_folder import WEIGHTS, describe
from pdeherd.runtime.tensor_files import read_tensors
from pdeherd.tokenizers.base import Tokenizer
from pdeherd.tokenizers.loading import load_tokenizer


def describe_backbone(backbone: Backbone) -> dict[str, Any]:
    reads_misses = bool(backbone.tokens.miss_code)
    return {"model": backbone.settings.model_dump(), "context": backbone.context_length, "reads_misses": reads_misses}


def described_backbone(description: dict[str, Any], tokenizer: Tokenizer, only_decodes: bool = False) -> Backbone:
    """Without its weights."""
    tokens = tokenizer.tokens.with_misses() if description.get("reads_misses") else tokenizer.tokens
    return new_backbone(ModelSettings(**description["model"]), tokens, description["context"], only_decodes)


def load_backbone(folder: Path, only_decodes: bool = False) -> tuple[Backbone, Tokenizer]:
    tokenizer = load_tokenizer(folder / "tokenizer")
    with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
        backbone = described_backbone(describe(folder), tokenizer, only_decodes)
    backbone.load_state_dict(read_tensors(folder / WEIGHTS))
    return backbone, tokenizer


class BackboneModel(Model):
    def __init__(self, tokenizer: Tokenizer, sampler: RolloutSampler) -> None:
        self.tokenizer, self.sampler, self.frame = tokenizer.eval(), sampler, tokenizer.frame
        self.network = self.backbone = sampler.backbone
        self.window, self.most_examples = sampler.window, sampler.most_examples

    @classmethod
    def assembled(cls, tokenizer: Any, sampler: RolloutSampler, folder: Path, axes: Sequence[int]) -> Self:
        """Any further part lies in the folder. `axes` are the numbers of space axes that the backbone has seen."""
        return cls(tokenizer, sampler)

    @classmethod
    def load(
        cls, folder: Path, description: dict[str, Any], device: torch.device, precision: Precision, compile: bool | None
    ) -> Self:
        backbone, tokenizer = load_backbone(folder, only_decodes=True)
        limits = description["window"], description["most_examples"]
        sampler = RolloutSampler(backbone.to(device), *limits, precision, compile)
        return cls.assembled(tokenizer.to(device), sampler, folder, description.get("axes", ()))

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
