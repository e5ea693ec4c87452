"""The heads by kind, and the model that users get of each."""

from importlib import import_module
from typing import Any

# Imported on first use: a forecast should not wait for the libraries of other heads.
HEADS = {
    "unet": ("heads.unet.UNet", "inference.head_model.HeadModel"),
    "mlp": ("heads.code_mlp.CodeMLP", "inference.head_model.HeadModel"),
    "ode": ("heads.neural_ode.NeuralODE", "inference.head_model.HeadModel"),
    "diffusion": ("heads.diffusion.Diffusion", "inference.head_model.HeadModel"),
    "ipot": ("heads.ipot.Ipot", "inference.head_model.HeadModel"),
    "timeflow": ("heads.timeflow.TimeFlow", "inference.head_model.SeriesModel"),
    "infinity": ("heads.infinity.Infinity", "inference.airfoil_model.AirfoilModel"),
}


def _imported(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(f"pdeherd.{module}"), attribute)


def head_class(kind: str | None) -> Any:
    return _imported(HEADS[str(kind)][0])


def model_class(kind: str | None) -> Any:
    return _imported(HEADS[str(kind)][1])
