"""The metadata of a dataset: the names, coordinates and units of its axes and fields."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pdeherd.runtime.errors import PdeherdError

STEP_TOLERANCE = 0.15  # calendar months differ by a tenth, and count as one time step
MEAN_STEP_TOLERANCE = 0.05  # between two datasets, whose steps are not months
_SECONDS = {"nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1, "minute": 60, "hour": 3600}
_SECONDS |= {"day": 86400, "ms": 1e-3, "sec": 1, "s": 1, "min": 60, "hr": 3600, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Axis:
    name: str
    letter: str = ""  # x, y or z, if the name or the CF attributes tell
    coordinates: tuple[float, ...] | None = None
    attributes: dict[str, str] = field(default_factory=dict)  # such as units, calendar and long_name

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Axis":
        return cls(**dict[str, Any](content, coordinates=content["coordinates"] and tuple(content["coordinates"])))

    @property
    def caption(self) -> str:
        units = self.attributes.get("units", "").strip()
        return f"{self.name} ({units})" if units else self.name

    @property
    def seconds(self) -> float | None:
        """The seconds in one unit of a time axis, if the unit is known."""
        unit = self.attributes.get("units", "").lower().partition(" since ")[0].strip()
        return _SECONDS.get(unit, _SECONDS.get(unit.removesuffix("s")))


@dataclass(frozen=True)
class Labels:
    """What all trajectories of a dataset share. The times of the frames are kept with each trajectory."""

    space: tuple[Axis, ...] = ()  # in the order of the values' axes, which is the file's; empty if it names none
    time: Axis | None = None
    time_step: float | None = None  # the mean, in the units of `time`
    names_fields: bool = False  # whether the fields' names are the user's, and not made up from a file's name
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)  # of each field, such as its units

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Labels":
        space, time = tuple(map(Axis.from_json, content["space"])), content["time"] and Axis.from_json(content["time"])
        return cls(**dict[str, Any](content, space=space, time=time))

    def require_same_units(self, other: "Labels", source: str, target: str) -> None:
        for name in self.attributes.keys() & other.attributes.keys():
            own, theirs = (labels.attributes[name].get("units", "").strip() for labels in (self, other))
            if own and theirs and _spelled_plainly(own) != _spelled_plainly(theirs):
                raise PdeherdError(
                    f"{name} is in '{own}' in {source}, and in '{theirs}' in {target}. Convert it, or, if these are "
                    "the same, give both the same attribute `units`."
                )

    def step_ratio(self, other: "Labels") -> float | None:
        """Return this time step divided by the other's, if both are known and they differ."""
        if not (self.time_step and other.time_step):
            return None
        own, theirs = (labels.time and labels.time.seconds for labels in (self, other))
        ratio = self.time_step / other.time_step * (own / theirs if own and theirs else 1)
        is_monthly = 28 <= self.time_step * (own / _SECONDS["day"] if own else 1) <= 31
        return ratio if abs(np.log(ratio)) > (STEP_TOLERANCE if is_monthly else MEAN_STEP_TOLERANCE) else None


def _spelled_plainly(units: str) -> str:
    """Give equal text for spellings such as m/s and m s**-1, or degrees_C and degC."""
    return re.sub(r"deg(rees?)?|elvin|elsius|[\W_1]", "", units.lower().replace("%", "percent"))
