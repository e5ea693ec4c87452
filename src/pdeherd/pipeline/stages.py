"""The cached stages before pretraining. Each builds whatever is missing before it."""

import math
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import yaml

from pdeherd.config.registry import HEADS, TOKENIZERS
from pdeherd.config.settings import (
    PATHS,
    PretrainSettings,
    Settings,
    check_batch,
    learnt_by_run,
    learnt_by_tokenizer,
    stored_settings,
)
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.readers.split_names import MAIN_SPLITS
from pdeherd.data.symmetry import Symmetries
from pdeherd.models.joint.proposer import Proposer
from pdeherd.models.joint.sharding import MissShardWriter, thinned
from pdeherd.pipeline.operator_stage import OperatorStage, seconds_of
from pdeherd.pipeline.run_length import within_epochs
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.cache import cache_folder, ensure
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import (
    FORMAT_VERSIONS,
    atomic,
    checksum,
    copy_unless_there,
    fingerprint,
    read_versioned,
    remove,
    write_text,
    write_versioned,
)
from pdeherd.runtime.hub import PLACEHOLDER
from pdeherd.runtime.model_folder import DESCRIPTION, WEIGHTS, backbone_folder, describe
from pdeherd.runtime.templating import render
from pdeherd.runtime.world import World
from pdeherd.tokenizers.base import Tokenizer
from pdeherd.tokenizers.fitting import Fitting
from pdeherd.tokenizers.loading import frame_of, load_tokenizer
from pdeherd.tokenizers.misses import MissCoder
from pdeherd.tokenizers.shard_writer import ShardWriter, index_path, token_dtype
from pdeherd.tokenizers.shards import ShardSet
from pdeherd.training.checkpoints import Checkpoints
from pdeherd.training.loop import Training
from pdeherd.training.task import SPLITS, Task
from pdeherd.training.tracking import Tracker

HELD_OUT_SHARE = 0.1  # of `operator.sharded_points`, for each of the validation and test shards
CLOSE_ENOUGH = 3.0  # times `tokenizer.tolerance`, which bounds a pooled error and not the mean over frames
LEAST_SHARE = 0.05  # of `train.seconds`, that the backbone keeps


