"""From shards and settings to the pretraining task, and from its weights to a backbone that forecasts."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import torch

from pdeherd.config.settings import MixedData, Settings
from pdeherd.data.symmetry import Symmetries
from pdeherd.models.backbone.layout import row_length
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.lora import add_lora, merge_lora
from pdeherd.models.backbone.next_token import NextToken
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.models.backbone.task import PretrainTask, Source, sequences_of
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.base import Tokenizer
from pdeherd.tokenizers.loading import load_tokenizer
from pdeherd.tokenizers.sequences import SequenceSampler, fit_packs
from pdeherd.tokenizers.shards import ShardSet
from pdeherd.training.loop import Weights
from pdeherd.training.task import SPLITS


@dataclass(frozen=True)
class Start:
    """A pretrained backbone to go on from."""

    backbone: Backbone
    same_tokens: bool  # otherwise only its layers are of use


@dataclass
class Pretraining:
    settings: Settings
    shards: list[ShardSet]  # of each of the settings' datasets
    start: Start | None = None

    @cached_property
    def sources(self) -> list[Source]:
        return [self._source(*pair) for pair in zip(self.settings.datasets, self.shards, strict=True)]

    def _source(self, data: MixedData, shards: ShardSet) -> Source:
        train, seed = self.settings.train, self.settings.seed
        window = min(data.window, *(entry["shortest"] for split in SPLITS for entry in shards.entries(split)))
        packs = fit_packs(train.packs, max(entry["largest_environment"] for entry in shards.entries("train")))
        samplers = {
            split: SequenceSampler(shards, split, packs, window, train.batch, seed, train.from_start)
            for split in SPLITS
        }
        tokenizer = self._tokenizer(shards)
        # Other tokens' views are stored in the shards, which may have been made from other data than these.
        views = Symmetries.of(data, tokenizer.frame) if tokenizer.shape.takes_any_grid else Symmetries(tokenizer.frame)
        return Source(samplers, tokenizer, views, data.weight)

    def _tokenizer(self, shards: ShardSet) -> Tokenizer:
        weights = shards.folder / "tokenizer" / "weights.safetensors"
        tokenizer = load_tokenizer(shards.verified(weights, shards.manifest["tokenizer_sha256"]).parent)
        if tokenizer.shape.kind != self.settings.tokenizer.kind:
            raise PdeherdError(
                f"The shards hold {tokenizer.shape.kind} tokens, and recipe={self.settings.recipe} needs "
                f"{self.settings.tokenizer.kind} ones. Choose the recipe that made them."
            )
        if shards.has_misses and not self.settings.takes_operator:
            raise PdeherdError(
                f"The shards hold an operator's misses, which recipe={self.settings.recipe} cannot read. Choose the "
                "recipe that made them, or make them with operator.enabled=false."
            )
        return tokenizer

    @property
    def tokenizer(self) -> Tokenizer:
        return self.sources[0].tokenizer

    @property
    def window(self) -> int:
        return max(source.samplers["train"].window for source in self.sources)

    @property
    def most_examples(self) -> int:
        return max(max(pack) for source in self.sources for pack in source.samplers["train"].packs) - 1

    @property
    def frames_per_row(self) -> float:
        """Over the number of views that the shards hold of each frame."""
        sampler = self.sources[0].samplers["train"]
        return fmean(map(sum, sampler.packs)) * self.window / sampler.shards.views("train")

    def untrained(self) -> PretrainTask:
        settings, tokens = self.settings, self.tokenizer.tokens
        tokens = tokens.with_misses() if self.shards[0].has_misses else tokens
        context = row_length(sequences_of((self.most_examples + 1,), self.window), tokens.per_frame)
        torch.manual_seed(settings.seed)
        backbone = new_backbone(settings.model, tokens, context)
        if self.start:
            _take_over(backbone, self.start)
            if settings.finetune.lora_rank:
                add_lora(backbone, settings.finetune.lora_rank)
        book = self.tokenizer.code_vectors()
        is_new = not (self.start and self.start.same_tokens)
        if isinstance(backbone, NextToken) and book is not None and settings.model.init == "tuned" and is_new:
            backbone.use_geometry(book)
        return PretrainTask(backbone, self.sources, settings.train)

    def trained(self, weights: Weights) -> Backbone:
        task = self.untrained()
        task.load_state_dict(weights)
        merge_lora(task.backbone)
        if isinstance(task.backbone, NextToken):
            task.backbone.fold_geometry()
        return task.backbone


def _take_over(backbone: Backbone, start: Start) -> None:
    """With other tokens, what reads and writes them starts as in a new model, which predicts no change."""
    if backbone.settings != start.backbone.settings:
        raise PdeherdError("The model.* settings are those of the backbone, and cannot be changed. Leave them out.")
    if start.same_tokens and backbone.tokens.miss_code == start.backbone.tokens.miss_code:
        backbone.load_state_dict(start.backbone.state_dict())
        return
    backbone.model.layers.load_state_dict(start.backbone.model.layers.state_dict())
    markers = start.backbone.model.embed_tokens.weight.data[start.backbone.first_marker :]
    backbone.model.embed_tokens.weight.data[backbone.first_marker :] = markers
