"""`pdeherd inspect`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pdeherd.config.compose import compose
from pdeherd.data.alignment import is_even
from pdeherd.data.dataset import Dataset
from pdeherd.data.periodicity import periodic_axes
from pdeherd.data.readers.containers import Labelled, open_arrays
from pdeherd.data.readers.finding import files_by_split
from pdeherd.data.readers.labelled import LABELLED, possible_fields
from pdeherd.data.readers.opening import read_dataset
from pdeherd.data.readers.parameters import EVERY
from pdeherd.data.readers.variables import ENVIRONMENT_NAMES
from pdeherd.runtime.files import require_absent

INSPECTED_TRAJECTORIES = 32
NO_PARAMETERS = (*ENVIRONMENT_NAMES, "seed")


def inspect(overrides: dict[str, str]) -> None:
    """torch and matplotlib are imported only where they are needed: each takes longer than the rest."""
    settings = compose(overrides)
    if settings.data.path:
        splits = files_by_split(Path(settings.data.path), settings.data.key, used=["train"])
        dataset = read_dataset(splits["train"], settings.data)
        if settings.data.periodic is None:
            dataset = replace(dataset, periodic=periodic_axes(dataset))
        print(f"Layout: {dataset.layout}. Files: {', '.join(f'{len(files)} {name}' for name, files in splits.items())}")
    else:
        from pdeherd.pipeline.splits import Splits
        from pdeherd.runtime.world import World

        dataset = Splits(settings.datasets[0], World()).whole("test")
    print(dataset)
    print(*_axes(dataset), *_fields(dataset), *_parameters(dataset, "Parameters:"), sep="\n")
    if settings.data.path and not settings.data.parameters:
        offered = read_dataset(splits["train"], settings.data.model_copy(update={"parameters": EVERY}))
        print(*_candidates(offered), sep="\n", end="")
    if settings.data.path and dataset.grid:
        print(*_given_candidates(dataset, splits["train"][0]), sep="", end="")
    if settings.output:
        from pdeherd.data.plots import trajectory_figure
        from pdeherd.runtime.canvas import saved

        require_absent(picture := Path(settings.output).expanduser())
        saved(trajectory_figure(dataset[0]), picture)
        print(f"The first trajectory is drawn in {picture}")


def _axes(dataset: Dataset) -> Iterator[str]:
    labels = dataset.labels
    if labels.time and dataset.times:
        times, step = dataset.times(0), f", in steps of {labels.time_step:.6g}" if labels.time_step else ""
        yield f"  {labels.time.caption}: from {times[0]:.10g} to {times[-1]:.10g} in the first trajectory{step}"
    if dataset.points:
        for at, line in enumerate(dataset.points(0).T):
            name = labels.space[at].caption if labels.space else f"coordinate {at + 1}"
            yield f"  {name}: from {line.min():.6g} to {line.max():.6g}"
    for axis, count, is_periodic in zip(labels.space, dataset.grid, dataset.periodic, strict=False):
        span = f" from {axis.coordinates[0]:.6g} to {axis.coordinates[-1]:.6g}" if axis.coordinates else ""
        spacing = "" if is_even(axis) else ", unevenly spaced"
        yield f"  {axis.caption}: {count} points{span}{spacing}, {'periodic' if is_periodic else 'not periodic'}"


def _parameters(dataset: Dataset, heading: str, names: Collection[str] = ()) -> Iterator[str]:
    if table := {name: values for name, values in dataset.parameter_table().items() if not names or name in names}:
        yield heading
    for name, values in table.items():
        yield f"  {name}: {len(np.unique(values))} value(s) from {values.min():.6g} to {values.max():.6g}"


def _candidates(dataset: Dataset) -> Iterator[str]:
    """The numbers that differ between runs."""
    table = dataset.parameter_table()
    names = [name for name, each in table.items() if np.ptp(each) > 0 and name.lower() not in NO_PARAMETERS]
    if names:
        yield from _parameters(dataset, f"To tell the model these, add data.parameters={','.join(names)}:", names)
        yield ""


def _given_candidates(dataset: Dataset, file: Path) -> Iterator[str]:
    """Fields that never change, and the variables of a labelled file that were not read and lack time or space."""
    first, labels = dataset.read(0), dataset.labels
    is_constant = [np.array_equal(own[1:], own[:-1], equal_nan=True) for own in first.swapaxes(0, 1)]
    found = {"static": [*compress(dataset.fields, is_constant)] if len(first) > 1 else [], "forcing": []}
    if dataset.layout == LABELLED and labels.time and isinstance(arrays := open_arrays(file), Labelled):
        space, taken = {axis.name for axis in labels.space}, [*dataset.fields, *dataset.static, *dataset.forcing]
        for name in possible_fields(arrays.dataset, taken):
            has_time, has_space = labels.time.name in arrays[name].dims, space <= {*arrays[name].dims}
            if has_time != has_space:
                found["forcing" if has_time else "static"].append(name)
    for kind, names in found.items():
        if names:
            yield f"To give the model {', '.join(names)} as an input, add data.{kind}={','.join(names)}\n"


def _fields(dataset: Dataset) -> Iterator[str]:
    """From some of the trajectories, read one at a time."""
    rows = dataset.spaced_rows(INSPECTED_TRAJECTORIES)
    summaries = np.array([[*map(_summary, dataset.read(row).swapaxes(0, 1))] for row in rows])
    yield f"Fields, in {len(rows)} of {len(dataset)} trajectories:" if len(rows) < len(dataset) else "Fields:"
    for name, own in zip(dataset.fields, summaries.swapaxes(0, 1), strict=True):
        low, high, (total, known, size, missing) = own[:, 0].min(), own[:, 1].max(), own[:, 2:].sum(0)
        units = dataset.labels.attributes.get(name, {}).get("units", "").strip()
        facts = [f"from {low:.7g} to {high:.7g} {units}".strip(), f"mean {total / known:.7g}"] if known else []
        if known < size:
            facts.append(f"{1 - known / size:.1%} masked")
        if missing:
            facts.append(f"no values in {missing:.0f} of the frames")
        yield f"  {name}: {', '.join(facts)}"


def _summary(field: Float[np.ndarray, "time *space"]) -> tuple[float, ...]:
    """Its least and greatest value, sum, known values, all values, and frames without any value."""
    is_known = ~np.isnan(field)
    known, missing = field[is_known], (~is_known.reshape(len(field), -1).any(1)).sum()
    low, high = known.min(initial=np.inf), known.max(initial=-np.inf)
    return low, high, known.sum(dtype=float), known.size, field.size, missing
