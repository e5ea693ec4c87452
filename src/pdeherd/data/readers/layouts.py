"""The layouts of public datasets on grids. Each function returns no parts for a file that is not in its layout."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any

import h5py
import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.labels import Axis
from pdeherd.data.readers.containers import Arrays, Container, Labelled, whole
from pdeherd.data.readers.decoding import text, texts
from pdeherd.data.readers.given import given_arrays, given_variable
from pdeherd.data.readers.keys import choose_keys
from pdeherd.data.readers.part import Part
from pdeherd.data.readers.reader import natural_order
from pdeherd.data.readers.variables import Variable, assemble, environment_numbers, labels_of

ZEBRA_BLOCK = 10  # its files name no environments: each ten rows are one
Assemble = Callable[..., Part]  # takes the arguments of `assemble` after the container


def public_layout(container: Container, settings: FileSettings) -> list[Part]:
    """`settings.key` picks some of the layout's fields, or other arrays that have the same axes."""
    arrays = container.arrays()
    if settings.axes or settings.inputs or isinstance(arrays, Labelled):
        return []

    def part(layout: str, variables: list[Variable], inputs: int = 0, **others: Any) -> Part:
        known, main = {each.key: each for each in variables}, variables[inputs]
        if settings.key:
            keys = choose_keys(container.name, arrays, settings.key)
            variables = variables[:inputs] + [known.get(key, Variable(key, variables[-1].axes)) for key in keys]
        for key, kind in given_arrays(arrays, settings).items():
            if key not in [each.key for each in variables]:
                variables = [*variables, known.get(key) or given_variable(arrays, key, kind, main)]
        return assemble(container, layout, variables, inputs, **others)

    parts = the_well(arrays, part) or pdebench(arrays, part) or mp_pde(arrays, part) or states(arrays, part)
    return parts[:1] if settings.key else parts  # with an array for each trajectory, a key names only one of them


def the_well(arrays: Arrays, part: Assemble) -> list[Part]:
    """Channels are scalars, vectors, then tensors. Fields that are constant in time come last."""
    time = arrays.get("dimensions/time")
    if not isinstance(time, h5py.Dataset) or "n_spatial_dims" not in time.file.attrs:
        return []
    file, dims = time.file, texts(time.parent.attrs["spatial_dims"])
    variables = []
    for order in range(3):
        group = file.get(f"t{order}_fields")
        for name in texts(group.attrs["field_names"]) if group is not None else []:
            flags = group[name].attrs
            lead = "n" * bool(flags["sample_varying"]) + "t" * bool(flags["time_varying"])
            space = "xyz"[: len(dims)]
            if group[name].ndim < len(lead) + len(dims) + order:  # axes along which nothing varies may be absent
                space = "".join(axis for axis, varies in zip(space, flags["dim_varying"], strict=True) if varies)
            components = [name] if order == 0 else [f"{name}_{''.join(each)}" for each in product(dims, repeat=order)]
            variables.append(Variable(f"t{order}_fields/{name}", lead + space + "c" * order, tuple(components)))
    variables.sort(key=lambda variable: "t" not in variable.axes)
    scalars = [array for key, array in arrays.items() if key.startswith("scalars/")]
    varying = [each for each in scalars if each.attrs.get("sample_varying") and not each.attrs.get("time_varying")]
    boundaries = [each.attrs for each in file.get("boundary_conditions", {}).values()]
    closed = [texts(each["associated_dims"]) for each in boundaries if text(each["bc_type"]).lower() == "periodic"]
    periodic = tuple(any(dim in each for each in closed) for dim in dims)
    environment = labels_of(*map(whole, varying)) if varying else None
    axes = tuple(Axis(dim, dim if dim in set("xyz") else "") for dim in dims)
    found = part("The Well", variables, environment=environment, periodic=periodic)
    return [found.with_labels(space=axes, names_fields=True)]


