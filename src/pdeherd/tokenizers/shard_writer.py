"""Tokenized trajectories as WebDataset tar files, with an index of offsets and a manifest of checksums."""

import json
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Shaped

from pdeherd.data.dataset import Dataset
from pdeherd.data.symmetry import Symmetries, View
from pdeherd.runtime.files import atomic, checksum, write_json
from pdeherd.tokenizers.base import FrameTokens, GridTokenizer, Tokenizer
from pdeherd.tokenizers.points import PointTokenizer

NUMBERS_PER_BATCH = 1 << 20


def token_dtype(tokenizer: Tokenizer) -> str:
    return "<i2" if tokenizer.tokens.codebook else "<f4"


@dataclass
class ShardWriter:
    """Writes one split. A sample is a trajectory, and an environment's samples follow each other."""

    split: str
    dataset: Dataset
    tokenizer: Tokenizer
    symmetries: Symmetries
    views: int
    megabytes: float
    seed: int

    @property
    def tokens(self) -> FrameTokens:
        return self.tokenizer.tokens

    @cached_property
    def shards(self) -> dict[str, list[int]]:
        """The trajectories of each shard. Only an environment larger than a shard is divided."""
        tokens = self.tokens
        frame_bytes = self.views * tokens.cell_count * tokens.code * np.dtype(token_dtype(self.tokenizer)).itemsize
        row_bytes, limit = frame_bytes * self.dataset.frames + 2048, self.megabytes * 2**20
        shards: list[list[int]] = []
        room = 0.0
        for group in self.dataset.groups:
            parts = int(np.clip(np.ceil(row_bytes[group].sum() / limit), 1, max(1, len(group) // 8)))
            for rows in np.array_split(group, parts):
                if row_bytes[rows].sum() > room:
                    shards.append([])
                    room = limit
                shards[-1] += rows.tolist()
                room -= row_bytes[rows].sum()
        return {f"{self.split}-{index:05}.tar": rows for index, rows in enumerate(shards)}

    @cached_property
    def _transforms(self) -> Callable[[int], list[View]]:
        """A symmetry moves the forcing too, so a view is the same transform for a whole environment."""
        draw, seed, views = self.symmetries.draw, self.seed, range(1, self.views)
        return lru_cache(1)(lambda environment: [draw(np.random.default_rng([seed, environment, at])) for at in views])

    def _views(self, row: int) -> Shaped[torch.Tensor, "view time channel *space"]:
        trajectory = self.dataset[row]
        values = torch.from_numpy(trajectory.values)
        return torch.stack([values, *(view(values) for view in self._transforms(trajectory.environment))])

    def _encode(self, rows: list[int]) -> Shaped[torch.Tensor, "view time cell code"]:
        """The trajectories one after another."""
        return cast(GridTokenizer, self.tokenizer).encode(torch.cat([self._views(row) for row in rows], 1))

    @torch.no_grad()
    def _tokenized(self, rows: list[int]) -> Iterator[Shaped[np.ndarray, "view time cell code"]]:
        if isinstance(self.tokenizer, PointTokenizer):
            for each in (self.dataset[row] for row in rows):
                yield self.tokenizer.encode(torch.tensor(each.values), torch.tensor(each.points))[None].cpu().numpy()
            return
        numbers = self.views * int(self.dataset.frames.max()) * int(np.prod(self.dataset.frame_shape))
        size = max(1, NUMBERS_PER_BATCH // numbers)
        for first in range(0, len(rows), size):
            batch = rows[first : first + size]
            for piece in self._encode(batch).cpu().split(self.dataset.frames[batch].tolist(), 1):
                yield np.ascontiguousarray(piece.numpy(), token_dtype(self.tokenizer))

    def write(self, folder: Path, name: str) -> None:
        from webdataset import TarWriter

        rows = self.shards[name]
        environments = self.dataset.environment[rows].tolist()
        with atomic(folder / name) as scratch:
            sizes, frames = [], []
            with scratch.open("wb") as file, TarWriter(file, mtime=0, format=tarfile.USTAR_FORMAT) as tar:
                for row, environment, tokens in zip(rows, environments, self._tokenized(rows), strict=True):
                    label = {"environment": environment, "trajectory": row}
                    tar.write({"__key__": f"{row:09}", "json": label, "npy": tokens})
                    sizes.append(tokens.nbytes)
                    frames.append(tokens.shape[1])
            with tarfile.open(scratch) as archive:
                ends = [member.offset_data + member.size for member in archive if member.name.endswith(".npy")]
            offsets = [end - size for end, size in zip(ends, sizes, strict=True)]
            index = index_path(folder, name)
            write_json(index, {"offset": offsets, "frames": frames, "environment": environments})

    def describe(self, folder: Path, name: str) -> dict[str, Any]:
        """The shard's entry in the manifest."""
        index = json.loads(index_path(folder, name).read_bytes())
        return {
            "name": name,
            "bytes": (folder / name).stat().st_size,
            "sha256": checksum(folder / name),
            "index_sha256": checksum(index_path(folder, name)),
            "trajectories": len(index["offset"]),
            "shortest": min(index["frames"]),
            "largest_environment": int(np.unique(index["environment"], return_counts=True)[1].max()),
        }


def index_path(folder: Path, shard_name: str) -> Path:
    return folder / "index" / f"{shard_name}.json"
