"""Telling from the values which axes are periodic, since most files do not say."""

import math

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Dataset

Lines = Float[np.ndarray, "channel frame line point"]
SAMPLED_NUMBERS, MOST_TRAJECTORIES, FRAMES_EACH, FEWEST_FRAMES = 1 << 22, 16, 8, 8
NEAR = 8  # points on each side of the seam
AS_SMOOTH = 3.0  # times the roughness beside the seam, which the seam itself may have
UNRELATED = 0.05  # of the variance of the two ends, which the seam's roughness must stay below to be evidence


def periodic_axes(dataset: Dataset) -> tuple[bool, ...]:
    """Those that are marked so, and those along which the fields run on smoothly from the last point to the first."""
    if all(dataset.periodic):
        return dataset.periodic
    count = min(MOST_TRAJECTORIES, SAMPLED_NUMBERS // (FRAMES_EACH * math.prod(dataset.frame_shape)))
    runs = map(dataset.read, dataset.spaced_rows(count))
    frames = np.concatenate([each[:: math.ceil(len(each) / FRAMES_EACH)] for each in runs]).swapaxes(0, 1)

    def is_periodic(axis: int) -> bool:
        lines = np.moveaxis(frames, 2 + axis, -1).reshape(*frames.shape[:2], -1, dataset.grid[axis])
        is_testable = lines.shape[1] >= FEWEST_FRAMES and lines.shape[3] >= 2 * NEAR
        return is_testable and (_closes(lines) or _closes(lines[..., :-1]))  # the last point may repeat the first

    return tuple(is_marked or is_periodic(axis) for axis, is_marked in enumerate(dataset.periodic))


def _closes(lines: Lines) -> bool:
    """No field may be rougher at the seam than beside it, and one must vary enough there for that to mean something."""
    ends = np.concatenate([lines[..., -NEAR:], lines[..., :NEAR]], 3).astype(np.float64)
    seam = np.ma.masked_invalid(ends + 0 * ends.sum(3, keepdims=True))  # a line counts only if it is whole
    # A sixth of the fourth difference is what a cubic through a point's neighbours misses of it.
    roughness = ((np.ma.diff(seam, 4) / 6) ** 2).mean((1, 2)).filled(0)
    across, beside = roughness[:, NEAR - 3 : NEAR - 1].mean(1), roughness[:, [NEAR - 5, NEAR]].mean(1)
    variance = seam[..., NEAR - 1 : NEAR + 1].var(1).mean((1, 2)).filled(0)
    # Mirror-symmetric fields between two walls would close as well.
    is_mirrored = ((seam - seam[..., ::-1]) ** 2).mean((1, 2, 3)).filled(0) <= 1e-8 * variance
    return bool((across <= AS_SMOOTH * beside).all() and ((across < UNRELATED * variance) & ~is_mirrored).any())
