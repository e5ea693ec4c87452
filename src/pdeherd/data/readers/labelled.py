"""Finds the fields, axes and environments of NetCDF, Zarr and xarray data from their names and CF attributes."""

import re
from typing import Any

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.labels import Axis
from pdeherd.data.readers import axes
from pdeherd.data.readers.axes import SPACE, letter_of, role_of
from pdeherd.data.readers.containers import Container, Labelled, whole
from pdeherd.data.readers.decoding import text, text_attributes, texts
from pdeherd.data.readers.given import given_arrays
from pdeherd.data.readers.keys import choose_keys, listing, split_keys
from pdeherd.data.readers.parameters import labelled_numbers
from pdeherd.data.readers.part import Part
from pdeherd.data.readers.variables import ENVIRONMENT_NAMES, Variable, assemble, at_points, environment_numbers
from pdeherd.runtime.errors import PdeherdError

Roles = dict[str, str]  # the letter of each dimension, which is empty where it is unknown
LABELLED = "labelled arrays"  # the layout
_SPACE = ("x", "y", "z", SPACE)


def is_labelled(arrays: Any) -> bool:
    """Names such as dim_0 do not count: xarray makes them up for an array that was given none."""
    return isinstance(arrays, Labelled) and not all(re.fullmatch(r"(phony_)?dim_\d+", d) for d in arrays.dataset.dims)


def labelled_part(container: Container, settings: FileSettings) -> Part:
    """The variable with the most dimensions of time and space defines the grid."""
    arrays: Any = container.arrays()
    dataset, source, known = arrays.dataset, container.name, _known_roles(arrays.dataset)
    inputs, places = (choose_keys(source, arrays, keys) if keys else [] for keys in (settings.inputs, settings.points))
    given = [*given_arrays(arrays, settings)]
    taken = inputs + places + given
    names = choose_keys(source, arrays, settings.key) if settings.key else possible_fields(dataset, taken) or given
    if not names:
        raise PdeherdError(f"{source} has no variable that could be a field. {listing(arrays)} Name one with key.")

    def rank(name: str) -> tuple[int, ...]:
        letters = [known[dim] for dim in arrays[name].dims]
        space = sum(letter in (*_SPACE, "") for letter in letters)
        return space > 0, "t" in letters, space, len(letters)

    main = max(names, key=rank)
    where, dims = f"'{main}' in {source}", arrays[main].dims
    if stated := settings.axes or arrays[main].attrs.get("axes"):
        roles = dict(zip(dims, axes.parse_axes(text(stated), arrays[main].shape, where, steady=True), strict=True))
    else:
        roles = _by_elimination(dataset, {dim: known[dim] for dim in dims}, where, steady=bool(inputs))
    space, time = [dim for dim in dims if roles[dim] in _SPACE], next((dim for dim in dims if roles[dim] == "t"), None)
    if not settings.key:
        peers = [name for name in names if rank(name)[:3] == rank(main)[:3] or {*space, time} <= {*arrays[name].dims}]
        names = [name for name in peers if time is None or time in arrays[name].dims]
    is_alone = len(inputs + names) == 1 and not set(names) & set(given)
    names = [*inputs, *names, *(name for name in given if name not in names)]
    letters = {dim: "c" for dim, role in known.items() if role == "c" or dataset.sizes[dim] == 1}
    letters |= {dim: role for dim, role in known.items() if role in ("e", "n") and role not in roles.values()}
    letters |= roles | dict(zip(space, "xyz", strict=False))
    if off_grid := [name for name in names if not set(arrays[name].dims) <= set(letters)]:
        raise PdeherdError(
            f"'{off_grid[0]}' has the dimensions {arrays[off_grid[0]].dims} and {where} has {dims}. "
            "Choose fields on one grid with key (data.key= on the command line)."
        )

    variables = [_variable(dataset, name, letters, is_alone and name not in given) for name in names]
    grid = _space_axes(arrays, {dim: known[dim] if known[dim] in _SPACE else roles[dim] for dim in space})
    clock = (_time_coordinate(dataset, time) or time) if time else _scalar_time(dataset)
    scalars = {name: each for name, each in dataset.coords.items() if each.size == 1 and role_of(name, each) != "t"}
    used = dict.fromkeys(dim for name in names for dim in arrays[name].dims)
    runs = {dim: dataset.sizes[dim] for letter in "en" for dim in used if letters[dim] == letter}
    environment, asked = _environments(arrays, runs), split_keys(settings.parameters)
    part = assemble(
        container,
        LABELLED,
        variables,
        len(inputs),
        environment,
        periodic=arrays[main].attrs.get("periodic", tuple(map(axes.closes_circle, grid))),
        times=axes.numbers_of(arrays.get(clock)),
        shares_environments=environment is not None,
        scalars=tuple(sorted((name, text(each.values.item())) for name, each in scalars.items())),
        parameters=labelled_numbers(arrays, runs, asked) if asked else {},
    ).with_labels(
        space=grid,
        time=Axis(clock, attributes=text_attributes(arrays.get(clock))) if clock else None,
        names_fields=arrays.names_variables or bool(variables[0].names),
    )
    if len(space) == 1 and not settings.points:  # the one dimension may count scattered points
        along = {role_of(name, each): name for name, each in arrays.items() if each.dims == (space[0],) != (name,)}
        if {"x", "y"} <= set(along):
            return at_points(part, container, ",".join(along[letter] for letter in "xyz" if letter in along))
    return part


