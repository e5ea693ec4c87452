"""Static fields and forcing as the module takes them: a tensor for each channel, with a leading axis of rows."""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeherd.models.known_inputs import KnownInputs
from pdeherd.runtime.errors import PdeherdError, unknown

ByName = dict[str, Float[Tensor, "row time *space"]]  # any axis may have length one


def _named(argument: Any, kind: str, names: tuple[str, ...]) -> Mapping[str, Any]:
    if argument is not None and not names:
        raise PdeherdError(f"This model was trained without data.{kind}, and takes no {kind}=. Leave it out.")
    named = argument if isinstance(argument, Mapping) else {} if argument is None else {names[0]: argument}
    if wrong := [name for name in named if name not in names]:
        raise unknown(f"name in {kind}", str(wrong[0]), names)
    if lacking := [name for name in names if name not in named]:
        raise PdeherdError(f"The model needs {', '.join(lacking)}. Give {kind}={{'{lacking[0]}': tensor}}.")
    return named


def checked_given(
    known: KnownInputs, static: Any, forcing: Any, is_needed: Bool[Tensor, "row *space"], frames: int, steps: int
) -> ByName:
    """For histories of so many frames, which are not masked where `is_needed`."""
    (rows, *grid), found = is_needed.shape, {}
    for kind, argument, lead in (("static", static, 1), ("forcing", forcing, 2)):
        for name, given in _named(argument, kind, getattr(known, kind)).items():
            values = torch.as_tensor(given, device=is_needed.device)
            if values.ndim < lead or len(values) not in (1, rows) or list(values.shape[lead:]) not in (grid, []):
                wanted = ", ".join(map(str, [f"{rows} or 1", *["time"] * (lead - 1), *grid]))
                raise PdeherdError(f"{name} has shape {list(values.shape)}, but must be [{wanted}], or lack space.")
            if kind == "forcing":
                known.require_forcing(values.shape[1], frames, steps)
            values = values[:, : frames + steps] if kind == "forcing" else values[:, None]
            found[name] = values if values.ndim > 2 else values.view(*values.shape, *[1] * len(grid))
            if (~found[name].isfinite() & is_needed[:, None]).any():
                raise PdeherdError(f"{name} has NaN or infinite values where the fields have none. Fill them in.")
    return found


def stacked(known: KnownInputs, given: ByName, like: Tensor, steps: int) -> Float[Tensor, "row time given *space"]:
    """At each frame of histories `like` these, and of the steps after them."""
    rows, frames, _, *grid = like.shape
    return torch.stack([given[name].expand(rows, frames + steps, *grid) for name in known.given_names], 2)
