"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pdeherd.config.settings import TrainSettings
from pdeherd.runtime.console import progress, say
from pdeherd.runtime.errors import Diverged, Interrupted
from pdeherd.runtime.memory import out_of_memory_as_error
from pdeherd.runtime.world import World
from pdeherd.training.batch_size import LESS_MEMORY, check_step_fits
from pdeherd.training.checkpoints import Checkpoints, TrainState
from pdeherd.training.engine import Engine, average
from pdeherd.training.task import Metrics, Task
from pdeherd.training.tracking import Record, Tracker

VALIDATION_STEPS = 8
Weights = dict[str, Tensor]


def learning_rate_at(step: int, total: int, settings: TrainSettings) -> float:
    done = step / total
    decay = 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return settings.rate * decay * min(1.0, (step + 1) / max(1.0, settings.warmup * total))


def start_engine(task: Task, settings: TrainSettings, world: World, moments: Weights) -> Engine:
    engine_type = Engine
    if world.engine.startswith("zero"):
        from pdeherd.training.zero import ZeroEngine

        engine_type = ZeroEngine
    engine = engine_type(task, settings, world)
    engine.optimizer.start(moments)
    return engine


@dataclass
class Training:
    label: str
    task: Task
    settings: TrainSettings
    world: World
    tracker: Tracker
    checkpoints: Checkpoints
    seed: int
    after_step: Callable[[int, Engine], None] = lambda step, engine: None

    def run(self) -> Weights:
        """Train from the newest intact checkpoint to the end, and return the final weights."""
        self.state, moments = TrainState(0, self.settings.steps), dict[str, Tensor]()
        if path := self.world.on_first_rank(self.checkpoints.newest_intact):
            self.state, weights, moments = self.checkpoints.read(path)
            if self.state.step >= self.state.total:
                return weights
            self.task.load_state_dict(weights)
            say(f"{self.label}: resuming at step {self.state.step}")
        check_step_fits(self.task, self.settings, self.world, self.label)
        self.engine = start_engine(self.task, self.settings, self.world, moments)
        self.world.on_first_rank(lambda: self.tracker.start(self.state.step))
        try:
            with out_of_memory_as_error(self.label, LESS_MEMORY), progress(self.label) as show:
                self._train(show)
            return self.engine.weights()
        finally:
            self.tracker.close()
            self.checkpoints.wait()
            self.engine.close()

    def _train(self, show: Callable[..., None]) -> None:
        state, settings = self.state, self.settings
        self._clock, self._checkpoint_seconds, self._pace = time.perf_counter(), 0.0, 0.0
        recent: list[Metrics] = []
        logs_since_start = 0
        show(state.step, state.total, "compiling" if settings.compile else "")
        while state.step < state.total:
            self._seed_step()
            self.task.done = state.step / state.total
            learning_rate = learning_rate_at(state.step, state.total, settings)
            recent.append(self.engine.step(state.step, learning_rate))
            state.step += 1
            stopping = self.world.must_stop()
            saving = stopping or state.step % settings.checkpoint_every == 0 or state.step == state.total
            if saving or state.step % settings.log_every == 0 or state.step == 1:
                record = self._check_and_log(recent, learning_rate, is_warm=logs_since_start > 1)
                show(state.step, state.total, f"loss {record['loss']:.4f}")
                recent, logs_since_start = [], logs_since_start + 1
            if saving:
                self._save()
            if stopping or state.step == state.total:
                self.world.on_first_rank(self.checkpoints.wait)
            if stopping:
                raise Interrupted(f"{self.label}: stopped by a signal, and saved at step {state.step}.")
            self.after_step(state.step, self.engine)

    def _seed_step(self) -> None:
        """What a model draws for itself, such as revived codes, is the same on every rank and after a resume."""
        torch.default_generator.manual_seed(seed := ((self.seed << 20) + self.state.step) % 2**64)
        if self.world.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _mean_over_ranks(self, metrics: Metrics) -> dict[str, float]:
        each = self.world.gather({name: value.item() for name, value in metrics.items()})
        return {name: sum(values[name] for values in each) / len(each) for name in metrics}

    def _check_and_log(self, recent: list[Metrics], learning_rate: float, is_warm: bool) -> Record:
        """Check the steps since the last record, log them, and validate if it is time."""
        state, settings = self.state, self.settings
        record: Record = {"step": state.step, **self._mean_over_ranks(average(recent)), "rate": learning_rate}
        self._check_divergence(record["loss"])
        before, after = (step * settings.validations // state.total for step in (state.step - len(recent), state.step))
        if after > before:
            validation = self._mean_over_ranks(self.engine.evaluate("validation", VALIDATION_STEPS))
            record |= {f"validation_{name}": value for name, value in validation.items()}
        now = time.perf_counter()
        elapsed, self._clock = self.world.gather(now - self._clock)[0], now
        state.seconds += elapsed
        if settings.seconds and is_warm and state.step < state.total:
            self._fit_to_budget(settings.seconds, elapsed / len(recent))
        record |= {"seconds": round(state.seconds, 3), "checkpoint_seconds": round(self._checkpoint_seconds, 4)}
        record |= {"engine": type(self.engine.module).__name__, "world_size": self.world.size}
        self.world.on_first_rank(lambda: self._log(record))
        return record

    def _check_divergence(self, loss: float) -> None:
        """A high loss may come from hard batches, so it counts only if the first batch has become as bad."""
        if self.state.first_loss is None:
            self.state.first_loss = loss
        first = self.state.first_loss
        limit = first + 3 * abs(first) + 3
        if math.isfinite(loss) and loss > limit:
            done, self.task.done = self.task.done, 0.0
            loss = self._mean_over_ranks(self.engine.evaluate("train", 1))["loss"]
            self.task.done = done
        if not (math.isfinite(loss) and loss <= limit):
            raise self._diverged(f"the loss went from {first:.3g} to {loss:.3g}")

    def _log(self, record: Record) -> None:
        self.checkpoints.raise_if_failed()
        self.tracker.log(record)

    def _fit_to_budget(self, budget: float, seconds_per_step: float) -> None:
        """Set the total of steps from a moving average of their time."""
        self._pace = 0.9 * (self._pace or seconds_per_step) + 0.1 * seconds_per_step
        self.state.total = self.state.step + max(1, int((budget - self.state.seconds) / self._pace))

    def _save(self) -> None:
        began = time.perf_counter()
        weights, moments = self.engine.weights(), self.engine.optimizer.moments()
        if not all(tensor.sum().isfinite() for tensor in weights.values()):
            raise self._diverged("some weights are NaN or infinite")
        self.world.on_first_rank(lambda: self.checkpoints.save(self.state, weights, moments))
        self._checkpoint_seconds += time.perf_counter() - began

    def _diverged(self, cause: str) -> Diverged:
        self.checkpoints.wait()
        good: list[Path] = self.checkpoints.saved()
        kept = f"The last good checkpoint is {good[-1]}." if good else "No checkpoint was written."
        return Diverged(
            f"{self.label} diverged by step {self.state.step}: {cause}. {kept} "
            f"Start a new run with a learning rate below {self.settings.rate:g}."
        )
