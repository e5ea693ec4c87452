"""What a model is told beside the fields: its parameters, static fields and forcing, with their training ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.data.dataset import Dataset, Parameters, Values
from pdeherd.data.observation import Observation
from pdeherd.models.inputs import as_numbers
from pdeherd.runtime.errors import PdeherdError, unknown

ByParameter = Float[Tensor, "*lead parameter"]
DECADE = 10
ROUNDING = 1e-6  # of the range, by which a value may lie outside it
SAMPLED_TRAJECTORIES, USUAL_EXCESS = 64, 0.2
WIDEST_RANGE = 8  # of a scaled channel: a source in a few points has a small deviation


@dataclass(frozen=True)
class Parameter:
    name: str
    low: float
    high: float

    @property
    def is_logarithmic(self) -> bool:
        return self.low > 0 and self.high > DECADE * self.low

    def scaled(self, values: Tensor) -> Tensor:
        """From -1 to 1 over the training range, on a logarithmic scale if that is wide."""
        if self.is_logarithmic:
            return 2 * (values / self.low).log() / math.log(self.high / self.low) - 1
        return self.linear(values)

    def linear(self, values: Tensor) -> Tensor:
        return 2 * (values - self.low) / (self.high - self.low) - 1

    def restored(self, scaled: Tensor) -> Tensor:
        share = (scaled.double() + 1) / 2
        if self.is_logarithmic:
            return self.low * (self.high / self.low) ** share
        return self.low + (self.high - self.low) * share

    def excess(self, value: float) -> float:
        """How far a value lies outside the training range, in widths of that range."""
        given = torch.tensor(value, dtype=torch.float64)
        excess = (max(abs(float(self.scaled(given))), abs(float(self.linear(given)))) - 1) / 2
        return excess if excess > ROUNDING else 0.0

    def checked(self, value: Any) -> float:
        number = as_numbers(value, f"The parameter {self.name}", gaps=True)
        if number.size != 1 or np.isnan(number).any():
            raise PdeherdError(f"The parameter {self.name} is {value}. Give it one number.")
        if self.is_logarithmic and number.item() <= 0:
            raise PdeherdError(f"The parameter {self.name} is {value}, and the model knows only positive values of it.")
        return float(number.item())


@dataclass(frozen=True)
class GivenChannel:
    """A static field or a forcing, as it is in some of the training trajectories."""

    name: str
    is_forcing: bool
    low: float
    high: float
    mean: float
    scale: float

    @classmethod
    def all_of(cls, train: Dataset) -> tuple["GivenChannel", ...]:
        if not train.given:
            return ()
        rows, names = train.spaced_rows(SAMPLED_TRAJECTORIES), train.static + train.forcing
        sample = (train.given(row).swapaxes(0, 1).reshape(len(names), -1).astype(float) for row in rows)
        summaries = [[each(part, 1) for each in (np.nanmin, np.nanmax, np.nanmean, np.nanvar)] for part in sample]
        lows, highs, means, variances = np.swapaxes(summaries, 0, 1)
        low, high, deviation = lows.min(0), highs.max(0), np.sqrt(variances.mean(0) + means.var(0))
        scale = np.where(high > low, np.maximum(deviation, (high - low) / WIDEST_RANGE), 1)
        columns = np.stack([low, high, means.mean(0), scale], 1).tolist()
        return tuple(cls(name, name in train.forcing, *own) for name, own in zip(names, columns, strict=True))

    def excess(self, values: np.ndarray) -> float:
        """In widths of the training range. A random field is often a little beyond the extremes of a sample."""
        beyond = max(self.low - np.nanmin(values), np.nanmax(values) - self.high) / (self.high - self.low or 1)
        return float(beyond) if beyond > USUAL_EXCESS else 0.0


@dataclass(frozen=True)
class KnownInputs:
    parameters: tuple[Parameter, ...] = ()
    given: tuple[GivenChannel, ...] = ()  # the static fields come first

    @classmethod
    def of(cls, train: Dataset) -> "KnownInputs":
        table = train.parameter_table()
        parameters = tuple(Parameter(name, float(each.min()), float(each.max())) for name, each in table.items())
        for each in (each for each in parameters if math.isclose(each.low, each.high, rel_tol=ROUNDING)):
            raise PdeherdError(
                f"The parameter {each.name} is {each.low:g} in every training run, so its effect cannot be learnt. "
                "Leave it out of data.parameters, or add runs with other values."
            )
        return cls(parameters, GivenChannel.all_of(train))

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "KnownInputs":
        parameters = tuple(Parameter(**each) for each in content.get("parameters", ()))
        return cls(parameters, tuple(GivenChannel(**each) for each in content.get("given", ())))

    @property
    def static(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.given if not each.is_forcing)

    @property
    def forcing(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.given if each.is_forcing)

    @property
    def given_names(self) -> tuple[str, ...]:
        return self.static + self.forcing

    def require_forcing(self, frames: int, history: int, steps: int) -> None:
        if self.forcing and frames < history + steps:
            raise PdeherdError(
                f"The forcing {', '.join(self.forcing)} has {frames} frame(s) from the start of the history, and "
                f"{history} frame(s) of history with {steps} step(s) need {history + steps}. "
                "Give a longer forcing=, or ask for fewer steps."
            )

    @property
    def names(self) -> list[str]:
        """Of the parameters."""
        return [each.name for each in self.parameters]

    @property
    def feature_count(self) -> int:
        return sum(1 + each.is_logarithmic for each in self.parameters)

    def values(self, parameters: Parameters) -> Float[Tensor, " parameter"]:
        return torch.tensor([parameters[name] for name in self.names], dtype=torch.float64)

    def scaled(self, values: ByParameter) -> ByParameter:
        """Differentiable, and in float32."""
        columns = zip(self.parameters, values.double().unbind(-1), strict=True)
        return torch.stack([each.scaled(column) for each, column in columns], -1).float()

    def restored(self, scaled: ByParameter) -> ByParameter:
        columns = zip(self.parameters, scaled.unbind(-1), strict=True)
        return torch.stack([each.restored(column) for each, column in columns], -1)

    def features(self, scaled: ByParameter) -> Float[Tensor, "*lead feature"]:
        """A logarithmic parameter also enters as it is, since coefficients are usually linear in a parameter."""
        columns = zip(self.parameters, scaled.unbind(-1), strict=True)
        linear = [
            each.linear(each.restored(column)).float()[..., None] for each, column in columns if each.is_logarithmic
        ]
        return torch.cat([scaled, *linear], -1)

    def require_known(self, given: Any) -> None:
        """Refuse a caller's `parameters` that name anything else than the model's."""
        if not isinstance(given, Mapping):
            raise PdeherdError(f"parameters must be a dict, as in {{'{[*self.names, 'g'][0]}': 1.2}}, not {given!r}.")
        if given and not self.parameters:
            raise PdeherdError(
                f"This model was trained without parameters, so it cannot be told {', '.join(map(str, given))}. "
                "Train one with data.parameters, or show this one an example."
            )
        if wrong := [name for name in given if name not in self.names]:
            raise unknown("parameter", str(wrong[0]), self.names)

    def checked(self, given: Mapping[str, Any], is_required: bool) -> Parameters:
        """All of the model's parameters, or none. Any other number is dropped."""
        lacking = [name for name in self.names if name not in given]
        if lacking and (is_required or lacking != self.names):
            raise PdeherdError(
                f"The model needs the value of {', '.join(lacking)}. Give parameters={{'{lacking[0]}': ...}} "
                f"(parameters.{lacking[0]}=... on the command line), or labelled data that hold it."
            )
        return {} if lacking else {each.name: each.checked(given[each.name]) for each in self.parameters}

    def _excesses(self, parameters: Parameters, given: Values | None) -> dict[str, float]:
        """Of each input that lies outside the training range, under the start of a sentence that says so."""
        found: list[tuple[str, Parameter | GivenChannel, float]] = []
        for each in self.parameters if parameters else ():
            found.append((f"{each.name} = {parameters[each.name]:g}", each, each.excess(parameters[each.name])))
        for channel, values in zip(self.given, () if given is None else given.swapaxes(0, 1), strict=False):
            subject = f"{channel.name}, from {np.nanmin(values):g} to {np.nanmax(values):g},"
            found.append((subject, channel, channel.excess(values)))
        return {
            f"{subject} lies outside the training range, from {own.low:g} to {own.high:g}": excess
            for subject, own, excess in found
            if excess
        }

    def excess(self, parameters: Parameters, given: Values | None = None) -> float:
        return max(self._excesses(parameters, given).values(), default=0.0)

    def outside(self, parameters: Parameters, given: Values | None = None) -> list[str]:
        """A sentence for each input that lies outside the training range."""
        consequence = "The model extrapolates, and its error bars have been widened."
        return [f"{fact}. {consequence}" for fact in self._excesses(parameters, given)]

    def nearest_trained(self, told: Observation) -> Observation:
        parameters = {
            each.name: min(max(told.parameters[each.name], each.low), each.high)
            for each in self.parameters
            if told.parameters
        }
        if told.given is None:
            return replace(told, parameters=parameters)
        channels = [own.clamp(each.low, each.high) for each, own in zip(self.given, told.given.unbind(1), strict=True)]
        return replace(told, parameters=parameters, given=torch.stack(channels, 1))
