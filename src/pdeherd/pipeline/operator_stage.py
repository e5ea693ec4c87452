"""The cached stage that trains the operator under a backbone."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from pdeherd.config.parts import NoTokenizer
from pdeherd.config.settings import Settings, learnt_by_run
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.evaluation.protocol import Protocol
from pdeherd.models import storage
from pdeherd.models.forecast import Forecast
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.head import HeadConfig
from pdeherd.models.heads.task import HeadTask
from pdeherd.models.joint.proposer import Proposer
from pdeherd.models.joint.sharding import stepped_points
from pdeherd.models.known_inputs import KnownInputs
from pdeherd.models.operator.head import OperatorHead
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.cache import cache_folder, ensure
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import Diverged
from pdeherd.runtime.files import FORMAT_VERSIONS, atomic, fingerprint, remove
from pdeherd.runtime.model_folder import describe
from pdeherd.runtime.world import World
from pdeherd.training.checkpoints import Checkpoints
from pdeherd.training.engine import Engine
from pdeherd.training.loop import Training, Weights
from pdeherd.training.task import SPLITS, Split
from pdeherd.training.tracking import Tracker, read_metrics

MOST_FIELDS, FEWEST_POINTS, MOST_POINTS = 8, 4, {"cpu": 1 << 17, "cuda": 1 << 21}
# An error here is the operator's over that of a repeated frame. At these it leaves next to nothing, little and much.
NOTHING, LITTLE, MUCH = 0.05, 0.15, 0.5
# It is judged after the first share of `train.seconds`, and gets the second if its error is then no more than
# PROMISING. Any earlier, a stiff system that it will learn looks like one that it cannot.
SECONDS_TRIAL, LARGEST_SHARE, PROMISING = 0.3, 0.85, 0.35
# Without `train.seconds`, a training of some length ends early if its error is above this after that share of it.
HOPELESS, STEPS_TRIAL, FEWEST_TO_CUT = 0.6, 0.21, 2000
ANNEALING = 1.3  # a training that is cut short goes on to this multiple of its time, while its learning rate falls
SHARDING_SHARE = 0.15  # of `train.seconds`, for the misses
USUAL_SECONDS = 600  # the run that `operator.sharded_points` suits
SCORED_CASES = 8


@dataclass
class OperatorStage:
    settings: Settings
    world: World
    splits: Splits

    @cached_property
    def datasets(self) -> dict[Split, Dataset]:
        return {split: self.splits.for_training(split) for split in SPLITS}

    def backbone_share(self, folder: Path | None) -> float:
        """Of its usual steps and data. Where this operator leaves next to nothing, there is little to learn."""
        error = describe(folder)["relative_error"] if folder else 1.0
        return float(np.interp(error, (NOTHING, LITTLE), (self.settings.operator.backbone_share, 1.0)))

    def sharded_points(self, folder: Path) -> float:
        """The most that this operator steps to find the misses of the training data."""
        length = (self.settings.train.seconds or USUAL_SECONDS) / USUAL_SECONDS
        return (self.settings.operator.sharded_points or math.inf) * length * self.backbone_share(folder)

    def seconds(self, folder: Path | None) -> float:
        """What this operator and its misses take of `train.seconds`. One that was left out may have had its trial."""
        budget = self.settings.train.seconds or 0
        if folder is None:
            return 0.0 if self._obstacle() else ANNEALING * SECONDS_TRIAL * budget
        used = min(1.0, stepped_points(self.datasets["train"]) / self.sharded_points(folder))
        return seconds_of(folder) + SHARDING_SHARE * budget * used * self.backbone_share(folder)

    def folder(self) -> Path | None:
        """Of the trained operator, if the data can take one."""
        if obstacle := self._obstacle():
            say(f"Operator: left out, because {obstacle}.")
            return None
        try:
            error = describe(folder := self._trained())["relative_error"]
        except Diverged:
            say("Operator: left out, because its training diverged. A lower operator.train.rate may let it learn.")
            return None
        train, had_its_chance = self.datasets["train"], self._own.train.steps >= FEWEST_TO_CUT
        is_hopeless = error > HOPELESS and had_its_chance and not train.parameters  # only the operator reads those
        if is_hopeless or (error > MUCH and stepped_points(train) > self.sharded_points(folder)):
            say(f"Operator: left out, because it has {error:.2g} of a repeated frame's error.")
            return None
        say(f"Operator: {error:.2g} of a repeated frame's error ({folder})")
        return folder

    def _obstacle(self) -> str | None:
        train, most = self.datasets["train"], MOST_POINTS[self.world.device.type]
        if len(train.fields) > MOST_FIELDS:
            return f"the data have {len(train.fields)} fields, and it takes {MOST_FIELDS}"
        if math.prod(train.grid) > most:
            return f"the grid has more than the {most:,} points that it takes on this device"
        if len(train.grid) > 3 or min(train.grid) < FEWEST_POINTS:
            return f"it takes up to three axes, each of {FEWEST_POINTS} points or more"
        return None

    @property
    def _shared_seconds(self) -> float | None:
        """The budget that it shares with the other stages, unless it has one of its own."""
        return None if self.settings.operator.train.seconds else self.settings.train.seconds

    @cached_property
    def _own(self) -> Settings:
        shared = self._shared_seconds
        return self.settings.of_operator(LARGEST_SHARE * shared if shared else self.settings.operator.train.seconds)

    def _trained(self) -> Path:
        inputs = self.splits.training_key, learnt_by_run(self._own), self._shared_seconds
        run = cache_folder() / "operators" / fingerprint(FORMAT_VERSIONS["model"], inputs)
        return ensure(self.world, run, (run / "operator").exists, lambda: self._train(run)) / "operator"

    def _untrained(self) -> OperatorHead:
        torch.manual_seed(self._own.seed)
        window = min(self._own.data.window, *(int(dataset.frames.min()) for dataset in self.datasets.values()))
        frame = FrameFormat.of(self.datasets["train"])
        known = KnownInputs.of(self.datasets["train"])
        return OperatorHead(HeadConfig(self._own.head, frame, NoTokenizer(), window, known=known), None)

    def _model(self, weights: Weights) -> HeadModel:
        model = HeadModel.of(self._untrained().to(self.world.device), None, "fp32")
        model.network.load_state_dict(weights)
        return model

    def _train(self, run: Path) -> None:
        settings, world, validation = self._own, self.world, self.splits["validation"]
        # Its batch is often smaller than the number of ranks that the backbone is worth.
        rows = world.size * settings.train.accumulation
        train = settings.train.model_copy(update={"batch": math.ceil(settings.train.batch / rows) * rows})
        task = HeadTask(self._untrained(), None, self.datasets, settings, world.device).train()
        tracker = Tracker(run, settings.wandb, self.settings.operator.model_dump())
        checkpoints = Checkpoints(run / "checkpoints", train.keep_checkpoints, run.name)
        training = Training("Operator", task, train, world, tracker, checkpoints, settings.seed)
        if self._shared_seconds:
            training.after_step = self._budgeting(training, self._shared_seconds, validation)
        elif not train.seconds and train.steps >= FEWEST_TO_CUT:
            training.after_step = self._giving_up(training, validation)
        weights = training.run()
        world.on_first_rank(lambda: self._publish(run, self._model(weights), validation))

    def _error_so_far(self, engine: Engine, validation: Dataset) -> float:
        """All ranks must ask together."""
        weights = engine.weights()
        return self.world.on_first_rank(lambda: _relative_error(self._model(weights), self._own, validation))

    def _budgeting(self, training: Training, seconds: float, validation: Dataset) -> Callable[[int, Engine], None]:
        """Gives the training less of the shared time the more it leaves unexplained."""
        is_judged = False

        def after_step(step: int, engine: Engine) -> None:
            nonlocal is_judged
            if is_judged or (spent := training.state.seconds) < SECONDS_TRIAL * seconds:
                return
            is_judged, error, most = True, self._error_so_far(engine, validation), LARGEST_SHARE * seconds
            budget = float(np.interp(error, (PROMISING, HOPELESS), (most, min(ANNEALING * spent, most))))
            training.settings = training.settings.model_copy(update={"seconds": budget})

        return after_step

    def _giving_up(self, training: Training, validation: Dataset) -> Callable[[int, Engine], None]:
        """Ends the training early if it still leaves much unexplained, since the backbone will then do the work."""

        def after_step(step: int, engine: Engine) -> None:
            if step == int(STEPS_TRIAL * training.settings.steps) and self._error_so_far(engine, validation) > HOPELESS:
                training.state.total = int(ANNEALING * step)

        return after_step

    def _publish(self, run: Path, model: HeadModel, validation: Dataset) -> None:
        with atomic(run / "operator") as scratch:
            error = {"relative_error": _relative_error(model, self._own, validation)}
            proposer = Proposer(model, storage.described(model, scratch, self._own, run.name) | error)
            proposer.summarise(self.datasets["train"])
            proposer.save(scratch)
            shutil.copy(run / "metrics.jsonl", scratch)
        remove(run / "checkpoints")


def seconds_of(stage: Path) -> float:
    """That it was trained for, if it was."""
    return sum(record["seconds"] for record in read_metrics(stage)[-1:])


def _relative_error(model: HeadModel, settings: Settings, validation: Dataset) -> float:
    """Over one window, as a share of the error of a repeated frame. A forecast that runs away explains nothing."""
    cases = Protocol(settings.evaluation, settings.data, model.most_examples).cases(validation, model.window)
    batch, errors = cases.at_most(SCORED_CASES).load(slice(None)), []
    for case, result in zip(batch, model.forecast_all([case.problem for case in batch], cases.steps, 1), strict=True):
        guesses = result.mean if isinstance(result, Forecast) else case.last_known, case.last_known
        errors.append([np.linalg.norm(np.nan_to_num(guess - case.truth.astype(np.float64))) for guess in guesses])
    own, repeated = np.sum(errors, 0)
    return float(own / repeated) if repeated else 1.0
