"""Exact dynamic mode decomposition (Tu et al., 2014): the least-squares linear map from one frame to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Values
from pdeherd.evaluation.metrics import ratio

Frame = Float[np.ndarray, "channel *space"]
ROUNDING = 1e-6  # singular values below this share of the largest are the rounding of float32


def _centre(frames: Values) -> Frame:
    """Remove the mean in place and return it. Masked points become zero."""
    is_masked = np.isnan(frames)
    frames[is_masked] = 0
    mean = ratio(frames.sum(0), len(frames) - is_masked.sum(0))
    frames -= mean
    frames[is_masked] = 0
    return mean


class Snapshots:
    """Pairs of consecutive frames, each side less its mean and each field over its deviation, with zero for NaN."""

    def __init__(self, runs: Sequence[Values]) -> None:
        before, after = (
            np.concatenate([run[frames] for run in runs], dtype=np.float64) for frames in (slice(-1), slice(1, None))
        )
        self.shape, self.mean_before, self.mean_after = before.shape[1:], _centre(before), _centre(after)
        flat = before.reshape(len(before), self.shape[0], -1)
        deviation = np.sqrt(np.einsum("fcp,fcp->c", flat, flat) / flat[:, 0].size)
        self.scale = np.where(deviation > 0, deviation, 1).reshape(-1, *[1] * len(self.shape[1:]))
        first, second = (np.divide(part, self.scale, out=part).reshape(len(part), -1) for part in (before, after))
        # The method of snapshots: frames are far fewer than points.
        squares, vectors = np.linalg.eigh(first @ first.T)
        kept = np.flatnonzero(squares > ROUNDING**2 * max(squares[-1], 1))[::-1]
        self.singular = np.sqrt(squares[kept])
        weights = (vectors[:, kept] / self.singular).T
        self.basis, self.images = weights @ first, weights @ second  # the images are the basis after one step

    def centred(self, frames: Float[np.ndarray, "frame channel *space"]) -> Float[np.ndarray, "frame value"]:
        return np.nan_to_num((frames - self.mean_before) / self.scale).reshape(len(frames), -1)

    def rank_for(self, frame: Frame) -> int:
        """Modes that are weaker than the part of `frame` that no mode holds cannot be told from noise."""
        state = self.centred(frame[None])[0]
        return int((self.singular > np.linalg.norm(state - self.basis @ state @ self.basis)).sum())


@dataclass(frozen=True)
class DMD:
    snapshots: Snapshots
    rank: int

    @cached_property
    def operator(self) -> Float[np.ndarray, "mode mode"]:
        """One step in the basis, with every growing eigenvalue moved onto the unit circle."""
        operator = self.snapshots.basis[: self.rank] @ self.snapshots.images[: self.rank].T
        values, vectors = np.linalg.eig(operator)
        excess = values - values / np.maximum(1, np.abs(values))
        return operator - (vectors * excess @ np.linalg.pinv(vectors)).real if excess.any() else operator

    def forecast(self, frame: Frame, steps: int) -> Values:
        data = self.snapshots
        state, drift = data.centred(np.stack([frame, data.mean_after])) @ data.basis[: self.rank].T
        states = np.empty((steps, len(state)))
        for step in range(steps):
            states[step], state = state, self.operator @ state + drift
        frames = data.mean_after + data.scale * (states @ data.images[: self.rank]).reshape(steps, *data.shape)
        return np.where(np.isnan(frames), frame, frames)  # points that it has never seen stay as they are
