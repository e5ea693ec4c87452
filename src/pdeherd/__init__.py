"""Pretrain PDE foundation models that forecast a new system from an example trajectory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pdeherd.runtime import openmp as _openmp  # noqa: F401  (it must come before torch)
from pdeherd.runtime.errors import PdeherdError

if TYPE_CHECKING:
    from pdeherd import aero
    from pdeherd.data.dataset import Trajectory
    from pdeherd.data.readers.opening import open_dataset
    from pdeherd.models.forecast import Forecast
    from pdeherd.models.storage import load

__all__ = ["Forecast", "PdeherdError", "Trajectory", "aero", "load", "open_dataset"]

# Imported on first use, so that the command starts without torch.
_HOMES = {
    "Forecast": "models.forecast",
    "Trajectory": "data.dataset",
    "load": "models.storage",
    "open_dataset": "data.readers.opening",
}


def __getattr__(name: str) -> Any:
    if name == "aero":
        return import_module("pdeherd.aero")
    if name not in _HOMES:
        raise AttributeError(f"module 'pdeherd' has no attribute {name!r}")
    return getattr(import_module(f"pdeherd.{_HOMES[name]}"), name)
