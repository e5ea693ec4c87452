"""A whole run: from whatever is cached to a trained model, its evaluation and its report."""

import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pdeherd.config.registry import HEADS
from pdeherd.config.settings import Settings, check_batch, shareable
from pdeherd.evaluation.calibration import calibrate
from pdeherd.evaluation.plots import loss_figure
from pdeherd.evaluation.report import Report, summary
from pdeherd.evaluation.sources import SplitSource
from pdeherd.models import storage
from pdeherd.models.card import model_card
from pdeherd.pipeline import run_folder
from pdeherd.pipeline.run_folder import RESULTS, check_free_or_same
from pdeherd.pipeline.run_length import within_epochs
from pdeherd.pipeline.splits import record_of
from pdeherd.runtime import hub
from pdeherd.runtime.cache import locked
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import NewerFormat, PdeherdError
from pdeherd.runtime.files import atomic, remove, write_json, write_text
from pdeherd.runtime.model_folder import describe
from pdeherd.runtime.world import World
from pdeherd.training.batch_size import check_batches_are_possible
from pdeherd.training.checkpoints import Checkpoints, changed_inputs
from pdeherd.training.engine import Engine
from pdeherd.training.loop import Training, Weights
from pdeherd.training.task import Task
from pdeherd.training.tracking import Tracker, read_metrics


def _require_reader_of_given(settings: Settings) -> None:
    keys = [key for key in ("static", "forcing") if any(getattr(data, key) for data in settings.datasets)]
    if keys and (settings.backbone or not (settings.head.kind and HEADS[settings.head.kind].reads_given)):
        raise PdeherdError(
            f"recipe={settings.recipe}{' with backbone=' * bool(settings.backbone)} cannot use data.{keys[0]}. "
            "Use recipe=operator without a backbone, or leave out the key."
        )