def pdebench(arrays: Arrays, part: Assemble) -> list[Part]:
    """A file holds one setting of the parameters, and so is one environment."""
    groups = sorted((key for key in arrays if re.fullmatch(r"\d+/data", key)), key=natural_order)
    if groups and groups[0].replace("data", "grid/x") in arrays:
        space = "xyz"[: len(arrays[groups[0]].shape) - 2]
        return [part("PDEBench", [Variable(key, f"t{space}c")]) for key in groups]
    keys = [key for key in ("tensor", "density", "pressure", "Vx", "Vy", "Vz") if key in arrays]
    if not keys or "x-coordinate" not in arrays:
        return []
    if "nu" in arrays and len(arrays["nu"].shape) == 3:  # Darcy flow
        return [part("PDEBench", [Variable("nu", "nxy"), Variable("tensor", "ntxy")], inputs=1)]
    variables = [Variable(key, "ntxyz"[: len(arrays[keys[0]].shape)]) for key in keys]
    # Advection, Burgers and reaction-diffusion are periodic; compressible files say so only in their names.
    return [part("PDEBench", variables, periodic=keys == ["tensor"]).with_labels(names_fields=keys != ["tensor"])]


def _parameters(arrays: Arrays, group: str, names: tuple[str, ...]) -> list[np.ndarray]:
    return [whole(arrays[group + name]) for name in names if group + name in arrays]


def _zebra_blocks(rows: int, parameters: list[np.ndarray]) -> np.ndarray | None:
    """Blocks of ten, if the parameters are constant in each. Blocks with equal parameters may differ in forcing."""
    blocks = np.arange(rows) // ZEBRA_BLOCK
    is_constant = all((column == column[blocks * ZEBRA_BLOCK]).all() for column in parameters)
    return blocks if rows % ZEBRA_BLOCK == 0 and is_constant else None


def mp_pde(arrays: Arrays, part: Assemble) -> list[Part]:
    """Arrays named `pde_<frames>-<points>`, as in the files of MP-PDE, LPSDA and Zebra in 1D."""
    keys = [key for key in arrays if re.fullmatch(r"(\w+/)?pde_\d+-\d+", key)]
    if not keys or len({key.rpartition("/")[0] for key in keys}) > 1:
        return []
    key = max(keys, key=lambda key: arrays[key].shape[-1])  # the coarser solutions are baselines
    group, rows = key[: key.rindex("pde_")], arrays[key].shape[0]
    layout, variables = "MP-PDE" if len(keys) > 1 else "Zebra 1D or LPSDA", [Variable(key, "ntx", ("u",))]
    parameters = _parameters(arrays, group, ("alpha", "beta", "gamma", "nu", "c", "dx", "dt"))
    # LPSDA leaves zeros where a solve failed.
    failed = np.flatnonzero(~np.asarray(arrays[key][:, 0]).any(1)) if group + "dx" in arrays else ()
    if boundaries := _parameters(arrays, group, ("bc_left", "bc_right")):  # waves, which are stored last frame first
        waves = part(layout, variables, environment=labels_of(*boundaries, *parameters), failed=failed)
        return [waves.during(np.arange(waves.length)[::-1])]
    # MP-PDE draws a forcing for each trajectory, and LPSDA a length and a time step.
    blocks = _zebra_blocks(rows, parameters) if len(keys) == 1 else None
    environment = np.arange(rows) if blocks is None else blocks
    return [part(layout, variables, environment=environment, periodic=True, failed=failed)]


def states(arrays: Arrays, part: Assemble) -> list[Part]:
    """An array `states` of [trajectory, channel, *space, time], as in the files of GEPS and of Zebra in 2D."""
    keys = [key for key in arrays if re.fullmatch(r"(\w+/)?states", key) and len(arrays[key].shape) in (4, 5)]
    if len(keys) != 1 or (group := keys[0].removesuffix("states")) + "seed" not in arrays:
        return []
    shape, named = arrays[keys[0]].shape, _parameters(arrays, group, ("env",))
    parameters = _parameters(arrays, group, ("mu", "c", "k", "f", "alpha", "beta", "gamma", "delta"))
    environment = environment_numbers(named[0]) if named else _zebra_blocks(shape[0], parameters)
    if environment is None and parameters:
        environment = labels_of(*parameters)
    variables = [Variable(keys[0], f"nc{'xy'[: len(shape) - 3]}t")]
    others = {"environment": environment, "periodic": group + "bc" not in arrays, "shares_environments": bool(named)}
    return [part("Zebra 2D or GEPS", variables, **others)]
