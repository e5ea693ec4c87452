"""4D-Var: the start, and if need be the system, whose forecast comes closest to some measurements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeherd.data.observation import Observation
from pdeherd.models.operator.head import OperatorHead
from pdeherd.models.operator.network import Codes

Runs = Float[Tensor, "row time channel *space"]
Starts = Float[Tensor, "row frame channel *space"]
Noise = Float[Tensor, "channel *ones"]
PROBES = 8
NUMBERS_PER_PASS = {"cpu": 1 << 19, "cuda": 1 << 23}  # of the frames whose activations are kept at once
BISECTIONS = 10
LEAST_NOISE = 1e-3  # of a field's deviation: exact measurements still differ from the model


@dataclass(frozen=True)
class Control:
    """The unknowns, which under the prior are independent and have mean zero and deviation one."""

    starts: Starts
    systems: Float[Tensor, "row direction"]

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.starts, self.systems))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> "Control":
        return Control(self.starts[rows], self.systems[rows])

    def __add__(self, other: "Control") -> "Control":
        return Control(self.starts + other.starts, self.systems + other.systems)

    def squared_distance(self, other: "Control") -> Float[Tensor, ""]:
        return (self.starts - other.starts).square().sum() + (self.systems - other.systems).square().sum()


@dataclass(frozen=True)
class Curvature:
    """The diagonal of the misfit's Gauss-Newton Hessian, by Fourier mode of the start and by direction of the code."""

    modes: Float[Tensor, "frame channel mode"]
    systems: Float[Tensor, " direction"]


