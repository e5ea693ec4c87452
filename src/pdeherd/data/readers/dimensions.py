"""What the named dimensions of a NetCDF, Zarr or xarray variable stand for."""

import re
from typing import Any

import numpy as np

from pdeherd.data.labels import Axis
from pdeherd.data.readers.axes import LEGEND, MOST_USUAL_CHANNELS, letter_of_word
from pdeherd.data.readers.decoding import decoded, text_attributes
from pdeherd.runtime.errors import PdeherdError

SPACE = "s"  # an axis of space that is not known to be x, y or z
_STANDARD_NAMES = {
    "t": "time|forecast_period",
    "x": "(grid_)?longitude|projection_x_coordinate",
    "y": "(grid_)?latitude|projection_y_coordinate",
    "z": "depth|height|altitude|air_pressure|model_level_number",
    "n": "realization",
}
_UNITS = {"t": r"\w+ since .*", "x": "degrees?_?e(ast)?", "y": "degrees?_?n(orth)?"}
_NAMES = {
    "e": "envs|environments",
    "n": "(run|member|sample|trajectory|traj|case|sim|simulation|seed|ic|ens|ensemble)(s|_?id|_index)?|number",
    "t": r"(.*_)?x?time(s|steps?|_.*|\d)?|nt|tt|(step|frame|snapshot|date|year|month|day|hour)s?|iter(ation)?",
    "c": "(channel|field|component|variable|var)s?|comp|species|vector",
    "x": r"(.*_|.)?lon(gitude)?s?(_.*|\d)?|n?x(_.*|[cghtu])?|grid_xt?|west_east|n?i|col(umn)?s?",
    "y": r"(.*_|.)?lat(itude)?s?(_.*|\d)?|n?y(_.*|[cghtv])?|grid_yt?|south_north|n?j|rows?",
    "z": "n?z(_.*|[cltw])?|p?lev(el)?s?|.*_level|depth.?|height|altitude|bottom_top",
    SPACE: r"r|radius|theta|phi|x_?\d|n?(point|node|cell)s?|space|position",
}


class DoubtfulAxes(PdeherdError):
    """The names and attributes of the dimensions allow more than one reading."""


def _first_match(patterns: dict[str, str], word: str) -> str:
    return next((letter for letter, pattern in patterns.items() if re.fullmatch(pattern, word.strip().lower())), "")


def role_of(name: str, variable: Any = None) -> str:
    """The letter of a dimension or a coordinate: by its CF attributes, or else its name. Empty if neither tells."""
    attributes, kind = text_attributes(variable), "" if variable is None else variable.dtype.kind
    axis = attributes.get("axis", "").lower()
    return (
        (axis if axis in ("t", "x", "y", "z") else "")
        or _first_match(_STANDARD_NAMES, attributes.get("standard_name", ""))
        or _first_match(_UNITS, attributes.get("units", ""))
        or ("t" if kind in ("M", "m") else "z" if "positive" in attributes else "")
        or letter_of_word(name)
        or _first_match(_NAMES, name)
        or ("t" if Axis(name, attributes=attributes).seconds else "")
    )


def coordinate_of(dataset: Any, dim: str) -> str | None:
    """The variable that labels a dimension: its namesake, or else the times along it."""
    if dim in dataset.variables:
        return dim
    along = [name for name, each in dataset.variables.items() if each.dims == (dim,) and each.dtype.kind in "iuf"]
    return next((name for name in along if name.lower() in ("t", "time", "times", "valid_time")), None)


def scalar_time(dataset: Any) -> str | None:
    scalars = [name for name, each in dataset.variables.items() if not each.ndim and role_of(name, each) == "t"]
    scalars = [name for name in scalars if name in dataset.coords or letter_of_word(name) == "t"]
    return min(scalars, key=lambda name: (name != "valid_time", letter_of_word(name) != "t"), default=None)


