"""The search of 4D-Var: over ever longer windows, and then for samples of the posterior."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import torch

from pdeherd.models.operator.variational import Control, Noise, Runs, Window
from pdeherd.runtime.console import progress

SHORTEST_WINDOW = 4  # frames
ITERATIONS = 30  # the most of one search
MOST_REPEATS, SETTLED = 4, 0.15  # the whole window is searched again until the noise changes by less than this share


def _lengths(window: Window) -> list[int]:
    """Each twice the one before, so that a search starts near its answer. The first has some measurements."""
    frames, first = len(window.measured), int(window.is_measured.flatten(1).any(1).int().argmax())
    halvings = max(0, int(math.log2(frames / (first + SHORTEST_WINDOW))))
    return [math.ceil(frames / 2**times) for times in range(halvings, -1, -1)]


@torch.no_grad()
def analysis(whole: Window, least_noise: Noise, samples: int, seed: int) -> tuple[Runs, Runs, Noise]:
    """The most probable run, runs from the posterior, and the noise that the misses imply.

    The noise starts high and follows the misses down, which keeps the first searches away from poor local minima.
    """
    generator, best, window = torch.Generator().manual_seed(seed), whole.control(1), whole
    lengths, done = [*_lengths(whole), *[len(whole.measured)] * MOST_REPEATS], count(1)
    total = ITERATIONS * (len(lengths) + 1)
    with progress("Assimilating") as show:

        def tick() -> None:
            show(min(next(done), total), total)

        for length in lengths:
            window = replace(window, measured=whole.measured[:length]).with_substeps(best)
            curvature, before = window.curvature(best, generator), window.noise
            best, has_converged = window.solved(best, curvature, ITERATIONS, tick)
            noise = window.estimated_noise(best, curvature)
            window = replace(window, noise=noise.maximum(least_noise))
            if length == lengths[-1] and has_converged and (window.noise / before).log().abs().max() < SETTLED:
                break
        central = window.runs(best)
        return central, _posterior_runs(window, best, samples, generator, tick) if samples > 1 else central, noise


def _posterior_runs(
    window: Window, best: Control, samples: int, generator: torch.Generator, tick: Callable[[], None]
) -> Runs:
    """Randomised maximum likelihood: each solves the same problem with other noise and another prior mean."""
    curvature = window.curvature(best, generator)
    centres, errors = window.control(samples, generator), window.errors(samples, generator)
    guess = best + window.shrunk(centres, curvature, 1.0)
    drawn, _ = window.solved(guess, curvature, ITERATIONS, tick, (centres, errors))
    return torch.cat([window.runs(drawn[rows]) for rows in window.passes(samples)])
