"""ParaView's CSV files: a row for each point of a mesh, and a file for each time."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Points
from pdeherd.data.readers.meshes import Series, Snapshot, numbered_series, read_meshes
from pdeherd.data.readers.reader import name_of
from pdeherd.data.readers.tables import numbers, read_cells
from pdeherd.runtime.errors import PdeherdError

_NOT_FIELDS = re.compile(r"Points|Time(Step)?|vtk.*|(Point|Cell) ID|.*_Magnitude")


def _columns(header: list[str]) -> dict[str, list[int]]:
    """The columns of each array. Components are written U:0 or U_0."""
    columns: dict[str, list[int]] = {}
    mark = ":" if "Points:0" in header else "_"
    for at, name in enumerate(header):
        stem, _, component = name.rpartition(mark)
        columns.setdefault(stem if component.isdigit() and f"{stem}{mark}0" in header else name, []).append(at)
    return {name: sorted(own, key=header.__getitem__) for name, own in columns.items() if name}


def is_from_paraview(path: Path) -> bool:
    return bool({"Points:0", "Points_0"} & set(read_cells(path, only_head=True).iloc[0]))


def _snapshot(path: Path) -> Snapshot:
    cells = read_cells(path)
    columns, rows = _columns(cells.iloc[0].fillna("").tolist()), cells.iloc[1:]
    rows = rows[(rows.fillna("") != "").any(axis=1)]
    table = numbers(rows, path)
    if "Points" not in columns or not len(table) or not np.isfinite(table[:, columns["Points"]]).all():
        raise PdeherdError(f"{path} does not give the place of every point, in the columns Points:0 to Points:2.")
    table, points = _each_place_once(table, columns["Points"])
    names = [name for name in columns if not _NOT_FIELDS.fullmatch(name)]
    return Snapshot(path.name, points, dict.fromkeys(names, True), lambda name: table[:, columns[name]])


def _each_place_once(table: Float[np.ndarray, "row column"], places: list[int]) -> tuple[np.ndarray, Points]:
    """A 2D OpenFOAM case is one cell thick, with the same points on both faces. Blocks repeat their shared points."""
    points = table[:, places]
    for axis in range(len(places)):
        levels, others = np.unique(points[:, axis]), np.delete(points, axis, 1)
        faces = [np.unique(others[points[:, axis] == level], axis=0) for level in levels[:2]]
        if len(places) == 3 and len(levels) == 2 and np.array_equal(faces[0], faces[1]):
            table = table[points[:, axis] == levels[0]]
            break
    table = table[np.sort(np.unique(table[:, places], axis=0, return_index=True)[1])]
    return table, table[:, places]


def _timed(series: Series) -> Series:
    """ParaView adds a column of the time if it is asked to."""
    times = []
    for path in series.files:
        head = read_cells(path, only_head=True)
        if not (is_time := head.iloc[0] == "Time").any():
            return series
        times.append(numbers(head.loc[:, is_time].iloc[1:2], path).item())
    return replace(series, times=np.array(times), clock="Time")


def read_paraview(files: list[Path], settings: FileSettings) -> Dataset:
    series = [_timed(each) for each in numbered_series(files, _snapshot, bool(settings.inputs))]
    return read_meshes(name_of(files), "ParaView's CSV", series, settings)
