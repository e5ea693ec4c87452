"""The built-in formats. They are asked whether some files are theirs in the order of the registry's table."""

from collections.abc import Callable
from pathlib import Path

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.arrays import read_arrays
from pdeherd.data.readers.containers import Container, Labelled, is_case_folder, open_arrays
from pdeherd.data.readers.joining import side_by_side
from pdeherd.data.readers.mesh_graph_nets import mesh_graph_nets
from pdeherd.data.readers.mesh_layouts import IN_ONE_FILE, geo_fno
from pdeherd.data.readers.meshes import read_meshes
from pdeherd.data.readers.paraview_tables import is_from_paraview, read_paraview
from pdeherd.data.readers.reader import Reader, name_of
from pdeherd.data.readers.series import read_table
from pdeherd.data.readers.tables import TABLE_SUFFIXES
from pdeherd.data.readers.vtk_files import VTK_SUFFIXES, read_series
from pdeherd.data.readers.xdmf import XDMF_SUFFIXES, heavy_files, indexes_of, xdmf_series
from pdeherd.runtime.errors import PdeherdError


def _each_file(read: Callable[[Path, FileSettings], Dataset], files: list[Path], settings: FileSettings) -> Dataset:
    return side_by_side(name_of(files), [read(file, settings) for file in files], [*map(str, files)])


class Vtk(Reader):
    suffixes = (".pvd", *VTK_SUFFIXES)

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return read_series(files, settings)


class Xdmf(Reader):
    """With `data.axes`, the HDF5 file beside it is read as plain arrays."""

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return not settings.axes and bool(indexes_of(files))

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        indexes = indexes_of(files)
        described = {*indexes, *(file for index in indexes for file in heavy_files(index))}
        if others := [file for file in files if file not in described]:
            raise PdeherdError(f"{others[0].name} is no part of {indexes[0].name}. Name the files to read, or a glob.")
        return read_meshes(name_of(indexes), "XDMF", [*map(xdmf_series, indexes)], settings)


class ParaViewTables(Reader):
    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return files[0].suffix.lower() in TABLE_SUFFIXES and is_from_paraview(files[0])

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return read_paraview(files, settings)


class MeshGraphNets(Reader):
    suffixes = (".tfrecord",)

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return _each_file(mesh_graph_nets, files, settings)


class Sensors(Reader):
    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return files[0].suffix.lower() in TABLE_SUFFIXES and not settings.axes

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return _each_file(read_table, files, settings)


class GeoFno(Reader):
    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return not settings.axes and geo_fno(files, FileSettings()) is not None

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        dataset = geo_fno(files, settings)
        assert dataset is not None
        return dataset


class CasesOnPoints(Reader):
    """The layouts on points that keep everything in one file."""

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return not settings.axes and not is_case_folder(files[0]) and cls._read(files[0], settings) is not None

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        datasets = [self._read(file, settings) for file in files]
        if None in datasets:
            raise PdeherdError(f"{files[datasets.index(None)]} is not laid out as {files[0].name} is. Read them apart.")
        names = [None if "environment" in open_arrays(file) else str(file) for file in files]
        return side_by_side(name_of(files), [dataset for dataset in datasets if dataset], names)

    @staticmethod
    def _read(path: Path, settings: FileSettings) -> Dataset | None:
        layouts = () if isinstance(arrays := open_arrays(path), Labelled) else IN_ONE_FILE
        return next(filter(None, (layout(path, arrays, settings) for layout in layouts)), None)


class Grids(Reader):
    """HDF5, NetCDF, Zarr, NumPy, PyTorch and MATLAB files, which are told by their content."""

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return not is_case_folder(files[0])

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        files = [file for file in files if file.suffix.lower() not in XDMF_SUFFIXES] or files
        return read_arrays(name_of(files), [*map(Container.of_file, files)], settings)
