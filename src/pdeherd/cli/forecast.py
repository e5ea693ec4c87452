"""`pdeherd forecast`."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from pdeherd.cli.airfoil import predict_flow
from pdeherd.cli.forecast_files import planned_files, write_files
from pdeherd.config.overrides import apply
from pdeherd.config.section import Section
from pdeherd.runtime.errors import PdeherdError


class ForecastSettings(Section):
    model: str
    revision: str | None = None
    history: str | None = None
    examples: str | None = None
    points: str | None = None
    queries: str | None = None
    key: str | None = None
    parameters: dict[str, float] | None = None
    static: str | None = None
    forcing: str | None = None
    steps: PositiveInt | None = None
    samples: PositiveInt = 16
    seed: NonNegativeInt = 0
    temperature: NonNegativeFloat | None = None
    self_test: bool = True
    output: str = "."


def forecast(overrides: dict[str, str]) -> None:
    """Without a history, a Zebra model generates whole trajectories."""
    if "airfoil" in overrides:
        predict_flow(overrides)
        return
    settings = apply(ForecastSettings, {}, overrides)
    files, arrays = planned_files(settings.output), None

    from pdeherd.models.forecast import Forecast
    from pdeherd.models.storage import load

    model = load(settings.model, settings.revision, compile=False)
    request = settings.model_dump(include={"examples", "steps", "samples", "seed", "temperature", "key"})
    if settings.history:
        result = model.forecast(
            settings.history,
            **request,
            **settings.model_dump(include={"points", "queries", "self_test", "parameters", "static", "forcing"}),
        )
    else:
        if not model.can_generate:
            raise PdeherdError("This model cannot invent a start. Give history=.")
        if settings.parameters or settings.static or settings.forcing:
            raise PdeherdError("This model takes no parameters, static= or forcing=. Leave them out.")
        arrays = {"samples": (samples := model.generate(**request))}
        result = Forecast(samples[:1], samples[0, :1], model.frame.fields, labels=model.frame.labels)
    write_files(result, files, arrays)
