"""The reader of time series: a table with a column of times, and a column for each sensor."""

from pathlib import Path

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import SERIES, Dataset
from pdeherd.data.readers.joining import side_by_side
from pdeherd.data.readers.keys import picked
from pdeherd.data.readers.reader import Reader, name_of
from pdeherd.data.readers.tables import TABLE_SUFFIXES, TIME_COLUMN, is_index, is_number, numbers, read_cells, seconds
from pdeherd.runtime.errors import PdeherdError

FEWEST_POINTS = 8


class Sensors(Reader):
    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return files[0].suffix.lower() in TABLE_SUFFIXES and not settings.axes

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        return side_by_side(name_of(files), [_read_table(file, settings) for file in files], files)


def _read_table(path: Path, settings: FileSettings) -> Dataset:
    """Each sensor's record is cut into windows that do not overlap. Dates become seconds since 1970."""
    cells = read_cells(path)
    names, cells = cells.iloc[0].fillna(""), cells.iloc[1:]
    is_filled = cells.fillna("") != ""
    names, cells = names[is_filled.any()], cells[is_filled.any(axis=1)]
    if len(names) < 2 or names.iloc[0][:1].isdigit() or all(map(is_number, names[names != ""])):
        raise PdeherdError(
            f"{path} does not start with a header that names a column of times and some sensors. Name its columns "
            "if they are sensors, or give data.axes='t x' if it is one field on a grid."
        )
    clocks = [at for at, name in names.items() if TIME_COLUMN.fullmatch(name)]
    clock = clocks[0] if clocks else names.index[0]
    times = seconds(cells[clock], path)
    if clock not in clocks and is_number(cells[clock].iloc[0]) and {-1, 1} <= set(np.sign(np.diff(times))):
        raise PdeherdError(
            f"The first column of {path}, {names[clock]}, is not in order. Name the column of times 'time'."
        )
    if unnamed := [at for at in names.index[1:] if not names[at]]:
        raise PdeherdError(f"Column {unnamed[0] + 1} of {path} has values and no name. Mend the header.")
    columns = [at for at, name in names.items() if at != clock and not is_index(name)]
    by_name = {names[at]: at for at in columns}
    columns = [by_name[name] for name in picked("column", by_name, settings.key)] or columns
    sensors = numbers(cells[columns], path).T
    if not np.isfinite(times).all() or np.isinf(sensors).any():
        raise PdeherdError(f"{path} has a row without a time, or an infinite value. Mend or remove it.")
    order = times.argsort(kind="stable")[:: settings.stride]
    windows = [order[first : first + settings.series_rows] for first in range(0, len(order), settings.series_rows)]
    cases = [(sensor, rows[~np.isnan(values[rows])]) for sensor, values in enumerate(sensors) for rows in windows]
    if not (cases := [(sensor, rows) for sensor, rows in cases if len(rows) >= FEWEST_POINTS]):
        raise PdeherdError(
            f"{path} has no window of {settings.series_rows} rows with {FEWEST_POINTS} values of one sensor."
        )
    return Dataset(
        path.name,
        ("value",),
        (),
        (),
        np.array([sensor for sensor, _ in cases]),
        np.ones(len(cases), int),
        lambda row: sensors[cases[row][0], cases[row][1]][None, None],
        SERIES,
        lambda row: times[cases[row][1], None],
        source=lambda row: f"{names[columns[cases[row][0]]]} in {path.name} from time {times[cases[row][1][0]]:.12g}",
    )
