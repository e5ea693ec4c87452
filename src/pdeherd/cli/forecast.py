"""`pdeherd forecast`."""

from pathlib import Path

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from pdeherd.cli.airfoil import predict_flow
from pdeherd.config.overrides import apply
from pdeherd.config.section import Section
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic, require_absent

NETCDF = (".nc", ".nc4", ".cdf")


class ForecastSettings(Section):
    model: str
    revision: str | None = None
    history: str | None = None
    examples: str | None = None
    points: str | None = None
    queries: str | None = None
    key: str | None = None
    steps: PositiveInt | None = None
    samples: PositiveInt = 16
    seed: NonNegativeInt = 0
    temperature: NonNegativeFloat | None = None
    self_test: bool = True
    output: str = "."


def _outputs(name: str) -> dict[str, Path]:
    """A file of the kind that its suffix names and a picture beside it; or, in a folder, every kind."""
    output = Path(name).expanduser()
    suffix = output.suffix.lower()
    if suffix in (*NETCDF, ".npz", ".png", ".gif"):
        named = {"netcdf": output} if suffix in NETCDF else {"arrays": output.with_suffix(".npz")}
        return named | {"picture": output.with_suffix(".png")} | ({"animation": output} if suffix == ".gif" else {})
    if suffix in (".h5", ".hdf5", ".npy", ".mat", ".csv", ".zarr", ".pt", ".vtk", ".vtu") and not output.is_dir():
        raise PdeherdError(f"output={name} cannot be written. Name a .nc, .npz or .gif file, or a folder.")
    return {"arrays": output / "forecast.npz", "picture": output / "forecast.png", "netcdf": output / "forecast.nc"}


def forecast(overrides: dict[str, str]) -> None:
    """Without a history, a Zebra model generates whole trajectories."""
    if "airfoil" in overrides:
        predict_flow(overrides)
        return
    settings = apply(ForecastSettings, {}, overrides)
    outputs = _outputs(settings.output)
    for path in outputs.values():
        require_absent(path)

    from pdeherd.models.forecast import Forecast
    from pdeherd.models.storage import load

    model = load(settings.model, settings.revision, compile=False)
    request = settings.model_dump(include={"examples", "steps", "samples", "seed", "temperature", "key"})
    if settings.history:
        result = model.forecast(
            settings.history, **request, **settings.model_dump(include={"points", "queries", "self_test"})
        )
        arrays = {"mean": result.mean, "std": result.std, "samples": result.samples}
    else:
        if not model.can_generate:
            raise PdeherdError("This model cannot invent a start. Give history=.")
        arrays = {"samples": (samples := model.generate(**request))}
        result = Forecast(samples[:1], samples[0, :1], model.frame.fields, labels=model.frame.labels)
    if "arrays" in outputs and not (result.labels.space and result.labels.names_fields):
        outputs.pop("netcdf", None)  # in a folder, NetCDF is for labelled data
    for kind, path in outputs.items():
        if kind in ("picture", "animation"):
            (result.plot if kind == "picture" else result.animate)(path)
            continue
        with atomic(path) as scratch, scratch.open("wb") as file:
            if kind == "netcdf":
                file.write(result.to_xarray().to_netcdf(engine="h5netcdf"))
            else:
                np.savez(file, allow_pickle=False, **arrays)
    print(*(f"Warning: {text}\n" for text in result.warnings), f"Wrote {', '.join(map(str, outputs.values()))}", sep="")
