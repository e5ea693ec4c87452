"""`pdeherd push`."""

from pathlib import Path

from pdeherd import hub
from pdeherd.errors import PdeherdError
from pdeherd.files import read_versioned
from pdeherd.overrides import apply
from pdeherd.settings import HubSettings, Section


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
    folder = Path(model or str(settings.shards)).expanduser()
    if (inner := folder / ("model" if model else "shards")).is_dir():
        folder = inner
    if model:
        read_versioned(folder / "pdeherd.json", "model")
    else:
        from pdeherd.data.shards import ShardSet

        ShardSet(folder).verify()
    push_folder(folder, "model" if model else "dataset", settings.hub.repo, settings.hub.private)


def push_folder(folder: Path, kind: hub.Kind, repo: str, private: bool) -> None:
    revision = hub.upload(folder, repo, kind, private, f"Upload the {kind} with pdeherd")
    print(f"Uploaded {folder} to the {kind} repository {repo} as revision {revision}")
