"""The cached stage that trains the operator under a backbone."""

import math
import shutil
from contextlib import suppress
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
from pdeherd.models.operator.head import OperatorHead
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.cache import cache_folder, ensure
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import Diverged
from pdeherd.runtime.files import FORMAT_VERSIONS, atomic, checksum, fingerprint, remove
from pdeherd.runtime.model_folder import WEIGHTS, describe
from pdeherd.runtime.tensor_files import read_tensors
from pdeherd.runtime.world import World
from pdeherd.training.checkpoints import Checkpoints
from pdeherd.training.loop import Training, Weights
from pdeherd.training.task import SPLITS
from pdeherd.training.tracking import Tracker

MOST_FIELDS, FEWEST_POINTS, MOST_POINTS = 8, 4, {"cpu": 1 << 17, "cuda": 1 << 21}
# The shares of `train.seconds`: a first short training, the most that a second one gets, and the most for the misses.
PILOT_SHARE, LARGEST_SHARE, SHARDING_SHARE = 0.1, 0.55, 0.15
USUAL_SECONDS = 600  # the run that `operator.sharded_points` suits
# The operator's error over that of a repeated frame, where it explains nearly all of the change, and where little.
NEARLY_ALL, LITTLE = 0.15, 0.5
SCORED_CASES = 8


@dataclass
class OperatorStage:
    settings: Settings
    world: World
    splits: Splits

    @cached_property
    def datasets(self) -> dict[str, Dataset]:
        return {split: self.splits.for_training(split) for split in SPLITS}

    @property
    def sharded_points(self) -> float:
        """The most that the operator steps to find the misses of the training data."""
        seconds = self.settings.train.seconds or USUAL_SECONDS
        return (self.settings.operator.sharded_points or math.inf) * seconds / USUAL_SECONDS

    def seconds(self, folder: Path | None) -> float:
        """What this operator and its misses take of `train.seconds`. One that was left out may have had its trial."""
        if folder is None:
            return 0.0 if self._obstacle() else PILOT_SHARE * (self.settings.train.seconds or 0)
        sharding = SHARDING_SHARE * min(1.0, stepped_points(self.datasets["train"]) / self.sharded_points)
        return describe(folder)["summary"]["seconds"] + sharding * (self.settings.train.seconds or 0)

    def folder(self) -> Path | None:
        """Of the trained operator, if the data can take one."""
        if obstacle := self._obstacle():
            say(f"Operator: left out, because {obstacle}.")
            return None
        own, seconds = self.settings.operator.train, self.settings.train.seconds
        shared = 0 if own.seconds else seconds or 0
        try:
            folder = self._trained(own.seconds or PILOT_SHARE * shared or None)
        except Diverged:
            say("Operator: left out, because its training diverged. A lower operator.train.rate may let it learn.")
            return None
        explained = np.interp(describe(folder)["relative_error"], (NEARLY_ALL, LITTLE), (1.0, 0.0))
        if (more := round(float(LARGEST_SHARE * explained * shared), 1)) > PILOT_SHARE * shared:
            with suppress(Diverged):
                folder = self._trained(more, start=folder)
        error = describe(folder)["relative_error"]
        if error > LITTLE and stepped_points(self.datasets["train"]) > self.sharded_points:
            say(f"Operator: left out, because it has {error:.2g} of a repeated frame's error, and the data are large.")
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

    def _trained(self, seconds: float | None, start: Path | None = None) -> Path:
        settings, weights = self.settings.of_operator(seconds), start and checksum(start / WEIGHTS)
        inputs = fingerprint(FORMAT_VERSIONS["model"], self.splits.training_key, learnt_by_run(settings), weights)
        run = cache_folder() / "operators" / inputs
        ensure(self.world, run, (run / "operator").exists, lambda: self._train(run, settings, start))
        return run / "operator"

    def _untrained(self, settings: Settings) -> OperatorHead:
        torch.manual_seed(settings.seed)
        window = min(settings.data.window, *(int(dataset.frames.min()) for dataset in self.datasets.values()))
        frame = FrameFormat.of(self.datasets["train"])
        return OperatorHead(HeadConfig(settings.head, frame, NoTokenizer(), window), None)

    def _train(self, run: Path, settings: Settings, start: Path | None) -> None:
        world, rows = self.world, self.world.size * settings.train.accumulation
        # Its batch is often smaller than the number of ranks that the backbone is worth.
        train = settings.train.model_copy(update={"batch": math.ceil(settings.train.batch / rows) * rows})
        task = HeadTask(self._untrained(settings), None, self.datasets, settings, world.device).train()
        if start:
            task.load_state_dict(read_tensors(start / WEIGHTS))
        tracker = Tracker(run, settings.wandb, self.settings.operator.model_dump())
        checkpoints = Checkpoints(run / "checkpoints", train.keep_checkpoints, run.name)
        weights = Training("Operator", task, train, world, tracker, checkpoints, settings.seed).run()
        seconds = (train.seconds or 0) + (describe(start)["summary"]["seconds"] if start else 0)
        cases = self.splits["validation"]
        world.on_first_rank(lambda: self._publish(run, settings, weights, seconds, cases))

    def _publish(self, run: Path, settings: Settings, weights: Weights, seconds: float, validation: Dataset) -> None:
        model = HeadModel.of(self._untrained(settings).to(self.world.device), None, "fp32")
        model.network.load_state_dict(weights)
        with atomic(run / "operator") as scratch:
            error = {"relative_error": _relative_error(model, settings, validation)}
            proposer = Proposer(model, storage.described(model, scratch, settings, run.name) | error)
            proposer.summarise(self.datasets["train"], seconds)
            proposer.save(scratch)
            shutil.copy(run / "metrics.jsonl", scratch)
        remove(run / "checkpoints")


def _relative_error(model: HeadModel, settings: Settings, validation: Dataset) -> float:
    """Over one window, as a share of the error of a repeated frame. A forecast that runs away explains nothing."""
    cases = Protocol(settings.evaluation, settings.data, model.most_examples).cases(validation, model.window)
    batch, errors = cases.at_most(SCORED_CASES).load(slice(None)), []
    for case, result in zip(batch, model.forecast_all([case.problem for case in batch], cases.steps, 1), strict=True):
        guesses = result.mean if isinstance(result, Forecast) else case.last_known, case.last_known
        errors.append([np.linalg.norm(np.nan_to_num(guess - case.truth.astype(np.float64))) for guess in guesses])
    own, repeated = np.sum(errors, 0)
    return float(own / repeated) if repeated else 1.0
