"""The files that the commands write of a forecast."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic, require_absent

if TYPE_CHECKING:
    from pdeherd.models.forecast import Forecast

KINDS = {".nc": "netcdf", ".nc4": "netcdf", ".cdf": "netcdf", ".pvd": "vtk", ".npz": "arrays", ".png": "arrays"}
UNWRITTEN = (".h5", ".hdf5", ".npy", ".mat", ".csv", ".zarr", ".pt", ".vtk", ".vtu")


def planned_files(name: str, stem: str = "forecast") -> dict[str, Path]:
    """A file of the kind that its suffix names and a picture beside it; or, in a folder, the usual kinds."""
    output = Path(name).expanduser()
    suffix = output.suffix.lower()
    if suffix in UNWRITTEN and not output.is_dir():
        raise PdeherdError(f"output={name} cannot be written. Name a .nc, .pvd, .npz or .gif file, or a folder.")
    if suffix in (*KINDS, ".gif"):
        kind = KINDS.get(suffix, "arrays")
        files = {kind: output.with_suffix(".npz") if kind == "arrays" else output}
        files |= {"picture": output.with_suffix(".png")} | ({"animation": output} if suffix == ".gif" else {})
    else:
        files = {"arrays": output / f"{stem}.npz", "picture": output / f"{stem}.png", "netcdf": output / f"{stem}.nc"}
    for path in files.values():
        require_absent(path)
    return files


def write_files(result: "Forecast", files: dict[str, Path], arrays: dict[str, Any] | None = None) -> None:
    def write_arrays(path: Path) -> None:
        content = arrays or {"mean": result.mean, "std": result.std, "samples": result.samples}
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **content)

    if "arrays" in files and not (result.labels.space and result.labels.names_fields):
        files = {kind: path for kind, path in files.items() if kind != "netcdf"}  # in a folder, it is for labelled data
    writers: dict[str, Any] = {"arrays": write_arrays, "netcdf": result.to_netcdf, "vtk": result.to_vtk}
    writers |= {"picture": result.plot, "animation": result.animate}
    for kind, path in files.items():
        writers[kind](path)
    print(*(f"Warning: {text}\n" for text in result.warnings), f"Wrote {', '.join(map(str, files.values()))}", sep="")