def known_roles(dataset: Any) -> dict[str, str]:
    """Of every dimension. Those of length one, but for time, are taken as channels, which squeezes them out."""
    roles = {}
    for dim, length in dataset.sizes.items():
        role = role_of(dim, dataset.variables.get(dim))
        role = role or ("t" if coordinate_of(dataset, dim) not in (None, dim) else "")
        roles[dim] = "c" if length == 1 and role not in ("t", "e") else role
    return roles


def resolve(dataset: Any, name: str, where: str, steady: bool) -> dict[str, str]:
    """The roles of a variable's dimensions. One that nothing names is settled where a single reading is possible."""
    known, dims, sizes = known_roles(dataset), dataset[name].dims, dataset.sizes
    roles = {dim: known[dim] for dim in dims}

    def having(*letters: str) -> list[str]:
        return [dim for dim in dims if roles[dim] in letters]

    for dim in sorted(having("t"), key=sizes.get)[:-1]:
        roles[dim] = "c" if sizes[dim] == 1 else "t"
    if len(having("n")) == 2 and not having("e"):
        roles[having("n")[0]] = "e"
    space, has_time = having("x", "y", "z", SPACE), steady or having("t") or scalar_time(dataset)
    for dim in (unnamed := having("")):
        is_lacked = any(set(dims) - set(other.dims) == {dim} for other in dataset.data_vars.values())
        follows_time = all(dims.index(time) < dims.index(dim) for time in having("t"))
        is_last_left = unnamed == [dim] and not space and not set(dims[1:]) & set("ben")  # which may be space too
        if space and sizes[dim] <= 3 and dim == dims[-1] and (is_lacked or sizes[dim] == len(space) > 1):
            roles[dim] = "c"
        elif not has_time and space and unnamed == [dim] and dims.index(dim) < dims.index(space[0]):
            roles[dim] = "t"
        elif has_time and (is_last_left or (follows_time and _has_positions(dataset, dim))):
            roles[dim] = SPACE
    space = having("x", "y", "z", SPACE)
    if having("") or not 1 <= len(space) <= 3 or any(len(having(letter)) > 1 for letter in "ent"):
        spare = iter([letter for letter in "xyz" if not having(letter)])
        first_time = min((dims.index(dim) for dim in having("t")), default=0)
        guess = [
            roles[dim].strip(SPACE) or ("n" if at < first_time else next(spare, "c")) for at, dim in enumerate(dims)
        ]
        guess[0] = guess[0] if has_time or roles[dims[0]] else "t"
        raise DoubtfulAxes(
            f"Cannot tell time, trajectories and space apart among the dimensions {dims} of {where}. "
            f"Name each with axes, as in data.axes='{' '.join(guess)}' on the command line: {LEGEND}."
        )
    return roles


def _has_positions(dataset: Any, dim: str) -> bool:
    if dim not in dataset.variables or dataset[dim].dtype.kind != "f" or dataset.sizes[dim] <= MOST_USUAL_CHANNELS:
        return False
    return abs(np.sign(np.diff(dataset[dim].values)).mean()) == 1


def axis_of(name: str, letter: str, variable: Any) -> Axis:
    has_numbers = variable is not None and variable.dtype.kind in "iuf"
    values = decoded(variable).astype(float).ravel() if has_numbers else np.array([np.nan])
    return Axis(name, letter, tuple(values.tolist()) if np.isfinite(values).all() else None, text_attributes(variable))


def closes_circle(axis: Axis) -> bool:
    """Whether these are longitudes that go all the way round, with or without the first one again at the end."""
    units, names = axis.attributes.get("units", ""), f"{axis.name} {axis.attributes.get('standard_name', '')}".lower()
    if not axis.coordinates or len(axis.coordinates) < 3 or not ("lon" in names or _first_match(_UNITS, units) == "x"):
        return False
    steps = np.abs(np.diff(np.unwrap(axis.coordinates, period=360)))
    return bool(min(abs(steps.sum() + closing - 360) for closing in (0, steps.mean())) < steps.mean() / 10)
