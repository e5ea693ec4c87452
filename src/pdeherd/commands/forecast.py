"""`pdeherd forecast`."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from pdeherd.data.containers import open_arrays, whole
from pdeherd.data.readers import choose_keys
from pdeherd.errors import PdeherdError
from pdeherd.files import atomic, require_absent
from pdeherd.overrides import apply
from pdeherd.settings import Section


class ForecastSettings(Section):
    model: str
    revision: str | None = None
    history: str | None = None
    examples: str | None = None
    key: str | None = None
    steps: PositiveInt | None = None
    samples: PositiveInt = 16
    seed: NonNegativeInt = 0
    temperature: NonNegativeFloat | None = None
    output: str = "forecast.npz"


def forecast(overrides: dict[str, str]) -> None:
    """Without a history, a Zebra model generates whole trajectories."""
    settings = apply(ForecastSettings, {}, overrides)
    output = Path(settings.output).expanduser()
    output = output if output.suffix == ".npz" else output / "forecast.npz"
    require_absent(output)
    require_absent(picture := output.with_suffix(".png"))

    from pdeherd.evaluation.plots import save_figure, trajectory_figure
    from pdeherd.inference.storage import load

    model = load(settings.model, settings.revision, compile=False)
    frame, request = model.tokenizer.frame, settings.model_dump(include={"steps", "samples", "seed", "temperature"})
    examples = _read(settings.examples, settings.key, frame.shape) if settings.examples else None
    if settings.history is None:
        results = {"samples": model.generate(examples, **request)}
        figure = trajectory_figure(results["samples"][0], frame.fields)
    else:
        history = _read(settings.history, settings.key, frame.shape)
        if len(history) > 1:
            raise PdeherdError(f"history={settings.history} holds {len(history)} trajectories. Give one.")
        result = model.forecast(history[0], examples, **request)
        results, figure = {"mean": result.mean, "std": result.std, "samples": result.samples}, result.plot()
    with atomic(output) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **results)
    save_figure(figure, picture)
    print(f"Wrote {', '.join(results)} to {output}, and a picture to {picture}")


def _read(name: str, key: str | None, frame: tuple[int, ...]) -> Float[np.ndarray, "trajectory time channel *space"]:
    """The model's frame shape settles the axes: those of length one may be left out in front of space."""
    path, dims = Path(name).expanduser(), len(frame) - 1
    arrays = open_arrays(path)
    fields = [whole(arrays[each]) for each in choose_keys(path, arrays, key)]
    lead = fields[0].shape[:-dims]
    if len(lead) > 3 or any(field.ndim < dims or field.shape != fields[0].shape for field in fields):
        raise PdeherdError(f"{path} has shape {list(fields[0].shape)}, but frames are {list(frame)}, after time.")
    has_channels = len(lead) == 3 or (len(lead) > 0 and (frame[0] > len(fields) or lead[-1] == 1))
    values = np.concatenate(fields, -1 - dims) if has_channels else np.stack(fields, -1 - dims)
    return values[(None,) * (3 + dims - values.ndim)]
