"""The layouts of public datasets, told from a file's content. Each function returns None for another's file."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any

import h5py
import numpy as np

from pdeherd.data.labels import Axis
from pdeherd.data.readers.containers import Arrays, whole
from pdeherd.data.readers.decoding import text
from pdeherd.data.readers.reading import Field, Reading, environment_numbers, labels_of, natural_order

ZEBRA_BLOCK = 10  # its files name no environments: each ten rows are one


def _names(attribute: Any) -> list[str]:
    return [text(name) for name in np.atleast_1d(attribute)]


def the_well(arrays: Arrays) -> list[Reading] | None:
    """Channels are scalars, vectors, then tensors. Fields that are constant in time come last."""
    time = arrays.get("dimensions/time")
    if not isinstance(time, h5py.Dataset) or "n_spatial_dims" not in time.file.attrs:
        return None
    file, dims = time.file, _names(time.parent.attrs["spatial_dims"])
    fields = []
    for order in range(3):
        group = file.get(f"t{order}_fields")
        for name in _names(group.attrs["field_names"]) if group is not None else []:
            flags = group[name].attrs
            lead = "n" * bool(flags["sample_varying"]) + "t" * bool(flags["time_varying"])
            space = "xyz"[: len(dims)]
            if group[name].ndim < len(lead) + len(dims) + order:  # axes along which nothing varies may be absent
                space = "".join(axis for axis, varies in zip(space, flags["dim_varying"], strict=True) if varies)
            components = [name] if order == 0 else [f"{name}_{''.join(each)}" for each in product(dims, repeat=order)]
            fields.append(Field(f"t{order}_fields/{name}", lead + space + "c" * order, tuple(components)))
    varying = [
        whole(array)
        for key, array in arrays.items()
        if key.startswith("scalars/") and array.attrs.get("sample_varying") and not array.attrs.get("time_varying")
    ]
    periodic = {
        dim
        for boundary in file.get("boundary_conditions", {}).values()
        if text(boundary.attrs["bc_type"]).lower() == "periodic"
        for dim in _names(boundary.attrs["associated_dims"])
    }
    fields.sort(key=lambda source: "t" not in source.axes)
    environment, closed = labels_of(*varying) if varying else None, tuple(dim in periodic for dim in dims)
    axes = tuple(Axis(dim, dim if dim in set("xyz") else "") for dim in dims)
    return [Reading("The Well", fields, environment, closed, space=axes, names_fields=True)]


def pdebench(arrays: Arrays) -> list[Reading] | None:
    """A file is one setting of the parameters."""
    groups = sorted((key for key in arrays if re.fullmatch(r"\d+/data", key)), key=natural_order)
    if groups and groups[0].replace("data", "grid/x") in arrays:
        space = "xyz"[: len(arrays[groups[0]].shape) - 2]
        return [Reading("PDEBench", [Field(key, f"t{space}c")]) for key in groups]
    keys = [key for key in ("tensor", "density", "pressure", "Vx", "Vy", "Vz") if key in arrays]
    if not keys or "x-coordinate" not in arrays:
        return None
    space = "xyz"[: len(arrays[keys[0]].shape) - 2]
    if "nu" in arrays and len(arrays["nu"].shape) == 3:  # Darcy flow
        return [Reading("PDEBench", [Field("nu", "nxy"), Field("tensor", "ntxy")], inputs=1)]
    fields = [Field(key, f"nt{space}") for key in keys]
    # Advection, Burgers and reaction-diffusion are periodic; compressible files say so only in their names.
    return [Reading("PDEBench", fields, periodic=keys == ["tensor"], names_fields=keys != ["tensor"])]


def _per_row(arrays: Arrays, group: str, names: tuple[str, ...]) -> list[np.ndarray]:
    return [whole(arrays[group + name]) for name in names if group + name in arrays]


def _zebra_blocks(rows: int, parameters: list[np.ndarray]) -> np.ndarray | None:
    """Blocks of ten, if the parameters bear that out. Equal parameters are not enough: the forcing may differ."""
    blocks = np.arange(rows) // ZEBRA_BLOCK
    is_constant = all((column == column[blocks * ZEBRA_BLOCK]).all() for column in parameters)
    return blocks if rows % ZEBRA_BLOCK == 0 and is_constant else None


def numbered_resolutions(arrays: Arrays) -> list[Reading] | None:
    """`pde_<frames>-<points>`, as MP-PDE, LPSDA and Zebra's 1D files have it."""
    keys = [key for key in arrays if re.fullmatch(r"(\w+/)?pde_\d+-\d+", key)]
    if not keys or len({key.rpartition("/")[0] for key in keys}) > 1:
        return None
    key = max(keys, key=lambda key: arrays[key].shape[-1])  # the coarser ones are baselines, and not truth
    group, rows = key[: key.rindex("pde_")], arrays[key].shape[0]
    reading = Reading("MP-PDE" if len(keys) > 1 else "Zebra 1D or LPSDA", [Field(key, "ntx", ("u",))], periodic=True)
    parameters = _per_row(arrays, group, ("alpha", "beta", "gamma", "nu", "c", "dx", "dt"))
    if walls := _per_row(arrays, group, ("bc_left", "bc_right")):
        reading.environment, reading.periodic, reading.backwards = labels_of(*walls, *parameters), False, True
    else:
        # MP-PDE draws a forcing for each trajectory, and LPSDA a length and a time step.
        blocks = _zebra_blocks(rows, parameters) if len(keys) == 1 else None
        reading.environment = np.arange(rows) if blocks is None else blocks
    if group + "dx" in arrays:  # LPSDA leaves zeros where a solve failed
        reading.failed = np.flatnonzero(~np.asarray(arrays[key][:, 0]).any(1)).tolist()
    return [reading]


def states(arrays: Arrays) -> list[Reading] | None:
    """[trajectory, channel, *space, time], as Zebra's 2D files and GEPS have it."""
    keys = [key for key in arrays if re.fullmatch(r"(\w+/)?states", key) and len(arrays[key].shape) in (4, 5)]
    group = keys[0].removesuffix("states") if len(keys) == 1 else None
    if group is None or group + "seed" not in arrays:
        return None
    shape, named = arrays[keys[0]].shape, _per_row(arrays, group, ("env",))
    parameters = _per_row(arrays, group, ("mu", "c", "k", "f", "alpha", "beta", "gamma", "delta"))
    environment = environment_numbers(named[0]) if named else _zebra_blocks(shape[0], parameters)
    if environment is None:
        environment = labels_of(*parameters) if parameters else np.zeros(shape[0], int)
    axes = f"nc{'xy'[: len(shape) - 3]}t"
    fields, periodic = [Field(keys[0], axes)], group + "bc" not in arrays
    return [Reading("Zebra 2D or GEPS", fields, environment, periodic, names_environments=bool(named))]


LAYOUTS: list[Callable[[Arrays], list[Reading] | None]] = [the_well, pdebench, numbered_resolutions, states]
