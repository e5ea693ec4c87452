"""From `recipe=... data=... size=...` to checked settings, through Hydra."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hydra
import yaml
from omegaconf import OmegaConf

from pdeherd.errors import PdeherdError, unknown
from pdeherd.files import packaged
from pdeherd.overrides import apply, flatten, nest
from pdeherd.settings import Settings

DEFAULT_RECIPE = "herd_1d"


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
    """Later layers win: groups, the recipe, its `by_size`, the data's `by_size`, a user's YAML, the overrides."""
    rest = dict(overrides)
    own: dict[str, Any] = {}
    if is_yaml(rest.get("recipe", "")):
        own = flatten(read_yaml(Path(rest.pop("recipe"))))
        if empty := [key for key in ("recipe", "size", "data") if not own.get(key, True)]:
            raise PdeherdError(f"'{empty[0]}' has no value in {overrides['recipe']}. Give it one, or remove the line.")
        if "data" in rest or ("data.path" in rest and own.get("data.equation", own.get("data"))):
            own = {key: value for key, value in own.items() if key.split(".")[0] != "data"}  # they were for other data
    recipe, size, data, engine = (rest.pop(key, own.pop(key, None)) for key in ("recipe", "size", "data", "engine"))
    if rest.get("data.path", own.get("data.path")) is not None:
        if data not in (None, "files"):
            raise PdeherdError(f"data={data} and data.path= both name the data. Give one of them.")
        data = "files"
    recipe, size = str(recipe or DEFAULT_RECIPE), size or _default_size()
    groups = {"data": data or own.get("data.equation"), "size": size, "engine": engine}
    chosen = {group: str(name) for group, name in groups.items() if name}
    for group, name in {"": recipe, **chosen}.items():
        if name not in options(group):
            raise unknown(group or "recipe", name, options(group))
    with hydra.initialize_config_dir(str(packaged("recipes").resolve()), version_base="1.3"):
        config = hydra.compose(recipe, [f"{group}={name}" for group, name in chosen.items()])
    composed: Any = OmegaConf.to_container(config)
    sized = [composed.pop(key, {}).get(size, {}) for key in ("by_size", "data_by_size")]
    layers = [composed, *sized, {"recipe": recipe, "size": size}, own]
    return apply(Settings, nest({key: value for layer in layers for key, value in flatten(layer).items()}), rest)


def _default_size() -> str:
    if shutil.which("nvidia-smi") is None:
        return "cpu"
    import torch

    return "base" if torch.cuda.is_available() else "cpu"
