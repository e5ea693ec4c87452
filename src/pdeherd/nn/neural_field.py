"""The shift-modulated neural field of CORAL, Infinity and TimeFlow. A function's code is found by gradient steps."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.parts import FieldShape
from pdeherd.data.clouds import POINTS_PER_PIECE, Cloud, Coordinates, PointValues
from pdeherd.runtime.acceleration import compiled

Code = Float[Tensor, "row code"]
Features = Float[Tensor, "row point width"]
FOURIER_WAVES = 32
# Of sin(2 pi t) in odd powers of t, for |t| <= 1/2. The error is below 1e-5.
SINE_SERIES = (6.283054, -41.331119, 81.365437, -74.470602, 32.768152)


def _quick_sine(angle: Tensor, quarter_turns: int = 0) -> Tensor:
    turns = angle / (2 * math.pi) + quarter_turns / 4
    turns = turns - turns.round()
    total: Any = SINE_SERIES[-1]
    for coefficient in SINE_SERIES[-2::-1]:
        total = total * turns.square() + coefficient
    return total * turns


class _QuickWaves(torch.autograd.Function):
    """Compiled for a CPU, this polynomial is several times as fast as the library's sine and cosine."""

    @staticmethod
    def forward(ctx: Any, angle: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(angle)
        return _quick_sine(angle), _quick_sine(angle, 1)

    @staticmethod
    def backward(ctx: Any, of_sine: Tensor, of_cosine: Tensor) -> Tensor:
        (angle,) = ctx.saved_tensors
        return of_sine * _quick_sine(angle, 1) - of_cosine * _quick_sine(angle)


class ModulatedField(nn.Module):
    """A SIREN, or an MLP on Fourier features, whose layers are shifted by a linear function of a code."""

    waves: Float[Tensor, "axis wave"]

    def __init__(self, axes: int, channels: int, code: int, width: int, depth: int, shape: FieldShape) -> None:
        super().__init__()
        self.is_siren, self.steps = shape.basis == "siren", shape.inner_steps
        self.gain = shape.frequency if self.is_siren else 1.0
        count = 0 if self.is_siren else FOURIER_WAVES
        self.register_buffer("waves", torch.randn(axes, count) * shape.frequency * torch.logspace(-1, 0, count))
        self.first = nn.Linear(axes + 2 * count, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.last, self.shifts = nn.Linear(width, channels), nn.Linear(code, depth * width)
        self.log_rate = nn.Parameter(torch.tensor(math.log(shape.inner_rate)), shape.learn_inner_rate)
        bound = math.sqrt(6 / width) / self.gain
        for layer in [*self.hidden, self.last]:
            nn.init.uniform_(layer.get_parameter("weight"), -bound, bound)
        if self.is_siren:
            nn.init.uniform_(self.first.weight, -1 / axes, 1 / axes)
        self.run_gradient: Callable[..., Code] = ModulatedField._gradient
        self.run_values: Callable[..., PointValues] = ModulatedField._values

    def compile_steps(self) -> None:
        device = self.waves.device
        self.run_gradient, self.run_values = compiled(self.run_gradient, device), compiled(self.run_values, device)

    def _stem(self, points: Coordinates) -> Features:
        """The first layer, which all inner steps share. It is in fp32, or neighbouring points would merge."""
        with torch.autocast(points.device.type, enabled=False):
            angles = 2 * math.pi * points @ self.waves
            return self.first(torch.cat([2 * points - 1, angles.sin(), angles.cos()], -1))

    def _activation(self, inputs: Features) -> tuple[Features, Features]:
        """The activation's value and its derivative."""
        if not self.is_siren:
            gate = inputs.sigmoid()
            return inputs * gate, gate * (1 + inputs * (1 - gate))
        angle, is_quick = self.gain * inputs, torch.compiler.is_compiling() and inputs.is_cpu
        sine, cosine = _QuickWaves.apply(angle) if is_quick else (angle.sin(), angle.cos())
        return sine, self.gain * cosine

    def _layers(self, stem: Features, code: Code) -> tuple[PointValues, list[Features]]:
        with torch.autocast(code.device.type, enabled=False):
            shifts = self.shifts(code)[:, None].chunk(1 + len(self.hidden), -1)
        features, slope = self._activation(stem + shifts[0])
        slopes = [slope]
        layer: Any
        for layer, shift in zip(self.hidden, shifts[1:], strict=True):
            features, slope = self._activation(F.linear(features, layer.weight) + (layer.bias + shift))
            slopes.append(slope)
        return F.linear(features, self.last.weight) + self.last.bias, slopes

    def _values(self, stem: Features, code: Code) -> PointValues:
        return self._layers(stem, code)[0]

    def _gradient(self, stem: Features, code: Code, values: PointValues, weights: Float[Tensor, "row point"]) -> Code:
        """The gradient of the mean squared error. Written out, it is a forward pass, and can be compiled."""
        guess, slopes = self._layers(stem, code)
        upstream, of_shifts = (guess - values) * weights[..., None] * (2 / values.shape[-1]), []
        layer: Any
        for layer, slope in zip([self.last, *list(self.hidden)[::-1]], slopes[::-1], strict=True):
            upstream = (upstream @ layer.weight) * slope
            of_shifts.append(upstream.sum(1))
        with torch.autocast(code.device.type, enabled=False):
            return torch.cat(of_shifts[::-1], -1) @ self.shifts.weight

    def encode(self, cloud: Cloud, start: Code | None = None) -> Code:
        """Training differentiates through these steps, which is second-order meta-learning."""
        code = cloud.values.new_zeros(len(cloud.values), self.shifts.in_features, requires_grad=self.training)
        code = code if start is None else start
        gradient = self.run_gradient if self.training else ModulatedField._gradient
        pieces = [cloud] if self.training else cloud.pieces()
        kept = self._stem(cloud.points) if len(pieces) == 1 else None
        for _ in range(self.steps):
            stems = (self._stem(piece.points) if kept is None else kept for piece in pieces)
            parts = (gradient(self, stem, code, at.values, at.weights) for stem, at in zip(stems, pieces, strict=True))
            code = code - self.log_rate.exp() * sum(parts)
        return code

    def forward(self, code: Code, points: Coordinates) -> PointValues:
        """One set of points may serve all codes."""
        if self.training:
            return self.run_values(self, self._stem(points), code)
        pieces = points.split(max(1, POINTS_PER_PIECE // len(code)), 1)
        return torch.cat([self._values(self._stem(piece), code) for piece in pieces], 1)
