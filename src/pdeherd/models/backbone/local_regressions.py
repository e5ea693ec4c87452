"""Local regressions in 1D: ridge regressions on the examples, each of which proposes a next frame.

Each has the form u' - u = F1 u + F2 u^2 + F3 u^3, with the powers of u taken halfway through the step. The F are
sums of smoothed derivatives, so in Fourier space a fitted regression is one multiplier for each power and mode.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.fft import irfft, rfft

from pdeherd.models.backbone.context import Batched
from pdeherd.models.backbone.mode_regression import last_of

POWERS = 3
POWER_GAIN = 0.3  # higher powers are held nearer to zero
LARGEST, FASTEST_GROWTH = 8.0, 0.1  # of a field in deviations, and of a mode in a step. A wrong fit stays finite
SLOW_DRIFT = 0.3  # of equally good drifts the slowest is taken
Spectra = Complex[Tensor, "*lead power mode"]


@dataclass(frozen=True)
class Form:
    """The terms of one regression, and how it is fitted."""

    terms: tuple[tuple[int, int, int], ...]  # the power, the order of the derivative, and the mode where it fades
    ridge: float
    emphasis: float  # higher modes count less in the fit, because a front moves too far in a step for any filter
    # In time, before the fit. They hide a slow forcing, which is then copied from the example.
    differences: int = 0
    drifts: bool = False  # a shift of the whole frame is taken out first


PERIODIC_FORMS = (
    Form((*product([1], [1, 2, 3, 4], [5, 15, 45]), *product([2], [1], [5, 15, 45])), 1e-4, 4, drifts=True),
    Form((*product([1], [0, 1, 2], [32]), *product([2, 3], [0, 1], [32])), 1e-4, 4),
    Form((*product([1], [0, 1, 2], [24]), (2, 1, 24)), 1e-5, 3, differences=1),
    Form(((1, 2, 24), (2, 1, 24)), 1e-5, 3, differences=2),
    Form(((1, 2, 12), (1, 2, 48)), 1e-4, math.inf, differences=2),
)
# For a line and its mirror image together, so that mode numbers are twice as high.
WALL_FORMS = (
    Form((*product([1], [2], [6, 12, 24, 96]), *product([1, 2, 3], [0], [64]), (2, 1, 64)), 1e-4, 8),
    Form((*product([1], [2], [24, 96]), (2, 1, 48)), 1e-5, 6, differences=1),
)


@dataclass(frozen=True)
class Filters:
    """The terms of a form, as multipliers of the Fourier modes of one grid."""

    terms: Complex[Tensor, "term power mode"]
    # For the fit, which leaves out the mean and the upper half of the modes.
    own: Complex[Tensor, "term fitted"]  # weighted, and for the one power that each term takes
    powers: Int[Tensor, " term"]
    weight: Float[Tensor, " fitted"]


@lru_cache
def _filters(form: Form, modes: int, device: torch.device) -> Filters:
    power, order, fade = torch.tensor(form.terms).T[..., None]
    mode = torch.arange(modes)
    own = POWER_GAIN ** (power - 1) * 1j**order * (mode / fade) ** order * torch.exp(-((mode / fade) ** 2) / 2)
    fitted = slice(1, 1 + modes // 2)
    weight = (1 + (mode[fitted] / form.emphasis) ** 2).rsqrt()
    terms = F.one_hot(power[:, 0] - 1, POWERS)[..., None] * own[:, None]
    parts = terms, own[:, fitted] * weight, power[:, 0] - 1, weight
    return Filters(*(part.to(device) for part in parts))


def _spectra(lines: Float[Tensor, "*lead x"]) -> Spectra:
    square = lines * lines
    return rfft(torch.stack([lines, square, square * lines], -2))


def _drift(spectra: Complex[Tensor, "*lead time mode"], points: int) -> Complex[Tensor, "*lead mode"]:
    """Each mode's phase factor for the shift, by a whole number of points, that best maps a frame to the next."""
    match = irfft((spectra[..., :-1, :].conj() * spectra[..., 1:, :]).sum(-2), points)
    shifts = torch.fft.fftfreq(points, device=spectra.device)
    shift = shifts[(match - SLOW_DRIFT * shifts.abs() * match.amax(-1, keepdim=True)).argmax(-1, keepdim=True)]
    shift = shift * (shift.abs() * points > 2.5)
    return torch.exp(-2j * math.pi * shift * torch.arange(spectra.shape[-1], device=spectra.device))


