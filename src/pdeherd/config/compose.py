"""From `recipe=... data=... size=...` to checked settings, through Hydra."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hydra
import yaml
from omegaconf import OmegaConf

from pdeherd.config.overrides import apply, as_yaml, flatten, nest
from pdeherd.config.settings import ModelSettings, Settings
from pdeherd.runtime.errors import PdeherdError, unknown
from pdeherd.runtime.files import packaged
from pdeherd.runtime.model_folder import describe, model_folder

DEFAULT_RECIPE = "herd_1d"
GROUPS = ("recipe", "size", "data", "engine", "benchmark")
Layer = dict[str, Any]


def options(group: str = "") -> dict[str, Path]:
    """The recipes, or the choices of one group."""
    return {path.stem: path for path in sorted((packaged("recipes") / group).glob("*.yaml"))}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"'{repeated[0]}' is set twice. Keep one.")
        return super().construct_mapping(node, deep)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.expanduser().read_bytes(), _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise PdeherdError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise PdeherdError(f"{path} must hold settings as 'key: value' lines.")
    return content


def compose(overrides: Mapping[str, str]) -> Settings:
    """Later layers win, in the order that docs/settings.md gives."""
    rest = dict(overrides)
    own = _own_file(rest)
    chosen: list[Any] = [rest.pop(key, own.pop(key, None)) for key in GROUPS]
    recipe, size, data, engine, benchmark = chosen
    if rest.get("data.path", own.get("data.path")) is not None:
        if data not in (None, "files"):
            raise PdeherdError(f"data={data} and data.path= both name the data. Give one of them.")
        data = "files"
    data, recipe = data or own.get("data.equation"), str(recipe or DEFAULT_RECIPE)
    size = size or ("paper" if benchmark else _default_size())
    layers = _recipe_layers(recipe, {"data": data, "size": size, "engine": engine})
    if benchmark:
        layers += _benchmark_layers(str(benchmark), recipe, has_files=data == "files")
    if (backbone := rest.get("backbone", own.get("backbone"))) not in (None, "null"):
        layers = _inheriting(layers, str(backbone), has_data=bool(data))
    base = _merged([*layers, {"recipe": recipe, "size": size}, own])
    for key in ("mixture.datasets", "mixture.held_out"):
        entries = as_yaml(key, rest.pop(key)) if key in rest else base.get(key, [])
        base[key] = [_mixed(entry, size) for entry in (entries if isinstance(entries, list) else [entries]) if entry]
    return apply(Settings, nest(base), rest)


def _merged(layers: list[Layer]) -> Layer:
    merged = {key: value for layer in layers for key, value in flatten(layer).items()}
    filled = {key.rsplit(".", depth)[0] for key in merged for depth in range(1, key.count(".") + 1)}
    return {key: value for key, value in merged.items() if value != {} or key not in filled}


def _own_file(overrides: dict[str, str]) -> Layer:
    """The settings of `recipe=FILE.yaml`, which is taken out of the overrides."""
    if not is_yaml(overrides.get("recipe", "")):
        return {}
    own = flatten(read_yaml(path := Path(overrides.pop("recipe"))))
    if own.get("backbone") == "herd-1d" and "head.kind" in own and "model.laws" not in own and "output" in own:
        own |= {"backbone": "herd-1d-1"}  # the config.yaml of a run by release 0.2, which had one edition
    if empty := [key for key in ("recipe", "size", "data") if not own.get(key, True)]:
        raise PdeherdError(f"'{empty[0]}' has no value in {path}. Give it one, or remove the line.")
    if "data" in overrides or ("data.path" in overrides and own.get("data.equation", own.get("data"))):
        return {key: value for key, value in own.items() if key.split(".")[0] != "data"}  # they were for other data
    return own


def _recipe_layers(recipe: str, groups: dict[str, Any]) -> list[Layer]:
    chosen = {group: str(name) for group, name in groups.items() if name}
    for group, name in {"": recipe, **chosen}.items():
        if name not in options(group):
            raise unknown(group or "recipe", name, options(group))
    with hydra.initialize_config_dir(str(packaged("recipes").resolve()), version_base="1.3"):
        config = hydra.compose(recipe, [f"{group}={name}" for group, name in chosen.items()])
    composed: Any = OmegaConf.to_container(config)
    return [
        composed,
        *(composed.pop(key, {}).get(chosen["size"], {}) for key in ("tokenizer_by_size", "by_size", "data_by_size")),
    ]


def _benchmark_layers(name: str, recipe: str, has_files: bool) -> list[Layer]:
    if name not in options("benchmark"):
        raise unknown("benchmark", name, options("benchmark"))
    published = read_yaml(options("benchmark")[name])
    by_recipe = published.pop("by_recipe")
    if recipe not in by_recipe or not has_files:
        raise PdeherdError(f"benchmark={name} needs its files as data.path=, and recipe={' or '.join(by_recipe)}.")
    return [published, by_recipe[recipe]]


def _inheriting(layers: list[Layer], backbone: str, has_data: bool) -> list[Layer]:
    """A pretrained model fixes the architecture that goes on from it, and lends its data to a head that has none."""
    made_with = describe(model_folder(backbone))["recipe"]
    if made_with.get("head", {}).get("kind"):
        raise PdeherdError(f"backbone={backbone} is a head. Name a pretrained backbone.")
    if not _merged(layers).get("head.kind"):
        return [
            *layers,
            {"model": ModelSettings(**made_with["model"]).model_dump(), "tokenizer": made_with["tokenizer"]},
        ]
    if has_data:
        return layers
    if not made_with["data"]["equation"]:
        raise PdeherdError(f"Name the data for the head, with data= or data.path=: {backbone} does not say.")
    others = {key: value for key, value in _merged(layers).items() if not key.startswith("data.")}
    return [others, {"data": made_with["data"]}]


def _mixed(entry: Any, size: str) -> Any:
    """A mixture's entry in full, from a built-in name, a path, or settings with one of them as `data` or `path`."""
    if not isinstance(entry, dict):
        is_path = str(entry) not in options("data") and any(mark in str(entry) for mark in "./~")
        entry = {"path" if is_path else "data": str(entry)}
    if "data" not in entry:
        return entry
    built_in = _merged(_recipe_layers(DEFAULT_RECIPE, {"data": entry["data"], "size": size}))
    return nest(_merged([nest(built_in)["data"], {key: value for key, value in entry.items() if key != "data"}]))


def _default_size() -> str:
    if shutil.which("nvidia-smi") is None:
        return "cpu"
    import torch

    return "base" if torch.cuda.is_available() else "cpu"
