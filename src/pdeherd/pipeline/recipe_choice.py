"""The recipe for data that are given none."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pdeherd.config.compose import TYPES, compose
from pdeherd.config.overrides import Values, check, flatten, is_under, typed
from pdeherd.config.settings import DataSettings, FileSettings, Settings
from pdeherd.config.yaml_files import read_yaml
from pdeherd.pipeline.run_folder import was_begun_earlier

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


def with_recipe(overrides: Mapping[str, Any]) -> Values:
    """The overrides, with the recipe that suits their data unless they name one."""
    given = {key: value for key, value in typed(flatten(overrides), TYPES).items() if value is not None}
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
    from pdeherd.pipeline.user_data import AIRFRANS, UserData
    from pdeherd.runtime.world import World

    if data.path:
        dataset = UserData(data.path, data, World()).read("train")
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
