"""`key=value` arguments, checked against a settings class."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from pdeherd.runtime.errors import PdeherdError, unknown

Checked = TypeVar("Checked", bound=BaseModel)


def parse(arguments: Sequence[str]) -> dict[str, str]:
    for argument in arguments:
        if "=" not in argument:
            raise PdeherdError(f"Cannot read '{argument}': write settings as key=value, such as train.steps=2000.")
    return dict(argument.split("=", 1) for argument in arguments)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        is_section = isinstance(value, Mapping) and value
        flat.update(flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value})
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        reduce(lambda level, section: level.setdefault(section, {}), sections, nested)[name] = value
    return nested


def keys_of(schema: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """The type of every dotted key."""
    keys = {}
    for name, field in schema.model_fields.items():
        kind = field.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            keys.update(keys_of(kind, f"{prefix}{name}."))
        else:
            keys[prefix + name] = kind
    return keys


def apply(schema: type[Checked], base: Mapping[str, Any], overrides: Mapping[str, str]) -> Checked:
    """Lay the overrides over `base`. Text settings take their value to the letter, and the others as YAML."""
    flat, kinds = flatten(base), keys_of(schema)
    for key, text in overrides.items():
        if key not in kinds and key not in flat:
            raise unknown("key", key, {*kinds, *flat})
        flat = {other: value for other, value in flat.items() if not other.startswith(f"{key}.")}
        is_text = kinds.get(key) in (str, str | None) and text != "null"
        flat[key] = text if is_text else as_yaml(key, text)
    return check(schema, nest(flat))


def as_yaml(key: str, text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise PdeherdError(f"Cannot read the value of {key}={text}. Lists look like [1,2,3].") from error


def check(schema: type[Checked], values: Mapping[str, Any], prefix: str = "") -> Checked:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(str(part) for part in first["loc"])
        if first["type"] == "extra_forbidden":
            raise unknown("key", key, keys_of(schema, prefix)) from None
        if first["type"] == "missing":
            raise PdeherdError(f"Give {key}=... as well.") from None
        given = "" if isinstance(first["input"], Mapping) else f"={first['input']}"
        raise PdeherdError(f"Bad setting {key}{given}: {first['msg'].removeprefix('Value error, ')}.") from None
