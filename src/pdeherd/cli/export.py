"""`pdeherd export`."""

from pathlib import Path

from pydantic import Field, PositiveInt

from pdeherd.config.overrides import apply
from pdeherd.config.section import Section
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic, require_absent


class ExportSettings(Section):
    model: str
    output: str
    revision: str | None = None
    steps: PositiveInt | None = None
    frames: PositiveInt = 1
    examples: str | None = None
    key: str | None = None
    parameters: dict[str, float] = Field(default_factory=dict)


def export(overrides: dict[str, str]) -> None:
    settings = apply(ExportSettings, {}, overrides)
    if (output := Path(settings.output).expanduser()).suffix != ".pt2":
        raise PdeherdError(f"output={settings.output} must end in .pt2, as torch.export expects.")
    require_absent(output)

    import torch

    from pdeherd.models.operator.exporting import exported
    from pdeherd.models.storage import load

    model = load(settings.model, settings.revision, device="cpu", compile=False)
    net, frame, steps = model.module(), model.frame, settings.steps or max(1, model.window - settings.frames)
    print(f"Tracing {steps} steps. The time that it takes grows with their number.", flush=True)
    program, fed = exported(net, steps, settings.frames, settings.examples, settings.parameters, settings.key)
    with atomic(output, keep_suffix=True) as scratch:
        torch.export.save(program, scratch)
    shape, dtype = ", ".join(map(str, frame.shape)), "float64" if frame.units else "float32"
    told = ", parameters={" + ", ".join(f"{name!r}: tensor_of_batch" for name in fed) + "}" if fed else ""
    for kind, lead in (("static", "batch"), ("forcing", f"batch, {settings.frames + steps}")):
        entries = [f"{name!r}: [{lead}, {', '.join(map(str, frame.grid))}]" for name in getattr(model.known, kind)]
        told += f", {kind}={{{', '.join(entries)}}}" * bool(entries)
    print(
        f"Wrote {output}. It takes {dtype} of [batch, {settings.frames}, {shape}] with the channels "
        f"{', '.join(frame.fields)}, and gives [batch, {steps}, {shape}]:\n"
        f"  torch.export.load({str(output)!r}).module()(history{told})"
    )
