"""Linear systems in closed form: each Fourier mode follows its own last two values, by least squares."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from pdeherd.models.operator.grid import SpectralGrid
from pdeherd.models.operator.measured import Measured
from pdeherd.models.operator.statistics import Frames

Gram = Complex[Tensor, "mode number number"]  # of consecutive frames of a mode, with all their fields in one vector
Rule = Complex[Tensor, "*row mode channel earlier"]  # from the earlier frames, oldest first, to the next
Rules = tuple[Rule, Rule]  # for a step from a single frame, and for any other
LINEAR = 1e-3  # of what a rule of one order less would miss, the most that a linear system's rule may miss
ROUNDING = 1e-7  # of float32, which the data are stored in
MOST_ENTRIES = 1 << 21  # points times the square of the fields, with which the matrices take 150 MB
TRUST, CLEAR = 100.0, 1e4  # times its noise: the amplitude from which a mode is fitted, and from which it may grow


def gram_of(trajectories: Sequence[Frames], grid: SpectralGrid, order: int) -> Gram:
    """Summed over all runs of `order` + 1 frames."""
    runs = (grid.modes(each.double()).unfold(0, order + 1, 1) for each in trajectories)
    vectors = (each.permute(2, 3, 1, 0).flatten(1, 2) for each in runs)
    first, *others = (each @ each.mH for each in vectors)
    return sum(others, first)


def _energy(gram: Gram) -> Float[Tensor, " mode"]:
    return gram.diagonal(dim1=-2, dim2=-1).real.sum(-1)


def _missed(rule: Rule, gram: Gram) -> Float[Tensor, " mode"]:
    """The squared error of the rule on the frames of which `gram` was made."""
    miss = torch.cat([-rule, torch.eye(rule.shape[-2]).to(rule).expand(*rule.shape[:-1], -1)], -1)
    return _energy(miss @ gram @ miss.mH).clamp(min=0)


def _ridge(prior: Rule, gram: Gram, weight: Float[Tensor, " mode"]) -> Rule:
    count = prior.shape[-1]
    inputs, outputs = gram[:, :count, :count], gram[:, count:, :count]
    shrunk = inputs + (weight + 1e-13 * _energy(inputs) + 1e-100)[..., None, None] * torch.eye(count).to(gram)
    return prior + torch.linalg.solve(shrunk, outputs - prior @ inputs, left=False)


def _rounding(gram: Gram) -> Float[Tensor, " mode"]:
    return ROUNDING**2 * _energy(gram).mean().expand(len(gram))


def _refined(prior: Rule, gram: Gram) -> tuple[Rule, Bool[Tensor, "*row mode"]]:
    """The least-squares rule where the frames show it, and the prior where they hold little or are noisy.

    With it come the modes in which the frames leave no doubt.
    """
    count, noise = prior.shape[-1], _missed(_ridge(prior, gram, _rounding(gram)), gram) + _rounding(gram)
    is_clear = torch.linalg.eigvalsh(gram[:, :count, :count])[:, 0] > CLEAR**2 * noise
    # A second pass takes the ridge's bias from the clear modes, and leaves the faint ones near the prior.
    return _ridge(_ridge(prior, gram, TRUST**2 * noise), gram, TRUST**2 * noise), is_clear


def _without_growth(rule: Rule, is_clear: Bool[Tensor, "*row mode"]) -> Rule:
    """A mode may grow only if the frames have shown clearly that it does. Any other is damped just enough."""
    channels, count = rule.shape[-2:]
    shift = torch.eye(count).to(rule)[channels:].expand(*rule.shape[:-2], -1, -1)
    growth = torch.linalg.eigvals(torch.cat([shift, rule.detach().nan_to_num()], -2)).abs().amax(-1)
    ages = (count // channels - torch.arange(count) // channels).to(growth)
    return rule / torch.where(is_clear, 1, growth.clamp(min=1))[..., None, None] ** ages


def _follows_rule(systems: Sequence[Sequence[Frames]], grid: SpectralGrid, order: int) -> bool:
    """Whether each system has a rule that misses far less than holding the frame, or its change, would."""
    for trajectories in systems:
        channels, usable = trajectories[0].shape[1], [each for each in trajectories if len(each) > order]
        # A rule of so many numbers fits a few frames of any system, and a few trajectories of any slow one.
        if len(usable) <= order * channels or sum(len(each) - order for each in usable) < order * channels + 3:
            return False
        gram = gram_of(usable, grid, order)
        holding = torch.kron(torch.tensor([[1.0]] if order == 1 else [[-1.0, 2.0]]), torch.eye(channels))
        holding = holding.to(gram).expand(len(gram), -1, -1)
        if not _missed(_ridge(holding, gram, _rounding(gram)), gram).sum() < LINEAR**2 * _missed(holding, gram).sum():
            return False
    return True


class LinearModes(Measured):
    """It is in use only if the training systems are linear, with the same coefficients at every place."""

    order: Tensor | None  # the frames that determine the next
    starts_at_rest: Bool[Tensor, ""] | None  # with order 2: whether a trajectory's first frame determines its second
    shared: Float[Tensor, "mode number number 2"] | None  # the Gram matrices of the training data, if of one system
    shared_start: Float[Tensor, "mode number number 2"] | None

    def __init__(self, grid: SpectralGrid) -> None:
        super().__init__("order", "starts_at_rest", "shared", "shared_start")
        self.grid = grid
        self.register_load_state_dict_post_hook(LinearModes._follow_buffers)
        self._follow_buffers()

    def _follow_buffers(self, *_: object) -> None:
        """As plain numbers, on which an exported program can branch."""
        self.frames, self.is_from_rest = int(self.order or 0), bool(self.starts_at_rest)

    def __bool__(self) -> bool:
        return self.order is not None

    def start_from(self, systems: Sequence[Sequence[Frames]], places_differ: bool = False) -> None:
        """From some trajectories of some of the training systems."""
        grid = self.grid
        if math.prod(grid.periods) * len(grid.frame.fields) ** 2 > MOST_ENTRIES:
            return
        every = [each for trajectories in systems for each in trajectories]
        tests = ((order, groups) for order in (1, 2) for groups in ([every], systems))
        order, systems = next((each for each in tests if _follows_rule(each[1], grid, each[0])), (None, systems))
        starts = [[each[:2] for each in trajectories] for trajectories in systems]
        starts_at_rest = order == 2 and _follows_rule(starts, grid, 1)
        # A fixed source also makes a rule of order 2, which would need two frames where the network needs one.
        if order is None or (order == 2 and places_differ and not starts_at_rest):
            return
        self.order, self.starts_at_rest = torch.tensor(order), torch.tensor(starts_at_rest)
        self._follow_buffers()
        if len(systems) == 1:
            self.shared = torch.view_as_real(gram_of(every, grid, order))
            if self.starts_at_rest:
                self.shared_start = torch.view_as_real(gram_of([each[:2] for each in every], grid, 1))

    def _fitted(self, rule: Rule, shared: Tensor | None, trajectories: Sequence[Frames]) -> tuple[Rule, Tensor]:
        """To the training data if they are of one system, and then to these trajectories. With its clear modes."""
        order, is_clear = rule.shape[-1] // rule.shape[-2], rule.new_zeros((), dtype=torch.bool)
        grams = [] if shared is None else [torch.view_as_complex(shared)]
        if usable := [each for each in trajectories if len(each) > order and not each.isnan().any()]:
            grams.append(gram_of(usable, self.grid, order))
        for gram in grams:
            rule, is_shown = _refined(rule, gram)
            is_clear = is_clear | is_shown
        return rule, is_clear

    def rules(self, learnt: Complex[Tensor, "row mode channel 2*channel"], known: Sequence[Frames]) -> Rules:
        """The `known` trajectories refine the `learnt` rule, which is of order 2."""
        learnt = learnt.to(torch.cdouble)
        rule = _without_growth(*self._fitted(learnt if self.frames == 2 else _at_rest(learnt), self.shared, known))
        first = _at_rest(rule) if self.frames == 2 else rule
        if self.is_from_rest:
            first, _ = self._fitted(first, self.shared_start, [each[:2] for each in known])
        return first, rule

    def rollout(
        self, rules: Rules, history: Float[Tensor, "row time channel *space"], steps: int
    ) -> Float[Tensor, "row step channel *space"]:
        grid, (first, rule) = self.grid, rules
        recent, frames = grid.modes(history[:, -self.frames :].double()), []
        for _ in range(steps):
            matrices = rule if recent.shape[1] == self.frames else first
            moved = (matrices * recent.flatten(1, 2).mT[:, :, None]).sum(-1).mT
            frames.append(grid.fields(moved))
            recent = torch.cat([recent, moved[:, None]], 1)[:, -self.frames :]
        return torch.stack(frames, 1)


def _at_rest(rule: Rule) -> Rule:
    """The first step of a rule of order 2: at rest, the frame before the start equals the one after it."""
    previous, present = rule.chunk(2, -1)
    first = torch.linalg.solve_ex(torch.eye(rule.shape[-2]).to(rule) - previous, present).result
    return torch.where(first.isfinite(), first, 0)
