"""The built-in formats, in the order in which they are asked whether some files are theirs."""

from collections.abc import Callable
from pathlib import Path

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.arrays import read_arrays
from pdeherd.data.readers.containers import TABLE_SUFFIXES, Container, is_zarr, open_arrays
from pdeherd.data.readers.joining import side_by_side
from pdeherd.data.readers.mesh_graph_nets import mesh_graph_nets
from pdeherd.data.readers.mesh_layouts import IN_ONE_FILE, geo_fno
from pdeherd.data.readers.reader import Reader, name_of
from pdeherd.data.readers.series import read_table
from pdeherd.data.readers.vtk_files import VTK_SUFFIXES, read_series
from pdeherd.runtime.errors import PdeherdError


def _each_file(read: Callable[[Path, FileSettings], Dataset], files: list[Path], settings: FileSettings) -> Dataset:
    return side_by_side(name_of(files), [read(file, settings) for file in files], [*map(str, files)])


class AirfRANS(Reader):
    def claims(self, files: list[Path], settings: FileSettings) -> bool:
        return files[0].is_dir() and not is_zarr(files[0])

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        from pdeherd.aero.airfrans import read_cases

        return read_cases(files)


class Vtk(Reader):
    suffixes = (".pvd", *VTK_SUFFIXES)

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return read_series(files, settings)


class MeshGraphNets(Reader):
    suffixes = (".tfrecord",)

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return _each_file(mesh_graph_nets, files, settings)


class Sensors(Reader):
    def claims(self, files: list[Path], settings: FileSettings) -> bool:
        return files[0].suffix.lower() in TABLE_SUFFIXES and not settings.axes

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return _each_file(read_table, files, settings)


class GeoFno(Reader):
    def claims(self, files: list[Path], settings: FileSettings) -> bool:
        return not settings.axes and geo_fno(files, FileSettings()) is not None

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        dataset = geo_fno(files, settings)
        assert dataset is not None
        return dataset


class CasesOnPoints(Reader):
    """The layouts on points that keep everything in one file."""

    def claims(self, files: list[Path], settings: FileSettings) -> bool:
        return not settings.axes and self._read(files[0], settings) is not None

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        datasets = [self._read(file, settings) for file in files]
        if None in datasets:
            raise PdeherdError(f"{files[datasets.index(None)]} is not laid out as {files[0].name} is. Read them apart.")
        names = [None if "environment" in open_arrays(file) else str(file) for file in files]
        return side_by_side(name_of(files), [dataset for dataset in datasets if dataset], names)

    def _read(self, path: Path, settings: FileSettings) -> Dataset | None:
        return next(filter(None, (layout(path, open_arrays(path), settings) for layout in IN_ONE_FILE)), None)


class Grids(Reader):
    """HDF5, NetCDF, Zarr, NumPy, PyTorch and MATLAB files, which are told by their content."""

    def claims(self, files: list[Path], settings: FileSettings) -> bool:
        return True

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return read_arrays(name_of(files), [*map(Container.of_file, files)], settings)


BUILT_IN: list[Reader] = [AirfRANS(), Vtk(), MeshGraphNets(), Sensors(), GeoFno(), CasesOnPoints(), Grids()]
