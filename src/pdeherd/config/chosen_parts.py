"""The settings of the tokenizer and the head that `tokenizer.kind` and `head.kind` choose."""

from collections.abc import Mapping
from typing import Any

from pdeherd.config.overrides import Values, check, keys_of, without
from pdeherd.config.parts import HeadSettings, NoTokenizer, TokenizerSettings
from pdeherd.config.registry import HEADS, TOKENIZERS, Registry
from pdeherd.config.section import Section
from pdeherd.runtime.errors import PdeherdError


def _section(values: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = values.get(name, {})
    if isinstance(section, Section):
        return section.model_dump()
    if not isinstance(section, Mapping) or not isinstance(section.get("kind"), str | None):
        raise PdeherdError(f"Bad setting {name}: it holds keys, such as {name}.kind=NAME.")
    return section


def _classes(values: Mapping[str, Any]) -> tuple[type[TokenizerSettings], type[HeadSettings]]:
    tokenizer, head = _section(values, "tokenizer"), _section(values, "head")
    of_head = HEADS.settings(head["kind"], head.get("plugin")) if head.get("kind") else HeadSettings
    if head.get("kind") and not of_head.has_tokenizer:
        return of_head.encoder or NoTokenizer, of_head
    return TOKENIZERS.settings(tokenizer.get("kind") or "continuous", tokenizer.get("plugin")), of_head


def checked_parts(values: Mapping[str, Any]) -> tuple[TokenizerSettings, HeadSettings]:
    def checked(schema: type[Section], registry: Registry) -> Any:
        own = _section(values, registry.kind)
        kind = own.get("kind") or schema.model_fields["kind"].default
        return check(schema, {**own, "kind": kind, "plugin": registry.plugin_of(kind)}, f"{registry.kind}.")

    tokenizer, head = map(checked, _classes(values), (TOKENIZERS, HEADS))
    if head.kind and not head.has_tokenizer and tokenizer.kind:
        raise PdeherdError(f"tokenizer.kind does not apply: head.kind={head.kind} has no tokenizer. Leave it out.")
    return tokenizer, head


def part_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """The type of every dotted key of the tokenizer and the head that `values` choose."""
    tokenizer, head = _classes(values)
    return keys_of(tokenizer, "tokenizer.") | keys_of(head, "head.")


def built_in_part_keys() -> set[str]:
    parts = ((registry.kind, registry.settings(name)) for registry in (TOKENIZERS, HEADS) for name in registry.built_in)
    return {key for section, part in parts for key in keys_of(part, f"{section}.")}


def keys_of_other_parts(values: Mapping[str, Any]) -> set[str]:
    """The keys and sections that only the built-in tokenizers and heads take which `values` do not choose."""
    own = part_keys(values).keys()
    others = built_in_part_keys() - own
    return others | {key.rpartition(".")[0] for key in others} - {key.rpartition(".")[0] for key in own}


def for_chosen_parts(values: Mapping[str, Any]) -> Values:
    """A size group sets the keys of every tokenizer and head. This keeps those of the chosen ones."""
    has_no_tokenizer = _section(values, "head").get("kind") and not _classes(values)[1].has_tokenizer
    return without(values, keys_of_other_parts(values) | ({"tokenizer.kind"} if has_no_tokenizer else set()))
