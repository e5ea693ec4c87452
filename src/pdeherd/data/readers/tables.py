"""Parses CSV and TSV files into cells of text, and finds the matrix of one field among the cells."""

import io
import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from pdeherd.runtime.errors import PdeherdError

TABLE_SUFFIXES = (".csv", ".tsv")
TIME_COLUMN = re.compile(r"(t|(?i:times?|timestamp|date|datetime|step|frame))( ?[(\[].*|_[a-z]{1,2})?")
_INDEX_COLUMN = re.compile(r"(?i)|unnamed: \d+|index")
_SPACE_COLUMNS = ("x", "y", "z")
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none")


def read_cells(path: Path, only_head: bool = False) -> Any:
    """Return a DataFrame of text, without title rows and empty margins. Cells beyond the end of a row are None."""
    import pandas

    try:
        with path.open(encoding="utf-8-sig") as file:
            rows = [re.sub(r"^#+ +", "", row) for row in islice(file, 20 if only_head else None) if row.strip()]
        # A decimal comma is never taken for the separator, since files that have one use another.
        marks = [mark for mark in ";\t|," if 2 * sum(mark in row for row in rows[:20]) > len(rows[:20])]
        width = max((row.count(marks[0]) + 1 if marks else len(row.split()) for row in rows), default=1)
        cells = pandas.read_csv(
            io.StringIO("".join(rows)),
            sep=marks[0] if marks else r"\s+",
            names=range(width),
            index_col=False,
            dtype=str,
            engine="python",
            keep_default_na=False,
            skipinitialspace=True,
        ).apply(lambda column: column.str.strip())
    except Exception as error:  # pandas and csv share no class of error
        raise PdeherdError(f"Cannot read {path}: {str(error).splitlines()[0]}. It must be a table in UTF-8.") from error
    is_filled = (cells.fillna("") != "").to_numpy()
    counts = is_filled.sum(1)
    if not counts.any():
        raise PdeherdError(f"{path} is an empty table. Check the file.")
    is_title = (counts <= 1) & (counts.max() > 1) & cells[0].map(lambda cell: not is_number(cell)).to_numpy(bool)
    first = int((~is_title & (counts > 0)).argmax())
    columns = np.flatnonzero(is_filled[first:].any(0))
    return cells.iloc[first : np.flatnonzero(counts)[-1] + 1, columns[0] : columns[-1] + 1]


def is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def is_index(name: str) -> bool:
    return bool(_INDEX_COLUMN.fullmatch(name))


def numbers(cells: Any, path: Path) -> Float[np.ndarray, "row column"]:
    """Convert cells to numbers, with NaN where a cell is blank."""
    text = cells.fillna("").apply(lambda column: column.mask(column.str.lower().isin(_BLANKS), "nan")).to_numpy(object)
    try:
        return text.astype(float)
    except ValueError:
        row, column = next(at for at, cell in np.ndenumerate(text) if not is_number(cell))
        raise PdeherdError(
            f"'{text[row, column]}' in row {cells.index[row] + 1}, column {cells.columns[column] + 1} of {path} is "
            "not a number. Write plain numbers with a decimal point, or choose other columns with key."
        ) from None


def seconds(column: Any, path: Path) -> Float[np.ndarray, " row"]:
    """Convert a column of times to numbers. Dates become seconds since 1970."""
    import pandas

    if 2 * sum(map(is_number, column)) >= len(column):  # by the majority, so that an error names the odd cell
        return numbers(column.to_frame(), path)[:, 0]
    dates = pandas.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if dates.isna().any():
        row = dates.isna().idxmax()
        raise PdeherdError(f"'{column[row]}' in row {row + 1} of {path} is not a time. Use numbers or ISO dates.")
    return (dates - pandas.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float)


def read_matrix(path: Path) -> tuple[Float[np.ndarray, "row column"], Float[np.ndarray, " row"] | None]:
    """Return one field without its header and index, and the times of its rows if a named column gives them."""
    cells, times = read_cells(path), None
    if has_header := _has_header(cells, path):
        names, cells = cells.iloc[0].fillna(""), cells.iloc[1:]
        clocks = [at for at, name in names.items() if TIME_COLUMN.fullmatch(name)]
        places = [at for at, name in names.items() if name.lower() in _SPACE_COLUMNS]
        if len(clocks) + len(places) > 1:
            raise PdeherdError(
                f"{path} has the coordinates {', '.join(names[clocks + places])} as columns. Save one field with a "
                "row for each time and a column for each point, or save NetCDF."
            )
        times = seconds(cells[clocks[0]], path) if clocks else None
        cells = cells.drop(columns=[*clocks, *places, *(at for at in names.index[:2] if is_index(names[at]))])
    is_blank = (cells.fillna("") == "").to_numpy()
    has_gap = is_blank.all(1).any() or (not has_header and is_blank.all(0).any())
    if not cells.size or has_gap or cells.isna().any(axis=None):
        raise PdeherdError(f"{path} has an empty row or column, or a short row. Write nan where a value is missing.")
    values = numbers(cells, path)
    if times is None and _leads_with_coordinates(values.T):
        raise PdeherdError(
            f"The first column of {path} rises evenly, unlike the next, as times or row numbers do. Remove it, or "
            "name it t in a header. If it is part of the field, save the field as .npy."
        )
    if not has_header and _leads_with_coordinates(values):
        raise PdeherdError(
            f"The first row of {path} rises evenly, unlike the next, as a header of coordinates does. Remove it. "
            "If it is part of the field, save the field as .npy."
        )
    return values, times


def _has_header(cells: Any, path: Path) -> bool:
    """A header is words, or what pandas writes for unnamed columns: 0, 1, 2 and so on, after a blank for the index."""
    first = cells.iloc[0].fillna("").tolist()
    words = [cell for cell in first if cell[:1].isalpha() and not is_number(cell) and cell.lower() not in _BLANKS]
    if words:  # among numbers, any other word is a corrupt value
        return not any(map(is_number, first)) or all(map(_names_coordinate, words))
    if len(cells) > 1 and first[0] == "" and all(first[1:]) and all(cells.iloc[1:, 0]):
        places = numbers(cells.iloc[:1, 1:], path)[0]
        if len(places) > 2 and np.allclose(steps := np.diff(places), steps[0], 1e-3, 0):
            return True
        if (np.diff(places) > 0).all() and first[1:] != [str(at) for at in range(len(places))]:
            raise PdeherdError(f"The first row of {path} may be a header or values. Write nan or t in its first cell.")
        return bool((np.diff(places) > 0).all())
    if len(cells) == 1 or first != [str(at) for at in range(len(first))]:
        return False
    if cells.iloc[1:].fillna("").apply(lambda column: column.str.fullmatch(r"-?\d*")).all(axis=None):
        raise PdeherdError(f"The first row of {path} may be a header or values. Save it with header=False, or as .npy.")
    return True


def _names_coordinate(name: str) -> bool:
    return bool(TIME_COLUMN.fullmatch(name)) or is_index(name) or name.lower() in _SPACE_COLUMNS


def _leads_with_coordinates(lines: Float[np.ndarray, "line place"]) -> bool:
    """Whether the first line rises evenly and is unlike the lines after it."""
    if min(lines.shape) < 3:
        return False
    steps = np.diff(lines[:2])
    is_even = np.ptp(steps, axis=1) < np.array([1e-3, 0.1]) * steps.min(1)
    jumps = np.abs(np.diff(lines[:3], axis=0)).max(1)
    return bool(is_even[0] and (not is_even[1] or jumps[0] > 5 * jumps[1]))
