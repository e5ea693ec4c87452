"""Which files a path stands for, and the splits that they belong to."""

import os
from collections.abc import Collection, Iterable
from glob import glob
from pathlib import Path

from pdeherd.config.registry import READERS
from pdeherd.data.readers.containers import SUFFIXES, TABLE_SUFFIXES, is_zarr
from pdeherd.data.readers.reader import added_suffixes
from pdeherd.data.readers.reading import natural_order
from pdeherd.data.readers.split_names import MAIN_SPLITS, by_name, splits_named
from pdeherd.data.readers.vtk_files import vtk_sources
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import read_versioned


def files_by_split(path: Path, key: str | None = None) -> dict[str, list[Path]]:
    """A folder may name its splits in its subfolders or its files' names. Anything else is all `train`."""
    path = path.expanduser()
    if with_cases := next(filter(airfoil_cases, (path, path / "Dataset")), None):
        return READERS["airfrans"].listed_splits(with_cases, key) or {"train": files_of(path)}
    for root in (path, path / "data"):
        if splits := _in_subfolders(root):
            return splits
    files = files_of(path)
    above = os.path.commonpath([file.absolute().parent for file in files])
    named = splits_named([os.path.relpath(file.with_suffix(""), above) for file in files])
    if len(files) == 1 or all(names == named[0] for names in named):
        return {"train": files}
    return by_name(dict(zip(files, named, strict=True)))


def _in_subfolders(root: Path) -> dict[str, list[Path]]:
    """Subfolders that name no split are passed over, unless they hold generated data, which are a shifted split."""
    folders = sorted(each for each in root.glob("[!.]*") if each.is_dir() and not is_zarr(each) and _has_data(each))
    named = {folder: splits_named([folder.name])[0] for folder in folders}
    if not any(named.values()):
        return {}
    named |= {each: {each.name} for each in folders if not named[each] and (each / "dataset.json").exists()}
    loose = {file: splits_named([file.stem])[0] for file in _data_files(root)}
    has_training = {"train"} in (*named.values(), *loose.values())
    entries = {entry: names for entry, names in (named | loose).items() if names or not has_training}
    order = {name: at for at, name in enumerate(MAIN_SPLITS)}
    splits = sorted(by_name(entries).items(), key=lambda split: order.get(split[0], len(order)))
    return {name: [file for entry in listed for file in files_of(entry)] for name, listed in splits}


def _has_data(folder: Path) -> bool:
    try:
        return bool(files_of(folder))
    except PdeherdError:
        return (folder / "dataset.json").exists()


def _data_files(folder: Path, suffixes: Collection[str] = ()) -> list[Path]:
    suffixes = suffixes or (*SUFFIXES, *added_suffixes())
    return _in_order(file for file in folder.glob("[!.]*") if file.suffix.lower() in suffixes)


def _in_order(files: Iterable[Path]) -> list[Path]:
    return sorted(files, key=lambda file: natural_order(str(file)))


def airfoil_cases(path: Path) -> list[Path]:
    """The folders in AirfRANS' layout: this one, or those in it."""
    return sorted(
        {file.parent for pattern in ("*_aerofoil.vtp", "airFoil2D_*/*_aerofoil.vtp") for file in path.glob(pattern)}
    )


def matches_of(path: Path) -> list[Path]:
    """The path itself, or what it matches as a glob."""
    path = path.expanduser()
    if found := [path] if path.exists() else _in_order(map(Path, glob(str(path), recursive=True))):  # noqa: PTH207
        return found
    raise PdeherdError(f"{path} {'matches no file' if '*' in str(path) else 'does not exist'}. Check the path.")


def files_of(path: Path) -> list[Path]:
    """Of a file, a folder or a glob."""
    if not (path := path.expanduser()).exists():
        return list(dict.fromkeys(file for match in matches_of(path) for file in files_of(match)))
    if not path.is_dir() or is_zarr(path):
        return vtk_sources(path) or [path]
    if cases := airfoil_cases(path):
        return cases
    if (path / "dataset.json").exists():
        pieces = [path / Path(name).name for name in read_versioned(path / "dataset.json", "dataset")["pieces"]]
        if not all(piece.exists() for piece in pieces):
            raise PdeherdError(f"{path} lacks some of its pieces. Run the command that generated it again.")
        return pieces
    files = _data_files(path)
    if not files and (sources := vtk_sources(path)):
        return sources
    for suffixes in ((".tfrecord",), TABLE_SUFFIXES):  # only where there are no arrays, beside which tables are notes
        files = files or _data_files(path, suffixes)
    if not files:
        raise PdeherdError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the folder that does, or a file.")
    return files
