"""The settings of the tokenizer and the head that `tokenizer.kind` and `head.kind` choose."""

from collections.abc import Mapping
from typing import Any

from pdeherd.config.overrides import Values, check, keys_of, without
from pdeherd.config.parts import HeadSettings, NoTokenizer, TokenizerSettings
from pdeherd.config.registry import HEADS, TOKENIZERS, Registry
from pdeherd.config.section import Section
from pdeherd.runtime.errors import PdeherdError


def _part(values: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = values.get(name, {})
    if isinstance(section, Section):
        return section.model_dump()
    if not isinstance(section, Mapping) or not isinstance(section.get("kind"), str | None):
        raise PdeherdError(f"Bad setting {name}: it holds keys, such as {name}.kind=NAME.")
    return section


def _part_classes(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings classes of the tokenizer and the head that `values` choose."""
    tokenizer, head = _part(values, "tokenizer"), _part(values, "head")
    of_head = HEADS.settings(head["kind"], head.get("plugin")) if head.get("kind") else HeadSettings
    if head.get("kind") and not of_head.has_tokenizer:
        return {"tokenizer": of_head.encoder or NoTokenizer, "head": of_head}
    return {
        "tokenizer": TOKENIZERS.settings(tokenizer.get("kind") or "continuous", tokenizer.get("plugin")),
        "head": of_head,
    }


def checked_parts(values: Mapping[str, Any]) -> tuple[TokenizerSettings, HeadSettings]:
    def checked(name: str, registry: Registry) -> Any:
        own = _part(values, name)
        kind = own.get("kind") or classes[name].model_fields["kind"].default
        return check(classes[name], {**own, "kind": kind, "plugin": registry.plugin_of(kind)}, f"{name}.")

    classes = _part_classes(values)
    tokenizer, head = checked("tokenizer", TOKENIZERS), checked("head", HEADS)
    if head.kind and not head.has_tokenizer and tokenizer.kind:
        raise PdeherdError(f"tokenizer.kind does not apply: head.kind={head.kind} has no tokenizer. Leave it out.")
    return tokenizer, head


def part_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """The type of every dotted key of the tokenizer and the head that `values` choose."""
    classes = _part_classes(values)
    return keys_of(classes["tokenizer"], "tokenizer.") | keys_of(classes["head"], "head.")


def built_in_part_keys() -> set[str]:
    parts = ((registry.kind, registry.settings(name)) for registry in (TOKENIZERS, HEADS) for name in registry.built_in)
    return {key for section, part in parts for key in keys_of(part, f"{section}.")}


def without_keys_of_other_parts(values: Mapping[str, Any]) -> Values:
    """The size groups also hold keys of tokenizers and heads that were not chosen."""
    keys, head = part_keys(values), _part(values, "head").get("kind")
    others = built_in_part_keys() - keys.keys()
    others |= {key.rpartition(".")[0] for key in others} - {key.rpartition(".")[0] for key in keys}
    if head and not _part_classes(values)["head"].has_tokenizer:
        others.add("tokenizer.kind")
    return without(values, others)
