"""The self-contained model folder: safetensors and JSON, and never a pickle."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pdeherd.acceleration import default_device
from pdeherd.backbone.objectives import OBJECTIVES
from pdeherd.errors import PdeherdError
from pdeherd.files import read_versioned, write_versioned
from pdeherd.hub import download_model, is_repo_id
from pdeherd.inference.forecaster import Forecaster, Sampling
from pdeherd.settings import ModelSettings, Precision, Settings, shareable
from pdeherd.tensor_files import read_tensors, write_tensors
from pdeherd.tokenizers.tokenizer import Tokenizer

DESCRIPTION = "pdeherd.json"


def save(model: Forecaster, folder: Path, settings: Settings, tokenizer_report: dict[str, Any], inputs: str) -> None:
    """`inputs` stands for the shards that the model was trained on."""
    backbone = model.backbone
    folder.mkdir(exist_ok=True)
    write_tensors(folder / "model.safetensors", backbone.state_dict())
    if backbone.is_stock:
        backbone.llama_config(architectures=["LlamaForCausalLM"]).to_json_file(folder / "config.json")
    model.tokenizer.save(folder / "tokenizer", tokenizer_report)
    description = {
        "model": backbone.settings.model_dump(),
        "context": backbone.context,
        "window": model.window,
        "most_examples": model.most_examples,
        "sampling": asdict(model.sampling),
        "inputs": inputs,
        "recipe": shareable(settings),
    }
    write_versioned(folder / DESCRIPTION, "model", description)


def model_folder(source: str | Path, revision: str | None = None) -> Path:
    """A model folder, the run folder that holds one, or a hub id."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path / "model" if (path / "model" / DESCRIPTION).exists() else path
    # A mistyped folder must not be sent to the hub as a name.
    if isinstance(source, str) and is_repo_id(source) and not path.parent.is_dir() and path.parts[0] != "runs":
        return download_model(source, revision)
    if isinstance(source, str) and source.startswith("hf://"):
        return download_model(source.removeprefix("hf://"), revision)
    raise PdeherdError(f"There is no model folder at {source}. Check the path, or name a hub model as hf://org/name.")


def load(
    source: str | Path,
    revision: str | None = None,
    device: str | torch.device | None = None,
    precision: Precision = "auto",
    compile: bool | None = None,
) -> Forecaster:
    """Open a model from a folder or from the hub. It runs on the GPU if there is one."""
    folder = model_folder(source, revision)
    description = read_versioned(folder / DESCRIPTION, "model")
    settings, tokenizer = ModelSettings(**description["model"]), Tokenizer.load(folder / "tokenizer")
    with torch.random.fork_rng([]):
        backbone = OBJECTIVES[settings.objective](settings, tokenizer.tokens, description["context"])
    backbone.load_state_dict(read_tensors(folder / "model.safetensors"))
    device = torch.device(device or default_device())
    sampling = Sampling(**description["sampling"])
    window, most_examples = description["window"], description["most_examples"]
    return Forecaster(tokenizer.to(device), backbone.to(device), window, most_examples, sampling, precision, compile)
