"""Continues the times of a trajectory into a forecast, by a fixed step or by calendar months."""

from collections.abc import Sequence

import numpy as np

from pdeherd.data.dataset import Times, Trajectory
from pdeherd.data.labels import Axis, Labels

DAY, MONTHS = 86400, 12


def later_times(history: Trajectory, others: Sequence[Labels], steps: int) -> Times | None:
    """A history of one frame takes its time step from the first of `others` that has one."""
    times, axis = history.times, history.labels.time
    source = next((labels for labels in (history.labels, *others) if labels.time_step), None)
    if times is None or axis is None or source is None or source.time_step is None:
        return None
    own, theirs = axis.seconds, source.time and source.time.seconds
    step = source.time_step * (theirs / own if own and theirs else 1)
    is_monthly = own and 28 * DAY <= step * own <= 31 * DAY and (len(times) < 3 or np.ptp(np.diff(times)) > 0)
    if is_monthly and " since " in axis.attributes["units"]:
        return _months_after(times[-1], axis, steps)
    if is_monthly and len(times) > MONTHS:
        return times[-1] + np.resize(np.diff(times)[-MONTHS:], steps).cumsum()
    return times[-1] + step * np.arange(1, steps + 1)


def _months_after(last: float, axis: Axis, steps: int) -> Times:
    """A time at the start, the middle or the end of its month is followed by the same in each later month."""
    import cftime

    units, calendar = axis.attributes["units"], axis.attributes.get("calendar", "standard")
    date = cftime.num2date(last, units, calendar)
    months = (divmod(date.year * MONTHS + date.month - 1 + ahead, MONTHS) for ahead in range(steps + 2))
    firsts = [cftime.datetime(year, month + 1, 1, calendar=calendar) for year, month in months]
    starts = np.asarray(cftime.date2num(firsts, units, calendar), float)
    passed, lengths = last - starts[0], np.diff(starts)
    if np.isclose(passed, lengths[0] / 2):
        return starts[1:-1] + lengths[1:] / 2
    if date.day == date.daysinmonth or date.day > 28:
        return starts[2:] - (lengths[0] - passed)
    return starts[1:-1] + passed