def possible_fields(dataset: Any, taken: list[str]) -> list[str]:
    """Every numeric variable but the coordinates and the bounds of their cells."""
    bounds = [text(each.attrs.get(to, "")) for each in dataset.variables.values() for to in ("bounds", "climatology")]
    others = {*taken, *bounds, *ENVIRONMENT_NAMES}
    return [
        name
        for name, variable in dataset.data_vars.items()
        if variable.ndim and variable.dtype.kind in "biufc" and name not in others
        if not re.search("_(bnds|bounds|vertices)$", name) and name.lower() not in ("x", "y", "lon", "lat")
    ]


def _variable(dataset: Any, name: str, letters: Roles, is_alone: bool) -> Variable:
    """The channels are named by a coordinate of text, or else by the attribute `fields`."""
    dims, names = dataset[name].dims, texts(dataset[name].attrs.get("fields", []))
    channels = [dim for dim in dims if letters[dim] == "c" and dataset.sizes[dim] > 1]
    if len(channels) == 1 and dataset[channels[0]].dtype.kind in "OSUT":
        labels = texts(dataset[channels[0]].values)
        names = labels if is_alone and not set(labels) <= set("xyz") else tuple(f"{name}_{each}" for each in labels)
    return Variable(name, "".join(letters[dim] for dim in dims), names)


def _space_axes(arrays: Labelled, roles: Roles) -> tuple[Axis, ...]:
    """If two dimensions claim the same direction, none is given one."""
    are_distinct = len(set(roles.values())) == len(roles)
    letters = {dim: role if are_distinct and role != SPACE else "" for dim, role in roles.items()}
    return tuple(axes.space_axis(dim, letter, arrays.get(dim)) for dim, letter in letters.items())


def _environments(arrays: Labelled, runs: dict[str, int]) -> np.ndarray | None:
    found = [each for name, each in arrays.items() if name.lower() in ENVIRONMENT_NAMES and {*each.dims} <= {*runs}]
    return environment_numbers(whole(found[-1].set_dims(runs))) if found else None


def _time_coordinate(dataset: Any, dim: str) -> str | None:
    """The variable with the dimension's name, or else one along it that is named like time."""
    if dim in dataset.variables:
        return dim
    along = [name for name, each in dataset.variables.items() if each.dims == (dim,) and each.dtype.kind in "iuf"]
    return next((name for name in along if name.lower() in ("t", "time", "times", "valid_time")), None)


def _scalar_time(dataset: Any) -> str | None:
    scalars = [name for name, each in dataset.variables.items() if not each.ndim and role_of(name, each) == "t"]
    scalars = [name for name in scalars if name in dataset.coords or letter_of(name) == "t"]
    return min(scalars, key=lambda name: (name != "valid_time", letter_of(name) != "t"), default=None)


def _known_roles(dataset: Any) -> Roles:
    """Dimensions of length one, except time and environments, are taken as channels, which squeezes them out."""
    roles = {}
    for dim, length in dataset.sizes.items():
        role = role_of(dim, dataset.variables.get(dim))
        role = role or ("t" if _time_coordinate(dataset, dim) not in (None, dim) else "")
        roles[dim] = "c" if length == 1 and role not in ("t", "e") else role
    return roles


def _by_elimination(dataset: Any, known: Roles, where: str, steady: bool) -> Roles:
    """Fill in the unknown roles of one variable's dimensions where only one choice is possible, or else refuse."""
    roles, dims, sizes = dict(known), tuple(known), dataset.sizes

    def having(*letters: str) -> list[str]:
        return [dim for dim in dims if roles[dim] in letters]

    for dim in sorted(having("t"), key=sizes.get)[:-1]:
        roles[dim] = "c" if sizes[dim] == 1 else "t"
    if len(having("n")) == 2 and not having("e"):
        roles[having("n")[0]] = "e"
    space, has_time = having(*_SPACE), steady or having("t") or _scalar_time(dataset)
    for dim in (unknown := having("")):
        scalar_lacks_it = any(set(dims) - set(other.dims) == {dim} for other in dataset.data_vars.values())
        follows_time = all(dims.index(time) < dims.index(dim) for time in having("t"))
        # Dimensions named b, e or n may be space too, and not the batch that their letters suggest.
        is_last_left = unknown == [dim] and not space and not set(dims[1:]) & set("ben")
        if space and sizes[dim] <= 3 and dim == dims[-1] and (scalar_lacks_it or sizes[dim] == len(space) > 1):
            roles[dim] = "c"  # the components of a vector
        elif not has_time and space and unknown == [dim] and dims.index(dim) < dims.index(space[0]):
            roles[dim] = "t"
        elif has_time and (is_last_left or (follows_time and _has_positions(dataset, dim))):
            roles[dim] = SPACE
    if having("") or not 1 <= len(having(*_SPACE)) <= 3 or any(len(having(letter)) > 1 for letter in "ent"):
        spare = iter([letter for letter in "xyz" if not having(letter)])
        leading = dims[: dims.index(having("t")[0])] if having("t") else ()
        guess = [roles[dim].strip(SPACE) or ("n" if dim in leading else next(spare, "c")) for dim in dims]
        guess[0] = guess[0] if has_time or roles[dims[0]] else "t"
        raise axes.AmbiguousAxes(
            f"Cannot tell time, trajectories and space apart among the dimensions {dims} of {where}. "
            f"Name each with axes, as in data.axes='{' '.join(guess)}' on the command line: {axes.LEGEND}."
        )
    return roles


def _has_positions(dataset: Any, dim: str) -> bool:
    """Whether its coordinate is a long, monotonic run of floating-point numbers."""
    is_long = dim in dataset.variables and dataset.sizes[dim] > axes.MOST_USUAL_CHANNELS
    return is_long and dataset[dim].dtype.kind == "f" and abs(np.sign(np.diff(dataset[dim].values)).mean()) == 1
