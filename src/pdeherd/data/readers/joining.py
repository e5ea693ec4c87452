"""Joins files into runs. A run may be stored as a file for each variable, for each stretch of time, or both."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from pdeherd.data.dataset import Dataset, Values, concatenate
from pdeherd.data.readers.parameters import chosen_parameters
from pdeherd.data.readers.part import Frames, Part
from pdeherd.data.readers.timing import agree, common_step, even_spans, in_time_units, sorted_by_time, tolerance
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError


def join(name: str, parts: list[Part], stride: int = 1, apart: bool = False, parameters: Sequence[str] = ()) -> Dataset:
    """Make one dataset with one time step. With `apart`, each part stays a run of its own."""
    first_timed = next((part for part in parts if part.times is not None), parts[0])
    runs = [sorted_by_time(in_time_units(part, first_timed)) for part in parts]
    if not apart and len({part.path for part in runs}) == len(runs) > 1 and any(part.labels.time for part in runs):
        alone = [group[0] for group in _grouped(runs, _field_names) if len(group) == 1]
        static = [part for part in alone if not part.labels.time and part.length == 1]  # all runs share these
        changing = [part for part in runs if part not in static]
        runs = [run for files in _by_file_name(changing) for run in _runs_of(files + static, parameters)]
    runs = [run.aligned(runs[0]) for run in (chosen_parameters(runs, [*parameters]) if parameters else runs)]
    spans = [even_spans(run) for run in runs]
    step, strides = common_step(runs, spans)
    if max(strides) > 1:
        say(f"The time steps of {name} differ, so the finer runs are read at the longest one, {step:g}.")
    datasets = [
        run.to_dataset([span[:: stride * finer] for span in own])
        for run, own, finer in zip(runs, spans, strides, strict=True)
    ]
    dataset = side_by_side(name, datasets, [None if run.shares_environments else run.path for run in runs])
    return replace(dataset, labels=replace(dataset.labels, time_step=step * stride if step and dataset.times else None))


def side_by_side(name: str, datasets: list[Dataset], files: Sequence[Hashable]) -> Dataset:
    """Concatenate datasets so that each file has environments of its own. Those whose file is None share theirs."""
    shared = [int(each.environment.max()) for each, file in zip(datasets, files, strict=True) if file is None]
    offsets: dict[Hashable, int] = {None: 0}
    unused, renumbered = max(shared, default=-1) + 1, []
    for dataset, file in zip(datasets, files, strict=True):
        if file not in offsets:
            offsets[file], unused = unused, unused + int(dataset.environment.max()) + 1
        renumbered.append(replace(dataset, environment=dataset.environment + offsets[file]))
    return concatenate(name, renumbered)


def _grouped(parts: Iterable[Part], key: Callable[[Part], Hashable]) -> list[list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return list(groups.values())


def _field_names(part: Part) -> frozenset[str]:
    return frozenset(part.fields if part.labels.names_fields else ())


def _start(part: Part) -> float:
    return 0.0 if part.times is None else float(part.times[0])


def _by_file_name(parts: list[Part]) -> list[list[Part]]:
    """Group the files by run.

    Files with the same fields and the same first time belong to different runs, so the words in which their paths
    differ identify the run: `run1` and `run2` in u_run1_jan.nc and u_run2_jan.nc.
    """
    words = {part: re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", part.path) for part in parts}
    rivals = _grouped(parts, lambda part: (_field_names(part), f"{_start(part):.12g}"))
    if len(set(map(len, words.values()))) == 1:
        columns = (enumerate(zip(*(words[part] for part in group), strict=True)) for group in rivals)
        differing = sorted({at for each in columns for at, column in each if len(set(column)) > 1})
        return _grouped(parts, lambda part: tuple(words[part][at] for at in differing))
    for group in rivals:
        common = set.intersection(*(set(words[part]) for part in group))
        words |= {part: [word for word in words[part] if word not in common] for part in group}
    return _grouped(parts, lambda part: tuple(words[part]))


def _runs_of(parts: list[Part], parameters: Sequence[str]) -> list[Part]:
    """Join the files first along time, and then along the channels."""
    by_fields = [_joined_in_time(group, parameters) for group in _grouped(parts, _field_names)]
    if len(by_fields) == 1:
        return by_fields[0]
    firsts = [runs[0] for runs in by_fields]
    fields = [field for part in firsts for field in _field_names(part)]
    if len(set(fields)) < len(fields) or not all(map(_field_names, firsts)) or len(set(map(len, by_fields))) > 1:
        held = "; ".join(f"{part.name} holds {', '.join(part.fields)}" for part in firsts[:4])
        raise PdeherdError(f"The files' fields differ: {held}. Choose fields that every run has with key.")
    return [_joined_as_channels(list(variables)) for variables in zip(*by_fields, strict=True)]


def _joined_in_time(parts: list[Part], parameters: Sequence[str]) -> list[Part]:
    """Of files with the same fields and parameters, those that continue each other become one run."""
    if len(parts) == 1 or any(part.times is None for part in parts):
        return parts
    are_steps = all(part.length == 1 for part in parts)  # their scalar coordinates may count the steps
    chains: list[list[Part]] = []

    def system_of(part: Part) -> Hashable:
        numbers = tuple(np.asarray(part.parameters.get(name, ()), np.float32).tobytes() for name in parameters)
        return part.environment.tobytes(), numbers, () if are_steps else part.scalars

    for system in _grouped(parts, system_of):
        for at, part in enumerate(sorted((part.aligned(system[0]) for part in system), key=_start)):
            if at and _continues(part, chains[-1][-1]):
                chains[-1].append(part)
            else:
                chains.append([part])
    return [one_after_another(chain) for chain in chains]


def _continues(part: Part, earlier: Part) -> bool:
    """Files that cover mostly the same times with other values are different runs."""
    assert part.times is not None and earlier.times is not None
    if part.points and earlier.points and not np.array_equal(part.points(0), earlier.points(0)):
        return False
    near = max(tolerance(earlier.times), tolerance(part.times))
    if part.times[0] <= earlier.times[0] + near:
        return False
    if (part.times <= earlier.times[-1] + near).sum() <= max(1, min(part.length, earlier.length) / 2):
        return True
    shared = np.abs(earlier.times - part.times[0]).argmin(keepdims=True)
    return agree(earlier.read(0, shared), part.read(0, np.zeros(1, int)))


def one_after_another(parts: list[Part]) -> Part:
    """Concatenate along time."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(part.length for part in parts)])

    def read(row: int, frames: Frames) -> Values:
        owners = np.searchsorted(starts, frames, side="right") - 1
        cuts = np.flatnonzero(np.diff(owners)) + 1
        stretches = zip(owners[np.r_[0, cuts]], np.split(frames, cuts), strict=True)
        return np.concatenate([parts[owner].read(row, own - starts[owner]) for owner, own in stretches])

    times = np.concatenate([part.times for part in parts if part.times is not None])
    name = " to ".join(dict.fromkeys([parts[0].name, parts[-1].name]))
    return sorted_by_time(replace(parts[0], name=name, read=read, times=times, length=len(times)))