def _steps(spectra: Spectra, drift: Complex[Tensor, "*lead mode"]) -> tuple[Spectra, Complex[Tensor, "*lead mode"]]:
    """The middle of each step, and its change. Time is the last axis of `lead`."""
    before, after = spectra[..., :-1, :, :], spectra[..., 1:, :, :] * drift.conj()[..., None, None, :]
    return (before + after) / 2, after[..., 0, :] - before[..., 0, :]


def _gram(form: Form, filters: Filters, middle: Spectra, change: Tensor) -> Float[Tensor, "*lead column column"]:
    """The inner products of the terms, the field and the change, over time and space."""
    fitted = slice(1, 1 + len(filters.weight))
    middle, change = middle[..., fitted].diff(form.differences, -3), change[..., fitted].diff(form.differences, -2)
    plain = torch.stack([middle[..., 0, :], change], -2) * filters.weight
    columns = torch.view_as_real(torch.cat([middle.index_select(-2, filters.powers) * filters.own, plain], -2))
    columns = columns.flatten(-2).double()
    return (columns @ columns.mT).sum(-3)


def _regress(moments: Float[Tensor, "*lead column column"], ridge: float) -> tuple[Tensor, Tensor]:
    """The coefficients, and the share of the change that they leave. The worse the fit, the stronger the ridge."""
    gram, target = moments[..., :-2, :-2], moments[..., :-2, -1:]
    field, change = moments[..., -2:-1, -2:-1], moments[..., -1:, -1:] + 1e-20
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    left = torch.full_like(change, 1e-3)
    for _ in range(2):
        penalty = (ridge * left + 1e-11) * field + 1e-13 * gram.sum((-2, -1), keepdim=True).abs() + 1e-12
        # Unlike `solve`, these do not wait for the device, so a CUDA graph can hold them.
        root = torch.linalg.cholesky_ex(gram + penalty * identity).L
        half = torch.linalg.solve_triangular(root, target, upper=False)
        coefficients = torch.linalg.solve_triangular(root.mT, half, upper=True).nan_to_num(0, 0, 0)
        left = (1 - coefficients.mT @ (2 * target - gram @ coefficients) / change).clamp(0, 1)
    return coefficients[..., 0].float(), left[..., 0, 0].float()


