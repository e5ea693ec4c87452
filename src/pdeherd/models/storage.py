"""The self-contained model folder: safetensors and JSON, and never a pickle."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pdeherd.config.settings import Settings, shareable
from pdeherd.models.backbone_model import BackboneModel
from pdeherd.models.error_bars import Calibration
from pdeherd.models.grid_model import GridModel
from pdeherd.models.head_model import HeadModel
from pdeherd.models.joint.model import JointModel
from pdeherd.models.model import Model
from pdeherd.models.point_model import PointModel
from pdeherd.runtime.acceleration import checked_device
from pdeherd.runtime.choices import Precision
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import write_versioned
from pdeherd.runtime.model_folder import DESCRIPTION, WEIGHTS, describe, model_folder
from pdeherd.runtime.tensor_files import write_tensors

# A stored model can only name one of these, so opening it imports nothing that the file chooses.
KINDS: dict[str, type[BackboneModel | HeadModel]] = {
    each.kind: each for each in (GridModel, JointModel, PointModel, HeadModel)
}


def described(model: Model, folder: Path, settings: Settings, inputs: str) -> dict[str, Any]:
    """`inputs` stands for the content that the model was trained on."""
    limits = {"window": model.window, "most_examples": model.most_examples}
    origin = {"calibration": asdict(model.calibration), "inputs": inputs, "recipe": shareable(settings)}
    return {"kind": model.kind} | model.describe(folder) | limits | origin


def save(model: Model, folder: Path, settings: Settings, inputs: str) -> None:
    folder.mkdir(exist_ok=True)
    write_tensors(folder / WEIGHTS, model.network.state_dict())
    write_versioned(folder / DESCRIPTION, "model", described(model, folder, settings, inputs))


def load(
    source: str | Path,
    revision: str | None = None,
    device: str | torch.device | None = None,
    precision: Precision = "auto",
    compile: bool | None = None,
) -> Any:
    """Open a model from a folder, from the package or from the hub. It runs on the GPU if there is one."""
    folder, device = model_folder(source, revision), checked_device(device)
    description = describe(folder)
    if (kind := KINDS.get(str(description.get("kind")))) is None:
        raise PdeherdError(f"{folder / DESCRIPTION} is damaged: it names no known kind of model. Restore it.")
    with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
        model = kind.load(folder, description, device, precision, compile)
    model.calibration, model.folder = Calibration(**description["calibration"]), folder
    return model
