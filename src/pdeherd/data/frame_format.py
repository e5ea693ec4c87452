"""The fields, grid and labels of a dataset's frames. A model stores them, and checks its input against them."""

from dataclasses import dataclass, field
from typing import Any

from pdeherd.data.dataset import Dataset, by_axis
from pdeherd.data.labels import Labels
from pdeherd.data.units import Units
from pdeherd.runtime.errors import PdeherdError


@dataclass(frozen=True)
class FrameFormat:
    fields: tuple[str, ...]
    grid: tuple[int, ...]
    periodic: tuple[bool, ...]  # of each axis
    repeats_end: tuple[bool, ...] = ()  # of each axis: whether its last point is its first again
    inputs: int = 0  # how many leading fields are the inputs of a steady problem
    axes: int = 0  # how many coordinates a point has, for a model that takes points
    labels: Labels = field(default_factory=Labels)
    masked: bool = False  # whether some points are NaN
    units: Units = field(default_factory=Units)
    is_by_letter: bool = False  # stored before version 3: its axes were sorted as x, y, z, and it has no coordinates

    def __post_init__(self) -> None:
        for name in ("periodic", "repeats_end"):
            object.__setattr__(self, name, by_axis(getattr(self, name), self.grid))

    @classmethod
    def of(cls, data: Dataset) -> "FrameFormat":
        axes = data.points(0).shape[1] if data.points else 0
        shape = data.fields, data.grid, data.periodic, data.repeats_end, data.inputs, axes
        return cls(*shape, data.labels, data.masked, data.units)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "FrameFormat":
        parts = dict[str, Any](content, fields=tuple(content["fields"]), grid=tuple(content["grid"]))
        units = Units(*(tuple(content["units"][part]) for part in ("offset", "scale")))
        return cls(**dict[str, Any](parts, labels=Labels.from_json(content["labels"]), units=units))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.fields), *self.grid

    def require(self, shape: tuple[int, ...], source: str) -> None:
        """Check the [channel, *space] shape of some frames."""
        if (len(shape) == len(self.shape) or self.axes) and shape[0] != len(self.fields):
            raise PdeherdError(
                f"{source} has {shape[0]} channels, but the model was trained on {len(self.fields)} "
                f"({', '.join(self.fields)}). Give those fields, on the axis before space."
            )
        if tuple(shape[1:]) != self.grid and not self.axes:
            raise PdeherdError(
                f"{source} is on a grid of {tuple(shape[1:])}, but the tokenizer takes {self.grid}. "
                "Resample the frames to that grid, or adapt the model to this one."
            )
