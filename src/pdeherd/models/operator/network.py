"""The learned operator: du/dt = L u + g(u, A u) + P h(u, A u), where L, A and P are Fourier multipliers."""

import math
from collections.abc import Callable
from itertools import combinations

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Complex, Float
from torch import Tensor, nn

from pdeherd.config.parts import OperatorSettings
from pdeherd.models.operator.bases import SMOOTH_RADIAL, Bases
from pdeherd.models.operator.envelope import Envelope
from pdeherd.models.operator.grid import SpectralGrid
from pdeherd.models.operator.statistics import Statistics

Codes = Float[Tensor, "row code"]
Frames = Float[Tensor, "row channel *space"]
Sources = Float[Tensor, "row step 2 channel *space"]  # what is added before a step, and what after it
State = Complex[Tensor, "row channel mode"]
Given = Float[Tensor, "row frame given *space"]  # static fields and forcing, at the start and after each step
Ends = Complex[Tensor, "row 2 given mode"] | None  # those before and after one step
Matrices = Complex[Tensor, "*row out channel mode"]
FEWEST_SUBSTEPS, MOST_SUBSTEPS = {1: 3, 2: 2, 3: 2}, 6  # by the number of axes: they cost little on a line
SUBSTEPS_PER_RADIAN = 10
CODE_SCALE = 0.3
BOUND = 4.0  # extents of the data from their mean: far enough for a forecast that gets there to carry a warning


def applied(matrices: Matrices, state: State) -> State:
    """A matrix across the fields, for each mode."""
    columns = zip(matrices.unbind(-2), state[:, :, None].unbind(1), strict=True)
    first, *others = (column * field for column, field in columns)
    return sum(others, first)


class Coded(nn.Module):
    """Weights that are an affine function of a system's code."""

    def __init__(self, code: int, *shape: int, start: float = 0.0, spread: float = 0.05) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.full(shape, start))
        self.slopes = nn.Parameter(spread * torch.randn(code, *shape))

    def forward(self, codes: Codes) -> Float[Tensor, "row *shape"]:
        return self.shared + torch.tensordot(CODE_SCALE * codes, self.slopes, 1)


