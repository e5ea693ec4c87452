"""Exact dynamic mode decomposition (Tu et al., 2014): the least-squares linear map from one frame to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Values

Frame = Float[np.ndarray, "channel *space"]
ROUNDING = 1e-6  # singular values below this share of the largest are the rounding of float32


class Snapshots:
    """Pairs of consecutive frames, each side less its mean and each field over its deviation, with zero for NaN."""

    def __init__(self, runs: Sequence[Values]) -> None:
        before, after = (
            np.ma.masked_invalid(np.concatenate([run[frames] for run in runs], dtype=np.float64))
            for frames in (slice(-1), slice(1, None))
        )
        self.shape = before.shape[1:]
        deviation = before.std((0, *range(2, before.ndim)), keepdims=True)[0].filled(0)
        self.scale = np.where(deviation > 0, deviation, 1)
        self.mean_before, self.mean_after = before.mean(0).filled(np.nan), after.mean(0).filled(np.nan)
        first, second = self.centred(before.filled(np.nan)), self.centred(after.filled(np.nan), self.mean_after)
        left, singular, right = np.linalg.svd(first, full_matrices=False)
        rank = int((singular > ROUNDING * max(singular[0], self.scale.size**0.5)).sum())
        self.singular, self.basis = singular[:rank], right[:rank]
        self.images = (left[:, :rank] / self.singular).T @ second  # where one step takes each vector of the basis

    def centred(self, frames: Float[np.ndarray, "frame channel *space"], mean: Frame | None = None) -> np.ndarray:
        scaled = (frames - (self.mean_before if mean is None else mean)) / self.scale
        return np.where(np.isnan(scaled), 0, scaled).reshape(len(frames), -1)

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
