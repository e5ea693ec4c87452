"""A forecast as VTK's XML files, one for each step, and the .pvd index by which ParaView plays them."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from jaxtyping import Float, Shaped

from pdeherd.data.dataset import Points
from pdeherd.data.labels import Axis
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic

if TYPE_CHECKING:
    from pdeherd.models.forecast import Forecast

Fields = dict[str, Float[np.ndarray, "*space"]]


def steps_folder(index: Path) -> Path:
    return index.with_name(f"{index.stem}_steps")


def write_series(forecast: "Forecast", index: Path) -> None:
    points, grid = forecast.points, forecast.mean.shape[2:]
    if (count := len(grid) if points is None else points.shape[1]) > 3:
        raise PdeherdError(f"VTK has three coordinates, and this forecast has {count}. Write it as NetCDF.")
    times = np.arange(1, len(forecast.mean) + 1) if forecast.times is None else forecast.times
    axes = forecast.labels.space or tuple(Axis(letter) for letter in "xyz"[: len(grid)])
    folder, (listing, collection) = steps_folder(index), _document("Collection")
    with atomic(folder, merge=True) as scratch:
        scratch.mkdir()
        for step, time in enumerate(times):
            fields = dict(zip(forecast.fields, forecast.mean[step], strict=True))
            fields |= {f"{name}_std": own for name, own in zip(forecast.fields, forecast.std[step], strict=True)}
            name = f"step_{step + 1:04d}.{'vtr' if points is None else 'vtp'}"
            (_on_grid(fields, axes) if points is None else _on_points(fields, points)).write(scratch / name)
            SubElement(collection, "DataSet", timestep=repr(float(time)), file=f"{folder.name}/{name}")
    with atomic(index) as scratch:
        listing.write(scratch)


def _document(kind: str, **attributes: str) -> tuple[ElementTree, Element]:
    root = Element("VTKFile", type=kind, version="1.0", byte_order="LittleEndian", header_type="UInt64")
    return ElementTree(root), SubElement(root, kind, attributes)


def _add_arrays(piece: Element, section: str, arrays: dict[str, Shaped[np.ndarray, "entry *component"]]) -> None:
    parent = SubElement(piece, section)
    for name, values in arrays.items():
        content = values.astype(values.dtype.newbyteorder("<")).tobytes()
        layout = {"type": values.dtype.name.capitalize(), "NumberOfComponents": str(values[0].size)}
        array = SubElement(parent, "DataArray", layout, Name=name, format="binary")
        array.text = base64.b64encode(len(content).to_bytes(8, "little") + content).decode()


def _on_grid(fields: Fields, axes: tuple[Axis, ...]) -> ElementTree:
    """Axes that say whether they are x, y or z become those. VTK wants rising coordinates, and x to run fastest."""
    grid, letters = next(iter(fields.values())).shape, [axis.letter for axis in axes]
    if len(set(letters) - {""}) < len(axes):
        letters = list("xyz"[: len(axes)])
    given = [np.array(axis.coordinates or range(count), float) for axis, count in zip(axes, grid, strict=True)]
    rising, slowest_first = np.ix_(*map(np.argsort, given)), np.argsort(letters)[::-1]
    lines = {letter: np.zeros(1) for letter in "xyz"} | dict(zip(letters, map(np.sort, given), strict=True))
    extent = " ".join(f"0 {len(line) - 1}" for line in lines.values())
    document, content = _document("RectilinearGrid", WholeExtent=extent)
    piece = SubElement(content, "Piece", Extent=extent)
    flat = {name: values[rising].transpose(slowest_first).ravel() for name, values in fields.items()}
    _add_arrays(piece, "PointData", flat)
    _add_arrays(piece, "Coordinates", lines)
    return document


def _on_points(fields: Fields, points: Points) -> ElementTree:
    """Each point is also a cell, or ParaView would draw nothing."""
    (document, content), each = _document("PolyData"), np.arange(len(points))
    piece = SubElement(content, "Piece", NumberOfPoints=str(len(points)), NumberOfVerts=str(len(points)))
    _add_arrays(piece, "PointData", fields)
    _add_arrays(piece, "Points", {"points": np.pad(points, ((0, 0), (0, 3 - points.shape[1])))})
    _add_arrays(piece, "Verts", {"connectivity": each, "offsets": each + 1})
    return document
