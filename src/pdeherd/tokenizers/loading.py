"""Reading a stored tokenizer back."""

from pathlib import Path
from typing import Any

import torch

from pdeherd.config.chosen_parts import checked_parts
from pdeherd.config.registry import TOKENIZERS
from pdeherd.data.frame_format import FrameFormat
from pdeherd.runtime.files import read_versioned
from pdeherd.runtime.tensor_files import read_tensors
from pdeherd.tokenizers.base import Tokenizer


def described_tokenizer(description: dict[str, Any]) -> Tokenizer:
    """Without its weights."""
    shape, _ = checked_parts({"tokenizer": description["shape"]})
    with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
        tokenizer = TOKENIZERS[shape.kind](FrameFormat.from_json(description["frame"]), shape)
    tokenizer.report = description["report"]
    return tokenizer.eval()


def frame_of(folder: Path) -> FrameFormat:
    return FrameFormat.from_json(read_versioned(folder / "codec.json", "tokenizer")["frame"])


def load_tokenizer(folder: Path) -> Tokenizer:
    tokenizer = described_tokenizer(read_versioned(folder / "codec.json", "tokenizer"))
    tokenizer.load_state_dict(read_tensors(folder / "weights.safetensors"))
    return tokenizer
