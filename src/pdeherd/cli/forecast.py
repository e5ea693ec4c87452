"""`pdeherd forecast`."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from pdeherd.cli.airfoil import predict_flow
from pdeherd.config.overrides import apply
from pdeherd.config.settings import Section
from pdeherd.data.readers.containers import open_arrays, whole
from pdeherd.data.readers.keys import choose_keys
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic, require_absent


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
    output: str = "forecast.npz"


def forecast(overrides: dict[str, str]) -> None:
    """Without a history, a Zebra model generates whole trajectories."""
    if "airfoil" in overrides:
        predict_flow(overrides)
        return
    settings = apply(ForecastSettings, {}, overrides)
    output = Path(settings.output).expanduser()
    output = output.with_suffix(".npz") if output.suffix in (".npz", ".png") else output / "forecast.npz"
    require_absent(output)
    require_absent(picture := output.with_suffix(".png"))

    from pdeherd.evaluation.plots import trajectory_figure
    from pdeherd.models.storage import load
    from pdeherd.runtime.canvas import saved

    model = load(settings.model, settings.revision, compile=False)
    request = settings.model_dump(include={"steps", "samples", "seed", "temperature"})
    for name in ("points", "queries"):
        if path := getattr(settings, name):
            if not model.frame.axes:
                raise PdeherdError(f"{settings.model} works on grids, and takes no {name}=.")
            request[name] = _fields(path, None)[0]
    known = _fields(settings.history, settings.key) if settings.history else []
    dims, channels = _frame_of(model, settings, known)
    examples = None
    if settings.examples:
        examples = _shaped(settings.examples, _fields(settings.examples, settings.key), dims, channels)
    if not settings.history:
        if not hasattr(model, "generate"):
            raise PdeherdError("This model cannot invent a start. Give history=.")
        results = {"samples": model.generate(examples, **request)}
        figure = trajectory_figure(results["samples"][0], model.frame.fields)
    else:
        history = _shaped(settings.history, known, dims, model.frame.inputs or channels)
        if len(history) > 1:
            raise PdeherdError(f"history={settings.history} holds {len(history)} trajectories. Give one.")
        result = model.forecast(history[0], examples, **request)
        results, figure = {"mean": result.mean, "std": result.std, "samples": result.samples}, result.plot()
    with atomic(output) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **results)
    saved(figure, picture)
    print(f"Wrote {', '.join(results)} to {output}, and a picture to {picture}")


def _frame_of(model: Any, settings: ForecastSettings, fields: list[np.ndarray]) -> tuple[int, int]:
    """The axes of space in the files, and the channels. A foundation model takes any, so the history must show them."""
    if not getattr(model, "takes_any_grid", False) or not fields:
        return 1 if settings.points else model.frame.axes or len(model.frame.grid), len(model.frame.fields)
    dims = model.axes[0] if len(model.axes) == 1 else fields[0].ndim - 2
    if dims < 1:
        raise PdeherdError(
            f"This model takes several kinds of grid, so {settings.history} must be [time, channel, *space]."
        )
    return dims, len(fields) * (fields[0].shape[-1 - dims] if fields[0].ndim >= dims + 2 else 1)


def _fields(name: str, key: str | None) -> list[np.ndarray]:
    arrays = open_arrays(path := Path(name).expanduser())
    return [whole(arrays[each]) for each in choose_keys(path, arrays, key)]


def _shaped(
    name: str, fields: list[np.ndarray], dims: int, channels: int
) -> Float[np.ndarray, "trajectory time channel *space"]:
    """The frames' shape settles the axes: those of length one may be left out in front of space."""
    lead = fields[0].shape[:-dims]
    if len(lead) > 3 or any(field.ndim < dims or field.shape != fields[0].shape for field in fields):
        raise PdeherdError(
            f"{name} has shape {list(fields[0].shape)}, but frames are {channels} channel(s) in {dims}D."
        )
    has_channels = len(lead) == 3 or (len(lead) > 0 and (channels > len(fields) or lead[-1] == 1))
    values = np.concatenate(fields, -1 - dims) if has_channels else np.stack(fields, -1 - dims)
    return values[(None,) * (3 + dims - values.ndim)]
