"""`pdeherd push`."""

from pathlib import Path

from pdeherd.config.overrides import apply
from pdeherd.config.section import Section
from pdeherd.config.settings import HubSettings
from pdeherd.runtime import hub
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.model_folder import describe, model_folder


class PushSettings(Section):
    model: str | None = None
    shards: str | None = None
    output: str | None = None  # a run's folder, as pretrain names it
    hub: HubSettings = HubSettings()


def push(overrides: dict[str, str]) -> None:
    settings = apply(PushSettings, {}, overrides)
    model = settings.model or settings.output
    if settings.hub.repo is None or (model is None) == (settings.shards is None):
        raise PdeherdError("Give hub.repo=org/name, and either model=FOLDER or shards=FOLDER.")
    if model:
        describe(folder := model_folder(Path(model)))
    else:
        from pdeherd.tokenizers.shards import ShardSet

        folder = Path(str(settings.shards)).expanduser()
        folder = folder / "shards" if (folder / "shards").is_dir() else folder
        ShardSet(folder).verify()
    push_folder(folder, "model" if model else "dataset", settings.hub.repo, settings.hub.private)


def push_folder(folder: Path, kind: hub.Kind, repo: str, private: bool) -> None:
    revision = hub.upload(folder, repo, kind, private, f"Upload the {kind} with pdeherd")
    print(f"Uploaded {folder} to the {kind} repository {repo} as revision {revision}")
