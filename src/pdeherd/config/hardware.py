"""The defaults that depend on the machine: the size, and the batch."""

from pathlib import Path

from pdeherd.config.overrides import Values, flatten
from pdeherd.config.settings import Settings
from pdeherd.config.yaml_files import read_yaml
from pdeherd.runtime.console import say
from pdeherd.runtime.gpus import has_gpu, launched_ranks


def default_size() -> str:
    return "base" if has_gpu() else "cpu"


def with_batch_for_ranks(settings: Settings, ranks: int | None) -> Settings:
    """The batches of size=base fill one GPU, so each rank gets one. A run that is resumed keeps its own."""
    if settings.size != "base":
        return settings
    each, ranks = settings.train.batch, ranks or launched_ranks()
    if (batch := flatten(config_under_way(settings.folder)).get("train.batch")) and batch % each == 0:
        reason = f"as the run in {settings.folder} began"
    else:
        batch, reason = each * ranks, f"which is {each} for each of {ranks} ranks. Set train.batch to choose another"
    if batch != each or ranks > 1:
        say(f"train.batch={batch}, {reason}.")
    return settings.model_copy(update={"train": settings.train.model_copy(update={"batch": batch})})


def config_under_way(folder: Path) -> Values:
    """It is empty unless the folder holds a run that has made progress."""
    has_progress = any(folder.glob("checkpoints/step-*")) or (folder / "model").exists()
    config = folder / "config.yaml"
    return read_yaml(config) if has_progress and config.exists() else {}
