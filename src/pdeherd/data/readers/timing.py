"""Brings the times of the frames to the same units, sorts them, and finds gaps and the common time step."""

import re
from dataclasses import replace

import numpy as np

from pdeherd.data.dataset import Times, Values
from pdeherd.data.labels import STEP_TOLERANCE, Axis
from pdeherd.data.readers.part import Frames, Part
from pdeherd.runtime.errors import PdeherdError

SAME_TIME = 1e-2  # of a step
SAME_VALUES = 1e-4  # of a field's variation
_DECIMAL = r"\d+(?:\.\d+)?"
_GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")


def in_time_units(part: Part, other: Part) -> Part:
    """Convert the times of `part` to the units and the reference date of `other`."""
    own, clock = part.labels.time, other.labels.time
    if part.times is None or own is None or clock is None:
        return part
    if not np.isfinite(part.times).all():
        raise PdeherdError(f"Some frames of {part.name} have no time. Mend or remove them.")
    return replace(part.with_labels(time=clock), times=converted_times(part.times, own, clock, part.name, other.name))


def converted_times(times: Times, own: Axis, clock: Axis, source: str, target: str) -> Times:
    """From the units and the reference date of `own` to those of `clock`."""
    units = [axis.attributes.get("units", "").strip() for axis in (own, clock)]
    calendars = [axis.attributes.get("calendar", "standard").lower() for axis in (own, clock)]
    starts = [unit.partition(" since ")[2] for unit in units]
    is_same_calendar = calendars[0] == calendars[1] or set(calendars) <= set(_GREGORIAN)
    if not is_same_calendar or (all(units) and units[0] != units[1]):
        refusal = PdeherdError(
            f"Time is in '{units[0]}' ({calendars[0]}) in {source}, and in '{units[1]}' ({calendars[1]}) "
            f"in {target}. Give the files the same units and calendar."
        )
        if not (is_same_calendar and own.seconds and clock.seconds) or any(starts) != all(starts):
            raise refusal
        try:
            times = (times * own.seconds + _seconds_between(starts, calendars[0])) / clock.seconds
        except ValueError as error:
            raise refusal from error
    return times


def _seconds_between(starts: list[str], calendar: str) -> float:
    if starts[0] == starts[1]:
        return 0
    import cftime

    own, other = (cftime.num2date(0, f"seconds since {start}", calendar) for start in starts)
    return (own - other).total_seconds()


def numbered_times(names: list[str]) -> Times:
    """Take a time from the last number of each name. In flow0.10, that may be step 10 or the time 0.1.

    Numbers that rise irregularly give only the order, since a solver with an adaptive step may write at even times.
    """
    written = {(re.findall(_DECIMAL, name) or [""])[-1] for name in names}
    for pattern in (r"\d+", _DECIMAL):
        numbers = np.array([float((re.findall(pattern, name) or [0])[-1]) for name in names])
        steps = np.diff(np.unique(numbers))
        multiples, is_distinct = steps / steps.min(initial=np.inf), len(steps) + 1 == len(written)
        if is_distinct and np.allclose(multiples, multiples.round()) and (multiples < 1.5).sum() >= 0.75 * len(steps):
            return numbers
    return np.unique(numbers, return_inverse=True)[1].astype(float)


def as_steps(parts: list[Part], names: list[str]) -> list[Part]:
    """Give single frames without times the step numbers in their names."""
    steps = zip(parts, numbered_times(names)[:, None], strict=True)
    return [replace(part.with_labels(time=Axis("step")), times=time) for part, time in steps]


def tolerance(times: Times) -> float:
    """Return the distance below which two times count as the same."""
    steps = np.diff(np.unique(times))
    return SAME_TIME * float(np.quantile(steps, 0.6, method="lower")) if len(steps) else 0.0


def agree(first: Values, second: Values) -> bool:
    """Whether two frames are the same but for rounding."""
    by_channel = [values.reshape(values.shape[1], -1).astype(float) for values in (first, second)]
    spread = np.fmax.reduce(by_channel[0], 1, keepdims=True) - np.fmin.reduce(by_channel[0], 1, keepdims=True)
    return np.allclose(by_channel[0], by_channel[1], 2e-7, SAME_VALUES * np.nan_to_num(spread), equal_nan=True)


def sorted_by_time(part: Part) -> Part:
    """A repeated time, as after a restart, is kept once if its frames agree."""
    if part.times is None:
        return part
    order = part.times.argsort(kind="stable")
    repeats = np.flatnonzero(np.diff(part.times[order]) <= tolerance(part.times)) + 1
    for at in repeats:
        for row in range(len(part)):
            if not agree(part.read(row, order[[at - 1]]), part.read(row, order[[at]])):
                raise PdeherdError(
                    f"The time {part.times[order[at]]:.10g} is repeated with different values in "
                    f"{part.name_of(row)}. Remove one of the two frames, or mend the times."
                )
    return part.during(np.delete(order, repeats))


def even_spans(part: Part) -> list[Frames]:
    """Split a sorted part at the gaps in its times. A solver's first and last steps may be short."""
    frames = np.arange(part.length)
    if part.times is None or part.length < 3:
        return [frames]
    steps = np.diff(part.times)
    excess = np.log(steps / np.quantile(steps, 0.5, method="lower"))
    spans = np.split(frames, np.flatnonzero(np.abs(excess) > STEP_TOLERANCE) + 1)
    alone = sum(len(span) == 1 for span in spans)
    if (excess[1:-1] < -STEP_TOLERANCE).any() or alone > max(1, part.length / 10) or len(spans) > 1 + part.length / 3:
        raise PdeherdError(
            f"The time steps of {part.name} are uneven, from {steps.min():g} to {steps.max():g}, and a model "
            "learns one step. Interpolate to even times, for example with xarray's interp."
        )
    return spans


def common_step(parts: list[Part], spans: list[list[Frames]]) -> tuple[float | None, list[int]]:
    """Return the longest time step of the parts, and the stride that gives it in each."""
    steps = {
        at: np.concatenate([np.diff(part.times[span]) for span in own])
        for at, (part, own) in enumerate(zip(parts, spans, strict=True))
        if part.times is not None and max(map(len, own)) > 1
    }
    if not steps:
        return None, [1] * len(parts)
    means = {at: float(each.mean()) for at, each in steps.items()}
    coarsest, strides = max(means, key=means.__getitem__), [1] * len(parts)
    slack = max(np.ptp(each) / means[at] if len(each) > 1 else STEP_TOLERANCE for at, each in steps.items())
    for at, mean in means.items():
        strides[at] = round(ratio := means[coarsest] / mean)
        if abs(np.log(ratio / strides[at])) > (SAME_TIME if strides[at] > 1 else max(SAME_TIME, slack)):
            raise PdeherdError(
                f"The time step is {mean:g} in {parts[at].name} and {means[coarsest]:g} in "
                f"{parts[coarsest].name}, and a model learns one step. Interpolate them to the same step."
            )
    return float(np.mean([mean * strides[at] for at, mean in means.items()])), strides
