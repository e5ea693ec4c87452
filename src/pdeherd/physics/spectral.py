"""Exponential Runge-Kutta integrators in Fourier space, and helpers for pseudo-spectral solvers."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from jaxtyping import Complex, Float, Inexact
from torch import Tensor
from torch.fft import irfft, rfft

Spectrum = Complex[Tensor, "trajectory *modes"]


def wavenumbers(like: Float[Tensor, "... points"], length: float) -> Float[Tensor, " modes"]:
    return 2 * math.pi / length * torch.arange(like.shape[-1] // 2 + 1, dtype=like.dtype, device=like.device)


def gaussian_field(rng: np.random.Generator, points: int, tau: float, exponent: float) -> Float[np.ndarray, "x y"]:
    """Draw a field on the unit torus with covariance (-Laplace + tau^2)^-exponent / 2 and zero mean."""
    modes = np.fft.fftfreq(points, 1 / points)
    size = (4 * math.pi**2 * (modes[:, None] ** 2 + modes**2) + tau**2) ** (-exponent / 2)
    size[0, 0] = 0
    real, imaginary = rng.standard_normal((2, points, points)) / math.sqrt(2)
    return np.fft.ifft2(size * (real + 1j * imaginary), norm="forward").real


def steepening(k: Float[Tensor, " modes"], alpha: Tensor | float) -> Callable[[Spectrum], Spectrum]:
    """Return the nonlinear term -(alpha u^2)_x in 1D, dealiased by the two-thirds rule."""
    flux = -1j * k * alpha * (k <= k[-1] * 2 / 3) / (2 * len(k) - 2) ** 2
    return lambda spectrum: rfft(irfft(spectrum, norm="forward").square_()).mul_(flux)


def lawson_rk4(
    spectrum: Spectrum,
    linear: Inexact[Tensor, "trajectory *modes"],
    nonlinear: Callable[[Spectrum], Spectrum],
    frame_time: float,
    substeps: int,
    frames: int,
) -> Iterator[Spectrum]:
    """Yield frames of v' = linear v + nonlinear(v), by RK4 with an integrating factor for the linear part."""
    step = frame_time / substeps
    half = torch.exp(linear * step / 2).to(spectrum.dtype)
    yield spectrum
    for _ in range(frames - 1):
        for _ in range(substeps):
            middle = half * spectrum
            first = nonlinear(spectrum).mul_(half)
            second = nonlinear(middle.add(first, alpha=step / 2))
            third = nonlinear(middle.add(second, alpha=step / 2))
            fourth = nonlinear(middle.add(third, alpha=step).mul_(half))
            slope = first.add_(second.add_(third), alpha=2)
            spectrum = middle.add_(slope, alpha=step / 6).mul_(half).add_(fourth, alpha=step / 6)
        yield spectrum


def _phis(z: Tensor) -> list[Tensor]:
    """Return exp(z) and the functions phi_1 to phi_3. Near zero their Taylor series avoids cancellation."""
    terms, is_small = 16 if z.real.dtype == torch.float64 else 9, (z * z.conj()).real < 1
    series = [torch.full_like(z, 1 / math.factorial(terms + 1))]
    for power in range(terms, 0, -1):
        series.append((series[-1] * z).add_(1 / math.factorial(power)))
    phis, inverse = [z.exp()], z.reciprocal()
    for order in range(3):
        phis.append(torch.where(is_small, series[-1 - order], (phis[-1] - 1 / math.factorial(order)) * inverse))
    return phis


def krogstad_rk4(
    spectrum: Spectrum,
    linear: Inexact[Tensor, "trajectory *modes"],
    nonlinear: Callable[[Spectrum], Spectrum],
    frame_time: float,
    substeps: int,
    frames: int,
) -> Iterator[Spectrum]:
    """Like `lawson_rk4`, but by exponential time differencing, which needs far fewer steps under strong dispersion."""
    step = frame_time / substeps
    (half, a, b, _), (whole, c, d, e) = _phis(linear * step / 2), _phis(linear * step)
    weights = a / 2, b, c, 2 * d, 2 * d - 4 * e, 4 * e - d
    half, whole, to_second, to_third, euler, to_fourth, of_middle, of_fourth = (
        part.to(spectrum.dtype) for part in (half, whole, *(step * weight for weight in weights))
    )
    yield spectrum
    for _ in range(frames - 1):
        for _ in range(substeps):
            # Later slopes are taken relative to the first, which saves a multiplication in each stage.
            first = nonlinear(spectrum)
            middle, spectrum = (half * spectrum).addcmul_(to_second, first), (whole * spectrum).addcmul_(euler, first)
            second = nonlinear(middle).sub_(first)
            third = nonlinear(middle.addcmul_(to_third, second)).sub_(first)
            fourth = nonlinear(torch.addcmul(spectrum, to_fourth, third)).sub_(first)
            spectrum.addcmul_(of_middle, second.add_(third)).addcmul_(of_fourth, fourth)
        yield spectrum
