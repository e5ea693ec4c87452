"""A trained operator as a torch.export program, which runs without pdeherd."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.models.operator.given_tensors import stacked
from pdeherd.models.operator.stepper import System
from pdeherd.models.operator.surrogate import UNKNOWN_SYSTEM, Histories, Steps, Surrogate

TRACED_ROWS = 3  # one would make the batch a constant


class Program(nn.Module):
    """It has no branches on its input, so its substeps are fixed."""

    def __init__(self, net: Surrogate, system: System | None, fixed: Mapping[str, float], steps: int) -> None:
        """Without a system, it is fed the parameters that are not fixed."""
        super().__init__()
        self.net, self.system, self.fixed, self.steps = net, system, fixed, steps

    def forward(
        self,
        history: Histories,
        parameters: dict[str, Float[Tensor, " batch"]] | None = None,
        static: dict[str, Float[Tensor, "batch *space"]] | None = None,
        forcing: dict[str, Float[Tensor, "batch time *space"]] | None = None,
    ) -> Steps:
        by_name = {name: each[:, None] for name, each in (static or {}).items()} | (forcing or {})
        given = stacked(self.net.model.known, by_name, history, self.steps) if by_name else None
        return self.net.continued(history, self.system or self._told_system(parameters or {}), self.steps, given)

    def _told_system(self, fed: dict[str, Float[Tensor, " batch"]]) -> System:
        like = next(iter(fed.values()))
        columns = fed | {name: torch.full_like(like, value) for name, value in self.fixed.items()}
        told = torch.stack([columns[name] for name in self.net.model.known.names], 1)
        return replace(self.net.head.system_of(self.net.codes([], told), [], 0, self.steps), finer=1)


@torch.no_grad()
def exported(
    net: Surrogate, steps: int, frames: int, examples: Any, parameters: Mapping[str, float], key: str | None
) -> tuple[torch.export.ExportedProgram, list[str]]:
    """A program for histories of so many `frames`, and the parameters that it has to be fed."""
    head, frame, known = net.head, net.model.frame, net.model.known
    shown, system = net.read_examples(examples, key), None
    fed = {each.name: each.high for each in known.parameters if not shown and each.name not in parameters}
    told = net.told({**parameters, **fed}, 1, is_required=False)
    if not fed:
        system = head.system_of(net.codes(shown, told), shown, frames - 1, steps)
        system = head.with_substeps(system, shown[0].during(slice(1))) if shown else replace(system, finer=1)
    if not shown and told is None and head.has_many_systems:
        warnings.warn(UNKNOWN_SYSTEM, stacklevel=2)
    inputs = {
        "parameters": {name: torch.full((TRACED_ROWS,), high) for name, high in fed.items()},
        "static": {name: torch.zeros(TRACED_ROWS, *frame.grid) for name in known.static},
        "forcing": {name: torch.zeros(TRACED_ROWS, frames + steps, *frame.grid) for name in known.forcing},
    }
    inputs = {kind: by_name for kind, by_name in inputs.items() if by_name}
    history, by_row = torch.zeros(TRACED_ROWS, frames, *frame.shape), {0: torch.export.Dim("batch", min=1)}
    shapes = {"history": by_row} | {kind: dict.fromkeys(by_name, by_row) for kind, by_name in inputs.items()}
    program = torch.export.export(
        Program(net, system, parameters, steps),
        (history.double() if frame.units else history,),
        inputs,
        dynamic_shapes=shapes,
    )
    for node in program.graph.nodes:  # they hold paths on this machine
        node.meta.pop("stack_trace", None)
    return program, list(fed)
