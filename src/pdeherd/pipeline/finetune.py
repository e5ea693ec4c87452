"""The run of a head, alone or attached to a backbone."""

from pathlib import Path

import torch

from pdeherd.config.registry import HEADS
from pdeherd.config.settings import Settings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.evaluation import measuring
from pdeherd.evaluation.report import Report
from pdeherd.models import storage
from pdeherd.models.backbone.lora import add_lora, merge_lora
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.context_encoder import ContextEncoder
from pdeherd.models.heads.head import Head, HeadConfig
from pdeherd.models.heads.task import HeadTask, symmetries_of
from pdeherd.models.known_inputs import KnownInputs
from pdeherd.pipeline.pretrained import Pretrained
from pdeherd.pipeline.run import Run
from pdeherd.pipeline.stages import stages_of
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import checksum, fingerprint
from pdeherd.runtime.world import World
from pdeherd.tokenizers.loading import load_tokenizer
from pdeherd.training.loop import Weights
from pdeherd.training.task import SPLITS


class HeadRun(Run):
    label = "Training"

    def __init__(self, settings: Settings, world: World) -> None:
        super().__init__(settings, world)
        self.pretrained = Pretrained(settings.backbone, self.folder) if settings.backbone else None
        stages = stages_of(settings, world, self.kept_tokenizer, self.is_earlier)[0]
        self.splits, self.kind = stages.splits, HEADS[settings.head.kind]
        self.datasets = {split: self.splits.for_training(split) for split in SPLITS}
        self._check_data()
        self.known = KnownInputs.of(self.datasets["train"])
        self.tokenizer_folder = stages.tokenizer_folder if settings.head.has_tokenizer else None
        weights = [self.pretrained.checksum] if self.pretrained else []
        weights += [checksum(self.tokenizer_folder / "weights.safetensors")] if self.tokenizer_folder else []
        self.inputs, self.sources = fingerprint(self.splits.key, weights), [self.splits]
        self.shortest = min(int(dataset.frames.min()) for dataset in self.datasets.values())
        self.frames_per_row = min(settings.data.window, self.shortest)

    def _check_data(self) -> None:
        train, recipe = self.datasets["train"], f"recipe={self.settings.recipe}"
        if train.is_series != self.kind.takes_series:
            raise PdeherdError("recipe=timeflow is for time series, from data=series or a CSV file, and no other is.")
        if train.inputs and not self.kind.takes_steady:
            raise PdeherdError(
                f"{train.name} is steady, and {recipe} steps through time. Use coral_geometry or ipot_steady."
            )
        if not train.inputs and not self.kind.takes_trajectories:
            raise PdeherdError(
                f"{train.name} holds trajectories, and {recipe} solves steady problems. Name the given fields with "
                "data.inputs, or go from the first frame to the last with data.ends_only=true."
            )
        if self.kind.needs_every_point and self.settings.data.observed < 1:
            raise PdeherdError(f"{recipe} needs the whole mesh, so data.observed must be 1. train.points samples it.")
        if train.parameters and self.kind.reads_parameters and self.pretrained:
            raise PdeherdError(f"With backbone=, {recipe} takes no data.parameters. Leave out one of the two.")
        symmetries_of(
            self.settings.data, FrameFormat.of(train), train.static + train.forcing
        )  # refuses before a tokenizer is trained

    def _context_encoder(self, pretrained: Pretrained) -> ContextEncoder:
        finetune, description = self.settings.finetune, pretrained.description
        frames = min(finetune.example_frames or description["window"], self.shortest)
        context_encoder = ContextEncoder(*pretrained.load(), finetune.examples, frames)
        if finetune.lora_rank:
            add_lora(context_encoder.backbone, finetune.lora_rank)
        return context_encoder

    def _parts(self) -> tuple[Head, ContextEncoder | None]:
        settings = self.settings
        torch.manual_seed(settings.seed)
        context_encoder = self._context_encoder(self.pretrained) if self.pretrained else None
        frame, window = FrameFormat.of(self.datasets["train"]), min(settings.data.window, self.shortest)
        condition = (context_encoder.backbone.settings.width if context_encoder else 1) + self.kind.told_numbers(
            self.known
        )
        config = HeadConfig(settings.head, frame, settings.tokenizer.shape, window, condition, self.known)
        return self.kind(config, self.tokenizer_folder and load_tokenizer(self.tokenizer_folder)), context_encoder

    def untrained(self) -> HeadTask:
        settings, parts = self.settings, self._parts()
        model = HeadModel.of(*parts, settings.train.precision)
        measuring.check(settings, [self.splits], [], model.most_examples, model.needs_examples)
        path = None if self.splits.is_generated else Path(self.splits.user_data.path).expanduser()
        return HeadTask(*parts, self.datasets, settings, self.world.device, path).train()

    def model(self, weights: Weights, device: torch.device) -> storage.Model:
        head, context_encoder = self._parts()
        model = HeadModel.of(
            head.to(device), context_encoder and context_encoder.to(device), self.settings.train.precision
        )
        model.network.load_state_dict(weights)
        if context_encoder:
            merge_lora(context_encoder.backbone)
        return model

    def measure(self, model: storage.Model) -> Report:
        report = measuring.measure(model, self.settings, self.sources, [], self.world)
        if self.tokenizer_folder:
            report.figures["tokenizer"] = load_tokenizer(self.tokenizer_folder).report
        return report