class Operator(nn.Module):
    """It works on fields of mean zero and deviation one, and a frame is its unit of time."""

    scales: Float[Tensor, " 5"]  # the numbers among the `Statistics`, and whether places differ
    energy: Float[Tensor, " mode"]
    is_conserved: Float[Tensor, "channel *ones"]
    extent: Float[Tensor, "channel *ones"]
    walls: Float[Tensor, "wall *space"]

    def __init__(self, grid: SpectralGrid, settings: OperatorSettings, given: int = 0) -> None:
        """`given` counts the channels of static fields and forcing."""
        super().__init__()
        self.grid, self.settings, self.given = grid, settings, given
        code, fields = settings.code_size, len(grid.frame.fields)
        self.pairs, self.envelope = list(combinations(range(fields), 2)), Envelope(grid)
        self.register_buffer("scales", torch.ones(5))
        self.register_buffer("extent", torch.ones(fields, *[1] * len(grid.shape)))
        self.register_buffer("is_conserved", torch.zeros_like(self.extent))
        self.register_buffer("walls", grid.walls(), persistent=False)
        self.register_buffer("energy", torch.ones(grid.wavenumbers().shape[1]))
        self.register_load_state_dict_post_hook(Operator._follow_scales)
        self._follow_scales()
        bases = self.bases

        def filters(*lead: int) -> nn.Parameter:
            smooth = torch.randn(*lead, len(bases.angular), SMOOTH_RADIAL) / (2 * len(bases.angular) * fields) ** 0.5
            return nn.Parameter(F.pad(smooth, (0, len(bases.radial) - SMOOTH_RADIAL)))

        # The entries of L: its diagonal, and then one for each pair of fields.
        self.real, self.imaginary = (
            Coded(code, fields + len(self.pairs), len(basis)) for basis in (bases.even, bases.odd)
        )
        self.damping = Coded(code, fields, 1, start=0.3)
        if self.pairs:
            self.balance = Coded(code, fields)
        self.inertia = nn.Parameter(torch.full_like(self.extent, 0.45))
        self.friction, self.frequency = Coded(code, fields, start=0.1), Coded(code, fields, len(bases.dispersion))
        self.frequency.shared.data[:, 0] = 0.5
        self.before, self.after = filters(settings.filters + given, fields + given), filters(fields, settings.fluxes)
        self.places = nn.Parameter(torch.zeros(fields + 1, *grid.shape))
        varying, fixed = (
            fields + settings.filters + 2 * given,
            len(self.places) + len(self.walls) + 2 * grid.frame.masked,
        )
        hidden = torch.randn(3, settings.width, varying + 1) / (2 * varying) ** 0.5  # the last column is a bias
        hidden[2] *= 0.25
        hidden[2, :, -1] = 0.5  # so the network starts out nearly quadratic
        self.hidden = nn.ParameterList(F.pad(each, (0, fixed)) for each in hidden)
        self.output = Coded(code, fields + settings.fluxes, settings.width, spread=0.02)
        self.drive = Coded(code, fields + settings.fluxes, given, spread=0.02) if given else None

    @torch.no_grad()
    def start_from(self, data: Statistics) -> None:
        wavenumbers = data.typical_wavenumber, data.highest_wavenumber
        self.scales.copy_(torch.tensor([data.change, data.roughness, *wavenumbers, float(data.maps.any())]))
        self.extent.copy_(data.extent.view_as(self.extent))
        self.is_conserved.copy_(data.is_conserved.view_as(self.extent))
        self.energy.copy_(data.energy)
        self.places.copy_(data.maps)
        self.envelope.start_from(data.frames)
        self._follow_scales()

    def _follow_scales(self, *_: object) -> None:
        self.change, roughness, typical, highest, self.has_places = self.scales.tolist()
        self.bases = Bases(self.grid, self.energy.cpu(), typical, highest).to(self.scales.device)
        self.widest = float(self.extent.max())
        # An explicit rule needs short steps where fields change fast at the scale of the grid.
        wanted = max(FEWEST_SUBSTEPS[len(self.grid.shape)], math.ceil(SUBSTEPS_PER_RADIAN * roughness * typical))
        self.substeps = self.settings.substeps or max(min(wanted, MOST_SUBSTEPS), self.settings.fewest_substeps)

    def _propagator(self, codes: Codes, time: float) -> Matrices:
        """exp(time L), as a product of each field's own exponential and a rotation of each pair of fields.

        Rotations conserve an energy, in which `balance` weighs the fields. So waves cannot grow, at any time step.
        """
        fields, time = len(self.extent), time * self.change
        real, imaginary = self.real(codes) @ self.bases.even, self.imaginary(codes) @ self.bases.odd
        growth = real[:, :fields] - self.damping(codes).square() * self.bases.hyperviscosity
        own = torch.polar((time * growth.minimum(self.bases.ceiling)).exp(), time * imaginary[:, :fields])
        if not self.pairs:
            return own[:, None]
        rows = list((torch.eye(fields, device=codes.device)[..., None] * own[:, None]).unbind(1))
        real, imaginary = time * real[:, fields:, None], time * imaginary[:, fields:, None]
        angles = (real.square() + imaginary.square() + 1e-12).sqrt()
        sines = torch.complex(real, imaginary) * (angles.sin() / angles)
        for (i, j), cos, sin in zip(self.pairs, angles.cos().unbind(1), sines.unbind(1), strict=True):
            rows[i], rows[j] = cos * rows[i] + sin * rows[j], cos * rows[j] - sin.conj() * rows[i]
        weights = self.balance(codes).exp()
        return torch.stack(rows, 1) * (weights[:, :, None] / weights[:, None])[..., None]

    def _tendency(self, codes: Codes, fixed: Frames, time: float) -> Callable[[State, State | None], State]:
        """What the pointwise network adds in that time. Its inputs are bounded, and so it is."""
        grid, fields = self.grid, len(self.extent)
        before, after = self.bases.filters(self.before), self.bases.filters(self.after)
        hidden = [weights.repeat(codes.shape[0], 1, 1) for weights in self.hidden]
        output = self.output(codes) * (time * self.change)
        fixed, bound = F.pad(fixed.flatten(2), (0, 0, 1, 0), value=1), 2 * self.widest

        drive = self.drive(codes) * (time * self.change) if self.drive else None

        def tendency(state: State, given: State | None) -> State:
            state = state if given is None else torch.cat([state, given], 1)
            seen = grid.fields(torch.cat([state, applied(before, state)], 1)).flatten(2)
            inputs = torch.cat([F.hardtanh(seen, -bound, bound), fixed], 1)
            first, second, third = (weights.bmm(inputs) for weights in hidden)
            made = output.bmm(first * second * third)
            made = made if drive is None else made.baddbmm(drive, seen[:, fields : fields + self.given])
            sources, fluxes = grid.modes(made.unflatten(2, grid.shape)).split([fields, self.settings.fluxes], 1)
            return sources + applied(after, fluxes)

        return tendency

    def shared_inertia(self) -> Float[Tensor, "channel *ones"]:
        """From zero to one. It is exactly zero over a range, so that a field which has no use for it is rid of it."""
        return (1.1 * self.inertia.sin().square() - 0.1).clamp(min=0)

    def _blurred(self, frames: Frames) -> Frames:
        return self.grid.fields(self.bases.blur * self.grid.modes(frames))

    def _surroundings(self, is_known: Bool[Tensor, "row channel *space"]) -> tuple[Frames, Callable[[Frames], Frames]]:
        """The fields that do not change, and a function that continues frames under their mask from its edge."""
        fixed = torch.cat([self.has_places * self.places, self.walls]).expand(is_known.shape[0], -1, *self.grid.shape)
        if not self.grid.frame.masked:
            return fixed, lambda frames: frames
        near = self._blurred(known := is_known.to(fixed))
        share = near.abs() + 1e-2

        def fill(frames: Frames) -> Frames:
            return torch.where(is_known, frames, self._blurred(frames * known) / share)

        return torch.cat([fixed, *(1 - part.mean(1, keepdim=True) for part in (known, near))], 1), fill

    def _oscillation(self, codes: Codes) -> tuple[Float[Tensor, "row channel 1"], Float[Tensor, "row channel mode"]]:
        """With an inertia of one, a mode follows u' = 2 cos(frequency) u - previous, which is an oscillator's rule."""
        inertia = self.shared_inertia().view(-1, 1) * self.friction(codes).cos().square()[..., None]
        return inertia, 1 + inertia * ((self.change * self.frequency(codes) @ self.bases.dispersion).cos() - 1)

    def linear_rule(self, codes: Codes) -> Complex[Tensor, "row mode channel 2*channel"]:
        """A step without the pointwise network, as matrices on the modes of the previous frame and of the present."""
        inertia, swing = self._oscillation(codes)
        present = (((1 + inertia) * swing)[:, :, None] * self._propagator(codes, 1.0)).permute(0, 3, 1, 2)
        return torch.cat([-inertia.mT.diag_embed().expand_as(present), present], 3)

    def _integrator(self, codes: Codes, fixed: Frames, substeps: int) -> Callable[[State, Ends], State]:
        """From one frame to the next by Strang's splitting, around the midpoint rule.

        The given channels go linearly from their value in the one frame to that in the next.
        """
        if not substeps:
            whole = self._propagator(codes, 1.0)
            return lambda state, _: applied(whole, state)
        half, tendency = self._propagator(codes, 0.5 / substeps), self._tendency(codes, fixed, 1 / substeps)

        def integrate(state: State, ends: Ends) -> State:
            for at in range(substeps):
                given = None if ends is None else ends[:, 0] + (at + 0.5) / substeps * (ends[:, 1] - ends[:, 0])
                state = applied(half, state)
                state = applied(half, state + tendency(state.add(tendency(state, given), alpha=0.5), given))
            return state

        return integrate

    def forward(
        self,
        previous: Frames,
        start: Frames,
        codes: Codes,
        steps: int,
        finer: int = 1,
        sources: Sources | None = None,
        is_forecast: bool = False,
        origin: Frames | None = None,
        given: Given | None = None,
    ) -> Float[Tensor, "row step *frame"]:
        """The frames after `start`, which is NaN where it is masked. `previous` is NaN wherever it is not known.

        `finer` multiplies the number of substeps, and zero leaves out the pointwise network. `sources` are added to the
        fields, for as many steps as they last. A forecast is limited even while gradients are taken. One that is made
        a step at a time gives its first frame as `origin`, which sets the limits.
        """
        assert (given is not None) == bool(self.given), "static fields and forcing cannot be left out"
        grid, is_known = self.grid, ~start.isnan()
        fixed, fill = self._surroundings(is_known)
        averaging = self.is_conserved * is_known / is_known.sum(grid.axes, keepdim=True).clamp(min=1)
        frame, frames = fill(start.nan_to_num()), []
        first = frame if origin is None else fill(origin.nan_to_num())
        bound = BOUND * self.extent.maximum(2 * first.abs().amax(grid.axes, keepdim=True))
        integrate, (inertia, swing) = self._integrator(codes, fixed, finer * self.substeps), self._oscillation(codes)
        inertia = inertia.view(bound.shape)
        memory, previous = inertia * ~previous.isnan(), previous.nan_to_num()
        # Training has to see an instability, to learn its way out of it.
        is_training = torch.is_grad_enabled() and not is_forecast
        limited = None if is_training or (steps == 1 and origin is None) else self.envelope.limiter(grid.modes(first))
        for step in range(steps):
            source = sources[:, step] if sources is not None and step < sources.shape[1] else None
            ends = None if given is None else grid.modes(given[:, step : step + 2])
            state = swing * integrate(grid.modes(frame if source is None else frame + source[:, 0]), ends)
            moved = grid.fields(limited(state) if limited else state)
            moved = moved + memory * (moved - previous)
            moved = moved if source is None else moved + source[:, 1]
            drift = ((moved - frame) * averaging).sum(grid.axes, keepdim=True)
            previous, frame = frame, fill((moved - drift).clamp(-bound, bound))
            memory = inertia
            frames.append(frame)
        return torch.stack(frames, 1)
