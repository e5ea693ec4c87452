"""`pdeherd assimilate`."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pdeherd.cli.forecast_files import planned_files, write_files
from pdeherd.config.overrides import apply
from pdeherd.config.section import Section


class AssimilateSettings(Section):
    model: str
    observations: str
    revision: str | None = None
    examples: str | None = None
    parameters: dict[str, float] = Field(default_factory=dict)
    noise: dict[str, PositiveFloat] = Field(default_factory=dict)
    mask: str | None = None
    key: str | None = None
    samples: PositiveInt = 16
    seed: NonNegativeInt = 0
    output: str = "."


def assimilate(overrides: dict[str, str]) -> None:
    settings = apply(AssimilateSettings, {}, overrides)
    files = planned_files(settings.output, "assimilated")

    from pdeherd.models.storage import load

    model = load(settings.model, settings.revision, compile=False)
    result = model.assimilate(**settings.model_dump(exclude={"model", "revision", "output"}))
    print("Noise in the measurements:", ", ".join(f"{name} {size:.3g}" for name, size in result.noise.items()))
    write_files(result, files)
