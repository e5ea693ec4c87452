"""A trained operator as a torch module, for batches and gradients."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.data.observation import Observation
from pdeherd.models.inputs import as_numbers
from pdeherd.models.model import check_request
from pdeherd.models.operator.given_tensors import checked_given, stacked
from pdeherd.models.operator.network import Codes, Given
from pdeherd.models.operator.stepper import System
from pdeherd.models.problem import observed
from pdeherd.runtime.errors import PdeherdError

if TYPE_CHECKING:
    from pdeherd.models.operator.model import OperatorModel

Histories = Float[Tensor, "batch time channel *space"]
Steps = Float[Tensor, "batch step channel *space"]
Told = Float[Tensor, "row parameter"]
UNKNOWN_SYSTEM = (
    "Neither examples nor parameters say which system this is, so the mean of the training systems is taken."
)
OUTSIDE = "{0.name} lies outside the training range, from {0.low:g} to {0.high:g}, so the model extrapolates."


def _column(value: Any, name: str, rows: int) -> Float[Tensor, " row"]:
    column = value if torch.is_tensor(value) else torch.tensor(as_numbers(value, f"The parameter {name}", gaps=True))
    if column.numel() not in (1, rows):
        raise PdeherdError(
            f"The parameter {name} has {column.numel()} values. Give one, or one for each of {rows} rows."
        )
    return column.double().flatten()


class Surrogate(nn.Module):
    """It has a frozen copy of the model's weights, so it can be moved or converted without changing the model."""

    def __init__(self, model: "OperatorModel") -> None:
        super().__init__()
        self.model, self.head = model, copy.deepcopy(model.head).requires_grad_(False)

    def forward(
        self,
        history: Histories,
        steps: int | None = None,
        examples: Any = None,
        parameters: Mapping[str, Any] | None = None,
        static: Any = None,
        forcing: Any = None,
    ) -> Steps:
        """The frames after each history, in the user's units. They are NaN where its last frame is.

        The examples show the system of all rows. A parameter is a number, or a tensor with one for each row.
        A static field is [batch, *space], and a forcing [batch, time, *space] from the history's first frame on.
        """
        history = self._checked(history)
        steps = max(1, self.model.window - history.shape[1]) if steps is None else steps
        check_request(steps, 1, 0, None, history[:, 0].numel())
        shown, first = self.read_examples(examples), history.shape[1] - 1
        told = self.told(parameters, len(history), is_required=not (shown or first))
        given = self._given(history, steps, static, forcing)
        is_unknown = not shown and told is None and self.head.has_many_systems
        if is_unknown and first:
            owns = [None] * len(history) if given is None else given.split(1)
            return torch.cat(
                [self._by_its_own_past(row, steps, own) for row, own in zip(history.split(1), owns, strict=True)]
            )
        system = self.head.system_of(self.codes(shown, told), shown, first, steps)
        if is_unknown:
            warnings.warn(UNKNOWN_SYSTEM, stacklevel=4)
        return self.continued(history, system, steps, given)

    def _by_its_own_past(self, history: Histories, steps: int, given: Given | None) -> Steps:
        values = self.in_model_units(history)[0].detach().float().cpu()
        own = [Observation(values, given=None if given is None else given[0].detach().float().cpu())]
        return self.continued(history, self.head.system_of(self.codes(own, None), [], 0, steps, own), steps, given)

    def _given(self, history: Histories, steps: int, static: Any, forcing: Any) -> Given | None:
        known, is_needed = self.model.known, ~history[:, -1].isnan().all(1)
        if not (by_name := checked_given(known, static, forcing, is_needed, history.shape[1], steps)):
            return None
        for each in known.given:
            if each.excess(by_name[each.name].double().numpy(force=True)):
                warnings.warn(OUTSIDE.format(each), stacklevel=5)
        return stacked(known, by_name, history, steps)

    def _checked(self, history: Any) -> Histories:
        history, frame = torch.as_tensor(history), self.model.frame
        if history.shape[2:] != frame.shape or not history.numel() or not history.is_floating_point():
            raise PdeherdError(
                f"history is {history.dtype} of shape {list(history.shape)}, but must be floating point numbers of "
                f"[batch, time, {', '.join(map(str, frame.shape))}], with the channels {', '.join(frame.fields)}."
            )
        if (history.isinf() if frame.masked else ~history.isfinite()).any():
            raise PdeherdError("history has NaN or infinite values. Fill them in, for example with model.assimilate.")
        return history.to(self.head.systems.device)

    def read_examples(self, examples: Any, key: str | None = None) -> list[Observation]:
        parser = self.model.input_parser()
        read = parser.examples(examples, key=key)
        for text in (*parser.warnings, *self.model.other_step(each.labels for each in read)):
            warnings.warn(text, stacklevel=5)
        return [observed(each, self.model.frame.units, False) for each in read]

    def told(self, parameters: Mapping[str, Any] | None, rows: int, is_required: bool) -> Told | None:
        """In the user's units, and with one row if no parameter has more."""
        known = self.model.known
        known.require_known(parameters := {} if parameters is None else parameters)
        columns = {name: _column(value, name, rows).to(self.head.systems.device) for name, value in parameters.items()}
        for extreme in (torch.amin, torch.amax):
            values = known.checked({name: extreme(each).item() for name, each in columns.items()}, is_required)
            for each in known.parameters if values else ():
                if each.excess(values[each.name]):
                    warnings.warn(OUTSIDE.format(each), stacklevel=5)
        return torch.stack(torch.broadcast_tensors(*(columns[name] for name in known.names)), 1) if columns else None

    def codes(self, examples: list[Observation], told: Told | None) -> Codes:
        """What is fitted to the examples is kept between calls, and counts as a constant in gradients."""
        like, of_parameters = self.head.operator.scales, self.head.of_parameters
        if told is None or of_parameters is None:
            return self.model.fitted_codes(examples, [{}]).to(like)
        if not examples:
            return of_parameters(told)
        codes, rows = (
            of_parameters(told),
            [dict(zip(self.model.known.names, row, strict=True)) for row in told.tolist()],
        )
        return self.model.fitted_codes(examples, rows).to(like) + (codes - codes.detach())

    def _units(self, like: Tensor) -> list[Float[Tensor, "channel *ones"]]:
        units, ones = self.model.frame.units, [1] * len(self.model.frame.grid)
        parts = units.offset or (0.0,), units.scale or (1.0,)
        return [torch.tensor(part, dtype=torch.float64, device=like.device).view(-1, *ones) for part in parts]

    def in_model_units(self, history: Histories) -> Histories:
        offset, scale = self._units(history)
        return ((history - offset) / scale).to(self.head.operator.scales.dtype)

    def continued(self, history: Histories, system: System, steps: int, given: Given | None = None) -> Steps:
        """`given` is in the user's units, from the history's first frame on."""
        if given is not None:
            system = replace(system, given=self.head.normalised_given(given[:, history.shape[1] - 1 :]))
        frames = self.head.continued(self.in_model_units(history), system, steps)
        if self.model.frame.units:
            offset, scale = self._units(frames)
            frames = frames * scale + offset
        frames = frames.to(history.dtype)
        return frames.masked_fill(history[:, -1:].isnan(), torch.nan) if self.model.frame.masked else frames
