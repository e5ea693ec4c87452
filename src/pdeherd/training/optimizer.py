"""Muon or SOAP for the weights that suit them and AdamW for the rest, alike on whole and on partitioned weights."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from jaxtyping import Float
from torch import Tensor, nn
from torch.optim.adamw import adamw

from pdeherd.config.settings import TrainSettings
from pdeherd.runtime.acceleration import matmul_dtype
from pdeherd.runtime.errors import PdeherdError
from pdeherd.training import soap
from pdeherd.training.soap import Flat, Soap
from pdeherd.training.task import Task

MOMENTUM = 0.95
LARGEST_GROUP = 1 << 26  # numbers; a group is whole on every rank while it is orthogonalised


def orthogonalise(matrices: Float[Tensor, "matrix rows columns"]) -> Float[Tensor, "matrix rows columns"]:
    """Five Newton-Schulz steps, which bring all singular values near one."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


@dataclass
class Partition:
    """The pieces of a group's flattened weights that this rank holds under ZeRO."""

    size: int
    pieces: list[tuple[int, int, int]]  # start in the whole, start in this rank's part, length

    def gather(self, part: Flat, whole_size: int) -> Flat:
        whole = part.new_zeros(whole_size)
        for start, own, length in self.pieces:
            whole[start : start + length] = part[own : own + length]
        dist.all_reduce(whole)  # exact: each number is non-zero on one rank at most
        return whole

    def take(self, whole: Flat) -> Flat:
        part = whole.new_zeros(self.size)
        for start, own, length in self.pieces:
            part[own : own + length] = whole[start : start + length]
        return part


@dataclass
class Group:
    """Weights that are updated together, and their moments. A hidden group's matrices have one shape."""

    weights: dict[str, nn.Parameter]
    hidden: bool
    is_coupled: bool = False
    partition: Partition | None = None
    moments: dict[str, Flat] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Noted now, because ZeRO-3 empties the parameters.
        self.shapes = [weight.shape for weight in self.weights.values()]
        self.sizes = [shape.numel() for shape in self.shapes]
        self.starts = [0, *accumulate(self.sizes)][:-1]

    def whole(self, part: Flat) -> Flat:
        return self.partition.gather(part, sum(self.sizes)) if self.partition else part

    def part(self, whole: Flat) -> Flat:
        return self.partition.take(whole) if self.partition else whole

    def by_name(self, part: Flat) -> dict[str, Tensor]:
        """A copy of the whole group on the CPU. All ranks must ask together."""
        pieces = self.whole(part).detach().to("cpu", copy=True).split(self.sizes)
        return {name: piece.view(shape) for name, piece, shape in zip(self.weights, pieces, self.shapes, strict=True)}


def _coupled_groups(task: Task) -> list[Group]:
    """Neighbours in the task's list share a covariance, for as long as they fit into one."""
    names = {id(weight): name for name, weight in task.named_parameters()}
    packed: list[dict[str, nn.Parameter]] = []
    for weight in (weight for weight in task.coupled_weights() if weight.numel() <= soap.LARGEST):
        if not packed or sum(each.numel() for each in (weight, *packed[-1].values())) > soap.LARGEST:
            packed.append({})
        packed[-1][names[id(weight)]] = weight
    if not packed:
        raise PdeherdError("The optimizer soap is for a few thousand weights, as an operator has. Use muon or adamw.")
    return [Group(weights, hidden=False, is_coupled=True) for weights in packed]


