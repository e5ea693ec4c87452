"""The output folder of a run, which no other run may overwrite."""

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.overrides import flatten
from pdeherd.config.settings import PATHS, Settings, applicable, learnt_by_run, stored_settings
from pdeherd.config.yaml_files import as_yaml, read_yaml
from pdeherd.pipeline.in_memory import is_in_memory
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import copy_unless_there, read_versioned, remove, write_text, write_versioned
from pdeherd.runtime.model_folder import DESCRIPTION, WEIGHTS, pinned

SPLIT = "split.json"
RESULTS = ("model", "evaluation.json", "report.html")
CONTENTS = ("config.yaml", SPLIT, "metrics.jsonl", "checkpoints", *RESULTS)
# The trained stages of which a run keeps a copy, with their files.
COPIES = {
    "tokenizer": {"codec.json", "weights.safetensors", "metrics.jsonl"},
    "operator": {DESCRIPTION, WEIGHTS, "metrics.jsonl"},
}


@dataclass(frozen=True)
class SplitRecord:
    """split.json: what a run was trained and calibrated on, by content. Releases up to 0.3 wrote none."""

    is_earlier: bool  # whether such a release began the run, so that its data are divided and ordered as then
    divisions: list[str]  # for each dataset of the user's, a key of its files and of how they were divided
    trained: np.ndarray  # the survey's hash of every step
    calibrated: np.ndarray

    def write(self, folder: Path) -> None:
        hashes = {name: b64encode(getattr(self, name).astype("<u8")).decode() for name in ("trained", "calibrated")}
        write_versioned(folder / SPLIT, "split", vars(self) | hashes)

    @classmethod
    def read(cls, folder: Path) -> "SplitRecord | None":
        if not (folder / SPLIT).exists():
            return None
        content = read_versioned(folder / SPLIT, "split")
        trained, calibrated = (np.frombuffer(b64decode(content[name]), "<u8") for name in ("trained", "calibrated"))
        return cls(content["is_earlier"], content["divisions"], trained, calibrated)


def settings_of(folder: Path) -> Settings:
    return stored_settings(read_yaml(folder / "config.yaml"))


def has_progress(folder: Path) -> bool:
    return any(folder.glob("checkpoints/*step-*[0-9]")) or any((folder / name).exists() for name in RESULTS)


def was_begun_earlier(folder: Path) -> bool:
    """Whether release 0.3 or one before it began this run."""
    return has_progress(folder) and ((record := SplitRecord.read(folder)) is None or record.is_earlier)


def _has_own_settings(folder: Path) -> bool:
    """Whether config.yaml is as pdeherd wrote it for this folder, with no comment or other edit to lose."""
    with suppress(PdeherdError):
        content = read_yaml(path := folder / "config.yaml")
        is_for_here = content.get("output") == str(folder.resolve()) or (folder / SPLIT).exists()  # it may have moved
        return is_for_here and path.read_bytes() == as_yaml(content).encode()
    return False


def _is_run(folder: Path) -> bool:
    written = folder / SPLIT, folder / "model" / DESCRIPTION, *folder.glob("checkpoints/*step-*/checkpoint.json")
    return any(path.exists() for path in written) or _has_own_settings(folder)


def check_free_or_same(folder: Path, settings: Settings) -> None:
    """Refuse a folder with anything to lose in it, unless it holds this very run."""
    if folder.exists() and not folder.is_dir():
        raise PdeherdError(f"output={folder} is a file. Name a folder.")
    tokenizer = folder / "tokenizer"
    if tokenizer.exists() and not (tokenizer / "codec.json").exists() and _has_tokenizer(settings):
        raise _holds_other(folder, ["tokenizer"])
    if settings.has_operator and {path.name for path in folder.glob("operator/*")} - COPIES["operator"]:
        raise _holds_other(folder, ["operator"])
    if not (taken := [name for name in CONTENTS if (folder / name).exists()]):
        return
    if not (has_progress(folder) and _is_run(folder)) and not _has_own_settings(folder):
        raise _holds_other(folder, taken)
    try:
        stored = settings_of(folder)
    except PdeherdError as error:
        raise PdeherdError(f"{_holds_other(folder, taken)} ({error})") from None
    if has_progress(folder):  # or else that run stopped before it had anything to keep
        _require_same_run(folder, stored, settings)


def _require_same_run(folder: Path, stored: Settings, settings: Settings) -> None:
    before, after = (flatten(learnt_by_run(each)) for each in (stored, settings))
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    # A run that began without a ceiling on its epochs keeps its length, which its checkpoints hold.
    changed = [key for key in changed if before.get(key) or not key.endswith("train.epochs")]
    if changed:
        lines = [f"  {key}: {before.get(key)} there, {after.get(key)} now" for key in changed[:8]]
        lines += [f"  and {len(changed) - 8} more"] if len(changed) > 8 else []
        raise PdeherdError(
            f"{folder} holds another run:\n" + "\n".join(lines) + "\nChoose another output= folder, or resume that "
            f"run with recipe={folder / 'config.yaml'}. To train a finished backbone further, finetune with backbone=."
        )


def _has_tokenizer(settings: Settings) -> bool:
    return not settings.head.kind or settings.head.has_tokenizer


def _holds_other(folder: Path, names: list[str]) -> PdeherdError:
    return PdeherdError(
        f"{folder} holds {', '.join(names)} of something else, which a run would replace. "
        f"Choose another output= folder, such as {folder / 'run'}."
    )


def kept_tokenizer(folder: Path, settings: Settings) -> Path | None:
    """The run's own copy of its tokenizer, if it is being resumed."""
    tokenizer = folder / "tokenizer"
    return tokenizer if has_progress(folder) and _has_tokenizer(settings) and tokenizer.exists() else None


def claim(folder: Path, settings: Settings, stages: dict[str, Path | None], record: SplitRecord) -> None:
    """Write what the run needs to resume. A config.yaml that the user has edited stays as it is."""
    for name, stage in stages.items():
        if stage and not ((copy := folder / name).exists() and has_progress(folder)):
            if _has_own_settings(folder) and {path.name for path in copy.glob("*")} <= COPIES[name]:
                remove(copy)  # of a run that stopped before its first checkpoint
            copy_unless_there(stage, copy)
    if _has_own_settings(folder) or not (folder / "config.yaml").exists():
        write_text(folder / "config.yaml", as_yaml(as_stored(folder, settings)))
    record.write(folder)


def as_stored(folder: Path, settings: Settings) -> dict[str, Any]:
    """Paths are made absolute, so the file resumes the run from any working directory and on any engine."""
    content: dict[str, Any] = applicable(settings) | {"output": str(folder.resolve()), "engine": None}
    for data in (content["data"], *content["mixture"]["datasets"], *content["mixture"]["held_out"]):
        on_disk = [name for name in PATHS if data[name] and not is_in_memory(data[name])]
        data.update({name: str(Path(data[name]).expanduser().resolve()) for name in on_disk})
    if (source := settings.shards.source) and (shards := Path(source).expanduser()).is_dir():
        content["shards"]["source"] = str(shards.resolve())
    content["backbone"] = settings.backbone and pinned(settings.backbone)
    return content
