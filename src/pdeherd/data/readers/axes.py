"""The letters that say what an axis is, and how names and CF attributes translate to them."""

import re
from typing import Any

import numpy as np

from pdeherd.data.dataset import Times
from pdeherd.data.labels import Axis
from pdeherd.data.readers.decoding import decoded, text_attributes
from pdeherd.runtime.errors import PdeherdError

LEGEND = "e environment, n trajectory, t time, c channel, and x, y, z space"
SPACE = "s"  # an axis of space that is not known to be x, y or z
MOST_USUAL_CHANNELS = 8
_WORDS = {  # which `data.axes` accepts in place of a letter
    "e": "e|env|environment",
    "n": "n|b|batch|sample|trajectory|example|member|run|realization",
    "t": "t|time|frame",
    "c": "c|channel|field|component|variable",
    "x": "x|h|lon|longitude",
    "y": "y|w|lat|latitude",
    "z": "z|depth|level",
}
_STANDARD_NAMES = {
    "t": "time|forecast_period",
    "x": "(grid_)?longitude|projection_x_coordinate",
    "y": "(grid_)?latitude|projection_y_coordinate",
    "z": "depth|height|altitude|air_pressure|model_level_number",
    "n": "realization",
}
_UNITS = {"t": r"\w+ since .*", "x": "degrees?_?e(ast)?", "y": "degrees?_?n(orth)?"}
_DIMENSION_NAMES = {
    "e": "envs|environments",
    "n": "(run|member|sample|trajectory|traj|case|sim|simulation|seed|ic|ens|ensemble)(s|_?id|_index)?|number",
    "t": r"(.*_)?x?time(s|steps?|_.*|\d)?|nt|tt|(step|frame|snapshot|date|year|month|day|hour)s?|iter(ation)?",
    "c": "(channel|field|component|variable|var)s?|comp|species|vector",
    "x": r"(.*_|.)?lon(gitude)?s?(_.*|\d)?|n?x(_.*|[cghtu])?|grid_xt?|west_east|n?i|col(umn)?s?",
    "y": r"(.*_|.)?lat(itude)?s?(_.*|\d)?|n?y(_.*|[cghtv])?|grid_yt?|south_north|n?j|rows?",
    "z": "n?z(_.*|[cltw])?|p?lev(el)?s?|.*_level|depth.?|height|altitude|bottom_top",
    SPACE: r"r|radius|theta|phi|x_?\d|n?(point|node|cell)s?|space|position",
}


class AmbiguousAxes(PdeherdError):
    """The names and attributes of the dimensions can be read in more than one way."""


def letter_of(word: str, patterns: dict[str, str] = _WORDS) -> str:
    """Return the first letter whose pattern matches the word, or an empty string."""
    return next((letter for letter, pattern in patterns.items() if re.fullmatch(pattern, word.strip().lower())), "")


def are_valid(axes: str, steady: bool = False) -> bool:
    letters = set(axes)
    return letters <= set(_WORDS) and len(letters) == len(axes) and (steady or "t" in axes) and bool(letters & {*"xyz"})


def parse_axes(text: str, shape: tuple[int, ...], where: str, steady: bool = False) -> str:
    """Return one letter for each axis, from text such as "n t x", "ntx" or "sample, time, x"."""
    axes = "".join(letter_of(word) or word for word in re.findall(r"\w+", text.lower()))
    if not are_valid(axes, steady):
        raise PdeherdError(f"Cannot use axes='{text}'. Name time and space, each axis once: {LEGEND}.")
    if len(axes) != len(shape):
        raise PdeherdError(f"axes='{text}' names {len(axes)} axes, but {where} has shape {shape}.")
    return axes


def role_of(name: str, variable: Any = None) -> str:
    """Return the letter of a dimension or a coordinate, by its CF attributes or else its name. It may be empty."""
    attributes, kind = text_attributes(variable), "" if variable is None else variable.dtype.kind
    axis = attributes.get("axis", "").lower()
    return (
        (axis if axis in ("t", "x", "y", "z") else "")
        or letter_of(attributes.get("standard_name", ""), _STANDARD_NAMES)
        or letter_of(attributes.get("units", ""), _UNITS)
        or ("t" if kind in ("M", "m") else "z" if "positive" in attributes else "")
        or letter_of(name)
        or letter_of(name, _DIMENSION_NAMES)
        or ("t" if Axis(name, attributes=attributes).seconds else "")
    )


def numbers_of(coordinate: Any) -> Times | None:
    """Return the values of a coordinate array, unless it is absent or not numeric."""
    is_numeric = coordinate is not None and coordinate.dtype.kind in "iuf"
    return decoded(coordinate).astype(float).ravel() if is_numeric else None


def space_axis(name: str, letter: str, coordinate: Any) -> Axis:
    values = numbers_of(coordinate)
    positions = tuple(values.tolist()) if values is not None and np.isfinite(values).all() else None
    return Axis(name, letter, positions, text_attributes(coordinate))


def closes_circle(axis: Axis) -> bool:
    """Whether these are longitudes that go all the way round, with or without the first one again at the end."""
    units, names = axis.attributes.get("units", ""), f"{axis.name} {axis.attributes.get('standard_name', '')}".lower()
    if not axis.coordinates or len(axis.coordinates) < 3 or not ("lon" in names or letter_of(units, _UNITS) == "x"):
        return False
    steps = np.abs(np.diff(np.unwrap(axis.coordinates, period=360)))
    return bool(min(abs(steps.sum() + closing - 360) for closing in (0, steps.mean())) < steps.mean() / 10)
