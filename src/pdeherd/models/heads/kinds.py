"""The heads by kind: each one's network, the model that users get of it, and the protocol that measures that."""

from importlib import import_module
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """Classes by name, imported on first use: a forecast should not wait for the libraries of other heads."""

    head: str
    model: str = "models.head_model.HeadModel"
    evaluator: str = "evaluation.per_case.CaseEvaluator"


HEADS = {
    "unet": Kind("models.heads.unet.UNet"),
    "mlp": Kind("models.heads.code_mlp.CodeMLP"),
    "ode": Kind("models.heads.neural_ode.NeuralODE"),
    "diffusion": Kind("models.heads.diffusion.Diffusion"),
    "ipot": Kind("models.heads.ipot.Ipot"),
    "timeflow": Kind(
        "models.heads.timeflow.TimeFlow", "models.head_model.SeriesModel", "evaluation.series.SeriesEvaluator"
    ),
    "infinity": Kind(
        "models.heads.infinity.Infinity", "models.airfoil_model.AirfoilModel", "evaluation.airfoils.AirfoilEvaluator"
    ),
}


def _imported(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(f"pdeherd.{module}"), attribute)


def head_class(kind: str | None) -> Any:
    return _imported(HEADS[str(kind)].head)


def model_class(kind: str | None) -> Any:
    return _imported(HEADS[str(kind)].model)


def evaluator_class(kind: str | None) -> Any:
    """Without a head, the one for a backbone of points."""
    return _imported(HEADS.get(str(kind), Kind("")).evaluator)
