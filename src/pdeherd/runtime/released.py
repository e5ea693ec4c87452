"""Upgrades what earlier releases stored, as plain data, so that other code knows only today's formats.

What cannot be done to plain data, which is dividing a user's files as those releases did, is in pipeline/released.py.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from pdeherd.runtime.errors import PdeherdError

Content = dict[str, Any]
DEVIATIONS_IN_RANGE = 10
# Models that no longer ship. Their descriptions are kept, without weights, for the runs that started from them.
RETIRED = Path(__file__).parents[1] / "models" / "retired"

# All tokenizers shared one set of keys then, and so did all heads. These are the keys that each kind used.
_AUTOENCODER = ("kind", "train", "cells", "width", "depth", "code_size")
TOKENIZER_KEYS = {
    "continuous": (*_AUTOENCODER, "tolerance"),
    "discrete": (*_AUTOENCODER, "codes", "codebook", "commitment"),
    "modal": ("kind", "train", "modal_cells", "code_size"),
    "coral": (*_AUTOENCODER, "dropout", "field"),
    "aroma": (*_AUTOENCODER, "dropout", "attention", "kl_weight"),
}
_NETWORK = ("kind", "width", "depth")
HEAD_KEYS = {
    None: ("kind",),
    "unet": _NETWORK,
    "ode": _NETWORK,
    "timeflow": _NETWORK,
    "ipot": (*_NETWORK, "latents"),
    "mlp": (*_NETWORK, "refine"),
    "infinity": (*_NETWORK, "refine"),
    "diffusion": (*_NETWORK, "denoising_steps", "least_noise"),
}


def upgraded(path: Path, kind: str, version: int, content: Content) -> Content:
    """The content of a versioned JSON file."""
    if kind == "tokenizer" and version < 3:
        return _tokenizer(content)
    if kind == "model" and version < 5:
        return (_model(content, path.parent) if version < 4 else content) | {"kind": _model_kind(content, path.parent)}
    if kind == "shards" and version < 2 and "is_earlier" not in content:
        return content | {"is_earlier": True, "settings": upgraded_settings(content["settings"])}
    return content


def is_retired(source: str | Path) -> bool:
    return source in [folder.name for folder in RETIRED.glob("*")] and not Path(source).is_dir()


def no_longer_shipped(name: str | Path) -> PdeherdError:
    return PdeherdError(
        f"{name} no longer ships with pdeherd. Take herd-1d, or copy the folder pdeherd/models/{name} from "
        "release 0.3 and give its path. A run that started from it still resumes."
    )


def is_old_settings(values: Content) -> bool:
    """They had no `config_version`. No tokenizer takes both of these keys, so no user would write them."""
    tokenizer = values.get("tokenizer")
    return "config_version" not in values and isinstance(tokenizer, dict) and {"codebook", "tolerance"} <= {*tokenizer}


def upgraded_settings(values: Content) -> Content:
    """A run's config.yaml, or the settings in a model or in shards."""
    head = values.get("head", {})
    values = values | {"tokenizer": _tokenizer_settings(values["tokenizer"], head.get("kind")), "head": _head(head)}
    if values.get("output") and values.get("backbone") == "herd-1d" and "laws" not in values.get("model", {}):
        values["backbone"] = "herd-1d-1"  # release 0.2 had one edition, under the bare name
    return values


def _only(values: Content, keys: tuple[str, ...]) -> Content:
    return {key: value for key, value in values.items() if key in keys}


def _head(values: Content) -> Content:
    return _only(values, HEAD_KEYS.get(values.get("kind"), tuple(values)))


def _tokenizer_settings(values: Content, head: str | None = None) -> Content:
    """A head without a tokenizer used some of these keys for its own encoder."""
    if head == "ipot":
        return {"attention": _only(values["attention"], ("heads", "highest_octave", "bands", "local"))}
    if head == "timeflow":
        field = _only(values["field"], ("basis", "frequency", "inner_steps", "inner_rate", "learn_inner_rate"))
        return {"code_size": values["code_size"], "field": field}
    return {} if head == "unet" else _only(values, TOKENIZER_KEYS[values["kind"]])


def _frame(frame: Content) -> Content:
    """It had no labels and no units, and its axes were sorted as x, y, z."""
    letters = "xyz"[: len(frame["grid"]) or frame.get("axes", 0)]
    space = [{"name": letter, "letter": letter, "coordinates": None} for letter in letters]
    return frame | {
        "labels": {"space": space, "time": None},
        "units": {"offset": [], "scale": []},
        "is_by_letter": True,
    }


def _tokenizer(content: Content) -> Content:
    return content | {"shape": _tokenizer_settings(content["shape"]), "frame": _frame(content["frame"])}


def _model(content: Content, folder: Path) -> Content:
    content = content | {"recipe": upgraded_settings(content["recipe"]), "calibration": _calibration(content, folder)}
    if "head" not in content:
        return content
    attachment = content["attachment"]
    return content | {
        "head": _head(content["head"]),
        "shape": _tokenizer_settings(content["shape"], content["head"]["kind"]),
        "frame": _frame(content["frame"]),
        "tokenizer": content["tokenizer"] and _tokenizer(content["tokenizer"]),
        "attachment": attachment and attachment | {"tokenizer": _tokenizer(attachment["tokenizer"])},
    }


def _model_kind(content: Content, folder: Path) -> str:
    """Up to release 0.4, a model did not name its kind."""
    if "head" in content:
        return "head"
    with suppress(OSError, ValueError, LookupError):  # damage is reported when the tokenizer is loaded
        if json.loads((folder / "tokenizer" / "codec.json").read_bytes())["frame"]["axes"]:
            return "points"
    return "grid"


def _calibration(content: Content, folder: Path) -> Content:
    """A model had either `sampling` or `spread`, and only the scales among its weights told its data's range."""
    scales = [0.0]
    for path in (folder / "model.safetensors", folder / "tokenizer" / "weights.safetensors"):
        # A missing or damaged file is reported when its weights are loaded.
        with suppress(SafetensorError, FileNotFoundError), safe_open(path, "numpy") as tensors:
            names = [name for name in list(tensors.keys()) if name.rpartition(".")[2] == "scale"]
            scales += [float(abs(tensors.get_tensor(name)).max()) for name in names]
    fitted = {
        "spread": content.get("spread", [[1.0]]),
        "extent": [DEVIATIONS_IN_RANGE * max(scales)],
        "is_fitted": True,
    }
    return content.get("sampling", {}) | fitted
