"""Detecting forecasts that run away, by their distance from the known values."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.runtime.errors import PdeherdError

Paths = Float[Tensor, "path step channel point"]
# Distances from the middle of the known values, in widths of their range.
UNFAMILIAR, RUN_AWAY = 3.0, 100.0
ROUNDING = 1e-3  # a range narrower than this share of the values says nothing of how far they may go


class Runaway(PdeherdError):
    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return (
            f"The forecast runs away at step {self.step}: it is no longer finite, or lies {RUN_AWAY:g} times further "
            "out than any value that the model was given. Ask for fewer steps, give longer examples, or train on "
            "such data."
        )


def value_range(values: Float[Tensor, "*lead value"]) -> tuple[Float[Tensor, "*lead"], Float[Tensor, "*lead"]]:
    """The least and the greatest that are not NaN."""
    return values.nan_to_num(torch.inf).amin(-1), values.nan_to_num(-torch.inf).amax(-1)


@dataclass(frozen=True)
class Bounds:
    middle: Float[Tensor, "channel 1"]
    width: Float[Tensor, "channel 1"]

    @classmethod
    def of(cls, known: Float[Tensor, "channel value"], extent: Float[Tensor, " channel"]) -> "Bounds":
        """`extent` is that of the training data, to which a small start may grow."""
        low, high = value_range(known)
        middle, width = ((low + high) / 2).nan_to_num(0), (high - low).maximum(extent)
        width = torch.where(width > ROUNDING * middle.abs(), width, middle.abs())
        return cls(middle[:, None], torch.where(width > 0, width, torch.inf)[:, None])

    def distances(self, paths: Paths) -> Float[Tensor, "path step"]:
        """The furthest that each path has been, up to each step."""
        distance = ((paths - self.middle).abs() / self.width).nan_to_num(torch.inf, torch.inf)
        return distance.amax((2, 3)).cummax(1).values

    def held(self, paths: Paths, central: int) -> tuple[Paths, list[str]]:
        """Samples that stray far from the rest are held at a bound. The first `central` paths make the mean."""
        distances, warnings = self.distances(paths), []
        typical = distances[:central].median(0).values
        if typical[-1] > RUN_AWAY:
            raise Runaway(_first_step(typical > RUN_AWAY))
        if typical[-1] > UNFAMILIAR:
            warnings.append(
                f"From step {_first_step(typical > UNFAMILIAR)} the forecast lies far outside the range of the values "
                "that the model was given, and may be running away."
            )
        limit = (2 * typical).clamp(min=UNFAMILIAR)
        if (strays := distances > limit).any():
            reach = (limit[:, None, None] * self.width).nan_to_num(posinf=0)
            inside = torch.where(paths.isnan(), self.middle, paths).clamp(self.middle - reach, self.middle + reach)
            paths = torch.where(strays[..., None, None], inside, paths)
            warnings.append(
                f"{int(strays.any(1).sum())} of the samples ran away, the first at step {_first_step(strays.any(0))}, "
                "and are held at a bound. Do not trust the error bars from there on."
            )
        return paths, warnings


def _first_step(flags: Tensor) -> int:
    return int(flags.int().argmax()) + 1
