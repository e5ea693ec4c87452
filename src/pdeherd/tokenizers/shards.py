"""Random access to token shards, by offset and with flat memory."""

import json
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Shaped

from pdeherd.data.dataset import group_rows
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import checksum, fingerprint, read_versioned
from pdeherd.tokenizers.shard_writer import index_path

OPEN_SHARDS = 32


class Shard:
    def __init__(self, path: Path, index: dict[str, list[int]], frame_bytes: int) -> None:
        self.path, self.frame_bytes = path, frame_bytes
        self.offset, self.frames = index["offset"], index["frames"]
        self.environment = np.array(index["environment"])
        self.members = {int(self.environment[rows[0]]): rows for rows in group_rows(self.environment)}
        self._descriptor = os.open(path, os.O_RDONLY)

    def __del__(self) -> None:
        os.close(self._descriptor)

    def read_into(self, window: Shaped[np.ndarray, "time cell code"], row: int, view: int, start: int) -> None:
        offset = self.offset[row] + (view * self.frames[row] + start) * self.frame_bytes
        if os.preadv(self._descriptor, [window.data], offset) != window.nbytes:
            raise _damaged(self.path, "it was cut short while in use")


class ShardSet:
    """A folder of shards. `fetch` is called with a file's name and checksum, to bring it from elsewhere."""

    def __init__(self, folder: Path, fetch: Callable[[str, str], None] = lambda name, sha256: None) -> None:
        self.folder, self.fetch = folder, fetch
        self.manifest = read_versioned(folder / "manifest.json", "shards")
        self.dtype = np.dtype(self.manifest["dtype"])
        self.frame_shape = tuple(self.manifest["frame_shape"])
        self._verified: set[Path] = set()
        self.open = lru_cache(OPEN_SHARDS)(self._open)

    @property
    def origin(self) -> str:
        """Stands for the data, tokenizer and operator. Shards that other hardware makes differ only in rounding."""
        sizes = [self.views("train"), *(entry["trajectories"] for entry in self.entries("train"))]
        operator = [self.manifest["operator_sha256"]] if self.has_misses else []
        return fingerprint(self.manifest["data_key"], self.manifest["tokenizer_sha256"], sizes, *operator)

    @property
    def has_misses(self) -> bool:
        return "operator_sha256" in self.manifest

    def operator_folder(self) -> Path | None:
        """Of the operator whose misses the tokens hold."""
        if not self.has_misses:
            return None
        for name, sha256 in self.manifest["operator_sha256"].items():
            self.verified(self.folder / "operator" / Path(name).name, sha256)
        return self.folder / "operator"

    def entries(self, split: str) -> list[dict[str, Any]]:
        return self.manifest["splits"][split]["shards"]

    def views(self, split: str) -> int:
        return self.manifest["splits"][split]["views"]

    def verified(self, path: Path, sha256: str) -> Path:
        if path not in self._verified:
            self.fetch(path.relative_to(self.folder).as_posix(), sha256)
            if not path.exists() or checksum(path) != sha256:
                raise _damaged(path, "it does not match the checksum in the manifest")
            self._verified.add(path)
        return path

    def files(self, entry: dict[str, Any]) -> tuple[Path, Path]:
        """A shard and its index, checked."""
        name = Path(entry["name"]).name
        index = self.verified(index_path(self.folder, name), entry["index_sha256"])
        return self.verified(self.folder / name, entry["sha256"]), index

    def verify(self) -> None:
        self.operator_folder()
        for split in self.manifest["splits"]:
            for entry in self.entries(split):
                self.files(entry)

    def _open(self, split: str, number: int) -> Shard:
        path, index = self.files(self.entries(split)[number])
        return Shard(path, json.loads(index.read_bytes()), int(np.prod(self.frame_shape)) * self.dtype.itemsize)


def as_tensor(tokens: Shaped[np.ndarray, "*lead cell code"]) -> Shaped[torch.Tensor, "*lead cell code"]:
    """Ids are stored short, and torch indexes with long ones."""
    return torch.from_numpy(tokens.astype(np.int64) if tokens.dtype.kind == "i" else tokens)


def _damaged(path: Path, cause: str) -> PdeherdError:
    return PdeherdError(f"Shard file {path} is damaged: {cause}. Delete it and run the same command to replace it.")
