"""`pdeherd.evaluate`, which the command of that name calls too."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.compose import compose, import_named_plugins
from pdeherd.config.overrides import apply, keys_of
from pdeherd.config.settings import PATHS, Settings, shareable, stored_settings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.readers.opening import contradicts_axes
from pdeherd.data.readers.split_names import MAIN_SPLITS
from pdeherd.data.survey import Survey
from pdeherd.evaluation.measuring import measure
from pdeherd.models.storage import Model, load
from pdeherd.pipeline.in_memory import PREFIX, as_overrides, is_built_in
from pdeherd.pipeline.run_folder import SplitRecord, settings_of
from pdeherd.pipeline.splits import Splits, record_of
from pdeherd.runtime.errors import PdeherdError, unknown
from pdeherd.runtime.files import require_absent
from pdeherd.runtime.launch import launched
from pdeherd.runtime.model_folder import describe, model_folder
from pdeherd.runtime.world import World

OWN_KEYS = ("model", "revision", "output", "plugins", "data")
SECTIONS = ("data.", "evaluation.")  # whose keys an evaluation may change
NAMING_DATA = {"data", "data.path", "data.test_path"}
OF_THE_RUN_ALONE = {"train_rows", "test_rows", "horizon", "label", *PATHS}  # they would drop parts of other data


def evaluate(
    model: Model | str | Path,
    data: Any = None,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
) -> dict[str, Any]:
    """Score a model, write its report, and return the content of evaluation.json.

    `model` is a loaded model, a folder or a name. `data` is as for `train`; without it, the model's own test split is
    scored. `settings` has the `data.*` and `evaluation.*` keys of the command line.
    """
    own = dict(settings or {})
    import_named_plugins({"plugins": own.pop("plugins", [])})
    revision = own.pop("revision", None)
    folder = model.folder if isinstance(model, Model) else model_folder(model, revision)
    assert folder, "train and load give every model its folder"
    stored = StoredModel(folder)
    source = own.get("data.path") if data is None else data
    if source is not None and not is_built_in(data) and "data.axes" not in own:
        unnamed = {key: value for key, value in own.items() if key.removeprefix("data.") not in PATHS}
        if contradicts_axes(source, stored.settings(unnamed | {"data.path": PREFIX}).data):
            own["data.axes"] = None  # the run's axes give way to the labels of the new data
    overrides, _held = as_overrides(data, own, stored.settings)
    resolved = stored.settings(overrides)
    with launched() as world:
        target = world.on_first_rank(lambda: _target(output, stored.run))
        if not isinstance(model, Model):
            model = load(stored.folder, device=world.device, precision=resolved.train.precision, compile=False)
        order = None if resolved.tokenizer.takes_any_grid else model.frame
        sources = stored.sources(resolved, order, not NAMING_DATA & set(overrides), world)
        held_out = [Splits(data, world) for data in resolved.mixture.held_out]
        report = measure(model, resolved, sources, held_out, world)
        title = f"{resolved.recipe} on {report.figures['data']}"
        world.on_first_rank(lambda: report.write(target, title, shareable(resolved)))
        return world.on_first_rank(lambda: json.loads((target / "evaluation.json").read_bytes()))


@dataclass
class ScoredSplits(Splits):
    """The splits that a finished model is evaluated on, which leave out what its run has seen."""

    record: SplitRecord | None = None  # of the model's run, if that is at hand
    is_own: bool = False  # whether these are the run's own data, and not ones that were named for the evaluation

    @property
    def has_training(self) -> bool:
        return self.is_generated or self.surveys["train"] is not self.surveys["test"]

    @cached_property
    def surveys(self) -> dict[str, Survey]:
        data, record = self.user_data, self.record
        if self.is_own and (record is None or data.division in record.divisions):
            return data.splits
        splits = dict(data.named)
        if "test" not in splits:
            everything = splits["test"] = splits.pop("train")
            if record and len(trained := everything.with_content(record.trained)):
                splits["train"] = trained
        elif not self.is_own:
            data.say(f"Only the test split of {splits['train'].dataset.name} is scored, since the data name one.")
        for name in [name for name in splits if name == "test" or name not in MAIN_SPLITS]:
            if record:
                splits[name] = data.unseen(splits[name], np.concatenate([record.trained, record.calibrated]))
            splits[name] = data.without_short_runs(splits[name])
        if self.is_own:
            data.say("The data or their settings have changed since the run, which is scored on what it has not seen.")
        if "train" in splits and len(splits["train"].without_content(splits["test"].hashes)[1]):
            del splits["train"]  # the baselines may not learn from what is scored
        return {"train": splits["test"], "validation": splits["test"]} | splits


@dataclass
class StoredModel:
    """A model's folder, and the run around it if that is at hand."""

    folder: Path

    @property
    def run(self) -> Path | None:
        run = self.folder.resolve().parent
        return run if self.folder.resolve().name == "model" and (run / "config.yaml").exists() else None

    def settings(self, overrides: Mapping[str, Any]) -> Settings:
        """The settings that the model was trained with, and the overrides laid over them."""
        overrides = dict(overrides)
        for key in overrides:
            if key != "data" and not key.startswith(SECTIONS):
                valid = [each for each in keys_of(Settings) if each.startswith(SECTIONS)]
                raise unknown("key", key, [*OWN_KEYS, *valid])
        trained = stored_settings(describe(self.folder)["recipe"])
        base = trained.model_dump()
        if self.run:  # a model does not say where its files were
            of_run = settings_of(self.run)
            base["data"] |= of_run.data.model_dump(include=PATHS)
            base["mixture"] = of_run.mixture.model_dump()
        if NAMING_DATA & set(overrides):
            base["mixture"] = {}
        if {"data", "data.path"} <= overrides.keys():
            raise PdeherdError(f"data={overrides['data']} and data.path= both name the data. Give one of them.")
        if "data" in overrides:
            base["data"] = compose({"size": trained.size, "data": overrides.pop("data")}).data.model_dump()
        if path := overrides.get("data.path") or overrides.pop("data.test_path", None):
            reading = {} if trained.data.equation else trained.data.model_dump(exclude=OF_THE_RUN_ALONE)
            base["data"] = reading | {"path": path}
        return apply(Settings, base, overrides)

    def sources(self, settings: Settings, order: FrameFormat | None, is_own: bool, world: World) -> list[ScoredSplits]:
        record, notes = SplitRecord.read(self.run) if self.run else None, []
        if self.run and record is None:
            with suppress(PdeherdError):  # its files may be gone
                own = [Splits(data, world, like=order, is_earlier=True) for data in self.settings({}).datasets]
                if (record := record_of(own, is_earlier=True)).divisions:
                    notes.append("This run did not record its split, which is made again from today's files.")
        is_earlier = is_own and bool(record and record.is_earlier)
        scored = [
            ScoredSplits(data, world, settings.on_points, is_earlier=is_earlier, record=record)
            for data in settings.datasets
        ]
        return [
            each if each.is_generated else replace(each, like=order, is_own=is_own, notes=[*notes]) for each in scored
        ]


def _target(output: str | Path | None, run: Path | None) -> Path:
    if output is None:
        parent = (run or Path("runs")) / "evaluations"
        return next(parent / str(number) for number in count(1) if not (parent / str(number)).exists())
    for name in ("evaluation.json", "report.html"):
        require_absent(Path(output).expanduser() / name)
    return Path(output).expanduser()
