"""The recipes and their groups, of the package and of plugins, composed by Hydra."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pdeherd.config.overrides import Values, merged, without
from pdeherd.config.registry import EQUATIONS, plugin_folders
from pdeherd.config.yaml_files import read_yaml
from pdeherd.runtime.errors import PdeherdError, unknown
from pdeherd.runtime.files import packaged

BY_SIZE = ("tokenizer_by_size", "by_size", "data_by_size")


def options(group: str = "", with_plugins: bool = True) -> dict[str, Path]:
    """The recipes, or the choices of one group, with their files. A plugin cannot replace a built-in one."""
    found: dict[str, Path] = {}
    for folder in _folders(with_plugins):
        found |= {path.stem: path for path in sorted((folder / group).glob("*.yaml")) if path.stem not in found}
    return found


def data_names() -> list[str]:
    """A plugin's equation needs no file: without one, it has the defaults of its class."""
    return list(dict.fromkeys([*options("data"), *EQUATIONS]))


def _folders(with_plugins: bool) -> list[Path]:
    others = [folder / "recipes" for folder in plugin_folders()] if with_plugins else []
    return list(dict.fromkeys(folder.resolve() for folder in (packaged("recipes"), *others) if folder.is_dir()))


def recipe_values(recipe: str, size: str, data: str | None = None) -> Values:
    """What the recipe and its groups set."""
    groups = {"size": size, "data": data} if data else {"size": size}
    choices = tuple(f"{group}={name}" for group, name in groups.items())
    # Installed plugins import torch, so they are left alone unless a name calls for them.
    if recipe in options("", False) and all(name in options(group, False) for group, name in groups.items()):
        values = _composed_once(recipe, choices, with_plugins=False)
    else:
        known = {"recipe": list(options()), "size": list(options("size")), "data": data_names()}
        for group, name in ({"recipe": recipe} | groups).items():
            if name not in known[group]:
                raise unknown(group, name, known[group])
        values = _composed(recipe, choices, with_plugins=True)
    by_size = (values.get(key, {}).get(size, {}) for key in BY_SIZE)
    return _with_plugin_physics(merged(without(values, BY_SIZE), *by_size))


def _with_plugin_physics(values: Values) -> Values:
    """The defaults of a plugin's equation are written out, so that a run's config outlasts a change to them."""
    if not (equation := EQUATIONS.added.get(values.get("data", {}).get("equation"))):
        return values
    fields = {key: field for key, field in equation.model_fields.items() if not field.is_required()}
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
    return merged({"data": {"physics": defaults}}, values)


def _composed(recipe: str, choices: tuple[str, ...], with_plugins: bool) -> Any:
    with _hydra_in(options("", with_plugins)[recipe].parent, with_plugins) as search_path:
        try:
            return OmegaConf.to_container(hydra.compose(recipe, [*choices, search_path]), resolve=True)
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            raise PdeherdError(f"Cannot compose recipe={recipe}: {error}") from error


_composed_once = cache(_composed)  # the package's recipes never change, while a user edits a plugin's


@contextmanager
def _hydra_in(folder: Path, with_plugins: bool) -> Iterator[str]:
    """Yield the override that adds the other folders. The caller's program may have a Hydra of its own."""
    if with_plugins:
        for name in set(data_names()) - options("data").keys():
            ConfigStore.instance().store(name, {"data": {"equation": name}}, "data", "_global_")
    others = [QuotedString(f"file://{each}", Quote.single).with_quotes() for each in _folders(with_plugins)]
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with hydra.initialize_config_dir(str(folder), version_base="1.3"):
            yield f"hydra.searchpath=[{','.join(others)}]"
    finally:
        GlobalHydra.instance().hydra = callers


def benchmark_values(name: str, recipe: str, has_files: bool) -> Values:
    if name not in (files := options("benchmark")):
        raise unknown("benchmark", name, files)
    published = read_yaml(files[name])
    by_recipe: Mapping[str, Any] = published.pop("by_recipe")
    if recipe not in by_recipe or not has_files:
        raise PdeherdError(f"benchmark={name} needs its files as data.path=, and recipe={' or '.join(by_recipe)}.")
    return merged(published, by_recipe[recipe])
