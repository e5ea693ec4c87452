"""Settings as YAML."""

from pathlib import Path
from typing import Any

import yaml

from pdeherd.runtime.errors import PdeherdError


class Loader(yaml.SafeLoader):
    """Without two of YAML's traps: keeping only the last of a repeated key, and reading 0100 as 64."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"'{repeated[0]}' is set twice. Keep one.")
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: Any) -> int | str:
        return int(node.value) if node.value.lstrip("+-").replace("_", "").isdigit() else node.value


Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_decimal)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.expanduser().read_bytes(), Loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise PdeherdError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise PdeherdError(f"{path} must hold settings as 'key: value' lines.")
    return content


def as_yaml(content: dict[str, Any]) -> str:
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None)
