"""Which files a path stands for, and the splits that they belong to."""

import re
from pathlib import Path

from pdeherd.data.readers.containers import SUFFIXES, TABLE_SUFFIXES, is_zarr
from pdeherd.data.readers.reading import natural_order
from pdeherd.data.readers.vtk_files import vtk_sources
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import read_versioned

MAIN_SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}


def files_by_split(path: Path, key: str | None = None) -> dict[str, list[Path]]:
    """A folder may name its splits in its subfolders or its files' names. Anything else is all `train`."""
    path = path.expanduser()
    if with_cases := next(filter(airfoil_cases, (path, path / "Dataset")), None):
        from pdeherd.aero.airfrans import listed_splits

        if listed := listed_splits(with_cases, key):
            return listed
    for root in (path, path / "data"):
        if (root / "train").is_dir():
            return {name: files_of(root / word) for word, name in SPLIT_WORDS.items() if (root / word).is_dir()}
    files = files_of(path)
    named = [{SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", file.stem.lower())} - {None} for file in files]
    if {"train"} not in named or any(len(names) != 1 for names in named):
        return {"train": files}
    splits: dict[str, list[Path]] = {}
    for file, (name,) in zip(files, named, strict=True):
        splits.setdefault(str(name), []).append(file)
    return splits


def airfoil_cases(path: Path) -> list[Path]:
    """The folders in AirfRANS' layout: this one, or those in it."""
    return sorted(
        {file.parent for pattern in ("*_aerofoil.vtp", "airFoil2D_*/*_aerofoil.vtp") for file in path.glob(pattern)}
    )


def files_of(path: Path) -> list[Path]:
    path = path.expanduser()
    if not path.exists():
        raise PdeherdError(f"{path} does not exist. Check the path.")
    if not path.is_dir() or is_zarr(path):
        return vtk_sources(path) or [path]
    if cases := airfoil_cases(path):
        return cases
    if (path / "dataset.json").exists():
        pieces = [path / Path(name).name for name in read_versioned(path / "dataset.json", "dataset")["pieces"]]
        if not all(piece.exists() for piece in pieces):
            raise PdeherdError(f"{path} lacks some of its pieces. Run the command that generated it again.")
        return pieces
    files = [file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES]
    if not files and (sources := vtk_sources(path)):
        return sources
    for suffixes in ((".tfrecord",), TABLE_SUFFIXES):  # only where there are no arrays, beside which tables are notes
        files = files or [file for file in path.glob("[!.]*") if file.suffix.lower() in suffixes]
    if not files:
        raise PdeherdError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the folder that does, or a file.")
    return sorted(files, key=lambda file: natural_order(file.name))
