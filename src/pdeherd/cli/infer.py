"""`pdeherd infer`."""

from pathlib import Path

from pdeherd.config.overrides import apply
from pdeherd.config.section import Section
from pdeherd.runtime.files import require_absent, write_json


class InferSettings(Section):
    model: str
    revision: str | None = None
    trajectory: str
    key: str | None = None
    output: str | None = None


def infer(overrides: dict[str, str]) -> None:
    """With an `output`, it writes the estimates as JSON and a picture, beside each other or in that folder."""
    settings, stem = apply(InferSettings, {}, overrides), None
    if settings.output:
        stem = Path(settings.output).expanduser()
        stem = stem if stem.suffix.lower() in (".json", ".png") else stem / "inferred"
        for suffix in (".json", ".png"):
            require_absent(stem.with_suffix(suffix))

    from pdeherd.models.storage import load

    found = load(settings.model, settings.revision, compile=False).infer(settings.trajectory, key=settings.key)
    print(*(f"Warning: {text}\n" for text in found.warnings), sep="", end="")
    print(*(f"{name} = {value:.6g} ± {deviation:.2g}" for name, (value, deviation) in found.items()), sep="\n")
    if stem:
        estimates = {name: {"value": value, "deviation": deviation} for name, (value, deviation) in found.items()}
        write_json(stem.with_suffix(".json"), {"parameters": estimates, "warnings": found.warnings})
        found.plot(stem.with_suffix(".png"))
        print(f"Wrote {stem.with_suffix('.json')}, {stem.with_suffix('.png')}")
