"""The run of a backbone: pretrained on one dataset or a mixture, or adapted from another."""

import torch

from pdeherd.config.settings import Settings
from pdeherd.evaluation import measuring
from pdeherd.evaluation.report import Report
from pdeherd.evaluation.sources import SplitSource
from pdeherd.evaluation.token_loss import token_frequency_loss
from pdeherd.models import storage
from pdeherd.models.backbone.pretraining import Pretraining, Start
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.grid_model import GridModel
from pdeherd.models.joint.model import JointModel
from pdeherd.models.point_model import PointModel
from pdeherd.pipeline.pretrained import Pretrained
from pdeherd.pipeline.released import BY_ORIGIN, migrate_inputs
from pdeherd.pipeline.remote import origin_of
from pdeherd.pipeline.run import Run
from pdeherd.pipeline.splits import Splits
from pdeherd.pipeline.stages import Stages, stages_of
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import checksum, fingerprint
from pdeherd.runtime.world import World
from pdeherd.tokenizers.loading import load_tokenizer
from pdeherd.training.loop import VALIDATION_STEPS, Weights
from pdeherd.training.task import Task


class BackboneRun(Run):
    def __init__(self, settings: Settings, world: World) -> None:
        super().__init__(settings, world)
        if settings.shards.source and settings.mixture.datasets:
            raise PdeherdError("shards.source holds one dataset, and cannot stand in for a mixture. Leave it out.")
        self.label = "Adapting" if settings.backbone else "Pretraining"
        self.axes: set[int] = set()
        pretrained = Pretrained(settings.backbone, self.folder) if settings.backbone else None
        stages = stages_of(settings, world, self.kept_tokenizer, self.is_earlier)
        shards = [each.shards for each in stages]
        self.tokenizer_folder = shards[0].folder / "tokenizer"
        self.operator_folder, self.training = shards[0].operator_folder(), stages[0].backbone_training()
        self.pretraining = Pretraining(settings, shards, self._start(pretrained) if pretrained else None)
        self.axes |= {len(source.tokenizer.frame.grid) for source in self.pretraining.sources}
        self.frames_per_row = self.pretraining.frames_per_row
        weights = [pretrained.checksum] if pretrained else []
        self.inputs = BY_ORIGIN + fingerprint([each.origin for each in shards], weights)
        world.on_first_rank(lambda: migrate_inputs(self.folder, settings, self.inputs))
        self.sources = [self._splits(each) for each in stages]
        self.held_out = [Splits(data, world) for data in settings.mixture.held_out]

    def _start(self, pretrained: Pretrained) -> Start:
        assert self.tokenizer_folder
        backbone, _ = pretrained.load()
        own, theirs = (
            each / "weights.safetensors" for each in (self.tokenizer_folder, pretrained.folder / "tokenizer")
        )
        self.axes |= set(pretrained.description.get("axes", ()))
        return Start(backbone, same_tokens=backbone.tokens.channels is not None or checksum(own) == checksum(theirs))

    def _splits(self, stages: Stages) -> SplitSource:
        if not self.settings.shards.source:
            return stages.splits
        self.described, splits = origin_of(stages.shards, self.settings, self.pretraining.tokenizer, self.world)
        return splits

    def untrained(self) -> Task:
        measuring.check(self.settings, self.sources, self.held_out, self.pretraining.most_examples)
        return self.pretraining.untrained()

    def model(self, weights: Weights, device: torch.device) -> storage.Model:
        assert self.tokenizer_folder
        pretraining, precision = self.pretraining, self.settings.train.precision
        backbone, tokenizer = pretraining.trained(weights).to(device), load_tokenizer(self.tokenizer_folder).to(device)
        # Not compiled: an evaluation has many shapes, each used briefly.
        sampler = RolloutSampler(backbone, pretraining.window, pretraining.most_examples, precision, compile=False)
        kind = JointModel if self.operator_folder else PointModel if tokenizer.shape.takes_points else GridModel
        return kind.assembled(tokenizer, sampler, self.tokenizer_folder.parent, sorted(self.axes))

    def measure(self, model: storage.Model) -> Report:
        report = measuring.measure(model, self.settings, self.sources, self.held_out, self.world)
        report.figures["tokenizer"] = self.pretraining.tokenizer.report
        if codebook := self.pretraining.tokenizer.tokens.codebook:
            train, held_out = self.pretraining.sources[0].samplers.values()
            report.figures["token_frequency_loss"] = token_frequency_loss(train, held_out, codebook, VALIDATION_STEPS)
        return report
