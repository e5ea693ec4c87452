"""The output folder of a run, which no other run may overwrite."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from pdeherd.config.migration import stored_settings
from pdeherd.config.overrides import flatten
from pdeherd.config.settings import PATHS, Settings, applicable, learnt_by_run
from pdeherd.config.yaml_files import read_yaml
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import read_versioned, write_text
from pdeherd.runtime.model_folder import DESCRIPTION, pinned

RESULTS = ("model", "evaluation.json", "report.html")
SPLIT = "split.json"
CONTENTS = (SPLIT, "config.yaml", "metrics.jsonl", "checkpoints", *RESULTS)


def output_folder(settings: Settings) -> Path:
    return settings.folder


def settings_of(folder: Path) -> Settings:
    return stored_settings(read_yaml(folder / "config.yaml"))


def has_progress(folder: Path) -> bool:
    return any(folder.glob("checkpoints/*step-*[0-9]")) or any((folder / name).exists() for name in RESULTS)


def was_begun_earlier(folder: Path) -> bool:
    """Whether release 0.3 or one before it began this run."""
    return has_progress(folder) and (
        not (folder / SPLIT).exists() or read_versioned(folder / SPLIT, "split")["is_earlier"]
    )


def stored_inputs(folder: Path) -> str | None:
    """What the run in this folder says that it was trained on."""
    for path in (folder / "model" / DESCRIPTION, *folder.glob("checkpoints/step-*/checkpoint.json")):
        with suppress(OSError, ValueError, KeyError):  # damage is reported where the file is needed
            return json.loads(path.read_bytes())["inputs"]
    return None


def check_free_or_same(folder: Path, settings: Settings) -> None:
    """Refuse a folder with anything to lose in it, unless it holds this very run."""
    if folder.exists() and not folder.is_dir():
        raise PdeherdError(f"output={folder} is a file. Name a folder.")
    taken = [name for name in CONTENTS if (folder / name).exists()]
    if not taken:
        return
    try:
        earlier = settings_of(folder)
    except PdeherdError:
        raise PdeherdError(
            f"{folder} holds {', '.join(taken)} of something else. Choose another output= folder."
        ) from None
    if not has_progress(folder):
        return  # that run stopped before it had anything to keep
    before, after = (flatten(learnt_by_run(each)) for each in (earlier, settings))
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    if changed:
        lines = [f"  {key}: {before.get(key)} there, {after.get(key)} now" for key in changed[:8]]
        lines += [f"  and {len(changed) - 8} more"] if len(changed) > 8 else []
        raise PdeherdError(
            f"{folder} holds another run:\n" + "\n".join(lines) + "\nChoose another output= folder, or resume that "
            f"run with recipe={folder / 'config.yaml'}. To train a finished backbone further, finetune with backbone=."
        )


def write_settings(folder: Path, settings: Settings) -> None:
    """Paths are made absolute, so the file resumes the run from any working directory and on any engine."""
    content: dict[str, Any] = applicable(settings) | {"output": str(folder.resolve()), "engine": None}
    for data in (content["data"], *content["mixture"]["datasets"], *content["mixture"]["held_out"]):
        data.update({name: str(Path(data[name]).expanduser().resolve()) for name in PATHS if data[name]})
    content["backbone"] = settings.backbone and pinned(settings.backbone)
    write_text(folder / "config.yaml", yaml.safe_dump(content, sort_keys=False, default_flow_style=None))
