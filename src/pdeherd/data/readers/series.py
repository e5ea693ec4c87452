"""Tables of time series: a column of times, and a column for each sensor with blanks where it gave nothing."""

import re
from pathlib import Path

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import SERIES, Dataset
from pdeherd.runtime.errors import PdeherdError, unknown

FEWEST_POINTS = 8


def read_table(path: Path, settings: FileSettings) -> Dataset:
    """Each sensor's record is cut into windows that do not overlap. Dates become seconds since 1970."""
    import pandas

    try:
        table = pandas.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True)
        table = table.dropna(how="all").dropna(how="all", axis=1).rename(columns=str.strip)
        if re.match(r"[-+.]?\d", table.columns[0]):
            raise PdeherdError(
                f"{path} starts with {table.columns[0]}, and not with a header. Name its columns if they are "
                "sensors, or give data.axes='t x' if it is one field on a grid."
            )
        clock = table.pop(table.columns[0])
        if not pandas.api.types.is_numeric_dtype(clock):
            clock = (
                pandas.to_datetime(clock, format="ISO8601", utc=True) - pandas.Timestamp(0, tz="UTC")
            ).dt.total_seconds()
        asked = [name.strip() for name in settings.key.split(",")] if settings.key else list(table.columns)
        if wrong := [name for name in asked if name not in table.columns]:
            raise unknown("column", wrong[0], table.columns)
        times, sensors = clock.to_numpy(float), table[asked].to_numpy(np.float32).T
    except PdeherdError:
        raise
    except Exception as error:  # pandas and csv share no class of error
        raise PdeherdError(
            f"Cannot read {path}: {str(error).splitlines()[0]}. It needs UTF-8, a header, a first column of numbers "
            "or ISO dates, and numbers with a decimal point. data.key picks columns."
        ) from error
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
        False,
        np.array([sensor for sensor, _ in cases]),
        np.ones(len(cases), int),
        lambda row: sensors[cases[row][0], cases[row][1]][None, None],
        SERIES,
        lambda row: times[cases[row][1], None],
    )
