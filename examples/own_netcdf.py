"""Train on a folder of NetCDF files, and forecast to xarray.

    python examples/own_netcdf.py size=smoke

Arguments are settings, as for `pdeherd pretrain`. The script first writes some files to stand in for yours.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import pdeherd


def simulate(seed):
    """A temperature that drifts round a periodic channel and diffuses."""
    rng = np.random.default_rng(seed)
    time = xr.DataArray(0.2 * np.arange(12), dims="time")
    x = xr.DataArray(np.linspace(0, 2 * np.pi, 64, endpoint=False), dims="x")
    waves = (np.exp(-0.05 * k**2 * time) * rng.normal() * np.sin(k * (x - time) + rng.uniform(0, 7)) for k in (1, 2, 3))
    return xr.Dataset({"temperature": 290 + sum(waves)}, coords={"time": time, "x": x})


folder = Path("channel")
folder.mkdir(exist_ok=True)
for seed in range(40):
    if not (path := folder / f"run_{seed:02}.nc").exists():
        simulate(seed).to_netcdf(path)

settings = {"data.periodic": ["x"], **dict(argument.split("=", 1) for argument in sys.argv[1:])}
model = pdeherd.train("channel/*.nc", output="runs/channel", settings=settings)

new = simulate(seed=100)
forecast = model.forecast(new.isel(time=slice(0, 2)), steps=8).to_xarray()
forecast.to_netcdf("channel_forecast.nc")
print(forecast)
print("Mean absolute error:", float(abs(forecast.temperature - new.temperature.isel(time=slice(2, 10)).values).mean()))
