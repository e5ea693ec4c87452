"""Finding a model, and reading what it says of itself."""

from pathlib import Path
from typing import Any

from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import read_versioned
from pdeherd.runtime.hub import could_be_on_hub, download_model
from pdeherd.runtime.released import RETIRED, is_retired, no_longer_shipped

DESCRIPTION = "pdeherd.json"
WEIGHTS = "model.safetensors"
SHIPPED = Path(__file__).parents[1] / "models" / "shipped"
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
    if is_retired(source):
        raise no_longer_shipped(source)
    if isinstance(source, str) and (source.startswith("hf://") or could_be_on_hub(source)):
        return download_model(source.removeprefix("hf://"), revision)
    raise PdeherdError(
        f"There is no model folder at {source}. Check the path, name a hub model as hf://org/name, "
        f"or take the shipped {' or '.join(NEWEST)}."
    )


def backbone_folder(source: str) -> Path:
    """As `model_folder`, but it also finds the description of a retired model."""
    return RETIRED / source if is_retired(source) else model_folder(source)


def describe(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / DESCRIPTION, "model")
