"""The operator beside known frames: what it misses of them, and the forcing that would close the gap."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pdeherd.models.operator.grid import Fields
from pdeherd.models.operator.linear_modes import LinearModes, Rules
from pdeherd.models.operator.network import Codes, Given, Operator, Sources
from pdeherd.models.operator.sources import SharedSources
from pdeherd.models.operator.stiffness import stable_refinement
from pdeherd.models.operator.transitions import Transitions, miss


@dataclass(frozen=True)
class System:
    """All that a forecast needs beside its history. Each part has one row, or one for each history."""

    codes: Codes
    sources: Sources | None = None
    rules: Rules | None = None  # of a linear system
    finer: int | None = None  # what the substeps are multiplied by. By default it is chosen for each row
    given: Given | None = None


@dataclass(frozen=True)
class Stepper:
    """All its fields have mean zero and deviation one."""

    operator: Operator
    linear: LinearModes
    sources: SharedSources

    def advanced(
        self,
        previous: Fields,
        start: Fields,
        codes: Codes,
        steps: int,
        sources: Sources | None = None,
        origin: Fields | None = None,
        given: Given | None = None,
    ) -> Fields:
        """Linear systems go without the pointwise network."""
        return self.operator(
            previous, start, codes, steps, 0 if self.linear else 1, sources, origin=origin, given=given
        )

    def forecast(self, previous: Fields, start: Fields, system: System, steps: int) -> Fields:
        """A row that leaves the range of the data is made again in shorter substeps. No row affects another."""
        codes = system.codes.expand(start.shape[0], -1)
        sources = None if system.sources is None else system.sources.expand(start.shape[0], *system.sources.shape[1:])

        given = None if system.given is None else system.given.expand(start.shape[0], *system.given.shape[1:])

        def advanced(rows: Tensor | slice, finer: int) -> Fields:
            added, own = (None if each is None else each[rows] for each in (sources, given))
            return self.operator(
                previous[rows], start[rows], codes[rows], steps, finer, added, is_forecast=True, given=own
            )

        def with_rows(frames: Fields, refinements: Int[Tensor, " row"]) -> Fields:
            for finer in refinements[refinements > 0].unique().tolist():
                rows = (refinements == finer).nonzero()[:, 0].to(frames.device)
                frames = frames.index_copy(0, rows, advanced(rows, finer))
            return frames

        if self.linear or system.finer:
            return advanced(slice(None), 0 if self.linear else system.finer or 1)
        refinements = stable_refinement(self.operator, start, codes, given)
        frames = with_rows(start.new_empty(len(start), steps, *start.shape[1:]), refinements)
        return with_rows(frames, 2 * refinements * (frames.abs() > self.operator.extent).flatten(1).any(1).cpu())

    def apart(self, pieces: Fields) -> tuple[Fields, Given | None]:
        """Of [row, frame, channel, *space] that begin with a previous frame: the fields, and the given channels."""
        count = len(self.operator.extent)
        return pieces[:, :, :count], pieces[:, 1:, count:] if self.operator.given else None

    def _misses(self, transitions: Transitions, codes: Codes, added: Fields | None = None) -> Fields:
        """[row, transition, channel, *space] of single steps, with `added` put into the fields before each."""
        frames, given = self.apart(transitions.flatten(0, 1))
        previous, start, truth = frames.unbind(1)
        sources = None if added is None else torch.stack([added, 0 * added], 2).flatten(0, 1)[:, None]
        guess = self.advanced(
            previous, start, codes.repeat_interleave(transitions.shape[1], 0), 1, sources, given=given
        )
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
        weights = 1 - self.operator.shared_inertia() * each[:, :, 0, : len(self.operator.extent)].isnan()
        return (weights * self._misses(each, codes.flatten(0, 1))).reshape(*lead, 1, -1)
