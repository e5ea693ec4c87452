"""Token shards that were made elsewhere: in a folder, on the hub or at a URL."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock

from pdeherd.config.overrides import check
from pdeherd.config.settings import PATHS, Settings
from pdeherd.data.dataset import Dataset, Values
from pdeherd.evaluation.sources import SplitSource
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.cache import cache_folder
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic, fingerprint
from pdeherd.runtime.hub import could_be_on_hub, reported
from pdeherd.runtime.world import World
from pdeherd.tokenizers.base import GridTokenizer, Tokenizer
from pdeherd.tokenizers.shards import ShardSet, as_tensor

RETRY_SECONDS = (0.1, 1, 4)


def open_source(source: str, world: World) -> ShardSet:
    """Remote shards are streamed into the cache one by one, when training first needs them."""
    if (local := Path(source).expanduser()).is_dir():
        return ShardSet(local)
    if could_be_on_hub(source.partition("@")[0]):
        source = f"hf://datasets/{source}"
    if not source.startswith(("hf://", "http://", "https://")):
        raise PdeherdError(f"shards.source={source} is neither a folder, a hub dataset (org/name) nor a URL.")
    manifest = world.on_first_rank(lambda: _read(source, "manifest.json"))
    folder = cache_folder() / "streamed" / fingerprint(manifest.hex())  # changed shards never meet the old ones

    def fetch(name: str, sha256: str | None = None) -> None:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{path.name}.lock"):
            if not (path.exists() and _is_intact(path.read_bytes(), sha256)):
                content = manifest if name == "manifest.json" else _read(source, name, sha256)
                with atomic(path) as scratch:
                    scratch.write_bytes(content)

    fetch("manifest.json")
    fetch("tokenizer/codec.json")
    return ShardSet(folder, fetch)


def _is_intact(content: bytes, sha256: str | None) -> bool:
    """A file without a checksum is JSON."""
    with suppress(ValueError):
        return hashlib.sha256(content).hexdigest() == sha256 if sha256 else bool(json.loads(content))
    return False


def _read(source: str, name: str, sha256: str | None = None) -> bytes:
    from datasets.utils.file_utils import xopen

    def read() -> bytes:
        with reported(f"read {name} from {source}"), xopen(f"{source.rstrip('/')}/{name}", "rb", block_size=0) as file:
            content = type(file).read(file)  # xopen replaces `file.read` by one that tries a dead stream again
        if not _is_intact(content, sha256):
            raise PdeherdError(f"{name} arrives damaged from {source}. Check the connection and the files there.")
        return content

    for pause in RETRY_SECONDS:
        with suppress(PdeherdError):
            return read()
        time.sleep(pause)
    return read()


@dataclass
class DecodedSplits:
    """Held-out trajectories for a run that has shards but not the data they were made from."""

    shards: ShardSet
    tokenizer: GridTokenizer
    truth: str = "decoded tokens"
    shifted: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    held_out_ends: None = None
    has_training: bool = False  # its shards would all have to be fetched

    def solver(self, name: str) -> None:
        return None

    def whole(self, name: str) -> Dataset:
        return self[name]

    def __getitem__(self, split: str) -> Dataset:
        opened = [self.shards.open(split, number) for number in range(len(self.shards.entries(split)))]
        places = [(number, row) for number, shard in enumerate(opened) for row in range(len(shard.frames))]
        frames, frame = np.concatenate([shard.frames for shard in opened]), self.tokenizer.frame

        code = self.tokenizer.tokens.code  # any numbers before these describe misses

        def read(index: int) -> Values:
            number, row = places[index]
            tokens = np.empty((frames[index], *self.shards.frame_shape), self.shards.dtype)
            self.shards.open(split, number).read_into(tokens, row, view=0, start=0)
            return frame.units.restore(self.tokenizer.decode(as_tensor(tokens[..., -code:])).cpu().numpy())

        environment = np.concatenate([shard.environment for shard in opened])
        described = self.shards.manifest["data"], frame.fields, frame.grid, frame.periodic
        return Dataset(*described, environment, frames, read, labels=frame.labels, masked=frame.masked)


def origin_of(shards: ShardSet, settings: Settings, tokenizer: Tokenizer, world: World) -> tuple[Settings, SplitSource]:
    """The run's settings with the data and tokenizer that really made the shards, and what to evaluate on."""
    made_with = shards.manifest["settings"]
    own = settings.data.model_dump(include={*PATHS, "window"})
    parts = {"tokenizer": made_with["tokenizer"], "operator": made_with.get("operator", {})}
    described = check(Settings, settings.model_dump() | parts | {"data": made_with["data"] | own})
    if described.data.equation or described.data.path:
        splits = Splits.of(described, world, tokenizer.frame, shards.manifest["is_earlier"])
        if splits.key == shards.manifest["data_key"]:
            return described, splits
    if not isinstance(tokenizer, GridTokenizer):
        raise PdeherdError("Tokens of points cannot be scored without their points. Give data.path= as well.")
    return described, DecodedSplits(shards, tokenizer)
