"""Safetensors files, the only form in which weights are stored."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from pdeherd.runtime.errors import PdeherdError


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    whole = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    path.write_bytes(save(whole, metadata={"format": "pt"}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise PdeherdError(f"{path} is missing or damaged ({error}). Restore it, or build it again.") from error
