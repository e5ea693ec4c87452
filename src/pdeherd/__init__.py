"""Pretrain PDE foundation models that forecast a new system from an example trajectory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pdeherd.runtime import openmp as _openmp  # noqa: F401  (it must come before torch)
from pdeherd.runtime.errors import PdeherdError

if TYPE_CHECKING:
    from pdeherd import aero
    from pdeherd.config.parts import HeadSettings, TokenizerSettings
    from pdeherd.config.registry import register
    from pdeherd.config.section import Section
    from pdeherd.data.dataset import Dataset, Trajectory
    from pdeherd.data.readers.opening import open_dataset
    from pdeherd.data.readers.reader import Reader
    from pdeherd.models.forecast import Forecast
    from pdeherd.models.heads.head import Head
    from pdeherd.models.storage import load
    from pdeherd.physics.equation import Equation, MeshEquation
    from pdeherd.pipeline.evaluate import evaluate
    from pdeherd.pipeline.train import train
    from pdeherd.tokenizers.base import GridTokenizer as Tokenizer

__all__ = [
    "Dataset",
    "Equation",
    "Forecast",
    "Head",
    "HeadSettings",
    "MeshEquation",
    "PdeherdError",
    "Reader",
    "Section",
    "Tokenizer",
    "TokenizerSettings",
    "Trajectory",
    "aero",
    "evaluate",
    "load",
    "open_dataset",
    "register",
    "train",
]

# Imported on first use, so that the command starts without torch.
_HOMES = {
    "Dataset": "data.dataset",
    "Equation": "physics.equation",
    "Forecast": "models.forecast",
    "Head": "models.heads.head",
    "HeadSettings": "config.parts",
    "MeshEquation": "physics.equation",
    "Reader": "data.readers.reader",
    "Section": "config.section",
    "Tokenizer": "tokenizers.base:GridTokenizer",
    "TokenizerSettings": "config.parts",
    "Trajectory": "data.dataset",
    "evaluate": "pipeline.evaluate",
    "load": "models.storage",
    "open_dataset": "data.readers.opening",
    "register": "config.registry",
    "train": "pipeline.train",
}


def __getattr__(name: str) -> Any:
    if name == "aero":
        return import_module("pdeherd.aero")
    if name not in _HOMES:
        raise AttributeError(f"module 'pdeherd' has no attribute {name!r}")
    module, _, own_name = _HOMES[name].partition(":")
    return getattr(import_module(f"pdeherd.{module}"), own_name or name)
