"""The self-contained model folder: safetensors and JSON, and never a pickle."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from pdeherd.config.chosen_parts import checked_parts
from pdeherd.config.registry import HEADS
from pdeherd.config.settings import ModelSettings, Settings, shareable
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.error_bars import Calibration
from pdeherd.models.grid_model import GridModel
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.context_encoder import ContextEncoder
from pdeherd.models.heads.head import Head, HeadConfig
from pdeherd.models.model import Model
from pdeherd.models.point_model import PointModel
from pdeherd.runtime.acceleration import checked_device
from pdeherd.runtime.choices import Precision
from pdeherd.runtime.files import write_versioned
from pdeherd.runtime.model_folder import DESCRIPTION, WEIGHTS, describe, model_folder
from pdeherd.runtime.tensor_files import read_tensors, write_tensors
from pdeherd.tokenizers.base import GridTokenizer, Tokenizer
from pdeherd.tokenizers.loading import described_tokenizer, load_tokenizer

Description = dict[str, Any]


def backbone_model(tokenizer: Tokenizer, sampler: RolloutSampler, axes: Sequence[int]) -> Model:
    if isinstance(tokenizer, GridTokenizer):
        return GridModel(tokenizer, sampler, axes)
    return PointModel(tokenizer, sampler)


def head_model(head: Head, context_encoder: ContextEncoder | None, precision: Precision) -> HeadModel:
    return resolve_name(head.model_class)(head, context_encoder, precision)


def _described_backbone(description: Description, tokenizer: Tokenizer, only_decodes: bool = False) -> Backbone:
    return new_backbone(ModelSettings(**description["model"]), tokenizer.tokens, description["context"], only_decodes)


def _described_head(description: Description) -> tuple[Head, ContextEncoder | None]:
    shape, settings = checked_parts({"tokenizer": description["shape"], "head": description["head"]})
    context_encoder = None
    if attached := description["attachment"]:
        reader = described_tokenizer(attached["tokenizer"])
        backbone = _described_backbone(attached, reader)
        context_encoder = ContextEncoder(backbone, reader, description["most_examples"], attached["frames"])
    frame = FrameFormat.from_json(description["frame"])
    config = HeadConfig(settings, frame, shape, description["window"], backbone.settings.width if attached else 1)
    tokenizer: Any = description["tokenizer"] and described_tokenizer(description["tokenizer"])
    return HEADS[settings.kind](config, tokenizer), context_encoder


def save(model: Model, folder: Path, settings: Settings, inputs: str) -> None:
    """`inputs` stands for the content that the model was trained on."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / WEIGHTS, model.network.state_dict())
    description = model.describe(folder) | {"window": model.window, "most_examples": model.most_examples}
    description |= {"calibration": asdict(model.calibration), "inputs": inputs, "recipe": shareable(settings)}
    write_versioned(folder / DESCRIPTION, "model", description)


def load_backbone(folder: Path, only_decodes: bool = False) -> tuple[Backbone, Tokenizer]:
    tokenizer = load_tokenizer(folder / "tokenizer")
    with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
        backbone = _described_backbone(describe(folder), tokenizer, only_decodes)
    backbone.load_state_dict(read_tensors(folder / WEIGHTS))
    return backbone, tokenizer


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
    model: Model
    if "head" in description:
        with torch.random.fork_rng([]):
            head, context_encoder = _described_head(description)
        model = head_model(head.to(device), context_encoder and context_encoder.to(device), precision)
        model.network.load_state_dict(read_tensors(folder / WEIGHTS))
    else:
        backbone, tokenizer = (part.to(device) for part in load_backbone(folder, only_decodes=True))
        assert isinstance(backbone, Backbone) and isinstance(tokenizer, Tokenizer)
        sampler = RolloutSampler(backbone, description["window"], description["most_examples"], precision, compile)
        model = backbone_model(tokenizer, sampler, description.get("axes", ()))
    model.calibration, model.folder = Calibration(**description["calibration"]), folder
    return model