@dataclass(frozen=True)
class Window:
    """Some frames of measurements, and the model that has to explain them. All is in the model's units."""

    head: OperatorHead
    measured: Float[Tensor, "time channel *space"]  # NaN where nothing was
    is_masked: Bool[Tensor, "channel *space"]
    noise: Noise
    examples: Sequence[Observation]
    code: Float[Tensor, "1 code"]
    directions: Float[Tensor, "direction code"]  # in which the code is unknown, each as long as its deviation
    given: Float[Tensor, "time given *space"] | None = None  # in the user's units
    finer: int = 1

    @cached_property
    def is_measured(self) -> Bool[Tensor, "time channel *space"]:
        return ~self.measured.isnan()

    @cached_property
    def start_frames(self) -> int:
        """A system with inertia needs two."""
        return self.head.linear.frames or 1 + bool(self.head.operator.shared_inertia().any())

    @cached_property
    def _spectrum(self) -> Float[Tensor, " mode"]:
        """That of the training frames, for a deviation of one. The mean over space is as free as any other mode."""
        energy = self.head.operator.energy.clone()
        energy[0] = energy.max()
        return (energy / self.head.grid.fields(energy + 0j).flatten()[0]).sqrt()

    def control(self, rows: int, generator: torch.Generator | None = None) -> Control:
        """The prior's mean, or with a generator draws from it."""
        shapes = (self.start_frames, len(self.is_masked), *self.head.grid.shape), (len(self.directions),)
        draw = partial(torch.randn, generator=generator) if generator else torch.zeros
        return Control(*(draw(rows, *each).to(self.code) for each in shapes))

    def _filtered(self, starts: Starts, factors: Tensor) -> Starts:
        return self.head.grid.fields(factors * self.head.grid.modes(starts))

    def _histories(self, control: Control) -> Runs:
        fields = self._filtered(control.starts, self._spectrum)
        fields = torch.cat([fields[:, :1], fields[:, :1] + self.head.operator.change * fields[:, 1:]], 1)
        return self.head.restored(fields).masked_fill(self.is_masked, torch.nan)

    def _codes(self, control: Control) -> Codes:
        return self.code + control.systems @ self.directions if len(self.directions) else self.code

    def runs(self, control: Control) -> Runs:
        histories, steps = self._histories(control), len(self.measured) - self.start_frames
        if steps < 1:
            return histories[:, : len(self.measured)]
        system = self.head.system_of(self._codes(control), self.examples, self.start_frames - 1, steps)
        ahead = self.head.given_ahead(Observation(histories[0], given=self.given), steps)
        return torch.cat(
            [histories, self.head.continued(histories, replace(system, finer=self.finer, given=ahead), steps)], 1
        )

    def with_substeps(self, control: Control) -> "Window":
        """Those that are stable at this estimate. They stay fixed during a search, so that its cost is smooth."""
        system = self.head.system_of(self._codes(control), [], 0, 1)
        start = Observation(self._histories(control)[0], given=self.given).during(slice(-1, None))
        return replace(self, finer=self.head.with_substeps(system, start).finer or 1)

    def misses(self, control: Control) -> Runs:
        """In deviations of the noise, and zero where nothing was measured."""
        return torch.where(self.is_measured, self.runs(control) - self.measured.nan_to_num(), 0) / self.noise

    def passes(self, rows: int) -> list[slice]:
        size = max(1, NUMBERS_PER_PASS[self.code.device.type] // (self.finer * self.measured.numel()))
        return [slice(first, first + size) for first in range(0, rows, size)]

    def errors(self, rows: int, generator: torch.Generator) -> Runs:
        """Draws of the noise, in its deviations."""
        return torch.randn(rows, *self.measured.shape, generator=generator).to(self.code) * self.is_measured

    @torch.enable_grad()
    def curvature(self, control: Control, generator: torch.Generator) -> Curvature:
        """For white noise e, the mean square of J^T e is the diagonal of J^T J."""
        probes = Control(*(each.requires_grad_() for each in control + self.control(PROBES)))
        errors, grid = self.errors(PROBES, generator), self.head.grid
        for rows in self.passes(PROBES):
            (self.misses(probes[rows]) * errors[rows]).sum().backward()
        starts, systems = (torch.zeros_like(each) if each.grad is None else each.grad for each in probes)
        white = torch.tensor(grid.periods).prod()  # the power of a mode of white noise
        return Curvature(grid.modes(starts).abs().square().mean(0) / white, systems.square().mean(0))

    def _absorbed(self, curvature: Curvature, count: int) -> float:
        """The share a of the noise's variance that a fit to `count` measurements absorbs.

        As in ridge regression on random points, a = sum of h (1 - a) / (1 + h (1 - a)) over all modes, over the count.
        """
        share = 0.5
        for halvings in range(BISECTIONS):
            left = (1 - share) * curvature.modes
            total = self.head.grid.fields(left / (1 + left) + 0j).flatten(2)[..., 0].sum() * self.head.points
            share += (0.25 if total > share * count else -0.25) / 2**halvings
        return share

    def estimated_noise(self, control: Control, curvature: Curvature) -> Noise:
        """The root mean square of the misses, raised for the share of the noise that the fit has absorbed."""
        axes = (0, *self.head.grid.axes)
        counts = self.is_measured.sum(axes).view_as(self.noise)
        squares = self.misses(control)[0].square().sum(axes).view_as(self.noise)
        absorbed = self._absorbed(curvature, int(counts.sum()))
        found = self.noise * (squares / counts / (1 - absorbed)).sqrt()
        least = LEAST_NOISE * self.head.scaling.scale.view_as(self.noise)
        return torch.where(counts > 0, found.maximum(least), self.noise)

    def solved(
        self,
        guess: Control,
        curvature: Curvature,
        iterations: int,
        tick: Callable[[], None],
        perturbations: tuple[Control, Runs] | None = None,
    ) -> tuple[Control, bool]:
        """L-BFGS on (|control|^2 + |misses|^2) / 2, in variables that the curvature has made nearly isotropic.

        With `perturbations` of the prior's mean and of the measurements, each row gives a sample of the posterior.
        It also returns whether the search ended before its iterations did.
        """
        centres, errors = perturbations or (self.control(1), torch.zeros_like(self.measured[None]))
        moves = Control(*(each.requires_grad_() for each in self.control(len(guess))))

        def moved(rows: slice) -> Control:
            return guess[rows] + self.shrunk(moves[rows], curvature, 0.5)

        def cost() -> float:
            optimizer.zero_grad()
            total = 0.0
            for rows in self.passes(len(guess)):
                control = moved(rows)
                misfit = (self.misses(control) - errors[rows]).double().square().sum()
                (own := (misfit + control.squared_distance(centres[rows])) / 2).backward()
                total += own.item()
            tick()
            return total

        optimizer = torch.optim.LBFGS(
            list(moves),
            max_iter=iterations,
            max_eval=3 * iterations,
            tolerance_change=1e-3 * len(guess) ** 0.5,
            line_search_fn="strong_wolfe",
        )
        optimizer.step(cost)
        return moved(slice(None)), optimizer.state[moves.starts]["n_iter"] < iterations

    def shrunk(self, control: Control, curvature: Curvature, power: float) -> Control:
        """Times that power of the posterior's variance."""
        starts = self._filtered(control.starts, (1 + curvature.modes) ** -power)
        return Control(starts, control.systems * (1 + curvature.systems) ** -power)
