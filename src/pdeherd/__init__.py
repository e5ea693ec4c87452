"""Pretrain PDE foundation models that forecast a new system from an example trajectory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pdeherd.errors import PdeherdError

if TYPE_CHECKING:
    from pdeherd import aero
    from pdeherd.data.dataset import Trajectory
    from pdeherd.data.readers import open_dataset
    from pdeherd.inference.forecast import Forecast
    from pdeherd.inference.storage import load

__all__ = ["Forecast", "PdeherdError", "Trajectory", "aero", "load", "open_dataset"]

# Imported on first use, so that the command starts without torch.
_HOMES = {
    "Forecast": "inference.forecast",
    "Trajectory": "data.dataset",
    "load": "inference.storage",
    "open_dataset": "data.readers",
}


def __getattr__(name: str) -> Any:
    if name == "aero":
        return import_module("pdeherd.aero")
    if name not in _HOMES:
        raise AttributeError(f"module 'pdeherd' has no attribute {name!r}")
    return getattr(import_module(f"pdeherd.{_HOMES[name]}"), name)
