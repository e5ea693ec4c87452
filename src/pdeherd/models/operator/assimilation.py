"""`model.assimilate`: from a caller's sparse frames to a forecast of those times."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeherd.data.dataset import Points, Trajectory
from pdeherd.data.readers.given import require_given
from pdeherd.models.bounds import Paths
from pdeherd.models.error_bars import extrapolated, spread_of, widened
from pdeherd.models.forecast import Forecast
from pdeherd.models.input_parser import InputParser
from pdeherd.models.inputs import as_numbers
from pdeherd.models.model import check_request
from pdeherd.models.operator.analysis import analysis
from pdeherd.models.operator.surrogate import Surrogate
from pdeherd.models.operator.variational import Runs, Window
from pdeherd.models.problem import observed
from pdeherd.runtime.errors import PdeherdError, unknown

FIRST_NOISE = 0.2  # of a field's deviation, until there is an estimate
UNEXPLAINED, EXCESS = 0.5, 2.0  # misses that call for a warning: in deviations of the field, and in the given noise


class MeasurementParser(InputParser):
    def _latest(self, given: list[Trajectory], points: Points | None) -> Trajectory:
        if len(given) != 1:
            raise PdeherdError(
                f"observations hold {len(given)} trajectories, or times with gaps. Give one run with every time step, "
                "and NaN where nothing was measured, for example by xarray's reindex."
            )
        if np.isnan(given[0].values).all():
            raise PdeherdError("observations hold no measurement: all their values are NaN.")
        return given[0]


def assimilated(
    net: Surrogate,
    observations: Any,
    examples: Any,
    parameters: Mapping[str, float] | None,
    noise: float | Mapping[str, float] | None,
    mask: Any,
    samples: int,
    seed: int,
    key: str | None,
) -> Forecast:
    model, head, units = net.model, net.head, net.model.frame.units
    parser = MeasurementParser(**vars(replace(model.input_parser(), frame=replace(model.frame, masked=True))))
    given, known, alignment, read = parser.read(observations, examples, key=key, parameters=parameters)
    check_request(len(known.values), samples, seed, None, known.values[0].size)
    if other := model.other_step([known.labels]):
        raise PdeherdError(f"{other[0]} Give every trained step, with NaN where nothing was measured.")
    shown, told = [observed(each, units, False) for each in read], net.told(known.parameters, 1, is_required=False)
    is_masked = _mask(net, read if mask is None else parser.examples(mask, key=key), known)
    seen = observed(known, units, False)
    measured = seen.values.to(is_masked.device).masked_fill(is_masked, torch.nan)
    if known.given is not None:  # unlike the fields, they have to be known everywhere
        model.known.require_forcing(len(known.given), 1, len(measured) - 1)
        domain = np.where(is_masked.cpu(), np.nan, 0)[None]
        require_given(known.given, domain, model.known.given_names, "observations")
    scale, of_user = head.scaling.scale, torch.tensor(units.scale or 1.0).to(head.scaling.scale)
    stated = _stated_noise(noise, model.frame.fields).to(scale) / of_user
    first = stated.fmax(FIRST_NOISE * scale).view_as(head.operator.extent)
    code = net.codes(shown, told)
    is_unknown = not shown and told is None and head.has_many_systems
    window = Window(head, measured, is_masked, first, shown, code, _directions(net) if is_unknown else code[:0])
    window = replace(window, given=None if seen.given is None else seen.given.to(measured.device))
    central, drawn, misses = analysis(window, stated.nan_to_num().view_as(first), samples, seed)

    ensemble = (central + _deviations(net, drawn).view_as(drawn).to(central)).masked_fill(is_masked, torch.nan)
    values = units.restore(ensemble.cpu().numpy(), 2).astype(known.values.dtype if units else np.float32)
    is_seen = window.is_measured.transpose(0, 1).flatten(1).any(1)
    found = _by_field(model.frame.fields, misses.flatten() * of_user, is_seen)
    most = _by_field(
        model.frame.fields, torch.where(stated.isnan(), UNEXPLAINED * scale, EXCESS * stated) * of_user, is_seen
    )
    warnings = [
        f"The measurements of {name} differ from the result by {miss:.3g}. The noise is that large, or the model "
        "cannot explain them. Check the system, or give fewer frames."
        for name, miss in found.items()
        if not miss < most[name]
    ]
    result = Forecast(values, known.values, model.frame.fields, times=known.times, warnings=parser.warnings + warnings)
    return model.as_given(replace(result, noise=found), given, alignment)


def _by_field(
    fields: tuple[str, ...], values: Float[Tensor, " channel"], is_kept: Bool[Tensor, " channel"]
) -> dict[str, float]:
    return {name: value for name, value, kept in zip(fields, values.tolist(), is_kept, strict=True) if kept}


def _mask(net: Surrogate, whole: list[Trajectory], measured: Trajectory) -> Bool[Tensor, "channel *space"]:
    """Among measurements, NaN cannot tell a point outside the domain from one that was not measured."""
    frame = net.model.frame
    if frame.masked and not whole:
        raise PdeherdError(
            "This model was trained with masks, and observations do not show theirs. Give an example, or as mask= a "
            "whole frame of the same domain."
        )
    is_masked = np.isnan(whole[0].values).all(0) if whole else np.zeros(frame.shape, bool)
    if not frame.masked and any(np.isnan(each.values).any() for each in whole):
        raise PdeherdError("An example or mask= has NaN, and the model was trained without masks. Give whole frames.")
    if (is_masked | np.isnan(measured.values)).all():
        raise PdeherdError("All measurements lie under the mask. Check that both are of the same domain.")
    return torch.from_numpy(is_masked).to(net.head.systems.device)


def _stated_noise(noise: float | Mapping[str, float] | None, fields: tuple[str, ...]) -> Float[Tensor, " channel"]:
    """NaN where it is to be estimated."""
    by_field = noise if isinstance(noise, Mapping) else {} if noise is None else dict.fromkeys(fields, noise)
    for name, value in by_field.items():
        if name not in fields:
            raise unknown("field in noise", str(name), fields)
        if (number := as_numbers(value, "noise")).size != 1 or number <= 0:
            raise PdeherdError(f"The noise of {name} is {value}. Give a standard deviation above zero, or none.")
    return torch.tensor([float(by_field.get(name, np.nan)) for name in fields], dtype=torch.float64)


def _directions(net: Surrogate) -> Float[Tensor, "direction code"]:
    """In which the training systems' codes differ."""
    codes = net.head.training_codes()
    _, sizes, directions = torch.linalg.svd(codes - codes.mean(0), full_matrices=False)
    return sizes[:, None] * directions / len(codes) ** 0.5


def _deviations(net: Surrogate, drawn: Runs) -> Paths:
    """The posterior's, widened by the error that the model itself makes in as many steps."""
    deviations = (drawn - drawn.mean(0)).flatten(3).cpu()
    if len(drawn) == 1 or not net.model.calibration.is_fitted:
        return deviations
    table, ceiling = torch.tensor(net.model.calibration.spread).float(), net.head.scaling.scale.cpu()
    return widened(deviations, spread_of(deviations).hypot(extrapolated(table, drawn.shape[1], ceiling)))