class Stages:
    def __init__(
        self, settings: Settings, world: World, tokenizer: Path | None = None, splits: Splits | None = None
    ) -> None:
        """A run that is under way brings its own `tokenizer`, and so outlives the cache."""
        self.settings, self.world, self._given_tokenizer, self._given_splits = settings, world, tokenizer, splits

    @cached_property
    def splits(self) -> Splits:
        return self._given_splits or Splits.of(self.settings, self.world)

    @property
    def _view(self) -> Callable[[Dataset], Dataset] | None:
        return HEADS[kind].tokenizer_view if (kind := self.settings.head.kind) else None

    @property
    def _symmetries(self) -> list[Any]:
        """As they enter the key of a stage."""
        data = self.settings.data
        return [*data.symmetries, *([] if data.vectors is None else [data.vectors])]

    @cached_property
    def _operator_stage(self) -> OperatorStage:
        return OperatorStage(self.settings, self.world, self.splits)

    @cached_property
    def operator_folder(self) -> Path | None:
        """A run that is under way goes on with its own copy, or without an operator if it began so."""
        if not self.settings.has_operator:
            return None
        if self._given_tokenizer == self.settings.folder / "tokenizer":
            return kept if (kept := self.settings.folder / "operator").exists() else None
        return self._operator_stage.folder()

    def backbone_training(self) -> PretrainSettings:
        """`train`, at the length that the operator leaves. Under one, `train.seconds` is the budget of all stages."""
        train, stage = self.settings.train, self._operator_stage
        if not self.settings.has_operator:
            return train
        if (share := stage.backbone_share(self.operator_folder)) < 1:  # too short a stage to repay compiling
            train = train.model_copy(update={"compile": False, "validations": math.ceil(share * train.validations)})
        if train.seconds:
            left = train.seconds - seconds_of(self.tokenizer_folder) - stage.seconds(self.operator_folder)
            return train.model_copy(update={"seconds": max(LEAST_SHARE * train.seconds, left)})
        if (steps := math.ceil(share * train.steps)) < train.steps:
            say(f"The operator leaves little, so the backbone takes {steps:,} steps. Set train.steps for more.")
        return train.model_copy(update={"steps": steps})

    @cached_property
    def tokenizer_run(self) -> Path:
        """The tokenizer's training folder. The finished tokenizer is its `tokenizer` subfolder."""
        settings = self.settings
        inputs = (
            self.splits.training_key,
            self._symmetries,
            learnt_by_tokenizer(settings.tokenizer),
            settings.seed,
            *["under an operator"] * settings.has_operator,
        )
        folder = cache_folder() / "tokenizers" / fingerprint(FORMAT_VERSIONS["tokenizer"], inputs, bool(self._view))
        ensure(self.world, folder, (folder / "tokenizer").exists, lambda: self._train_tokenizer(folder))
        report = read_versioned(folder / "tokenizer" / "codec.json", "tokenizer")["report"]
        use = f", {report['codebook_use']:.0%} of the codebook in use" if "codebook_use" in report else ""
        say(f"Tokenizer: reconstruction error {report['relative_l2']:.2g}{use} ({folder / 'tokenizer'})")
        return folder

    def _train_tokenizer(self, folder: Path) -> None:
        settings, world, train = self.settings, self.world, self.settings.tokenizer.train
        check_batch(train, world.size, "tokenizer.train")
        datasets = {split: self.splits.for_training(split) for split in SPLITS}
        say(f"Data: {datasets['train']}")
        if self._view:
            datasets = {split: self._view(dataset) for split, dataset in datasets.items()}
        symmetries = Symmetries.of(settings.data, FrameFormat.of(datasets["train"]))
        fitting, began = Fitting(datasets, settings.tokenizer, symmetries, settings.seed), time.perf_counter()

        def untrained() -> tuple[Tokenizer, Task | None]:
            torch.manual_seed(settings.seed)
            return (tokenizer := TOKENIZERS[settings.tokenizer.kind].untrained(fitting)), tokenizer.task(fitting)

        tokenizer, task = untrained()
        # Under an operator the tokens limit little, so principal components are trained further only where it helps.
        start_error = _error(tokenizer, fitting) if settings.has_operator else math.inf
        if task is None or world.gather(start_error)[0] <= CLOSE_ENOUGH * getattr(settings.tokenizer, "tolerance", 0):
            world.on_first_rank(lambda: _publish(tokenizer, fitting, folder))
            return
        train = within_epochs(train, "tokenizer.train", [self.splits], 1)
        tracker = Tracker(folder, settings.wandb, settings.tokenizer.model_dump())
        checkpoints = Checkpoints(folder / "checkpoints", train.keep_checkpoints, folder.name)
        weights = Training("Tokenizer", task, train, world, tracker, checkpoints, settings.seed).run()

        def publish() -> None:
            tokenizer, task = untrained()  # an engine may have partitioned the one that it trained
            assert task
            task.load_state_dict(weights)
            if start_error < math.inf and start_error < _error(tokenizer, fitting):
                tokenizer = untrained()[0]
            _publish(tokenizer.to(world.device), fitting, folder)

        world.on_first_rank(publish)
        say(f"Tokenizer: trained in {time.perf_counter() - began:.0f} s")

    @property
    def tokenizer_folder(self) -> Path:
        return self._given_tokenizer or self.tokenizer_run / "tokenizer"

    @cached_property
    def shards(self) -> ShardSet:
        settings = self.settings
        if settings.shards.source:
            from pdeherd.pipeline.remote import open_source

            source = open_source(settings.shards.source, self.world)
            if settings.data.parameters not in (None, source.manifest["settings"]["data"].get("parameters")):
                raise PdeherdError("The shards in shards.source were made without these data.parameters. Shard again.")
            return source
        if settings.data.parameters and not self.operator_folder:
            raise PdeherdError(
                f"A backbone takes data.parameters only through its operator, and this run of recipe={settings.recipe} "
                "has none. Use herd_1d or herd_2d with their operator, recipe=operator or a head, or leave out the key."
            )
        operator, tokenizer = self.operator_folder, self.tokenizer_folder
        inputs = self.splits.training_key, checksum(tokenizer / "weights.safetensors"), self._symmetries
        layout = settings.seed, settings.shards.views, float(settings.shards.megabytes)
        misses = operator and (
            checksum(operator / WEIGHTS),
            self._operator_stage.sharded_points(operator),
            self._companions,
        )
        key = fingerprint(FORMAT_VERSIONS["shards"], inputs, layout, misses)
        folder = cache_folder() / "shards" / key

        def is_built() -> bool:
            if not (folder / "manifest.json").exists():
                return False
            splits = read_versioned(folder / "manifest.json", "shards")["splits"]
            return all(_has_shard(folder, entry["name"]) for split in splits.values() for entry in split["shards"])

        return ShardSet(ensure(self.world, folder, is_built, lambda: self._write_shards(folder, tokenizer)))

    @property
    def _companions(self) -> int:
        """The trajectories of the longest sequence."""
        return max(map(max, self.settings.train.packs))

    def _for_sharding(self, split: str) -> Dataset:
        whole = self.splits.for_training(split)
        if not self.operator_folder:
            return whole
        points = self._operator_stage.sharded_points(self.operator_folder)
        if split != "train":
            return thinned(whole, HELD_OUT_SHARE * points, companions=2)
        if len(part := thinned(whole, points, self._companions)) < len(whole):
            say(f"The backbone trains on {len(part):,} of the {len(whole):,} trajectories, by operator.sharded_points.")
        return part

    def _writer(self, tokenizer: Any) -> Callable[..., ShardWriter]:
        if not self.operator_folder:
            return ShardWriter
        proposer = Proposer.load(self.operator_folder, self.world.device)
        return partial(MissShardWriter, proposer=proposer, coder=MissCoder(tokenizer, proposer.summary.miss))

    def _write_shards(self, folder: Path, tokenizer_folder: Path) -> None:
        settings, world = self.settings, self.world
        tokenizer = load_tokenizer(tokenizer_folder).to(world.device)
        described: dict[str, Any] = {}
        datasets = {split: self._for_sharding(split) for split in MAIN_SPLITS}
        symmetries, new_writer = Symmetries.of(settings.data, tokenizer.frame), self._writer(tokenizer)
        for split in MAIN_SPLITS:
            views = settings.shards.views if split == "train" and symmetries and tokenizer.stores_views else 1
            megabytes = settings.shards.megabytes
            writer = new_writer(split, datasets[split], tokenizer, symmetries, views, megabytes, settings.seed)

            def write(name: str, writer: ShardWriter = writer) -> dict[str, Any]:
                if not _has_shard(folder, name):
                    writer.write(folder, name)
                return writer.describe(folder, name)

            described[split] = {"views": views, "shards": world.share(f"Sharding {split}", list(writer.shards), write)}

        def publish() -> None:
            copy_unless_there(tokenizer_folder, folder / "tokenizer")
            manifest: dict[str, Any] = {
                "data": datasets["train"].name,
                "data_key": self.splits.key,
                "is_earlier": self.splits.is_earlier,
                "settings": {
                    "data": settings.data.model_dump(exclude={*PATHS, "window"}),
                    "tokenizer": learnt_by_tokenizer(settings.tokenizer),
                },
                "dtype": token_dtype(tokenizer),
                "frame_shape": [writer.tokens.cell_count, writer.tokens.code],
                "tokenizer_sha256": checksum(tokenizer_folder / "weights.safetensors"),
                "splits": described,
            }
            if operator := self.operator_folder:
                copy_unless_there(operator, folder / "operator")
                manifest["settings"]["operator"] = learnt_by_run(settings)["operator"]
                manifest["operator_sha256"] = {name: checksum(operator / name) for name in (DESCRIPTION, WEIGHTS)}
            listing = yaml.safe_dump(manifest["settings"], default_flow_style=None)
            facts = {"manifest": manifest, "report": tokenizer.report, "listing": listing}
            write_text(folder / "README.md", render("shards_card.md", source=PLACEHOLDER, settings=settings, **facts))
            write_versioned(folder / "manifest.json", "shards", manifest)

        world.on_first_rank(publish)


