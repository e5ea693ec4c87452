"""VTK files: a series of them is a trajectory, and one alone a steady case."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.meshes import Series, Snapshot, numbered_series, read_meshes
from pdeherd.data.readers.reading import natural_order
from pdeherd.data.readers.xdmf import XDMF_SUFFIXES, heavy_files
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


def _at_points(mesh: Any, name: str) -> np.ndarray:
    """Values in cells are averaged to the points."""
    return np.asarray((mesh if name in mesh.point_data else mesh.cell_data_to_point_data()).point_data[name])


def point_array(mesh: Any, name: str, path: Path) -> np.ndarray:
    """An array that may have no masked point."""
    if name not in mesh.array_names:
        raise PdeherdError(f"{path} has no array '{name}'. It holds: {', '.join(mesh.array_names) or 'none'}.")
    values = _at_points(mesh, name)
    if not np.isfinite(values).all():
        raise PdeherdError(f"'{name}' in {path} has NaN or infinite values. Mend or remove the file.")
    return values


def _snapshot(path: Path) -> Snapshot:
    mesh = read_vtk(path)
    is_real = {name: mesh[name].dtype.kind == "f" for name in [*mesh.point_data, *mesh.cell_data]}
    return Snapshot(path.name, np.asarray(mesh.points), is_real, partial(_at_points, mesh))


def _indexed_series(index: Path) -> Series:
    """A .pvd file lists a series' files with their times."""
    from xml.etree import ElementTree

    try:
        listed = [
            (float(each.get("timestep", 0)), each.attrib["file"]) for each in ElementTree.parse(index).iter("DataSet")
        ]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise PdeherdError(f"Cannot read {index}: {error}") from error
    if not listed:
        raise PdeherdError(f"{index} must list one file for each time.")
    files, times = (
        [index.parent / name.replace("\\", "/") for _, name in listed],
        np.array([time for time, _ in listed]),
    )
    return Series([index, *files], index.name, len(files), lambda at: _snapshot(files[at]), times)


def vtk_sources(path: Path) -> list[Path]:
    """The index files in a folder or its subfolders with the files that they list, or else the VTK files there."""
    found = [path] if path.is_file() else [*path.glob("[!.]*"), *path.glob("[!.]*/[!.]*")]
    found.sort(key=lambda file: natural_order(str(file)))
    if indexes := [file for file in found if file.suffix.lower() == ".pvd"]:
        return [*indexes, *(frame for index in indexes for frame in _indexed_series(index).files[1:])]
    if indexes := [file for file in found if file.suffix.lower() in XDMF_SUFFIXES]:
        return [*indexes, *dict.fromkeys(file for index in indexes for file in heavy_files(index) if file.exists())]
    return [file for file in found if file.suffix.lower() in VTK_SUFFIXES]


def read_series(files: list[Path], settings: FileSettings) -> Dataset:
    series = [_indexed_series(file) for file in files if file.suffix.lower() == ".pvd"]
    series = series or numbered_series(files, _snapshot, bool(settings.inputs))
    return read_meshes(files[0].resolve().parent.name, "VTK", series, settings)
