"""Matches data to other data or to a model, by the names of fields and axes and by their coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Axis
from pdeherd.runtime.errors import PdeherdError

SAME_PLACE = 0.05  # of the spacing of the points
Frames = Float[np.ndarray, "*lead_channel_space"]


@dataclass
class Alignment:
    """Reorders frames from the order that they were given in to the one that is wanted, and back."""

    channels: list[int]  # for each wanted channel, the given one
    axes: list[int]  # for each wanted axis, the given one
    flips: list[int] = field(default_factory=list)  # the wanted axes that run the other way
    shifts: dict[int, int] = field(default_factory=dict)  # the wanted periodic axes that start at another point
    differences: list[str] = field(default_factory=list)  # a sentence for each mismatch that reordering leaves

    @classmethod
    def between(cls, given: FrameFormat, wanted: FrameFormat, source: str, target: str = "the model") -> "Alignment":
        """Unlabelled fields and axes are matched by position. The caller checks that the grids are equally large."""
        given.labels.require_same_units(wanted.labels, source, target)
        differences: list[str] = []
        channels = _channels(given, wanted, source, target, differences)
        alignment = cls(channels, _axes(given, wanted, source, target, differences), differences=differences)
        if given.labels.space and given.grid:
            for at, own in enumerate(alignment.axes):
                alignment._match_coordinates(at, given.labels.space[own], wanted, source, target)
        return alignment

    def _match_coordinates(self, at: int, axis: Axis, wanted: FrameFormat, source: str, target: str) -> None:
        theirs = wanted.labels.space[at].coordinates if at < len(wanted.labels.space) else None
        if not axis.coordinates or not theirs or min(len(theirs), len(axis.coordinates)) < 2:
            return
        own, other = np.array(axis.coordinates), np.array(theirs)
        if (own[-1] - own[0]) * (other[-1] - other[0]) < 0:
            self.flips.append(at)
            own = own[::-1]
        spacing, here = np.diff(other).mean(), f"{axis.name} runs from {own[0]:g} to {own[-1]:g} in {source}"
        if len(own) != len(other):  # only a model of points accepts this, and it stretches any grid to its domain
            places = np.interp(np.arange(len(own)) * len(other) / len(own), np.arange(len(other)), other)
            if wanted.axes and np.abs(own - places).max() > 1.01 * max(abs(spacing), np.abs(np.diff(own)).mean()):
                raise PdeherdError(
                    f"{here}, and its points do not follow those from {other[0]:g} to {other[-1]:g} in {target}. "
                    "Give the same domain, with NaN where values are missing."
                )
            return
        if np.abs(_fractions(own) - _fractions(other)).max() * len(own) > SAME_PLACE * 4:
            raise PdeherdError(
                f"The points along {axis.name} are spaced otherwise in {source} than in {target}. "
                "Interpolate to the same coordinates, for example with xarray's interp."
            )
        shift = (own[0] - other[0]) / spacing
        is_shifted = np.abs((own - other) / spacing - round(shift)).max() < SAME_PLACE
        if is_shifted and wanted.grid and wanted.periodic[at] and not wanted.repeats_end[at]:
            self.shifts[at] = round(shift)
        elif not is_shifted or round(shift):
            self.differences.append(f"{here}, and from {other[0]:g} to {other[-1]:g} in {target}.")

    def apply(self, values: Float[np.ndarray, "time channel *space"]) -> Float[np.ndarray, "time channel *space"]:
        if self.channels != list(range(values.shape[1])):
            values = values[:, self.channels]
        return self.apply_space(values)

    def apply_space(self, values: Float[np.ndarray, "time channel *space"]) -> Float[np.ndarray, "time channel *space"]:
        if self.axes:
            values = values.transpose(0, 1, *(2 + axis for axis in self.axes))
            values = np.flip(values, tuple(2 + at for at in self.flips))
        for at, shift in self.shifts.items():
            values = np.roll(values, shift, 2 + at) if shift else values
        return np.ascontiguousarray(values)

    def undo_space(self, values: Frames) -> Frames:
        lead = values.ndim - len(self.axes)
        for at, shift in self.shifts.items():
            values = np.roll(values, -shift, lead + at) if shift else values
        values = np.flip(values, tuple(lead + at for at in self.flips))
        return np.ascontiguousarray(values.transpose(*range(lead), *(lead + np.argsort(self.axes)).astype(int)))


def _fractions(coordinates: Float[np.ndarray, " point"]) -> Float[np.ndarray, " point"]:
    return (coordinates - coordinates[0]) / (coordinates[-1] - coordinates[0])


def is_even(axis: Axis) -> bool:
    """Whether no point lies further than half of the spacing from its place on an even grid."""
    if not axis.coordinates or (count := len(axis.coordinates)) < 3:
        return True
    return bool(np.abs(_fractions(np.array(axis.coordinates)) - np.linspace(0, 1, count)).max() * count < 0.5)


def _channels(given: FrameFormat, wanted: FrameFormat, source: str, target: str, differences: list[str]) -> list[int]:
    if len(set(given.fields)) == len(given.fields):
        for names in (wanted.fields, wanted.fields[: wanted.inputs]):  # a steady case may lack its solution
            if names and set(names) <= set(given.fields):
                return [given.fields.index(name) for name in names]
    is_named = given.labels.names_fields and (wanted.labels.names_fields or set(given.fields) & set(wanted.fields))
    if is_named:
        difference = f"{source} holds {', '.join(given.fields)}, and {target} has {', '.join(wanted.fields)}."
        if len(given.fields) > 1 or len(wanted.fields) > 1:
            raise PdeherdError(f"{difference} Rename the fields, or choose them with key.")
        differences.append(difference)
    return list(range(len(given.fields)))


def _axes(given: FrameFormat, wanted: FrameFormat, source: str, target: str, differences: list[str]) -> list[int]:
    in_place, own, theirs = list(range(len(given.grid))), given.labels.space, wanted.labels.space
    if len(own) != len(theirs) or len(own) != len(in_place) or len(own) < 2:
        return in_place
    for label in (lambda axis: axis.name.lower(), lambda axis: axis.letter):
        ours, others = [*map(label, own)], [*map(label, theirs)]
        if sorted(ours) == sorted(others) and len(set(ours) - {""}) == len(ours):
            order = [ours.index(name) for name in others]
            fits_only_in_place = given.grid == wanted.grid != tuple(given.grid[at] for at in order)
            return in_place if wanted.is_by_letter and fits_only_in_place else order
    names = [", ".join(axis.name for axis in axes) for axes in (own, theirs)]
    differences.append(f"The axes are {names[0]} in {source} and {names[1]} in {target}, and are matched in order.")
    return in_place


def aligned(dataset: Dataset, like: FrameFormat, target: str = "the model", strict: bool = False) -> Dataset:
    """Reorder the dataset's fields and axes to those of `like`. With `strict`, any other difference is refused."""
    alignment = Alignment.between(FrameFormat.of(dataset), like, dataset.name, target)
    if strict and alignment.differences:
        raise PdeherdError(f"{alignment.differences[0]} Use data with the same fields on the same grid.")
    space = [dataset.labels.space[at] for at in alignment.axes] if dataset.grid and dataset.labels.space else []
    for at in {*alignment.flips, *alignment.shifts}:
        reversed_line = tuple(reversed(space[at].coordinates or ()))
        line = like.labels.space[at].coordinates if at in alignment.shifts else reversed_line
        space[at] = replace(space[at], coordinates=line)
    given = dataset.given
    return replace(
        dataset,
        given=given and (lambda row: alignment.apply_space(given(row))),
        fields=tuple(dataset.fields[at] for at in alignment.channels),
        grid=tuple(dataset.grid[at] for at in alignment.axes),
        periodic=tuple(dataset.periodic[at] for at in alignment.axes),
        labels=replace(dataset.labels, space=tuple(space) or dataset.labels.space),
        read=lambda row: alignment.apply(dataset.read(row)),
    )
