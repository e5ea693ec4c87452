"""Finds the data files that a path or a glob stands for, and the split that each belongs to."""

import os
from collections.abc import Collection, Iterable
from glob import glob
from pathlib import Path

from pdeherd.config.registry import READERS
from pdeherd.data.readers.containers import ARRAY_SUFFIXES, XDMF_SUFFIXES, is_zarr
from pdeherd.data.readers.hub_files import fetched, is_on_hub
from pdeherd.data.readers.reader import natural_order
from pdeherd.data.readers.split_names import MAIN_SPLITS, by_name, splits_named
from pdeherd.data.readers.tables import TABLE_SUFFIXES
from pdeherd.data.readers.vtk_files import VTK_SUFFIXES, pvd_series
from pdeherd.data.readers.xdmf import heavy_files
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import read_versioned

SUFFIXES = (*ARRAY_SUFFIXES, *XDMF_SUFFIXES)


def files_by_split(path: Path, key: str | None = None, used: Collection[str] | None = None) -> dict[str, list[Path]]:
    """A folder may name its splits in its subfolders or its files' names. Anything else is all `train`.

    Of data on the hub, only the splits that are `used` are fetched. By default that is all.
    """
    if is_on_hub(path):
        return fetched(path, lambda folder: files_by_split(folder, key), used)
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
    """Subfolders that name no split are skipped, unless they hold generated data, which then are a shifted split."""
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
    """By default, the files of arrays and those that a plugin reads."""
    added = [suffix for name in READERS if name in READERS.added for suffix in READERS[name].suffixes]
    return _with_suffix(folder.glob("[!.]*"), suffixes or (*SUFFIXES, *added))


def _with_suffix(files: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    return sorted((file for file in files if file.suffix.lower() in suffixes), key=natural_order)


def _mesh_files(path: Path) -> list[Path]:
    """The index files in a folder or its subfolders with the files that they list, or else the VTK files there."""
    found = [path] if path.is_file() else [*path.glob("[!.]*"), *path.glob("[!.]*/[!.]*")]
    if indexes := _with_suffix(found, [".pvd"]):
        return [*indexes, *(frame for index in indexes for frame in pvd_series(index).files[1:])]
    if indexes := _with_suffix(found, XDMF_SUFFIXES):
        return [*indexes, *dict.fromkeys(file for index in indexes for file in heavy_files(index) if file.exists())]
    return _with_suffix(found, VTK_SUFFIXES)


def airfoil_cases(path: Path) -> list[Path]:
    """Return the folders of cases in AirfRANS' layout: this one, or those in it."""
    return sorted({file.parent for above in ("", "airFoil2D_*/") for file in path.glob(f"{above}*_aerofoil.vtp")})


def matches_of(path: Path) -> list[Path]:
    """Return the path itself, or what it matches as a glob."""
    path = path.expanduser()
    if found := [str(path)] if path.exists() else glob(str(path), recursive=True):  # noqa: PTH207
        return sorted(map(Path, found), key=natural_order)
    raise PdeherdError(f"{path} {'matches no file' if '*' in str(path) else 'does not exist'}. Check the path.")


def files_of(path: Path) -> list[Path]:
    """Return the data files of a file, a folder or a glob."""
    if is_on_hub(path):
        return fetched(path, lambda folder: {"all": files_of(folder)})["all"]
    if not (path := path.expanduser()).exists():
        return list(dict.fromkeys(file for match in matches_of(path) for file in files_of(match)))
    if not path.is_dir() or is_zarr(path):
        return _mesh_files(path) or [path]
    if cases := airfoil_cases(path):
        return cases
    if (path / "dataset.json").exists():
        pieces = [path / Path(name).name for name in read_versioned(path / "dataset.json", "dataset")["pieces"]]
        if not all(piece.exists() for piece in pieces):
            raise PdeherdError(f"{path} lacks some of its pieces. Run the command that generated it again.")
        return pieces
    files = _data_files(path) or _mesh_files(path) or _data_files(path, [".tfrecord"])
    files = files or _data_files(path, TABLE_SUFFIXES)  # last, since tables beside other data are notes
    if not files:
        raise PdeherdError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the folder that does, or a file.")
    return files