class Run(ABC):
    """A subclass builds the stages before training, and says what is trained and how it is measured."""

    label: str
    inputs: str  # a hash of the content that is trained on
    sources: Sequence[SplitSource]  # of each dataset
    frames_per_row: float  # the frames in one sample of a batch, divided by the symmetry views of each frame
    tokenizer_folder: Path | None = None  # a trained tokenizer, of which the run keeps a copy
    operator_folder: Path | None = None  # likewise

    def __init__(self, settings: Settings, world: World) -> None:
        self.settings, self.described, self.world = settings, settings, world
        self.folder = folder = settings.folder
        self.training = settings.train  # the stages before may shorten it
        _require_reader_of_given(settings)
        check_batch(settings.train, world.size, "train")
        check_batches_are_possible(settings, world)
        if settings.hub.repo:
            hub.require_repo_id(settings.hub.repo)
        world.on_first_rank(lambda: check_free_or_same(folder, settings))
        self.kept_tokenizer = world.on_first_rank(lambda: run_folder.kept_tokenizer(folder, settings))
        self.is_earlier = world.on_first_rank(lambda: run_folder.was_begun_earlier(folder))
        self.uploader = ThreadPoolExecutor(1)
        self.uploading: Future[None] | None = None

    @abstractmethod
    def untrained(self) -> Task:
        """The task to train. It raises now, and not after training, if the model could not be evaluated."""

    @abstractmethod
    def model(self, weights: Weights, device: torch.device) -> storage.Model: ...

    @abstractmethod
    def measure(self, model: storage.Model) -> Report: ...

    def complete(self) -> Path:
        """Start the run, or go on with it. Returns its folder."""
        settings, world, folder = self.settings, self.world, self.folder
        with locked(world, folder):
            world.on_first_rank(lambda: check_free_or_same(folder, settings))  # another may have finished meanwhile
            has_model = world.on_first_rank(self._has_intact_model)
            if has_model and (figures := world.on_first_rank(self._figures)):
                say(f"This run is complete. {summary(figures, folder)}")
            elif has_model and not world.on_first_rank(self.checkpoints.saved):
                self._finish(storage.load(folder, device=world.device, compile=False), has_model)
            else:
                self._finish(self.model(self._train(), world.device), has_model)
            self.uploader.shutdown()
            if settings.hub.repo:
                world.on_first_rank(lambda: self._upload(folder / "model", "Upload the trained model"))
        return folder

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints", self.settings.train.keep_checkpoints, self.inputs)

    def _has_intact_model(self) -> bool:
        if not (folder := self.folder / "model").exists():
            return False
        try:
            storage.load(folder, device="cpu", compile=False)
        except PdeherdError as error:
            if isinstance(error, NewerFormat) or not self.checkpoints.saved():
                raise
            say(f"The model in {folder} is damaged, and is written again from the last checkpoint.")
            return False
        if describe(folder)["inputs"] != self.inputs:
            raise changed_inputs(self.folder)
        return True

    def _figures(self) -> dict[str, Any] | None:
        """The content of evaluation.json, if the run has all its results."""
        with suppress(OSError, ValueError):
            if all((self.folder / name).stat().st_size for name in (*RESULTS, "model/README.md")):
                return json.loads((self.folder / "evaluation.json").read_bytes())
        return None

    def _train(self) -> Weights:
        settings, world, folder = self.settings, self.world, self.folder
        task, record = self.untrained(), record_of(self.sources, self.is_earlier)
        world.on_first_rank(self.checkpoints.newest_intact)  # refuses changed data before anything is written
        stages = {"tokenizer": self.tokenizer_folder, "operator": self.operator_folder}
        world.on_first_rank(lambda: run_folder.claim(folder, settings, stages, record))
        count = sum(weight.numel() for weight in task.parameters() if weight.requires_grad)
        say(f"{self.label} {count:,} parameters{'; compiling may hold up the first steps' * self.training.compile}")
        tracker = Tracker(folder, settings.wandb, shareable(self.described))
        train = within_epochs(self.training, "train", self.sources, self.frames_per_row)
        return Training(
            self.label, task, train, world, tracker, self.checkpoints, settings.seed, self._upload_snapshot
        ).run()

    def _finish(self, model: storage.Model, is_stored: bool) -> None:
        """The model is stored before each step that could fail, so that none of them can lose it."""
        settings, world = self.settings, self.world
        if not is_stored:
            world.on_first_rank(lambda: self._export(model))
        say("Calibrating on validation data, then evaluating")
        calibration = calibrate(model, settings, self.sources, world)
        world.on_first_rank(lambda: self._export(model))
        report = self.measure(model)

        def write() -> None:
            last = (records := read_metrics(self.folder))[-1]
            report.figures |= calibration | {
                "held_out_loss": last.get("validation_code_loss", last["validation_loss"]),
                "training_steps": last["step"],
                "training_seconds": last["seconds"],
            }
            stages = {name: read_metrics(self.folder / name) for name in run_folder.COPIES}
            stages[settings.head.kind or "backbone"] = records
            report.pictures["losses"] = loss_figure({name: logged for name, logged in stages.items() if logged})
            write_text(self.folder / "model" / "README.md", model_card(model, self.described, report.figures))
            write_json(self.folder / "model" / "evaluation.json", report.figures)
            title = f"{settings.recipe} on {report.figures['data']}, size {settings.size}"
            report.write(self.folder, title, shareable(self.described))

        world.on_first_rank(write)

    def _export(self, model: storage.Model) -> None:
        """Until the results are written again, the run does not count as complete."""
        remove(self.folder / "evaluation.json")
        with atomic(self.folder / "model", merge=True) as scratch:
            self._save(model, scratch)

    def _save(self, model: storage.Model, folder: Path) -> None:
        storage.save(model, folder, self.described, self.inputs)
        write_text(folder / "README.md", model_card(model, self.described, None))

    def _upload_snapshot(self, step: int, engine: Engine) -> None:
        """In the background, and skipped while the one before is still under way."""
        if not (self.settings.hub.repo and self.settings.hub.every) or step % self.settings.hub.every:
            return
        weights = engine.weights()
        if not self.world.is_first or (self.uploading and not self.uploading.done()):
            return
        with torch.random.fork_rng([]):
            model = self.model(weights, torch.device("cpu"))

        def send() -> None:
            with tempfile.TemporaryDirectory() as scratch:
                self._save(model, Path(scratch))
                self._upload(Path(scratch), f"Upload a snapshot at step {step}")

        self.uploading = self.uploader.submit(send)

    def _upload(self, folder: Path, message: str) -> None:
        repo = str(self.settings.hub.repo)
        try:
            hub.upload(folder, repo, "model", self.settings.hub.private, message)
        except PdeherdError as error:
            say(f"{error} The run is not affected: `pdeherd push` uploads its model later.")
        else:
            say(f"{message}: done, in {repo}")
