"""Failures that the command reports in one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class PdeherdError(ValueError):
    """Something the user can mend. The message names the cause and the remedy."""


class NewerFormat(PdeherdError):
    """A file that is sound, but was written by a later release."""


class Diverged(PdeherdError):
    """A training whose loss or weights ran away."""


class Interrupted(Exception):
    """A signal stopped the work at a point from which the same command goes on."""


def extra(module: str, name: str) -> Any:
    """Import a module that only the extra `name` installs."""
    try:
        return import_module(module)
    except ImportError:
        raise PdeherdError(
            f"This needs {module.partition('.')[0]}, from an extra: pip install 'pdeherd[{name}]'."
        ) from None


def unknown(kind: str, name: str, valid: Iterable[str]) -> PdeherdError:
    """The error for a misspelt name, with the nearest valid one."""
    choices = sorted(valid)
    same_ending = [choice for choice in choices if choice.endswith(f".{name}")]
    nearest = " or ".join(same_ending or get_close_matches(name.lower(), choices, n=1, cutoff=0))
    listing = f" Choose from: {', '.join(choices)}." if len(choices) <= 16 else ""
    return PdeherdError(f"Unknown {kind} '{name}'. Did you mean {nearest}?{listing}")
