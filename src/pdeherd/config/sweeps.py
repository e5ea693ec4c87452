"""`--multirun`: one run for each combination of values, written in Hydra's sweep syntax."""

import json
import re
from collections.abc import Callable, Mapping
from itertools import product

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Transformer
from hydra.errors import HydraException

from pdeherd.config.compose import GROUPS, TYPES, compose
from pdeherd.config.overrides import TEXT
from pdeherd.config.settings import Settings
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import fingerprint

NAMES = (*GROUPS, "backbone", "data.equation", "head.kind", "tokenizer.kind")  # text in which commas still sweep
LONGEST_FOLDER = 120


def sweep(
    overrides: Mapping[str, str], settings_of: Callable[[dict[str, str]], Settings] = compose
) -> dict[str, dict[str, str]]:
    """The overrides of each run, by its name. All are checked now, and each gets a folder of its own."""
    swept = {key: values for key, text in overrides.items() if (values := _swept_values(key, text))}
    if not swept:
        raise PdeherdError("--multirun found nothing to sweep. Give several values, as in train.rate=0.003,0.01.")
    runs: dict[str, dict[str, str]] = {}
    for combination in product(*swept.values()):
        own = dict(zip(swept, combination, strict=True))
        name = ",".join(f"{key}={value}" for key, value in own.items())
        runs[name] = {**overrides, **own}
        settings = settings_of({key: value for key, value in runs[name].items() if not key.startswith("slurm.")})
        if settings.hub.repo:
            raise PdeherdError("The runs of a sweep would share one hub.repo. Push the best of them afterwards.")
        parent = settings.folder if "output" in overrides else f"{settings.folder}-sweep"
        runs[name]["output"] = f"{parent}/{_folder(name)}"
    return runs


def _swept_values(key: str, text: str) -> list[str]:
    """A path or a list of fields may hold commas, so other text sweeps only as choice(a,b)."""
    if TYPES.get(key) in TEXT and key not in NAMES and not text.startswith("choice("):
        return []
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        values = list(override.sweep_iterator(Transformer.encode)) if override.is_sweep_override() else []
    except HydraException as error:
        if re.match(r"\w+\(", text):
            raise PdeherdError(f"Cannot sweep {key}={text}: {str(error).splitlines()[-1]}") from error
        return []  # YAML that Hydra's grammar lacks, for `compose` to read
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def _folder(name: str) -> str:
    safe = re.sub(r"[^\w.,=+-]+", "_", name)[:LONGEST_FOLDER]
    return name if safe == name else f"{safe}-{fingerprint(name)[:6]}"
