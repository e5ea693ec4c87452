"""The arguments of `train` and `evaluate`, as the overrides of the command line."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pdeherd.config.overrides import Values
from pdeherd.config.recipes import data_names
from pdeherd.config.settings import PATHS, Settings
from pdeherd.pipeline.in_memory import PREFIX, InMemory, hold
from pdeherd.runtime.errors import PdeherdError


def as_overrides(
    data: Any, settings: Mapping[str, Any] | None, resolve: Callable[[Values], Settings], **named: Any
) -> tuple[Values, list[InMemory]]:
    """The overrides, and the data in memory that they name. `resolve` tells how those are to be read."""
    values = dict(settings or {})
    is_built_in = isinstance(data, str) and data in data_names() and not Path(data).exists()
    for key, value in (named | {"data" if is_built_in else "data.path": data}).items():
        if value is not None and key in values:
            raise PdeherdError(f"{key} is given both as an argument and in settings. Give it once.")
        values |= {} if value is None else {key: value}
    keys = [f"data.{name}" for name in sorted(PATHS)]
    objects = {key: values.pop(key) for key in keys if not isinstance(values.get(key), str | PathLike | None)}
    if hasattr(values.get("backbone"), "folder"):  # a loaded model
        values["backbone"] = values["backbone"].folder
    if not objects:
        return values, []
    reading = resolve(values | dict.fromkeys(objects, PREFIX)).data
    held = {key: hold(source, reading) for key, source in objects.items()}
    return values | {key: each.path for key, each in held.items()}, list(held.values())
