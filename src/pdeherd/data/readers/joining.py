"""Files become runs by what their coordinates say: one for each variable, or for each stretch of time, is one run."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np

from pdeherd.data.dataset import Dataset, Values, concatenate
from pdeherd.data.readers.part import Frames, Part
from pdeherd.data.readers.timing import agree, common_step, even_spans, in_order, on_clock, tolerance
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError


def join(name: str, parts: list[Part], stride: int = 1, apart: bool = False) -> Dataset:
    """With `apart`, each part stays a run of its own."""
    if timed := next((part.data for part in parts if part.times is not None), None):
        parts = [on_clock(part, timed.labels.time, timed.name) if timed.labels.time else part for part in parts]
    runs = [in_order(part) for part in parts]
    if not apart and len({part.path for part in runs}) == len(runs) > 1 and any(run.data.labels.time for run in runs):
        alone = [group[0] for group in _grouped(runs, _names) if len(group) == 1]
        fixed = [part for part in alone if not part.data.labels.time and part.length == 1]  # all runs share these
        changing = [part for part in runs if part not in fixed]
        runs = [run for files in _by_run(changing) for run in _runs_of(files + fixed)]
    runs = [run.aligned(runs[0].data) for run in runs]
    spans = [even_spans(run) for run in runs]
    step, strides = common_step(runs, spans)
    if max(strides) > 1:
        say(f"The time steps of {name} differ, so the finer runs are read at the longest one, {step:g}.")
    pieces = [_in_spans(run, own, stride * more) for run, own, more in zip(runs, spans, strides, strict=True)]
    files = [None if run.names_environments else run.path for run in runs]
    dataset = side_by_side(name, pieces, files)
    labels = replace(dataset.labels, time_step=step * stride if step and dataset.times else None)
    return replace(dataset, labels=labels)


def side_by_side(name: str, datasets: list[Dataset], files: list[str | None]) -> Dataset:
    """Each file has environments of its own. Datasets whose file is None have labels that they share."""
    shared = [int(each.environment.max()) for each, file in zip(datasets, files, strict=True) if file is None]
    offsets: dict[str | None, int] = {None: 0}
    unused = max(shared, default=-1) + 1
    for dataset, file in zip(datasets, files, strict=True):
        if file not in offsets:
            offsets[file], unused = unused, unused + int(dataset.environment.max()) + 1
    moved = [
        replace(each, environment=each.environment + offsets[at]) for each, at in zip(datasets, files, strict=True)
    ]
    return concatenate(name, moved)


def _in_spans(part: Part, spans: list[Frames], stride: int) -> Dataset:
    """A trajectory for each span of each row, in that row's environment."""
    rows, count, times = np.arange(len(part.data)).repeat(len(spans)), len(spans), part.times
    kept = [span[::stride] for span in spans]

    def source(row: int) -> str:
        start = f" from time {times[kept[row % count][0]]:.10g}" if count > 1 and times is not None else ""
        return part.data.name_of(row // count) + start

    return replace(
        part.data.select(rows),
        frames=np.tile([len(span) for span in kept], len(part.data)),
        read=lambda row: part.read(row // count, kept[row % count]),
        times=None if times is None else lambda row: times[kept[row % count]],
        source=source,
    )


def _grouped(parts: Iterable[Part], key: Callable[[Part], Hashable]) -> list[list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return list(groups.values())


def _names(part: Part) -> frozenset[str]:
    return frozenset(part.data.fields if part.data.labels.names_fields else ())


def _start(part: Part) -> float:
    return 0.0 if part.times is None else float(part.times[0])


def _by_run(parts: list[Part]) -> list[list[Part]]:
    """Files with the same fields and the same start are different runs. What tells their names apart names the run."""
    words = {part: re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", part.path) for part in parts}
    rivals = _grouped(parts, lambda part: (_names(part), f"{_start(part):.12g}"))
    if len(set(map(len, words.values()))) == 1:
        columns = (enumerate(zip(*(words[part] for part in group), strict=True)) for group in rivals)
        telling = sorted({at for each in columns for at, column in each if len(set(column)) > 1})
        return _grouped(parts, lambda part: tuple(words[part][at] for at in telling))
    for group in rivals:
        common = set.intersection(*(set(words[part]) for part in group))
        words |= {part: [word for word in words[part] if word not in common] for part in group}
    return _grouped(parts, lambda part: tuple(words[part]))


def _runs_of(parts: list[Part]) -> list[Part]:
    by_fields = [_chains(group) for group in _grouped(parts, _names)]
    if len(by_fields) == 1:
        return by_fields[0]
    firsts = [chains[0] for chains in by_fields]
    fields = [field for part in firsts for field in _names(part)]
    if len(set(fields)) < len(fields) or not all(map(_names, firsts)) or len(set(map(len, by_fields))) > 1:
        held = "; ".join(f"{part.data.name} holds {', '.join(part.data.fields)}" for part in firsts[:4])
        raise PdeherdError(f"The files' fields differ: {held}. Choose fields that every run has with key.")
    return [_merged(list(variables)) for variables in zip(*by_fields, strict=True)]


def _chains(parts: list[Part]) -> list[Part]:
    """Of files with the same fields, those that continue each other are one run."""
    if len(parts) == 1 or any(part.times is None for part in parts):
        return parts
    are_steps = all(part.length == 1 for part in parts)  # whose scalar coordinates may count the steps

    def system(part: Part) -> Hashable:
        return part.data.environment.tobytes(), () if are_steps else part.scalars

    runs, place = [], {part: at for at, part in enumerate(parts)}
    for group in _grouped(parts, system):
        chains: list[list[Part]] = []
        for part in sorted((part.aligned(group[0].data) for part in group), key=_start):
            if chains and _continues(part, chains[-1][-1]):
                chains[-1].append(part)
            else:
                chains.append([part])
        runs += [(place[group[0]], one_after_another(chain)) for chain in chains]
    return [run for _, run in sorted(runs, key=lambda placed: placed[0])]


def _continues(part: Part, earlier: Part) -> bool:
    """Files that cover mostly the same times with other values are different runs."""
    assert part.times is not None and earlier.times is not None
    if part.data.points and earlier.data.points and not np.array_equal(part.data.points(0), earlier.data.points(0)):
        return False
    near = max(tolerance(earlier.times), tolerance(part.times))
    if part.times[0] <= earlier.times[0] + near:
        return False
    if (part.times <= earlier.times[-1] + near).sum() <= max(1, min(part.length, earlier.length) / 2):
        return True
    shared = np.abs(earlier.times - part.times[0]).argmin(keepdims=True)
    return agree(earlier.read(0, shared), part.read(0, np.zeros(1, int)))


def one_after_another(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(part.length for part in parts)])

    def read(row: int, frames: Frames) -> Values:
        owners = np.searchsorted(starts, frames, side="right") - 1
        cuts = np.flatnonzero(np.diff(owners)) + 1
        stretches = zip(owners[np.r_[0, cuts]], np.split(frames, cuts), strict=True)
        return np.concatenate([parts[owner].read(row, own - starts[owner]) for owner, own in stretches])

    times = np.concatenate([part.times for part in parts if part.times is not None])
    name = " to ".join(dict.fromkeys([parts[0].data.name, parts[-1].data.name]))
    return in_order(parts[0].changed(read, times, name=name, source=_source(name, parts[0])))


def _source(name: str, part: Part) -> Callable[[int], str]:
    return lambda row: name if len(part.data) == 1 else f"trajectory {row} of {name}"


def _merged(parts: list[Part]) -> Part:
    """The fields of all, at the times that all have. A part without a time axis is the same at every time."""
    first = next((part for part in parts if part.data.labels.time), parts[0])
    parts = [part.aligned(first.data, part.data.fields) for part in parts]
    frames = np.stack([_frames_at(part, first) for part in parts])
    frames = frames[:, (frames >= 0).all(0)]
    name = " and ".join(part.data.name for part in parts)
    if 2 * frames.shape[1] < min(part.length for part in parts if part.data.labels.time or part is first):
        raise PdeherdError(f"{name} hold different fields at different times. Choose some with key, or interpolate.")
    if any(not np.array_equal(part.data.environment, first.data.environment) for part in parts if len(part.data) > 1):
        raise PdeherdError(f"{name} hold different fields of different trajectories. Choose some with key.")

    def read(row: int, asked: Frames) -> Values:
        pairs = zip(parts, frames, strict=True)
        return np.concatenate([part.read(row % len(part.data), own[asked]) for part, own in pairs], 1)

    attributes = {field: each for part in parts for field, each in part.data.labels.attributes.items()}
    times = None if first.times is None else first.times[frames[[part.path for part in parts].index(first.path)]]
    fields = tuple(field for part in parts for field in part.data.fields)
    labels = replace(first.data.labels, attributes=attributes)
    return first.changed(
        read, times, frames.shape[1], name=name, fields=fields, labels=labels, source=_source(name, first)
    )


def _frames_at(part: Part, first: Part) -> Frames:
    """For each frame of `first`, the one of `part` at that time, or else -1."""
    if part.data.labels.time is None and part.length == 1:
        return np.zeros(first.length, int)
    if part.times is None or first.times is None:
        return np.arange(first.length) if part.length == first.length else np.full(first.length, -1)
    near = tolerance(first.times)
    found = np.searchsorted(part.times, first.times - near).clip(max=part.length - 1)
    return np.where(np.abs(part.times[found] - first.times) <= near, found, -1)
