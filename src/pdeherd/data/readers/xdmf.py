"""The reader of XDMF files, which describe a time series on a mesh whose arrays are in HDF5 files beside them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.containers import XDMF_SUFFIXES, open_arrays
from pdeherd.data.readers.meshes import Series, Snapshot, read_meshes
from pdeherd.data.readers.reader import Reader, name_of
from pdeherd.runtime.errors import PdeherdError, extra


class Xdmf(Reader):
    """With `data.axes`, or for a structured grid, the HDF5 file is left to the reader of plain arrays."""

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return not settings.axes and bool(_indexes_of(files))

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        indexes = _indexes_of(files)
        described = {*indexes, *(file for index in indexes for file in heavy_files(index))}
        if others := [file for file in files if file not in described]:
            raise PdeherdError(f"{others[0].name} is no part of {indexes[0].name}. Name the files to read, or a glob.")
        return read_meshes(name_of(indexes), "XDMF", [*map(_series, indexes)], settings)


def heavy_files(index: Path) -> list[Path]:
    """Return the HDF5 files that an XDMF file refers to."""
    names = re.findall(r">\s*([^<>:]+?\.(?:h5|hdf5?)):", index.read_text(errors="replace"))
    return [index.parent / name for name in dict.fromkeys(names)]


def _indexes_of(files: list[Path]) -> list[Path]:
    """The XDMF files of unstructured meshes among these files, or else those beside them that describe them."""
    if not (indexes := [file for file in files if file.suffix.lower() in XDMF_SUFFIXES]):
        given = set(files)
        beside = sorted(file for suffix in XDMF_SUFFIXES for file in files[0].parent.glob(f"[!.]*{suffix}"))
        indexes = [index for index in beside if given.intersection(heavy_files(index))]
    return [index for index in indexes if not re.search(rb"(?i)[23]D(CoRect|Rect|S)Mesh", index.read_bytes())]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except PdeherdError:
        raise
    except (ElementTree.ParseError, LookupError, ValueError, AttributeError, OSError) as error:
        raise PdeherdError(
            f"Cannot read {path} as an XDMF 3 series on an unstructured mesh ({error!r}). Save it as VTK files, or "
            "read its HDF5 file with data.key and data.axes."
        ) from error


def _array(element: Any, folder: Path) -> np.ndarray:
    """Read an element's one DataItem. Part of an HDF5 array is written `file:array|start:stride:count:shape`."""
    (item,) = element.findall("DataItem")
    shape, content = [int(length) for length in item.attrib["Dimensions"].split()], item.text.strip()
    if item.get("Format") != "HDF":
        kind = {"Float": "f", "Int": "i", "Char": "i"}.get(item.get("DataType", item.get("NumberType", "Float")), "u")
        dtype = (">" if item.get("Endian") == "Big" else "<") + kind + item.get("Precision", "4")
        is_binary = item.get("Format") == "Binary"
        return (np.fromfile(folder / content, dtype) if is_binary else np.array(content.split(), dtype)).reshape(shape)
    address, _, slab = content.partition("|")
    file, _, name = address.rpartition(":")
    rows = [map(int, row.split()) for row in slab.split(":")[:3]]
    index = tuple(slice(start, start + step * count, step) for start, step, count in zip(*rows, strict=True))
    values = open_arrays(folder / file)[name.lstrip("/")][index]
    return values.reshape(shape) if slab else values


def _series(path: Path) -> Series:
    with _reading(path):
        domain: Any = ElementTree.parse(path).find("Domain")
        steps = domain.findall("Grid[@CollectionType='Temporal']")[-1].findall("Grid")
        times = np.array([float(step.find("Time").attrib["Value"]) for step in steps])
        meshes = (domain.findall("Grid[Geometry]") or [step for step in steps if step.find("Geometry") is not None])[:1]
        for step in steps:  # a step without a mesh of its own includes an earlier one
            meshes.append(meshes[-1] if step.find("Geometry") is None else step)

    @lru_cache(1)
    def points_of(mesh: Any) -> np.ndarray:
        geometry = mesh.find("Geometry")
        if (kind := geometry.get("GeometryType", "XYZ")) not in ("XY", "XYZ"):
            raise ValueError(f"the geometry is of type {kind}")
        return _array(geometry, path.parent)

    @lru_cache(1)
    def cells_of(mesh: Any) -> list[np.ndarray]:
        """The nodes of each cell, in blocks of cells of one type."""
        nodes = _array(topology := mesh.find("Topology"), path.parent)
        if topology.get("Type", topology.get("TopologyType")) != "Mixed":
            return [nodes]
        return [block.data for block in extra("meshio.xdmf.common", "mesh").translate_mixed_cells(nodes)]

    def snapshot(at: int) -> Snapshot:
        centred: dict[str, dict[str, np.ndarray]] = {"Node": {}, "Cell": {}}
        with _reading(path):
            points = points_of(mesh := meshes[at + 1])
            for each in steps[at].findall("Attribute"):
                centred[each.get("Center", "Node")][each.get("Name")] = _array(each, path.parent)

        def at_points(name: str) -> np.ndarray:
            if name in centred["Node"]:
                return centred["Node"][name]
            with _reading(path):
                return _cell_means(len(points), cells_of(mesh), centred["Cell"][name])

        is_float = {name: values.dtype.kind == "f" for name, values in (centred["Node"] | centred["Cell"]).items()}
        return Snapshot(f"{path.name} at time {times[at]:g}", points, is_float, at_points)

    return Series([path], path.name, len(steps), snapshot, times)


def _cell_means(count: int, cells: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Average the values of the cells around each of `count` points."""
    counted = np.c_[np.ones(len(values)), values.reshape(len(values), -1)]
    sums = np.zeros((count, counted.shape[1]))
    for nodes, own in zip(cells, np.split(counted, np.cumsum([*map(len, cells)])[:-1]), strict=True):
        np.add.at(sums, nodes, own[:, None])
    return sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], np.nan)
