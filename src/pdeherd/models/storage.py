"""The self-contained model folder: safetensors and JSON, and never a pickle."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pdeherd.config.settings import HeadSettings, ModelSettings, Settings, TokenizerShape, shareable
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.backbone.continuation import Continuation
from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.models.forecaster import Forecaster, Sampling
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.attachment import Attachment
from pdeherd.models.heads.head import Blueprint, Head
from pdeherd.models.heads.kinds import head_class, model_class
from pdeherd.models.point_forecaster import PointForecaster
from pdeherd.runtime.acceleration import default_device
from pdeherd.runtime.choices import Precision
from pdeherd.runtime.files import write_versioned
from pdeherd.runtime.model_folder import DESCRIPTION, WEIGHTS, describe, model_folder
from pdeherd.runtime.tensor_files import read_tensors, write_tensors
from pdeherd.tokenizers.base import GridTokenizer, Tokenizer
from pdeherd.tokenizers.kinds import described_tokenizer, load_tokenizer
from pdeherd.tokenizers.points import PointTokenizer

Model = Forecaster | PointForecaster | HeadModel
Description = dict[str, Any]


def in_context(tokenizer: Tokenizer, continuation: Continuation, sampling: Sampling, axes: Sequence[int]) -> Model:
    if isinstance(tokenizer, PointTokenizer):
        return PointForecaster(tokenizer, continuation)
    assert isinstance(tokenizer, GridTokenizer)
    return Forecaster(tokenizer, continuation, sampling, axes)


def head_model(head: Head, attachment: Attachment | None, precision: Precision) -> HeadModel:
    return model_class(head.settings.kind)(head, attachment, precision)


def _describe_backbone(backbone: Backbone) -> Description:
    return {"model": backbone.settings.model_dump(), "context": backbone.context}


def _described_backbone(description: Description, tokenizer: Tokenizer, only_decodes: bool = False) -> Backbone:
    return new_backbone(ModelSettings(**description["model"]), tokenizer.tokens, description["context"], only_decodes)


def _describe_head(model: HeadModel) -> Description:
    blueprint, attachment = model.head.blueprint, model.attachment
    return {
        "head": blueprint.settings.model_dump(),
        "frame": asdict(blueprint.frame),
        "shape": blueprint.shape.model_dump(),
        "tokenizer": model.head.tokenizer.describe() if blueprint.settings.has_tokenizer else None,
        "attachment": attachment
        and _describe_backbone(attachment.backbone)
        | {"tokenizer": attachment.tokenizer.describe(), "frames": attachment.frames},
    }


def _described_head(description: Description) -> tuple[Head, Attachment | None]:
    attachment, settings = None, HeadSettings(**description["head"])
    if attached := description["attachment"]:
        reader = described_tokenizer(attached["tokenizer"])
        backbone = _described_backbone(attached, reader)
        attachment = Attachment(backbone, reader, description["most_examples"], attached["frames"])
    frame, shape = FrameFormat.from_json(description["frame"]), TokenizerShape(**description["shape"])
    blueprint = Blueprint(settings, frame, shape, description["window"], backbone.settings.width if attached else 1)
    tokenizer: Any = description["tokenizer"] and described_tokenizer(description["tokenizer"])
    return head_class(settings.kind)(blueprint, tokenizer), attachment


def network_of(model: Model) -> torch.nn.Module:
    return model.network if isinstance(model, HeadModel) else model.backbone


def save(model: Model, folder: Path, settings: Settings, inputs: str) -> None:
    """`inputs` stands for the content that the model was trained on."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / WEIGHTS, network_of(model).state_dict())
    if isinstance(model, HeadModel):
        description = _describe_head(model)
    else:
        description = _describe_backbone(model.backbone)
        model.tokenizer.save(folder / "tokenizer")
        if model.backbone.is_stock:
            from pdeherd.models.backbone.stock import llama_config

            shape = model.backbone.settings, model.backbone.tokens, model.backbone.context
            llama_config(*shape, architectures=["LlamaForCausalLM"]).to_json_file(folder / "config.json")
    if isinstance(model, Forecaster):
        description |= {"sampling": asdict(model.sampling), "axes": model.axes}
    else:
        description |= {"spread": model.spread}
    description |= {"window": model.window, "most_examples": model.most_examples, "inputs": inputs}
    write_versioned(folder / DESCRIPTION, "model", description | {"recipe": shareable(settings)})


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
    folder, device = model_folder(source, revision), torch.device(device or default_device())
    description = describe(folder)
    model: Model
    if "head" in description:
        with torch.random.fork_rng([]):
            head, attachment = _described_head(description)
        model = head_model(head.to(device), attachment and attachment.to(device), precision)
        model.network.load_state_dict(read_tensors(folder / WEIGHTS))
    else:
        backbone, tokenizer = (part.to(device) for part in load_backbone(folder, only_decodes=True))
        assert isinstance(backbone, Backbone) and isinstance(tokenizer, Tokenizer)
        continuation = Continuation(backbone, description["window"], description["most_examples"], precision, compile)
        sampling = Sampling(**description.get("sampling", {}))
        model = in_context(tokenizer, continuation, sampling, description.get("axes", ()))
    if not isinstance(model, Forecaster):
        model.spread = description["spread"]
    return model
