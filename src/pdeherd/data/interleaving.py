"""The order in which training steps draw from the datasets of a mixture."""

from collections.abc import Sequence

import numpy as np

CYCLE = 1000  # steps; shares are kept to within one step of it


class Interleaving:
    """Each step goes to the dataset that is furthest behind its share, so no dataset waits long."""

    def __init__(self, weights: Sequence[float]) -> None:
        shares = np.maximum(np.array(weights) / sum(weights), 1 / CYCLE)
        self.counts, self.order = np.zeros(len(shares), int), []
        for step in range(CYCLE):
            dataset = int(np.argmax(shares / shares.sum() * (step + 1) - self.counts))
            self.order.append((dataset, int(self.counts[dataset])))
            self.counts[dataset] += 1

    def at(self, step: int) -> tuple[int, int]:
        """Return the dataset of this step, and how many earlier steps drew from it."""
        dataset, turn = self.order[step % CYCLE]
        return dataset, step // CYCLE * int(self.counts[dataset]) + turn
