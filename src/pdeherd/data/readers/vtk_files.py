"""VTK files: a series of them is a trajectory, and one alone a steady case."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Points, Values, component_names
from pdeherd.data.points import points_dataset
from pdeherd.data.readers.reading import natural_order
from pdeherd.runtime.errors import PdeherdError, extra

VTK_SUFFIXES = (".vtu", ".vtp", ".vtk", ".vti", ".vts", ".vtr")


def read_vtk(path: Path) -> Any:
    pyvista = extra("pyvista", "mesh")
    try:
        with pyvista.vtk_verbosity("off"):
            mesh = pyvista.read(path)
    except (OSError, ValueError, RuntimeError) as error:
        raise PdeherdError(f"Cannot read {path}: {error}") from error
    if not mesh.n_points:
        raise PdeherdError(f"{path} holds no points. It may be damaged.")
    return mesh


def point_array(mesh: Any, name: str, path: Path) -> np.ndarray:
    """Values in cells are averaged to the points."""
    if name not in mesh.array_names:
        raise PdeherdError(f"{path} has no array '{name}'. It holds: {', '.join(mesh.array_names) or 'none'}.")
    values = np.asarray((mesh if name in mesh.point_data else mesh.cell_data_to_point_data()).point_data[name])
    if not np.isfinite(values).all():
        raise PdeherdError(f"'{name}' in {path} has NaN or infinite values. Mend or remove the file.")
    return values


def _frames_of(index: Path) -> list[Path]:
    """A .pvd file lists a series' files with their times."""
    from xml.etree import ElementTree

    try:
        listed = [
            (float(each.get("timestep", 0)), each.attrib["file"]) for each in ElementTree.parse(index).iter("DataSet")
        ]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise PdeherdError(f"Cannot read {index}: {error}") from error
    if not listed or len({time for time, _ in listed}) < len(listed):
        raise PdeherdError(f"{index} must list one file for each time.")
    return [index.parent / name.replace("\\", "/") for _, name in sorted(listed)]


def vtk_sources(path: Path) -> list[Path]:
    """The .pvd files in a folder or its subfolders with the files that they list, or else the VTK files there."""
    found = [path] if path.is_file() else [*path.glob("[!.]*"), *path.glob("[!.]*/[!.]*")]
    found.sort(key=lambda file: natural_order(str(file)))
    if indexes := [file for file in found if file.suffix.lower() == ".pvd"]:
        return [*indexes, *(frame for index in indexes for frame in _frames_of(index))]
    return [file for file in found if file.suffix.lower() in VTK_SUFFIXES]


def read_series(files: list[Path], settings: FileSettings) -> Dataset:
    """Without a .pvd file, the files of a series differ only in their last number."""
    series = [_frames_of(file) for file in files if file.suffix.lower() == ".pvd"]
    if not series:
        by_stem: dict[Any, list[Path]] = {}
        for file in files:
            stem = file if settings.inputs else (file.parent, re.sub(r"\d+$", "", file.stem))
            by_stem.setdefault(stem, []).append(file)
        series = list(by_stem.values())
    series = [frames[:: settings.stride] for frames in series]
    first = read_vtk(series[0][0])
    given = [name.strip() for name in (settings.inputs or "").split(",") if name]
    stored = [name for name in dict.fromkeys([*first.point_data, *first.cell_data]) if first[name].dtype.kind == "f"]
    sought = (
        [name.strip() for name in settings.key.split(",")] if settings.key else [n for n in stored if n not in given]
    )
    if not sought:
        raise PdeherdError(f"{series[0][0]} holds no field of real numbers. Name one with data.key.")
    axes = np.flatnonzero(np.ptp(first.points, axis=0) > 0)

    def components(mesh: Any, name: str, path: Path) -> np.ndarray:
        values = point_array(mesh, name, path).reshape(mesh.n_points, -1).T
        return values[axes] if len(values) == 3 else values

    def names(arrays: list[str]) -> list[str]:
        return [each for name in arrays for each in component_names(name, len(components(first, name, series[0][0])))]

    @lru_cache(2)
    def read(row: int) -> tuple[Values, Points]:
        frames, points = [], None
        for path in series[row]:
            mesh = read_vtk(path)
            if points is not None and not np.array_equal(points, mesh.points):
                raise PdeherdError(
                    f"The points of {path} differ from those of {series[row][0].name}. A series needs one mesh."
                )
            points = np.asarray(mesh.points)
            frames.append(np.concatenate([components(mesh, name, path) for name in given + sought]))
        return np.array(frames, np.float32), np.asarray(points)[:, axes]

    lengths, fields = [len(frames) for frames in series], tuple(names(given + sought))
    values, points = (lambda row: read(row)[0]), (lambda row: read(row)[1])
    return points_dataset(files[0].resolve().parent, "VTK", fields, lengths, values, points, len(names(given)))
