"""`pdeherd forecast airfoil=...`."""

from pathlib import Path

from pydantic import PositiveFloat

from pdeherd.config.overrides import apply
from pdeherd.config.section import Section
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import require_absent, write_json, write_text


class AirfoilSettings(Section):
    model: str
    revision: str | None = None
    airfoil: str
    speed: PositiveFloat
    angle: float
    examples: str | None = None
    design: bool = False
    thickness: PositiveFloat | None = None
    output: str = "flow"


def predict_flow(overrides: dict[str, str]) -> None:
    settings = apply(AirfoilSettings, {}, overrides)
    folder = Path(settings.output).expanduser()
    for name in ("flow.vtu", "flow.png", "polar.png", "forces.json", "airfoil.dat"):
        require_absent(folder / name)

    from pdeherd.aero.shapes import airfoil
    from pdeherd.data.readers.opening import open_dataset
    from pdeherd.models.airfoil_model import AirfoilModel
    from pdeherd.models.storage import load

    section, model = airfoil(settings.airfoil), load(settings.model, settings.revision)
    if not isinstance(model, AirfoilModel):
        raise PdeherdError(f"{settings.model} is no airfoil model. Train one with recipe=infinity.")
    solved = open_dataset(settings.examples) if settings.examples else ()
    examples = [solved[row] for row in range(min(len(solved), max(1, model.most_examples)))]
    flows = [model.predict(section, settings.speed, settings.angle, examples=examples)]
    if settings.design:
        flows.append(model.design(section, settings.speed, settings.angle, settings.thickness, examples=examples))
    for flow in flows:
        print(f"{flow.airfoil.name}: lift {flow.lift:.4f}, drag {flow.drag:.5f}", *flow.outside_training, sep="\n  ")
    flow.write_vtk(folder / "flow.vtu")
    flow.plot(folder / "flow.png")
    model.polar(flow.airfoil, flow.speed, examples=examples).plot(folder / "polar.png")
    write_text(folder / "airfoil.dat", flow.airfoil.to_dat())
    write_json(
        folder / "forces.json",
        {key: getattr(flow, key) for key in ("speed", "angle", "lift", "drag", "outside_training")},
    )
    print(f"The fields, the forces, the outline and pictures are in {folder}")
