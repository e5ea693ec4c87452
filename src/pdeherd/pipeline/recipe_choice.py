"""The settings that follow from the data when the user gives none: the recipe, and the periodic axes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pdeherd.config.compose import TYPES, compose
from pdeherd.config.overrides import Values, check, flatten, is_under, typed
from pdeherd.config.settings import DataSettings, FileSettings, Settings
from pdeherd.config.yaml_files import read_yaml
from pdeherd.pipeline.run_folder import has_progress, was_begun_earlier
from pdeherd.runtime.errors import PdeherdError

if TYPE_CHECKING:
    from pdeherd.data.dataset import Dataset

# These say what is trained in some other way.
OVERRULING = (
    "recipe",
    "backbone",
    "benchmark",
    "shards.source",
    "mixture",
    "tokenizer.kind",
    "model.objective",
    "head.kind",
)
NAMING, VIEWS = ("path", "equation", "physics", "label"), ("observed", "ends_only")
FOR_AIRFOILS, FOR_SERIES, FOR_STEADY, FOR_POINTS = "infinity", "timeflow", "ipot_steady", "coral_dynamics"
FOR_GIVEN_FIELDS = "operator"


def suited_to_data(overrides: Mapping[str, Any]) -> Values:
    return _with_periodic_axes(_with_recipe(overrides))


def _given(overrides: Mapping[str, Any]) -> Values:
    return {key: value for key, value in typed(flatten(overrides), TYPES).items() if value is not None}


def _with_periodic_axes(overrides: Values) -> Values:
    """They become a setting, so that all splits, stages and later evaluations agree on them."""
    given = _given(overrides)
    if "data.path" not in given or "data.periodic" in given:
        return overrides
    settings = compose(overrides | {"train.batch": 1})
    if settings.data.periodic is not None or settings.shards.source:
        return overrides
    if has_progress(settings.folder) and (config := settings.folder / "config.yaml").exists():
        begun_with = flatten(read_yaml(config)).get("data.periodic")
        if not (isinstance(begun_with, list) and all(isinstance(flag, bool) for flag in begun_with)):
            return overrides
    from pdeherd.data.periodicity import periodic_axes

    with suppress(PdeherdError):  # whatever needs the data reports it
        dataset = _training_data(settings.data)
        if (found := periodic_axes(dataset)) != dataset.periodic:
            return overrides | {"data.periodic": json.dumps(found, separators=(",", ":"))}
    return overrides


def _training_data(data: DataSettings) -> "Dataset":
    from pdeherd.pipeline.user_data import UserData
    from pdeherd.runtime.world import World

    assert data.path
    return UserData(data.path, data, World()).read("train")


def _with_recipe(overrides: Mapping[str, Any]) -> Values:
    """The overrides, with the recipe that suits their data unless they name one."""
    given = _given(overrides)
    if not any(is_under(key, ["data"]) for key in given) or any(is_under(key, OVERRULING) for key in given):
        return dict(overrides)
    settings = for_reading(overrides)
    if (config := settings.folder / "config.yaml").exists() and was_begun_earlier(settings.folder):
        recipe = read_yaml(config).get("recipe")
        if recipe == settings.recipe:  # the one default of the release that began it
            return dict(overrides)
    views = {view: given[key] for view in VIEWS if (key := f"data.{view}") in given}
    return {**overrides, "recipe": _fitting(check(DataSettings, settings.data.model_dump() | views, "data."))}


def for_reading(overrides: Mapping[str, Any]) -> Settings:
    """Of the keys that say where the data are and how they are read, which apply under any recipe."""
    kept = {"size", "output", "plugins", *(f"data.{name}" for name in (*FileSettings.model_fields, *NAMING))}
    reading = {key: value for key, value in flatten(overrides).items() if key == "data" or is_under(key, kept)}
    return compose(reading | {"train.batch": 1})  # so that no batch is chosen and announced


def _fitting(data: DataSettings) -> str:
    import torch

    from pdeherd.physics.equation import MeshEquation
    from pdeherd.physics.generate import GeneratedSplit
    from pdeherd.pipeline.splits import AIRFOILS
    from pdeherd.pipeline.user_data import AIRFRANS

    if data.static or data.forcing:
        return FOR_GIVEN_FIELDS
    if data.path:
        dataset = _training_data(data)
        if dataset.layout == AIRFRANS:
            return FOR_AIRFOILS
        is_series, is_steady, axes = dataset.is_series, bool(dataset.inputs), len(dataset.grid)
    elif data.equation == AIRFOILS:
        return FOR_AIRFOILS
    elif isinstance(equation := (split := GeneratedSplit.of(data, "train")).equation, MeshEquation):
        is_series, is_steady, axes = equation.is_series, bool(equation.inputs), 0
    else:
        brief = replace(split, equation=equation.model_copy(update={"frames": 2}))
        is_series, is_steady, axes = False, False, brief.solve(range(1), torch.device("cpu")).ndim - 3
    if is_series:
        return FOR_SERIES
    if is_steady or data.ends_only:
        return FOR_STEADY
    if not axes or data.observed < 1:
        return FOR_POINTS
    return "herd_1d" if axes == 1 else "herd_2d"
