"""The search of 4D-Var: over ever longer windows, and then for samples of the posterior."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import torch
from jaxtyping import Bool
from torch import Tensor

from pdeherd.models.operator.variational import Control, Noise, Runs, Window
from pdeherd.runtime.console import progress

SHORTEST_WINDOW = 4  # frames
EARLY_ITERATIONS, LAST_ITERATIONS, SAMPLE_ITERATIONS = 12, 40, 20


def _lengths(window: Window) -> list[int]:
    """Each twice the one before, so that a search starts near its answer. The first has some measurements."""
    frames, first = len(window.measured), int(window.is_measured.flatten(1).any(1).int().argmax())
    halvings = max(0, int(math.log2(frames / (first + SHORTEST_WINDOW))))
    return [math.ceil(frames / 2**times) for times in range(halvings, -1, -1)]


@torch.no_grad()
def analysis(
    whole: Window, is_estimated: Bool[Tensor, "channel *ones"], samples: int, seed: int
) -> tuple[Runs, Runs, Noise]:
    """The most probable run, runs from the posterior, and the noise that the misses imply."""
    generator, best, window = torch.Generator().manual_seed(seed), whole.control(1), whole
    plan = [*((length, EARLY_ITERATIONS) for length in _lengths(whole)), (len(whole.measured), LAST_ITERATIONS)]
    total, done = sum(each for _, each in plan) + SAMPLE_ITERATIONS * (samples > 1), count(1)
    with progress("Assimilating") as show:

        def tick() -> None:
            show(min(next(done), total), total)

        for length, iterations in plan:
            window = replace(window, measured=whole.measured[:length]).with_substeps(best)
            curvature = window.curvature(best, generator)
            best = window.solved(best, curvature, iterations, tick)
            noise = window.estimated_noise(best, curvature)
            window = replace(window, noise=torch.where(is_estimated, noise, window.noise))
        central = window.runs(best)
        drawn = _posterior_runs(window, best, samples, generator, tick) if samples > 1 else central
    return central, drawn, noise


def _posterior_runs(
    window: Window, best: Control, samples: int, generator: torch.Generator, tick: Callable[[], None]
) -> Runs:
    """Randomised maximum likelihood: each solves the same problem with other noise and another prior mean."""
    curvature = window.curvature(best, generator)
    centres, errors = window.control(samples, generator), window.errors(samples, generator)
    guess = best + window.shrunk(centres, curvature, 1.0)
    drawn = window.solved(guess, curvature, SAMPLE_ITERATIONS, tick, (centres, errors))
    return torch.cat([window.runs(drawn[rows]) for rows in window.passes(samples)])
