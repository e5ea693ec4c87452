"""A whole run: from whatever is cached to a calibrated model, its evaluation and its report."""

import json
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from pdeherd import hub
from pdeherd.backbone.pretraining import Pretraining
from pdeherd.cache import locked
from pdeherd.console import say
from pdeherd.data.remote import origin_of
from pdeherd.data.splits import SplitSource
from pdeherd.errors import PdeherdError
from pdeherd.evaluation.plots import loss_figure
from pdeherd.evaluation.protocol import Evaluator, pose
from pdeherd.evaluation.report import Report, summary
from pdeherd.evaluation.token_loss import token_frequency_loss
from pdeherd.files import atomic, copy_unless_there, read_versioned, remove, write_json, write_text
from pdeherd.inference import storage
from pdeherd.inference.card import model_card
from pdeherd.inference.forecaster import Forecaster
from pdeherd.run_folder import RESULTS, check_free_or_same, has_progress, output_folder, write_settings
from pdeherd.settings import Settings, check_batch, shareable
from pdeherd.stages import Stages
from pdeherd.tokenizers.tokenizer import tokenizer_report
from pdeherd.training.checkpoints import Checkpoints, changed_inputs
from pdeherd.training.engine import Engine
from pdeherd.training.loop import VALIDATION_STEPS, Training, Weights
from pdeherd.training.tracking import Tracker, read_metrics
from pdeherd.world import World


def pretrain(settings: Settings, world: World) -> Path:
    """Start the run, or go on with it. Returns its folder."""
    folder = output_folder(settings)
    check_batch(settings.train, world.size, "train")
    if settings.hub.repo:
        hub.require_repo_id(settings.hub.repo)
    world.on_first_rank(lambda: check_free_or_same(folder, settings))
    run = _Run(settings, world, folder)
    with locked(world, folder):
        world.on_first_rank(lambda: check_free_or_same(folder, settings))  # another run may have finished meanwhile
        run.complete()
    return folder


class _Run:
    splits: SplitSource

    def __init__(self, settings: Settings, world: World, folder: Path) -> None:
        self.settings, self.world, self.folder = settings, world, folder
        kept = folder / "tokenizer"
        self.resumes = world.on_first_rank(lambda: has_progress(folder) and kept.exists())
        self.stages = Stages(settings, world, kept if self.resumes else None)
        self.pretraining = Pretraining(settings, self.stages.shards)
        self.inputs = self.stages.shards.key
        self.described, self.splits = settings, self.stages.splits
        if settings.shards.source:
            self.described, self.splits = origin_of(self.stages.shards, settings, self.pretraining.tokenizer, world)
        self.uploader = ThreadPoolExecutor(1)
        self.uploading: Future[None] | None = None

    def complete(self) -> None:
        settings, world, folder = self.settings, self.world, self.folder
        if world.on_first_rank(self._is_finished):
            say(f"This run is complete. {summary(json.loads((folder / 'evaluation.json').read_bytes()), folder)}")
        else:
            self._finish(self._train())
        self.uploader.shutdown()
        if settings.hub.repo:
            world.on_first_rank(lambda: self._upload(folder / "model", "Upload the trained model"))

    def _is_finished(self) -> bool:
        model = self.folder / "model"
        if model.exists() and read_versioned(model / storage.DESCRIPTION, "model")["inputs"] != self.inputs:
            raise changed_inputs(self.folder)
        return all((self.folder / name).exists() for name in RESULTS)

    def _train(self) -> Weights:
        settings, world, folder = self.settings, self.world, self.folder
        task = self.pretraining.untrained()
        # Fail now, rather than after training, if the evaluation cannot be posed.
        for split in ("validation", "test"):
            pose(self.splits[split], settings.evaluation, self.pretraining.window, self.pretraining.most_examples)
        checkpoints = Checkpoints(folder / "checkpoints", settings.train.keep_checkpoints, self.inputs)
        world.on_first_rank(checkpoints.newest_whole)  # refuses changed data before anything is written
        world.on_first_rank(self._claim_folder)
        say(
            f"Pretraining {sum(weight.numel() for weight in task.parameters()):,} parameters on windows of "
            f"{self.pretraining.window} frames, with up to {self.pretraining.most_examples} examples"
        )
        tracker = Tracker(folder, settings.wandb, shareable(self.described))
        return Training(
            "Pretraining", task, settings.train, world, tracker, checkpoints, settings.seed, self._upload_snapshot
        ).run()

    def _claim_folder(self) -> None:
        if not self.resumes:
            if (self.folder / "config.yaml").exists():  # of a run that stopped before its first checkpoint
                remove(self.folder / "tokenizer")
            copy_unless_there(self.stages.shards.folder / "tokenizer", self.folder / "tokenizer")
        write_settings(self.folder, self.settings)

    def _finish(self, weights: Weights) -> None:
        settings, world = self.settings, self.world
        model = self.pretraining.forecaster(weights, world.device)
        evaluator = Evaluator(model, settings.evaluation, world)
        model.sampling, trials = evaluator.choose_sampling(self.splits["validation"])
        report = Report.measure(evaluator, self.splits)

        def write() -> None:
            records = read_metrics(self.folder)
            report.figures |= self._training_figures(records[-1]) | {"temperature_trials": trials}
            stages = {"tokenizer": read_metrics(self.folder / "tokenizer"), "backbone": records}
            report.pictures["losses"] = loss_figure({name: logged for name, logged in stages.items() if logged})
            if not (self.folder / "model").exists():
                with atomic(self.folder / "model") as scratch:
                    self._save(model, scratch, report.figures)
            title = f"{settings.recipe} on {report.figures['data']}, size {settings.size}"
            report.write(self.folder, title, shareable(self.described))

        world.on_first_rank(write)

    def _training_figures(self, last: dict[str, Any]) -> dict[str, Any]:
        figures = {
            "held_out_loss": last.get("validation_code_loss", last["validation_loss"]),
            "training_steps": last["step"],
            "training_seconds": last["seconds"],
            "tokenizer": tokenizer_report(self.stages.shards.folder / "tokenizer"),
        }
        if codebook := self.pretraining.tokenizer.tokens.codebook:
            train, held_out = self.pretraining.samplers.values()
            figures["token_frequency_loss"] = token_frequency_loss(train, held_out, codebook, VALIDATION_STEPS)
        return figures

    def _save(self, model: Forecaster, folder: Path, figures: dict[str, Any] | None) -> None:
        report = tokenizer_report(self.stages.shards.folder / "tokenizer")
        storage.save(model, folder, self.described, report, self.inputs)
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
            model = self.pretraining.forecaster(weights, torch.device("cpu"))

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
