"""Finding a model, and reading what it says of itself."""

from pathlib import Path
from typing import Any

from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import read_versioned
from pdeherd.runtime.hub import could_be_on_hub, download_model

DESCRIPTION = "pdeherd.json"
WEIGHTS = "model.safetensors"
SHIPPED = Path(__file__).parents[1] / "models" / "shipped"
RETIRED = SHIPPED.with_name("retired")  # descriptions without weights, for the runs that started from them
NEWEST = {"herd-1d": "herd-1d-2"}


def pinned(source: str) -> str:
    """A name that will always stand for the same weights: a shipped model's newest edition, or an absolute path."""
    if (path := Path(source).expanduser()).is_dir():
        return str(path.resolve())
    return NEWEST.get(source, source)


def model_folder(source: str | Path, revision: str | None = None) -> Path:
    """A model folder, the run folder that holds one, a shipped model's name, or a hub id."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path / "model" if (path / "model" / DESCRIPTION).exists() else path
    if isinstance(source, str) and pinned(source) in (folder.name for folder in SHIPPED.glob("*")):
        return SHIPPED / pinned(source)
    if source in _retired_names():
        raise retired(str(source))
    if isinstance(source, str) and (source.startswith("hf://") or could_be_on_hub(source)):
        return download_model(source.removeprefix("hf://"), revision)
    raise PdeherdError(
        f"There is no model folder at {source}. Check the path, name a hub model as hf://org/name, "
        f"or take the shipped {' or '.join(NEWEST)}."
    )


def _retired_names() -> list[str]:
    return [folder.name for folder in RETIRED.glob("*")]


def retired(name: str) -> PdeherdError:
    return PdeherdError(
        f"{name} no longer ships with pdeherd. Take herd-1d, or copy the folder pdeherd/models/{name} from "
        "release 0.3 and give its path. A run that started from it still resumes."
    )


def backbone_folder(source: str) -> Path:
    """As `model_folder`, but it also finds the description of a retired model."""
    return RETIRED / source if source in _retired_names() and not Path(source).is_dir() else model_folder(source)


def describe(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / DESCRIPTION, "model")
