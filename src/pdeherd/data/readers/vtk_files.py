"""The reader of VTK files. A series of them is a trajectory, and a single one is a steady case."""

from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.meshes import Series, Snapshot, numbered_series, read_meshes
from pdeherd.data.readers.reader import Reader
from pdeherd.runtime.errors import PdeherdError, extra

VTK_SUFFIXES = (".vtu", ".vtp", ".vtk", ".vti", ".vts", ".vtr")


class Vtk(Reader):
    suffixes = (".pvd", *VTK_SUFFIXES)

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        series = [pvd_series(file) for file in files if file.suffix.lower() == ".pvd"]
        series = series or numbered_series(files, _snapshot, bool(settings.inputs))
        return read_meshes(files[0].resolve().parent.name, "VTK", series, settings)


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
    """Return an array at the points, and refuse it unless all its values are finite."""
    if name not in mesh.array_names:
        raise PdeherdError(f"{path} has no array '{name}'. It holds: {', '.join(mesh.array_names) or 'none'}.")
    values = _at_points(mesh, name)
    if not np.isfinite(values).all():
        raise PdeherdError(f"'{name}' in {path} has NaN or infinite values. Mend or remove the file.")
    return values


def _snapshot(path: Path) -> Snapshot:
    mesh = read_vtk(path)
    is_float = {name: mesh[name].dtype.kind == "f" for name in [*mesh.point_data, *mesh.cell_data]}
    return Snapshot(path.name, np.asarray(mesh.points), is_float, partial(_at_points, mesh))


def pvd_series(index: Path) -> Series:
    """A .pvd file lists the files of a series with their times."""
    try:
        entries = list(ElementTree.parse(index).iter("DataSet"))
        times = np.array([float(entry.get("timestep", 0)) for entry in entries])
        files = [index.parent / entry.attrib["file"].replace("\\", "/") for entry in entries]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise PdeherdError(f"Cannot read {index}: {error}") from error
    if not files:
        raise PdeherdError(f"{index} must list one file for each time.")
    return Series([index, *files], index.name, len(files), lambda at: _snapshot(files[at]), times)
