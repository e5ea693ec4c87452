"""The run of a backbone: pretrained on one dataset or a mixture, or adapted from another."""

from pathlib import Path

import torch

from pdeherd.config.settings import Settings
from pdeherd.evaluation import measuring
from pdeherd.evaluation.calibration import calibrate
from pdeherd.evaluation.report import Report
from pdeherd.evaluation.sources import SplitSource
from pdeherd.evaluation.token_loss import token_frequency_loss
from pdeherd.models import storage
from pdeherd.models.backbone.continuation import Continuation
from pdeherd.models.backbone.pretraining import Pretraining, Start
from pdeherd.pipeline.remote import origin_of
from pdeherd.pipeline.run import Run
from pdeherd.pipeline.run_folder import stored_inputs
from pdeherd.pipeline.splits import Splits
from pdeherd.pipeline.stages import Stages, stages_of
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import checksum, fingerprint
from pdeherd.runtime.model_folder import WEIGHTS, describe, model_folder
from pdeherd.runtime.world import World
from pdeherd.tokenizers.loading import load_tokenizer
from pdeherd.tokenizers.shards import ShardSet
from pdeherd.training.loop import VALIDATION_STEPS, Weights
from pdeherd.training.task import Task

BY_ORIGIN = "origin-"


class BackboneRun(Run):
    def __init__(self, settings: Settings, world: World) -> None:
        super().__init__(settings, world)
        if settings.shards.source and settings.mixture.datasets:
            raise PdeherdError("shards.source holds one dataset, and cannot stand in for a mixture. Leave it out.")
        self.label = "Adapting" if settings.backbone else "Pretraining"
        self.axes: set[int] = set()
        stages = stages_of(settings, world, self.kept_tokenizer, self.is_earlier)
        shards = [each.shards for each in stages]
        self.tokenizer_folder, start, weights = shards[0].folder / "tokenizer", None, []
        if settings.backbone:
            start = self._start(pretrained := model_folder(settings.backbone))
            weights.append(checksum(pretrained / WEIGHTS))
        self.pretraining = Pretraining(settings, shards, start)
        self.axes |= {len(source.tokenizer.frame.grid) for source in self.pretraining.sources}
        self.inputs = self._inputs(shards, weights)
        self.splits: list[SplitSource] = [self._splits(each) for each in stages]
        self.held_out = [Splits(data, world) for data in settings.mixture.held_out]

    def _inputs(self, shards: list[ShardSet], weights: list[str]) -> str:
        stored = self.world.on_first_rank(lambda: stored_inputs(self.folder))
        if stored and not stored.startswith(BY_ORIGIN):
            # Until 0.3 a run knew its shards by their bytes. Generated data follow from the checked settings.
            if not (self.settings.shards.source or any(data.path for data in self.settings.datasets)):
                return stored
            keys = [*(each.key for each in shards), *weights]
            return keys[0] if len(keys) == 1 else fingerprint(keys)
        return BY_ORIGIN + fingerprint([each.origin for each in shards], weights)

    def _start(self, pretrained: Path) -> Start:
        assert self.tokenizer_folder
        backbone, _ = storage.load_backbone(pretrained)
        own, theirs = (folder / "weights.safetensors" for folder in (self.tokenizer_folder, pretrained / "tokenizer"))
        self.axes |= set(describe(pretrained).get("axes", ()))
        return Start(backbone, same_tokens=backbone.tokens.channels is not None or checksum(own) == checksum(theirs))

    def _splits(self, stages: Stages) -> SplitSource:
        if not self.settings.shards.source:
            return stages.splits
        self.described, splits = origin_of(stages.shards, self.settings, self.pretraining.tokenizer, self.world)
        return splits

    def untrained(self) -> Task:
        measuring.check(self.settings, self.splits, self.held_out, self.pretraining.most_examples)
        return self.pretraining.untrained()

    def model(self, weights: Weights, device: torch.device) -> storage.Model:
        assert self.tokenizer_folder
        pretraining, precision = self.pretraining, self.settings.train.precision
        backbone, tokenizer = pretraining.trained(weights).to(device), load_tokenizer(self.tokenizer_folder).to(device)
        # Not compiled: an evaluation has many shapes, each used briefly.
        continuation = Continuation(backbone, pretraining.window, pretraining.most_examples, precision, compile=False)
        return storage.backbone_model(tokenizer, continuation, sorted(self.axes))

    def calibrate_and_measure(self, model: storage.Model) -> Report:
        trials = calibrate(model, self.settings, self.splits, self.world)
        report = measuring.measure(model, self.settings, self.splits, self.held_out, self.world)
        report.figures |= trials | {"tokenizer": self.pretraining.tokenizer.report}
        if codebook := self.pretraining.tokenizer.tokens.codebook:
            train, held_out = self.pretraining.sources[0].samplers.values()
            report.figures["token_frequency_loss"] = token_frequency_loss(train, held_out, codebook, VALIDATION_STEPS)
        return report