@dataclass(frozen=True)
class LocalRegressions(Batched):
    multipliers: Complex[Tensor, "*lead channel form power mode"]
    drift: Complex[Tensor, "*lead channel form mode"]
    forcing: Complex[Tensor, "*lead time channel form mode"]
    left: Float[Tensor, "*lead channel form"]  # the share of the examples' change that the fit leaves
    misses: Float[Tensor, "*lead channel form x"]  # the mean square, on the last example and without the forcing
    pace: Float[Tensor, "*lead channel"]  # the mean square of the examples' changes; zero without any

    @classmethod
    def of(
        cls,
        lines: Float[Tensor, "row earlier time channel x"],
        is_earlier: Bool[Tensor, "trajectory earlier"],
        frames: int,
        forms: tuple[Form, ...],
    ) -> "LocalRegressions":
        spectra, points = _spectra(lines.transpose(2, 3).clamp(-LARGEST, LARGEST)), lines.shape[-1]
        pool, last = is_earlier.double(), last_of(is_earlier).float().argmax(1)
        drifts = {False: torch.ones_like(spectra[..., 0, 0, :])}
        if any(form.drifts for form in forms):  # examples that are fitted together drift as the first of them does
            first = (pool.T @ (pool * (pool.cumsum(1) == 1))).argmax(1)
            drifts[True] = _drift(spectra[..., 0, :], points).index_select(1, first)
        steps = {key: (drift, *_steps(spectra, drift)) for key, drift in drifts.items()}
        of_last = {key: [part.index_select(1, last) for part in parts] for key, parts in steps.items()}
        times = torch.arange(frames, device=lines.device).clamp(max=lines.shape[2] - 2)
        has_example, fitted = is_earlier.any(1)[:, None, None, None], []
        is_mean = torch.arange(spectra.shape[-1], device=lines.device) == 0
        for form in forms:
            filters = _filters(form, spectra.shape[-1], lines.device)
            moments = _gram(form, filters, *steps[form.drifts][1:])
            coefficients, left = _regress(torch.einsum("te,re...->rt...", pool, moments), form.ridge)
            multipliers = torch.tensordot(coefficients.to(spectra.dtype), filters.terms, 1)
            turn, middle, change = of_last[form.drifts]
            miss = has_example * (change - (multipliers[..., None, :, :] * middle).sum(-2))
            # Without a forcing, only the constant that the prompt's offset puts into the equation is kept.
            forcing = miss if form.differences else (miss.mean(-2, keepdim=True) * is_mean).expand_as(miss)
            turn = torch.where(has_example[..., 0], turn, 1)
            misses = irfft(miss, points).square().mean(-2)
            fitted.append((multipliers, turn, forcing.index_select(-2, times).transpose(2, 3), left, misses))
        by_form = [torch.stack([own[at] for own in fitted], axis) for at, axis in enumerate((3, 3, 4, 3, 3))]
        shares = is_earlier / is_earlier.sum(1, keepdim=True).clamp(min=1)
        return cls(*by_form, pace=shares @ lines.diff(dim=2).square().mean((2, 4)))  # type: ignore[misc]

    def misfits(self) -> Float[Tensor, "2 *lead channel form x"]:
        return torch.stack([self.left[..., None].expand_as(self.misses), self.misses])

    def changes(
        self, lines: Float[Tensor, "*lead new channel x"], index: Tensor
    ) -> Float[Tensor, "*lead new channel form x"]:
        """What each regression would add to these frames, which `index` counts from their trajectory's start."""
        points, bounded = lines.shape[-1], lines.clamp(-LARGEST, LARGEST)[..., None, :]
        linear, square, cube = (self.multipliers.unsqueeze(-5) / 2).unbind(-2)
        linear = torch.complex(linear.real.clamp(max=FASTEST_GROWTH / 2), linear.imag)
        implicit = 1 / (1 - linear)
        square, cube, now = square * implicit, cube * implicit, _spectra(bounded)
        known = now[..., 0, :] * ((1 + linear) * implicit) + self.forcing.index_select(-4, index) * implicit
        nonlinear = square * now[..., 1, :] + cube * now[..., 2, :]
        guess = irfft(known + 2 * nonlinear, points).clamp(-LARGEST, LARGEST)
        squared = guess * guess
        later = known + nonlinear + square * rfft(squared) + cube * rfft(squared * guess)
        return irfft(later * self.drift.unsqueeze(-4), points).clamp(-LARGEST, LARGEST) - bounded


def mirrored(lines: Float[Tensor, "*lead channel x"]) -> Float[Tensor, "*lead 2*channel 2*x-2"]:
    """Periodic extensions of a bounded line: an even one for Neumann ends, and an odd one for Dirichlet ends."""
    level = lines - torch.lerp(
        lines[..., :1], lines[..., -1:], torch.linspace(0, 1, lines.shape[-1], device=lines.device)
    )
    return torch.cat([torch.cat([u, sign * u[..., 1:-1].flip(-1)], -1) for u, sign in ((lines, 1), (level, -1))], -2)


def unmirrored(extended: Float[Tensor, "*lead 2*channel form 2*x-2"]) -> Float[Tensor, "*lead channel 2*form x"]:
    return torch.cat(extended[..., : extended.shape[-1] // 2 + 1].chunk(2, -3), -2)