def _groups(task: Task, settings: TrainSettings) -> list[Group]:
    groups = _coupled_groups(task) if settings.optimizer == "soap" else []
    taken = {name for group in groups for name in group.weights}
    inside_blocks = {id(weight) for block in task.blocks() for weight in block.parameters()}
    by_shape: dict[torch.Size | None, list[tuple[str, nn.Parameter]]] = defaultdict(list)
    for name, weight in task.named_parameters():
        if weight.requires_grad and name not in taken:
            by_shape[weight.shape if id(weight) in inside_blocks and weight.ndim > 1 else None].append((name, weight))
    for shape, named in by_shape.items():
        count = max(1, LARGEST_GROUP // shape.numel()) if shape else len(named)
        groups += [Group(dict(named[at : at + count]), shape is not None) for at in range(0, len(named), count)]
    return groups


class Optimizer(torch.optim.Optimizer):
    """ZeRO swaps each group's parameters for one flat part of them, so the rules here work on flat tensors.

    The rate and the step count are tensors, which a CUDA graph reads afresh at every replay.
    """

    def __init__(self, task: Task, settings: TrainSettings, device: torch.device) -> None:
        self.groups, self.settings, self.device = _groups(task, settings), settings, device
        listed = [{"params": list(group.weights.values()), "index": at} for at, group in enumerate(self.groups)]
        super().__init__(listed, {"lr": settings.rate})
        self.rate, self.count = torch.zeros((), device=device), torch.zeros((), device=device)
        self.soaps: dict[int, Soap] = {}  # by the index of their group
        self.dtype = matmul_dtype(settings.precision, device)

    def start(self, saved: dict[str, Tensor]) -> None:
        """Set the moments, from a checkpoint or to zero. Call it once the groups have their partitions."""
        for at, group in enumerate(self.groups):
            if group.is_coupled:
                own = {name.split("/")[-1]: saved[name] for name in saved if name.startswith(f"soap/{at}/")}
                self.soaps[at] = Soap(sum(group.sizes), self.device, own)
                continue
            for moment in ("first",) if self._uses_muon(group) else ("first", "second"):
                pieces = [saved[f"{moment}/{name}"].flatten() for name in group.weights] if saved else None
                whole = torch.cat(pieces) if pieces else torch.zeros(sum(group.sizes))
                group.moments[moment] = group.part(whole).to(self.device)

    def moments(self) -> dict[str, Tensor]:
        return {
            f"{moment}/{name}": tensor
            for group in self.groups
            for moment, part in group.moments.items()
            for name, tensor in group.by_name(part).items()
        } | {
            f"soap/{at}/{name}": tensor.to("cpu", copy=True)
            for at, each in self.soaps.items()
            for name, tensor in each.state.items()
        }

    def schedule(self, step: int, rate: float) -> None:
        for each in self.soaps.values() if soap.is_renewal(step) else ():
            each.renew_basis()
        self.count.fill_(step)
        self.rate.fill_(rate)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        for listed in self.param_groups:
            if weights := listed["params"]:
                group = self.groups[listed["index"]]
                if group.is_coupled:
                    self._soap(group, self.soaps[listed["index"]], weights)
                else:
                    (self._muon if self._uses_muon(group) else self._adamw)(group, weights)

    def _soap(self, group: Group, rule: Soap, weights: list[Any]) -> None:
        gradient = group.whole(torch.cat([weight.grad.flatten() for weight in weights]))
        torch._foreach_sub_(
            weights, _shaped_like(self.rate * group.part(rule.direction(gradient, self.count)), weights)
        )

    def _uses_muon(self, group: Group) -> bool:
        return group.hidden and self.settings.optimizer == "muon"

    def _muon(self, group: Group, weights: list[Any]) -> None:
        gradient = torch.cat([weight.grad.flatten() for weight in weights])
        momentum = group.moments["first"].lerp_(gradient, 1 - MOMENTUM)
        nesterov = group.whole(gradient.lerp_(momentum, MOMENTUM).to(self.dtype))
        matrices = nesterov.view(len(group.shapes), group.shapes[0][0], -1)
        direction = group.part(orthogonalise(matrices).flatten()).float()
        direction *= self.rate * max(1, matrices.shape[1] / matrices.shape[2]) ** 0.5
        torch._foreach_mul_(weights, 1 - self.rate * self.settings.weight_decay)
        torch._foreach_sub_(weights, _shaped_like(direction, weights))

    def _adamw(self, group: Group, weights: list[Any]) -> None:
        is_alone = self.settings.optimizer == "adamw"
        adamw(
            weights,
            [weight.grad for weight in weights],
            _shaped_like(group.moments["first"], weights),
            _shaped_like(group.moments["second"], weights),
            [],
            list(self.count.repeat(len(weights))),
            fused=True,
            capturable=self.device.type == "cuda",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999 if is_alone else 0.95,
            lr=self.rate if is_alone else self.rate * self.settings.adam_ratio,
            weight_decay=self.settings.weight_decay if group.hidden else 0.0,
            eps=1e-8,
            maximize=False,
        )


def _shaped_like(flat: Flat, weights: list[Tensor]) -> list[Tensor]:
    pieces = flat.split([weight.numel() for weight in weights])
    return [piece.view_as(weight) for piece, weight in zip(pieces, weights, strict=True)]