def _joined_as_channels(parts: list[Part]) -> Part:
    """Keep the fields of all at the times that all have. A part without a time axis is the same at every time."""
    main = next((at for at, part in enumerate(parts) if part.labels.time), 0)
    first, name = parts[main], " and ".join(part.name for part in parts)
    parts = [part.aligned(first, part.fields) for part in parts]
    frames = np.stack([_frames_at(part, first) for part in parts])
    frames = frames[:, (frames >= 0).all(0)]
    if 2 * frames.shape[1] < min(part.length for part in parts if part.labels.time or part is first):
        raise PdeherdError(f"{name} hold different fields at different times. Choose some with key, or interpolate.")
    if any(not np.array_equal(part.environment, first.environment) for part in parts if len(part) > 1):
        raise PdeherdError(f"{name} hold different fields of different trajectories. Choose some with key.")
    if first.points and not all(part.points and np.array_equal(part.points(0), first.points(0)) for part in parts):
        raise PdeherdError(f"{name} hold different fields at different points. Choose some with key, or interpolate.")
    parts = [part.during(own) for part, own in zip(parts, frames, strict=True)]

    def read(row: int, asked: Frames) -> Values:
        return np.concatenate([part.read(row % len(part), asked) for part in parts], 1)

    attributes = {field: each for part in parts for field, each in part.labels.attributes.items()}
    fields = tuple(field for part in parts for field in part.fields)
    numbers = {key: np.resize(each, len(first)) for part in (*parts, first) for key, each in part.parameters.items()}
    return replace(
        parts[main].with_labels(attributes=attributes), name=name, fields=fields, read=read, parameters=numbers
    )


def _frames_at(part: Part, first: Part) -> Frames:
    """For each frame of `first`, the frame of `part` at that time, or else -1."""
    if part.labels.time is None and part.length == 1:
        return np.zeros(first.length, int)
    if part.times is None or first.times is None:
        return np.arange(first.length) if part.length == first.length else np.full(first.length, -1)
    near = tolerance(first.times)
    found = np.searchsorted(part.times, first.times - near).clip(max=part.length - 1)
    return np.where(np.abs(part.times[found] - first.times) <= near, found, -1)
