"""The operator beside known frames: what it misses of them, and the forcing that would close the gap."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.models.operator.grid import Fields
from pdeherd.models.operator.linear_modes import LinearModes
from pdeherd.models.operator.network import Codes, Operator, Sources
from pdeherd.models.operator.sources import SharedSources
from pdeherd.models.operator.transitions import Transitions, miss


@dataclass(frozen=True)
class Stepper:
    """All its fields have mean zero and deviation one."""

    operator: Operator
    linear: LinearModes
    sources: SharedSources

    def advanced(
        self, previous: Fields, start: Fields, codes: Codes, steps: int, sources: Sources | None = None, finer: int = 1
    ) -> Fields:
        """Linear systems go without the pointwise network."""
        return self.operator(previous, start, codes, steps, 0 if self.linear else finer, sources)

    def _misses(self, transitions: Transitions, codes: Codes, added: Fields | None = None) -> Fields:
        """[row, transition, channel, *space] of single steps, with `added` put into the fields before each."""
        previous, start, truth = transitions.flatten(0, 1).unbind(1)
        sources = None if added is None else torch.stack([added, 0 * added], 2).flatten(0, 1)[:, None]
        guess = self.advanced(previous, start, codes.repeat_interleave(transitions.shape[1], 0), 1, sources)
        return miss(guess[:, 0], truth, start).unflatten(0, transitions.shape[:2])

    def _lacking(self, transitions: Transitions, codes: Codes) -> tuple[Fields, Fields]:
        """What to add before and after each step for it to be exact. As in Strang's splitting, half goes before."""
        with torch.no_grad():
            before = -self.sources.within(self._misses(transitions, codes)) / 2
        return before, -self._misses(transitions, codes, before)

    def copied_sources(self, transitions: Transitions, codes: Codes) -> Sources:
        before, after = self._lacking(transitions, codes)
        return torch.stack([before, self.sources.within(after)], 2)

    def trial_misses(
        self, transitions: Transitions, codes: Float[Tensor, "row trial code"]
    ) -> Float[Tensor, "row trial group number"]:
        """Of several codes for each row of transitions, in groups that each have a noise of their own."""
        each, lead = transitions.repeat_interleave(codes.shape[1], 0), codes.shape[:2]
        if self.sources:
            before, after = self._lacking(each, codes.flatten(0, 1))
            return self.sources.by_smoothness((before + after).unflatten(0, lead))
        # The more inertia, the less a step without its previous frame says.
        weights = 1 - self.operator.shared_inertia() * each[:, :, 0].isnan()
        return (weights * self._misses(each, codes.flatten(0, 1))).reshape(*lead, 1, -1)
