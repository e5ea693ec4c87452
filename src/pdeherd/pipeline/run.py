"""A whole run: from whatever is cached to a trained model, its evaluation and its report."""

import json
import tempfile
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from pdeherd.config.settings import Settings, check_batch, shareable
from pdeherd.evaluation.plots import loss_figure
from pdeherd.evaluation.report import Report, summary
from pdeherd.models import storage
from pdeherd.models.card import model_card
from pdeherd.pipeline.run_folder import (
    RESULTS,
    SPLIT,
    check_free_or_same,
    has_progress,
    output_folder,
    was_begun_earlier,
    write_settings,
)
from pdeherd.runtime import hub
from pdeherd.runtime.cache import locked
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic, copy_unless_there, remove, write_json, write_text, write_versioned
from pdeherd.runtime.model_folder import describe
from pdeherd.runtime.world import World
from pdeherd.training.batch_size import check_batches_are_possible
from pdeherd.training.checkpoints import Checkpoints, changed_inputs
from pdeherd.training.engine import Engine
from pdeherd.training.loop import Training, Weights
from pdeherd.training.task import Task
from pdeherd.training.tracking import Tracker, read_metrics


class Run(ABC):
    """A subclass builds the stages before training, and says what is trained and how it is measured."""

    label: str
    inputs: str  # stands for the content that is trained on
    tokenizer_folder: Path | None = None  # a trained tokenizer, of which the run keeps a copy

    def __init__(self, settings: Settings, world: World) -> None:
        self.settings, self.described, self.world = settings, settings, world
        self.folder = folder = output_folder(settings)
        check_batch(settings.train, world.size, "train")
        check_batches_are_possible(settings, world)
        if settings.hub.repo:
            hub.require_repo_id(settings.hub.repo)
        world.on_first_rank(lambda: check_free_or_same(folder, settings))
        resumes = world.on_first_rank(lambda: has_progress(folder) and (folder / "tokenizer").exists())
        self.kept_tokenizer = folder / "tokenizer" if resumes else None
        self.is_earlier = world.on_first_rank(lambda: was_begun_earlier(folder))
        self.uploader = ThreadPoolExecutor(1)
        self.uploading: Future[None] | None = None

    @abstractmethod
    def untrained(self) -> Task:
        """It fails now, rather than after training, if the evaluation cannot be posed."""

    @abstractmethod
    def model(self, weights: Weights, device: torch.device) -> storage.Model: ...

    @abstractmethod
    def calibrate_and_measure(self, model: Any) -> Report: ...

    def complete(self) -> Path:
        """Start the run, or go on with it. Returns its folder."""
        settings, world, folder = self.settings, self.world, self.folder
        with locked(world, folder):
            world.on_first_rank(lambda: check_free_or_same(folder, settings))  # another may have finished meanwhile
            if world.on_first_rank(self._is_finished):
                figures = json.loads((folder / "evaluation.json").read_bytes())
                say(f"This run is complete. {summary(figures, folder)}")
            else:
                self._finish(self._train())
            self.uploader.shutdown()
            if settings.hub.repo:
                world.on_first_rank(lambda: self._upload(folder / "model", "Upload the trained model"))
        return folder

    def _is_finished(self) -> bool:
        if (self.folder / "model").exists() and describe(self.folder / "model")["inputs"] != self.inputs:
            raise changed_inputs(self.folder)
        return all((self.folder / name).exists() for name in RESULTS)

    def _train(self) -> Weights:
        settings, world, folder = self.settings, self.world, self.folder
        task = self.untrained()
        checkpoints = Checkpoints(folder / "checkpoints", settings.train.keep_checkpoints, self.inputs)
        world.on_first_rank(checkpoints.newest_whole)  # refuses changed data before anything is written
        world.on_first_rank(self._claim_folder)
        count = sum(weight.numel() for weight in task.parameters() if weight.requires_grad)
        say(f"{self.label} {count:,} parameters{'; compiling may hold up the first steps' * settings.train.compile}")
        tracker = Tracker(folder, settings.wandb, shareable(self.described))
        return Training(
            self.label, task, settings.train, world, tracker, checkpoints, settings.seed, self._upload_snapshot
        ).run()

    def _claim_folder(self) -> None:
        if self.tokenizer_folder and not self.kept_tokenizer:
            if (self.folder / "config.yaml").exists():  # of a run that stopped before its first checkpoint
                remove(self.folder / "tokenizer")
            copy_unless_there(self.tokenizer_folder, self.folder / "tokenizer")
        write_settings(self.folder, self.settings)
        write_versioned(self.folder / SPLIT, "split", {"is_earlier": self.is_earlier})

    def _finish(self, weights: Weights) -> None:
        settings, model = self.settings, self.model(weights, self.world.device)
        say("Calibrating on validation data, then evaluating")
        report = self.calibrate_and_measure(model)

        def write() -> None:
            last = (records := read_metrics(self.folder))[-1]
            report.figures |= {
                "held_out_loss": last.get("validation_code_loss", last["validation_loss"]),
                "training_steps": last["step"],
                "training_seconds": last["seconds"],
            }
            stages = {"tokenizer": read_metrics(self.folder / "tokenizer"), settings.head.kind or "backbone": records}
            report.pictures["losses"] = loss_figure({name: logged for name, logged in stages.items() if logged})
            if not (self.folder / "model").exists():
                with atomic(self.folder / "model") as scratch:
                    self._save(model, scratch, report.figures)
            title = f"{settings.recipe} on {report.figures['data']}, size {settings.size}"
            report.write(self.folder, title, shareable(self.described))

        self.world.on_first_rank(write)

    def _save(self, model: storage.Model, folder: Path, figures: dict[str, Any] | None) -> None:
        storage.save(model, folder, self.described, self.inputs)
        write_text(folder / "README.md", model_card(model, self.described, figures))
        if figures:
            write_json(folder / "evaluation.json", figures)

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
                self._save(model, Path(scratch), None)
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