def stages_of(
    settings: Settings, world: World, kept_tokenizer: Path | None = None, is_earlier: bool = False
) -> list[Stages]:
    """Of each dataset. A backbone that is being adapted keeps its tokenizer, if that takes the data."""
    each = [settings.with_data(data) for data in settings.datasets]

    def stages(own: Settings, tokenizer: Path | None = None, like: Path | None = None) -> Stages:
        if own.shards.source:
            return Stages(own, world)
        return Stages(own, world, tokenizer, Splits.of(own, world, frame_of(like) if like else None, is_earlier))

    if settings.tokenizer.takes_any_grid:
        return [stages(own) for own in each]
    if kept_tokenizer or not settings.backbone or settings.shards.source:
        return [stages(each[0], kept_tokenizer, kept_tokenizer)]
    tokenizer = load_tokenizer(folder := backbone_folder(settings.backbone) / "tokenizer")
    if settings.head.kind:  # the backbone reads the head's examples
        return [stages(each[0], like=None if tokenizer.shape.takes_any_grid else folder)]
    made_with = stored_settings(describe(folder.parent)["recipe"])
    if learnt_by_run(settings)["tokenizer"] != learnt_by_run(made_with)["tokenizer"]:
        return [stages(each[0])]  # the user asks for another one
    with suppress(PdeherdError):  # data that cannot be aligned to it get a tokenizer of their own
        if tokenizer.serves((kept := stages(each[0], folder, folder)).splits.for_training("train")):
            return [kept]
    return [stages(each[0])]


def _error(tokenizer: Any, fitting: Fitting) -> float:
    return tokenizer.reconstruction(fitting.validation_frames)["relative_l2"]


def _publish(tokenizer: Tokenizer, fitting: Fitting, folder: Path) -> None:
    tokenizer.eval().finish(fitting)
    with atomic(folder / "tokenizer") as scratch:
        tokenizer.save(scratch)
        for log in folder.glob("metrics.jsonl"):
            shutil.copy(log, scratch)
    remove(folder / "checkpoints")


def _has_shard(folder: Path, name: str) -> bool:
    return (folder / name).exists() and index_path(folder, name).exists()
