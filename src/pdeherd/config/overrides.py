"""`key=value` overrides: reading them, laying them over other settings, and checking the result."""

from collections import UserString
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any, TypeVar

import yaml
from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel, ValidationError

from pdeherd.config.hints import unknown_key
from pdeherd.config.section import Section
from pdeherd.config.yaml_files import Loader
from pdeherd.runtime.errors import PdeherdError

Checked = TypeVar("Checked", bound=Section)
Values = dict[str, Any]
TEXT = (str, str | None)


def parse(arguments: Sequence[str]) -> dict[str, str]:
    for argument in arguments:
        if "=" not in argument:
            raise PdeherdError(f"Cannot read '{argument}': write settings as key=value, such as train.steps=2000.")
    return dict(argument.split("=", 1) for argument in arguments)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Values:
    flat = {}
    for key, value in nested.items():
        is_section = isinstance(value, Mapping) and value
        flat.update(flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value})
    return flat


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


def is_under(key: str, sections: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _mapped(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(each, change) for each in value]
    return change(value)


def _literal(values: Any) -> Any:
    """OmegaConf gives `${...}` and `???` in a str a meaning, and leaves a UserString alone."""
    return _mapped(values, lambda value: UserString(value) if isinstance(value, str) else value)


def _config(values: Mapping[str, Any]) -> DictConfig:
    return OmegaConf.create(_literal(values), flags={"allow_objects": True})


def _values(config: Any) -> Values:
    return _mapped(OmegaConf.to_container(config), lambda value: value.data if isinstance(value, UserString) else value)


def merged(*layers: Mapping[str, Any]) -> Values:
    """Later layers win. Sections are merged key by key, and lists are replaced."""
    return _values(OmegaConf.merge(*map(_config, layers)))


def assigned(base: Mapping[str, Any], values: Mapping[str, Any]) -> Values:
    """The value of each dotted key replaces whatever `base` has there."""
    config = _config(base)
    for key, value in values.items():
        try:
            OmegaConf.update(config, key, _literal(value), merge=False)
        except (ValueError, TypeError, LookupError, AssertionError):
            raise PdeherdError(f"Cannot set a part of a value with {key}. Give the whole value.") from None
    return _values(config)


def typed(overrides: Mapping[str, Any], types: Mapping[str, Any]) -> Values:
    """A string stays as it is for a setting of text, and is read as YAML for any other. Other Python values stay."""

    def plain(value: Any) -> Any:
        if isinstance(value, PathLike):
            return fspath(value)
        return value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers and arrays

    def read(key: str, text: str) -> Any:
        try:
            return text if types.get(key) in TEXT and text != "null" else yaml.load(text, Loader)
        except (yaml.YAMLError, ValueError) as error:
            raise PdeherdError(f"Cannot read the value of {key}={text}. Lists look like [1,2,3].") from error

    return {key: read(key, each) if isinstance(each, str) else _mapped(each, plain) for key, each in overrides.items()}


def apply(schema: type[Checked], base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Checked:
    """Lay the overrides over `base`, and check the result."""
    given = typed(overrides, keys_of(schema))
    settings = check(schema, assigned(base, given))
    refuse_unused(settings, given, base)
    return settings


def refuse_unused(settings: Section, given: Iterable[str], base: Mapping[str, Any], prefix: str = "") -> None:
    """A key that would have no effect may only repeat its default, or the value that it has in `base`."""
    now, before = (flatten(each) for each in (settings.model_dump(), base))
    changed = flatten(settings.model_dump(exclude_defaults=True))
    for section, reason in settings.unused().items():
        for key in (key for key in changed if is_under(key, [section]) and is_under(key, given)):
            if now[key] != {} and now[key] != before.get(key):
                raise PdeherdError(f"{prefix}{key} does not apply: {reason}. Leave it out.")


def check(schema: type[Checked], values: Mapping[str, Any], prefix: str = "") -> Checked:
    """Validate the values, and turn pydantic's first complaint into a message that names the key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = (prefix + ".".join(str(part) for part in first["loc"])).rstrip(".")
        if isinstance(cause := first.get("ctx", {}).get("error"), PdeherdError):
            raise cause from None
        if first["type"] == "extra_forbidden":
            given = next(iter(flatten({key: first["input"]})))
            raise unknown_key(given, keys_of(schema, prefix)) from None
        if first["type"] == "missing":
            raise PdeherdError(f"Give {key}=... as well.") from None
        if first["type"] == "model_type":
            raise PdeherdError(f"Bad setting {key}={first['input']}: it holds keys, as in {key}.NAME=VALUE.") from None
        given = "" if isinstance(first["input"], Mapping) else f"={first['input']}"
        message = first["msg"].removeprefix("Value error, ")
        raise PdeherdError(f"Bad setting{key and ' '}{key}{given}: {message}.") from None


def without(values: Mapping[str, Any], keys: Collection[str], prefix: str = "") -> Values:
    kept = {key: value for key, value in values.items() if f"{prefix}{key}" not in keys}
    return kept | {key: without(each, keys, f"{prefix}{key}.") for key, each in kept.items() if isinstance(each, dict)}
