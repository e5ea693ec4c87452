"""The one place that knows how earlier releases stored their settings.

Up to release 0.3, settings had no `config_version`, and all tokenizers shared one set of keys, as did all heads.
"""

from collections.abc import Mapping
from typing import Any

from pdeherd.config.chosen_parts import checked_parts, without_keys_of_other_parts
from pdeherd.config.overrides import Values, assigned, check, flatten
from pdeherd.config.settings import (
    CONFIG_VERSION,
    HeadSettings,
    Settings,
    TokenizerSettings,
)
from pdeherd.runtime.errors import NewerFormat

_SECTIONS = {"recipe", "size", "data", "tokenizer", "train", "evaluation"}


def is_complete(values: Mapping[str, Any]) -> bool:
    """Whether these are all the settings of a run, to which no recipe may add anything."""
    return values.keys() >= _SECTIONS and (
        "config_version" in values or (is_old(values) and bool(values.get("output")))
    )


def is_old(values: Mapping[str, Any]) -> bool:
    """Whether a release up to 0.3 wrote these. No tokenizer takes both of these keys, so no user would."""
    return "config_version" not in values and flatten(values).keys() >= {"tokenizer.codebook", "tokenizer.tolerance"}


def migrated(values: Mapping[str, Any]) -> Values:
    """Stored settings, or some of their sections, as this release would have written them."""
    if (version := values.get("config_version", 0)) not in range(CONFIG_VERSION + 1):
        raise NewerFormat(
            f"config_version is {version}, and this release reads up to {CONFIG_VERSION}. Upgrade pdeherd."
        )
    if version == CONFIG_VERSION:
        return dict(values)
    if values.get("backbone") == "herd-1d" and is_complete(values) and "model.laws" not in flatten(values):
        values = assigned(values, {"backbone": "herd-1d-1"})  # release 0.2 had one edition, under the bare name
    return without_keys_of_other_parts(values)


def stored_settings(values: Mapping[str, Any]) -> Settings:
    """From a run's config.yaml, or the `recipe` in a model. This imports no plugin."""
    return check(Settings, migrated(values))


def stored_parts(
    shape: Mapping[str, Any], head: Mapping[str, Any] | None = None
) -> tuple[TokenizerSettings, HeadSettings]:
    """From the `shape` in a tokenizer, or the `shape` and `head` in a model."""
    return checked_parts(migrated({"tokenizer": shape, "head": head or {}}))
