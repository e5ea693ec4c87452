"""The loss of a model that knows only how often each code occurs."""

import numpy as np

from pdeherd.tokenizers.sequences import SequenceSampler


def token_frequency_loss(train: SequenceSampler, held_out: SequenceSampler, codebook: int, steps: int) -> float:
    """Frequencies come from training batches, and are scored on the batches that validation uses."""

    def counts(sampler: SequenceSampler, steps: int) -> np.ndarray:
        batches = (sampler.read(step, range(sampler.batch)) for step in range(steps))
        return np.sum([np.bincount(tokens[present].ravel(), minlength=codebook) for tokens, present in batches], 0)

    learnt, seen = counts(train, 16 * steps) + 1, counts(held_out, steps)
    return float(-(seen * np.log(learnt / learnt.sum())).sum() / seen.sum())
