"""Finds the known numbers of each run: attributes, scalar coordinates, and arrays along the runs."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from jaxtyping import Int

from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.containers import Arrays, Labelled
from pdeherd.data.readers.decoding import decoded
from pdeherd.data.readers.part import Numbers, Part
from pdeherd.data.readers.reader import natural_order
from pdeherd.data.readers.variables import labels_of
from pdeherd.runtime.errors import PdeherdError, unknown

EVERY = "*"  # as the only name, it asks for all the numbers that every run has


class MissingInput(PdeherdError):
    """The data lack a known input of this name."""

    def __init__(self, kind: str, name: str, source: str, held: Collection[str]) -> None:
        advice = unknown(kind, name, held) if held else f"It holds none that can be read as a {kind}."
        super().__init__(f"{source} has no {kind} {name}. {str(advice).removeprefix(f'Unknown {kind} {name!r}. ')}")
        self.name = name


def _attributes(attributes: Mapping[str, Any]) -> dict[str, np.ndarray]:
    found = {name: np.asarray(value) for name, value in attributes.items() if not name.startswith("_")}
    return {name: each.ravel() for name, each in found.items() if each.size == 1 and each.dtype.kind in "biuf"}


def labelled_numbers(arrays: Labelled, runs: dict[str, int], names: list[str]) -> Numbers:
    """`runs` are the dimensions that count trajectories, with their lengths. A variable wins over an attribute."""
    found: dict[str, np.ndarray] = {}
    for holder in (*arrays.values(), arrays.dataset):
        found |= _attributes(holder.attrs)
    for name, each in arrays.items():
        dims = {dim for dim, length in each.sizes.items() if length > 1}
        if each.dtype.kind in "biuf" and dims <= set(runs) and (name in names or name not in runs):
            found[name] = each.copy(data=decoded(each)).squeeze().set_dims(runs).values.ravel()
    return {name: np.resize(values, math.prod(runs.values())) for name, values in found.items()}


def _vectors(arrays: Arrays, most: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each vector of at most so many numbers, and each attribute of an array or of a group above one."""
    visited = set()
    for key in sorted(arrays, key=natural_order):
        node = arrays[key]
        is_vector = math.prod(node.shape) == max(node.shape, default=1) <= most
        attributes = getattr(node, "attrs", {})
        is_axis = key.startswith("dimensions/") or key.rpartition("/")[2].removesuffix("-coordinate") in (
            *"txyz",
            "time",
        )
        if is_vector and node.dtype.kind in "biuf" and not (is_axis or attributes.get("time_varying")):
            yield key, decoded(node).ravel()
        while isinstance(node, h5py.HLObject) and node.name not in visited:
            visited.add(node.name)
            yield from ((f"{node.name}/{name}", value) for name, value in _attributes(node.attrs).items())
            node = node.parent


def stored_numbers(arrays: Arrays, environment: Int[np.ndarray, " trajectory"]) -> Numbers:
    """Of a file without named dimensions: one for all, for each trajectory, or for each block of an environment.

    Groups may each hold the number of one trajectory.
    """
    rows, pieces, found = len(environment), defaultdict(list), {}
    for key, values in _vectors(arrays, rows):
        pieces[key.rpartition("/")[2]].append(values)
    for name, each in pieces.items():
        values = max(each, key=len) if len(each) != rows else np.concatenate(each)
        is_shared = len(values) == 1 and all(np.array_equal(one, values, equal_nan=True) for one in each)
        if len(values) == rows or is_shared:
            found[name] = np.resize(values, rows)
        elif len(each) == 1 and np.array_equal(environment, np.arange(len(values)).repeat(rows // len(values))):
            found[name] = values[environment]
    return found


def with_stored_numbers(parts: list[Part], arrays: Arrays) -> list[Part]:
    """For all the parts of one file."""
    found = stored_numbers(arrays, np.concatenate([part.environment for part in parts]))
    ends = np.cumsum([*map(len, parts)])
    return [
        replace(part, parameters={name: values[end - len(part) : end] for name, values in found.items()})
        for part, end in zip(parts, ends, strict=True)
    ]


def chosen_parameters(runs: list[Part], names: list[str]) -> list[Part]:
    """Every run must have these. Files then no longer tell environments apart, unless they name them."""
    if names == [EVERY]:
        names = [name for name in runs[0].parameters if all(name in run.parameters for run in runs)]
    for run in runs:
        if lacking := [name for name in names if name not in run.parameters]:
            raise MissingInput("parameter", lacking[0], run.name, run.parameters)
    return [
        replace(
            run,
            parameters={name: run.parameters[name] for name in names},
            environment=run.environment * run.shares_environments,
            shares_environments=True,
        )
        for run in runs
    ]


def grouped_by_parameters(dataset: Dataset, names: list[str]) -> Dataset:
    """Check these parameters, and divide the environments so that the runs of each have equal ones."""
    if names in ([], [EVERY]):
        return dataset
    lookup = dataset.parameters or (lambda row: {})
    if lacking := [name for name in names if name not in lookup(0)]:
        raise MissingInput("parameter", lacking[0], dataset.name, lookup(0))
    dataset = replace(dataset, parameters=lambda row: {name: lookup(row)[name] for name in names})
    table = dataset.parameter_table()
    for name, values in table.items():
        if not (is_finite := np.isfinite(values)).all():
            row = int(is_finite.argmin())
            raise PdeherdError(f"The parameter {name} is {values[row]} in {dataset.name_of(row)}. Give it a number.")
    # A file may hold in float32 what another holds in float64.
    mantissas, exponents = np.frexp(np.stack([*table.values()], 1))
    return replace(
        dataset, environment=labels_of(dataset.environment, np.ldexp(np.float32(mantissas), exponents, dtype=float))
    )
