"""The reader of ParaView's CSV files, which have a row for each point of a mesh and a file for each time."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Int

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Points
from pdeherd.data.readers.meshes import Series, Snapshot, numbered_series, read_meshes
from pdeherd.data.readers.reader import Reader, name_of
from pdeherd.data.readers.tables import TABLE_SUFFIXES, numbers, read_cells
from pdeherd.runtime.errors import PdeherdError

_NOT_FIELDS = re.compile(r"Points|Time(Step)?|vtk.*|(Point|Cell) ID|Block Name|.*_Magnitude")


class ParaViewTables(Reader):
    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        is_table = files[0].suffix.lower() in TABLE_SUFFIXES
        return is_table and bool({"Points:0", "Points_0"} & set(read_cells(files[0], only_head=True).iloc[0]))

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        series = [_with_times(each) for each in numbered_series(files, _snapshot, bool(settings.inputs))]
        return read_meshes(name_of(files), "ParaView's CSV", series, settings)


def _columns(header: list[str]) -> dict[str, list[int]]:
    """The columns of each array. Components are written U:0 or U_0."""
    columns: dict[str, list[int]] = {}
    mark = ":" if "Points:0" in header else "_"
    for at, name in enumerate(header):
        stem, _, component = name.rpartition(mark)
        columns.setdefault(stem if component.isdigit() and f"{stem}{mark}0" in header else name, []).append(at)
    return {name: sorted(own, key=header.__getitem__) for name, own in columns.items() if name}


def _snapshot(path: Path) -> Snapshot:
    cells = read_cells(path)
    columns, rows = _columns(cells.iloc[0].fillna("").tolist()), cells.iloc[1:]
    rows = rows[(rows.fillna("") != "").any(axis=1)]
    points = numbers(rows.iloc[:, columns.get("Points", [])], path)
    if not points.size or not np.isfinite(points).all():
        raise PdeherdError(f"{path} does not give the position of every point, in the columns Points:0 to Points:2.")
    kept = _distinct_points(points)
    is_float = {name: True for name in columns if not _NOT_FIELDS.fullmatch(name)}
    return Snapshot(path.name, points[kept], is_float, lambda name: numbers(rows.iloc[kept, columns[name]], path))


def _distinct_points(points: Points) -> Int[np.ndarray, " kept"]:
    """Blocks repeat their shared points. A 2D OpenFOAM case is one cell thick, with the same points on both faces."""
    kept = np.sort(np.unique(points, axis=0, return_index=True)[1])
    for axis, line in enumerate(points.T):
        if points.shape[1] == 3 and len(levels := np.unique(line)) == 2:
            front, back = (np.unique(np.delete(points[line == level], axis, 1), axis=0) for level in levels)
            if np.array_equal(front, back):
                return kept[line[kept] == levels[0]]
    return kept


def _with_times(series: Series) -> Series:
    """Take the times from the column Time, which ParaView adds if it is asked to."""
    times = []
    for path in series.files:
        head = read_cells(path, only_head=True)
        if not (is_time := head.iloc[0] == "Time").any():
            return series
        times.append(numbers(head.loc[:, is_time].iloc[1:2], path).item())
    return replace(series, times=np.array(times), clock="Time")
