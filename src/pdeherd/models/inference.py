"""Parameters that were estimated from a trajectory, with their error bars and their picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.known_inputs import KnownInputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN_VALUES = 33


@dataclass(frozen=True)
class Fit:
    """In scaled parameters, which run from -1 to 1 over the training range."""

    estimate: Float[Tensor, " parameter"]
    deviation: Float[Tensor, " parameter"]  # from the scatter of the misses, which shows no error that they all share
    misfit: Callable[[Float[Tensor, "trial parameter"]], Float[Tensor, " trial"]]


class Inference(dict[str, tuple[float, float]]):
    """The value and the standard deviation of each parameter, by name."""

    warnings: list[str]
    fit: Fit
    known: KnownInputs

    def __reduce__(self) -> tuple[type, tuple[dict[str, tuple[float, float]]]]:
        """A copy is a plain dict, since the misfit needs the model."""
        return dict, (dict(self),)

    def plot(self, path: str | Path | None = None) -> "Figure":
        """Draw the misfit against each parameter, with the others at their estimates, and save it to any `path`."""
        from pdeherd.runtime.canvas import BLUE, GREY, ORANGE, blank_figure, plain, saved

        figure, (panels,) = blank_figure(1, len(self), 3.8)
        for at, (parameter, panel) in enumerate(zip(self.known.parameters, panels, strict=True)):
            (value, deviation), best = self[parameter.name], float(self.fit.estimate[at])
            trials = self.fit.estimate.repeat(DRAWN_VALUES + 1, 1)
            trials[:, at] = torch.tensor(
                np.sort([best, *np.linspace(min(-1, best) - 0.1, max(1, best) + 0.1, DRAWN_VALUES)])
            )
            panel.axvspan(parameter.low, parameter.high, color=GREY, alpha=0.1, lw=0, label="training range")
            panel.semilogy(parameter.restored(trials[:, at]), self.fit.misfit(trials), color=BLUE)
            panel.axvspan(value - 2 * deviation, value + 2 * deviation, color=ORANGE, alpha=0.3, label="two deviations")
            panel.axvline(value, color=ORANGE, lw=1)
            name, scale = plain(parameter.name), "log" if parameter.is_logarithmic else "linear"
            panel.set(title=f"{name} = {value:.6g} ± {deviation:.2g}", xlabel=name, xscale=scale)
        panels[0].set_ylabel("error of one step, in typical changes")
        panels[0].legend(frameon=False)
        return saved(figure, path)


def inference_of(fit: Fit, known: KnownInputs, usual: Sequence[float], warnings: Sequence[str] = ()) -> Inference:
    """The `usual` errors add to the fit's deviations. Outside the training range, these widen as error bars do."""
    beyond = (fit.estimate.abs() - 1).clamp(min=0)
    deviation = fit.deviation.hypot(torch.tensor(usual or 0.0)).hypot(beyond * (beyond / 2).clamp(max=1))
    low, values, high = (known.restored(fit.estimate.double() + side * deviation) for side in (-1, 0, 1))
    found = Inference(zip(known.names, zip(values.tolist(), ((high - low) / 2).tolist(), strict=True), strict=True))
    found.warnings = [*warnings, *known.outside(dict(zip(known.names, values.tolist(), strict=True)))]
    if not usual:
        found.warnings.append("The model's run has not finished, so the deviations are not calibrated.")
    found.fit, found.known = fit, known
    return found
