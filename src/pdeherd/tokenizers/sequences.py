"""In-context sequences, drawn from the shards as a pure function of the seed and the step."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
from jaxtyping import Bool, Int, Shaped

from pdeherd.tokenizers.shards import ShardSet

Pack = tuple[int, ...]  # the number of trajectories in each sequence of a row
SHARDS_MIXED = 16


def fit_packs(packs: Sequence[Sequence[int]], largest_environment: int) -> list[Pack]:
    """Cut the sequences that no environment could fill into ones that some can."""

    def cut(count: int) -> list[int]:
        return [min(largest_environment, count - done) for done in range(0, count, largest_environment)]

    fitted = [tuple(part for count in pack for part in cut(count)) for pack in packs]
    return fitted[:1] if len(set(fitted)) == 1 else fitted


class SequenceSampler:
    """Every trajectory leads one sequence an epoch, and is followed by others of its environment.

    A sequence has one view and one time window. An epoch goes through the shards in random order, a few at a time,
    so memory does not grow with the data, and remote shards are fetched as they come up.
    """

    def __init__(
        self, shards: ShardSet, split: str, packs: list[Pack], window: int, batch: int, seed: int, from_start: float = 0
    ) -> None:
        """A share `from_start` of the windows open at the first frame, whose transients are otherwise rarely seen."""
        self.shards, self.split, self.packs = shards, split, packs
        self.window, self.batch, self.seed, self.from_start = window, batch, seed, from_start
        self._counts = np.array([entry["trajectories"] for entry in shards.entries(split)])
        self._epoch_length, self._views = int(self._counts.sum()), shards.views(split)
        self._before_pack = [0, *accumulate(batch * len(pack) for pack in packs)]
        self._epoch, self._mixed = lru_cache(2)(self._plan_epoch), lru_cache(2)(self._mix)

    def pack(self, step: int) -> Pack:
        return self.packs[step % len(self.packs)]

    def _plan_epoch(self, epoch: int) -> tuple[list[np.ndarray], Int[np.ndarray, " mix"]]:
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self._counts))
        mixes = np.array_split(order, -(-len(order) // SHARDS_MIXED))
        return mixes, np.cumsum([0, *(self._counts[mix].sum() for mix in mixes)])

    def _mix(self, epoch: int, index: int) -> Int[np.ndarray, "trajectory 2"]:
        shards = self._epoch(epoch)[0][index]
        rows = np.concatenate([np.arange(count) for count in self._counts[shards]])
        leaders = np.stack([np.repeat(shards, self._counts[shards]), rows], 1)
        return leaders[np.random.default_rng([self.seed, 1, epoch, index]).permutation(len(leaders))]

    def leader(self, number: int) -> list[int]:
        """The shard and row of the first trajectory of the run's `number`th sequence."""
        epoch, place = divmod(number, self._epoch_length)
        starts = self._epoch(epoch)[1]
        index = int(starts.searchsorted(place, "right")) - 1
        return self._mixed(epoch, index)[place - starts[index]].tolist()

    def read(
        self, step: int, rows: range
    ) -> tuple[Shaped[np.ndarray, "row trajectory time cell code"], Bool[np.ndarray, "row trajectory"]]:
        """The tokens, and which slots hold a trajectory: a small environment leaves the end of its sequence empty."""
        pack = self.pack(step)
        cycles, phase = divmod(step, len(self.packs))
        before = cycles * self._before_pack[-1] + self._before_pack[phase]
        tokens = np.zeros((len(rows), sum(pack), self.window, *self.shards.frame_shape), self.shards.dtype)
        present = np.zeros(tokens.shape[:2], bool)
        draws = np.random.default_rng([self.seed, 2, step]).random((self.batch, len(pack), 1 + max(pack)))
        for place, row in enumerate(rows):
            for sequence, (slot, count) in enumerate(zip(accumulate((0, *pack)), pack, strict=False)):
                number, leader = self.leader(before + row * len(pack) + sequence)
                shard = self.shards.open(self.split, number)
                view, start, *picks = draws[row, sequence, : 1 + count].tolist()
                chosen = _companions(shard.members[int(shard.environment[leader])], leader, picks)
                starts = min(shard.frames[member] for member in chosen) - self.window + 1
                start = max(0.0, start - self.from_start) / (1 - self.from_start)
                for at, member in enumerate(chosen, slot):
                    shard.read_into(tokens[place, at], member, int(view * self._views), int(start * starts))
                present[place, slot : slot + len(chosen)] = True
        return tokens, present


def _companions(members: Int[np.ndarray, " member"], leader: int, picks: list[float]) -> list[int]:
    """The leader, then distinct others: each uniform pick selects among those that are left."""
    first, chosen = int(members[0]), [leader]  # an environment's rows follow each other
    for pick in picks[: len(members) - 1]:
        row = first + int(pick * (len(members) - len(chosen)))
        for taken in sorted(chosen):
            row += row >= taken
        chosen.append(row)
    return chosen
