"""From shards and settings to the pretraining task, and from its weights to a forecaster."""

from dataclasses import dataclass
from functools import cached_property

import torch

from pdeherd.backbone.layout import row_length
from pdeherd.backbone.next_token import NextToken
from pdeherd.backbone.objectives import OBJECTIVES
from pdeherd.backbone.task import PretrainTask, sequences_of
from pdeherd.data.sequences import Pack, SequenceSampler, fit_packs
from pdeherd.data.shards import ShardSet
from pdeherd.errors import PdeherdError
from pdeherd.inference.forecaster import Forecaster, Sampling
from pdeherd.settings import Settings
from pdeherd.tokenizers.tokenizer import Tokenizer
from pdeherd.training.loop import Weights
from pdeherd.training.task import Split

SPLITS: tuple[Split, ...] = ("train", "validation")


@dataclass
class Pretraining:
    settings: Settings
    shards: ShardSet

    @cached_property
    def tokenizer(self) -> Tokenizer:
        weights = self.shards.folder / "tokenizer" / "weights.safetensors"
        tokenizer = Tokenizer.load(self.shards.verified(weights, self.shards.manifest["tokenizer_sha256"]).parent)
        if tokenizer.shape.kind != self.settings.tokenizer.kind:
            raise PdeherdError(
                f"The shards hold {tokenizer.shape.kind} tokens, and recipe={self.settings.recipe} needs "
                f"{self.settings.tokenizer.kind} ones. Choose the recipe that made them."
            )
        return tokenizer

    @cached_property
    def window(self) -> int:
        shortest = min(entry["shortest"] for split in SPLITS for entry in self.shards.entries(split))
        return min(self.settings.data.window, shortest)

    @cached_property
    def packs(self) -> list[Pack]:
        largest = max(entry["largest_environment"] for entry in self.shards.entries("train"))
        return fit_packs(self.settings.train.packs, largest)

    @property
    def most_examples(self) -> int:
        return max(map(max, self.packs)) - 1

    @cached_property
    def samplers(self) -> dict[Split, SequenceSampler]:
        train, seed = self.settings.train, self.settings.seed
        return {
            split: SequenceSampler(self.shards, split, self.packs, self.window, train.batch, seed, train.from_start)
            for split in SPLITS
        }

    def untrained(self) -> PretrainTask:
        settings, tokens = self.settings, self.tokenizer.tokens
        context = row_length(sequences_of((self.most_examples + 1,), self.window), tokens.per_frame)
        torch.manual_seed(settings.seed)
        backbone = OBJECTIVES[settings.model.objective](settings.model, tokens, context)
        if isinstance(backbone, NextToken) and self.tokenizer.quantizer and settings.model.init == "tuned":
            backbone.use_geometry(self.tokenizer.quantizer.book)
        return PretrainTask(backbone, self.samplers, settings.train)

    def forecaster(self, weights: Weights, device: torch.device) -> Forecaster:
        task = self.untrained()
        task.load_state_dict(weights)
        if isinstance(task.backbone, NextToken):
            task.backbone.fold_geometry()
        tokenizer, backbone = Tokenizer.load(self.shards.folder / "tokenizer").to(device), task.backbone.to(device)
        precision = self.settings.train.precision
        # Not compiled: an evaluation has many shapes, each used briefly.
        return Forecaster(tokenizer, backbone, self.window, self.most_examples, Sampling(), precision, compile=False)
