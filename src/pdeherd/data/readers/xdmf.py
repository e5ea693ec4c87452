"""XDMF files, which describe a series on a mesh whose arrays lie in HDF5 files beside them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np

from pdeherd.data.readers.containers import open_arrays
from pdeherd.data.readers.meshes import Series, Snapshot
from pdeherd.runtime.errors import PdeherdError, extra

XDMF_SUFFIXES = (".xdmf", ".xmf")


def heavy_files(index: Path) -> list[Path]:
    """The HDF5 files that it refers to."""
    names = re.findall(r">\s*([^<>:]+?\.(?:h5|hdf5?)):", index.read_text(errors="replace"))
    return [index.parent / name for name in dict.fromkeys(names)]


def indexes_of(files: list[Path]) -> list[Path]:
    """The XDMF files among these, or else those beside them that describe them. Grids are read as plain arrays."""
    if not (indexes := [file for file in files if file.suffix.lower() in XDMF_SUFFIXES]):
        beside = sorted(file for suffix in XDMF_SUFFIXES for file in files[0].parent.glob(f"[!.]*{suffix}"))
        indexes = [index for index in beside if set(heavy_files(index)) & set(files)]
    return [index for index in indexes if not re.search(rb"(?i)[23]D(CoRect|Rect|S)Mesh", index.read_bytes())]


@cache
def _reader_class() -> Any:
    class SeriesReader(extra("meshio", "mesh").xdmf.TimeSeriesReader):  # type: ignore[misc]
        def _read_data_item(self, item: Element) -> np.ndarray:
            """meshio lacks XDMF 3's part of an array, which is written `file:array|start:stride:count:shape`."""
            if item.get("Format") != "HDF":
                return super()._read_data_item(item)
            address, _, slab = (item.text or "").strip().partition("|")
            file, _, name = address.rpartition(":")
            rows = [map(int, row.split()) for row in slab.split(":")[:3]]
            index = tuple(slice(at, at + step * count, step) for at, step, count in zip(*rows, strict=True))
            values = open_arrays(self.filename.parent / file)[name.lstrip("/")][index]
            return values.reshape([int(length) for length in item.attrib["Dimensions"].split()]) if slab else values

    return SeriesReader


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except PdeherdError:
        raise
    except (extra("meshio", "mesh").ReadError, ParseError, LookupError, ValueError, AttributeError, OSError) as error:
        raise PdeherdError(
            f"Cannot read {path} as an XDMF 3 series on an unstructured mesh ({error!r}). Save it as VTK files, or "
            "read its HDF5 file with data.key and data.axes."
        ) from error


def xdmf_series(path: Path) -> Series:
    with _reading(path):
        reader = _reader_class()(path)
        steps, shared = reader.collection, reader.mesh_grid
        times = np.array([float(step.find("Time").attrib["Value"]) for step in steps])
    meshes = []  # a step without a mesh of its own includes an earlier one
    for step in steps:
        meshes.append(shared := shared if step.find("Geometry") is None else step)

    @lru_cache(1)
    def mesh_of(grid: Element) -> tuple[np.ndarray, list[Any]]:
        reader.mesh_grid = grid
        return reader.read_points_cells()

    def snapshot(at: int) -> Snapshot:
        with _reading(path):
            points, cells = mesh_of(meshes[at])
            _, on_points, in_cells = reader.read_data(at)
        kinds = {name: blocks[0].dtype.kind for name, blocks in in_cells.items()}
        kinds = {name: values.dtype.kind for name, values in on_points.items()} | kinds

        def array(name: str) -> np.ndarray:
            return on_points[name] if name in on_points else _at_points(len(points), cells, in_cells[name])

        is_real = {name: kind == "f" for name, kind in kinds.items()}
        return Snapshot(f"{path.name} at time {times[at]:g}", points, is_real, array)

    return Series([path], path.name, len(steps), snapshot, times)


def _at_points(count: int, cells: list[Any], blocks: list[np.ndarray]) -> np.ndarray:
    """The mean of the cells around each point."""
    sums = np.zeros((count, 1 + blocks[0][0].size))
    for block, values in zip(cells, blocks, strict=True):
        np.add.at(sums, block.data, np.c_[np.ones(len(values)), values.reshape(len(values), -1)][:, None])
    return sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], np.nan)
