"""The tables of the `datasets` library, in memory or as Parquet and Arrow files. Each row is a trajectory."""

import glob
import sys
from pathlib import Path
from typing import Any

import numpy as np

from pdeherd.runtime.cache import cache_folder
from pdeherd.runtime.errors import PdeherdError

PARQUET_MAGIC, ARROW_MAGIC = b"PAR1", b"\xff\xff\xff\xff"  # the latter of a stream, which `save_to_disk` writes
COORDINATES = ("t", "time", "times", "x", "y", "z")


def is_table(data: Any) -> bool:
    """Any of the library's kinds, of which `columns_of` takes one."""
    return "datasets" in sys.modules and any(kind.__module__.startswith("datasets.") for kind in type(data).__mro__)


def table_in(path: Path, is_parquet: bool) -> Any:
    """It is mapped into memory, and a Parquet file is first unpacked into the cache."""
    import datasets

    try:
        if not is_parquet:
            return datasets.Dataset.from_file(str(path))
        return datasets.Dataset.from_parquet(glob.escape(str(path)), cache_dir=str(cache_folder() / "tables"))
    except datasets.exceptions.DatasetsError as error:
        raise ValueError(error.__cause__ or error) from error


def columns_of(table: Any) -> dict[str, Any]:
    """Numbers and arrays by name. A coordinate such as `time` must be the same in all rows, and is given once."""
    import datasets

    if not isinstance(table, datasets.Dataset) or not len(table):
        raise PdeherdError(
            f"Cannot read this {type(table).__name__}. Give one split that has rows and is not streamed, as in "
            "load_dataset(name, split='train')."
        )
    table, arrays = table.flatten().with_format("arrow"), dict[str, Any]()
    for name in table.column_names:
        column = Column(table.select_columns(name), name)
        if column.dtype.kind not in "biuf" and column.ndim > 1:
            continue
        if column.ndim == 1:
            arrays[name] = column.table[:].column(0).to_numpy()
        elif column.ndim == 2 and name.lower() in COORDINATES:
            if not ((lines := column[()]) == lines[0]).all():
                raise PdeherdError(f"The rows differ in '{name}'. Select rows that share it, or remove that column.")
            arrays[name] = lines[0]
        else:
            arrays[name] = column
    return arrays


class Column:
    """An array of [row, ...] whose rows are read when they are sliced."""

    def __init__(self, table: Any, name: str) -> None:
        self.table, self.name = table, name
        first = self._row(0)
        self.shape, self.dtype, self.ndim = (len(table), *first.shape), first.dtype, 1 + first.ndim

    def _row(self, row: int) -> np.ndarray:
        """Nested lists are unwrapped level by level, so that numbers keep their precision. A null becomes NaN."""
        import pyarrow

        values, shape = self.table[row].column(0).combine_chunks(), list[int]()
        values = values.storage if isinstance(values, pyarrow.ExtensionArray) else values
        while hasattr(values, "value_lengths"):
            if len(lengths := values.value_lengths().unique()) != 1 or lengths.null_count:
                raise PdeherdError(f"'{self.name}' in row {row} is not one array. Pad it with NaN, or remove it.")
            values, shape = values.flatten(), [*shape, lengths[0].as_py()]
        return values.to_numpy(zero_copy_only=False).reshape(shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, *rest = (index if isinstance(index, tuple) else (index,)) or (slice(None),)
        chosen, found = np.arange(self.shape[0])[rows], []
        for row in chosen.flat:
            if (values := self._row(int(row))).shape != self.shape[1:]:
                raise PdeherdError(
                    f"'{self.name}' has shape {list(values.shape)} in row {row}, and {list(self.shape[1:])} in the "
                    "first. Pad the rows with NaN to one shape."
                )
            found.append(values[tuple(rest)])
        return np.stack(found) if chosen.ndim else np.array(found[0])
