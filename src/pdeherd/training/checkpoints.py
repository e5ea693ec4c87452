"""Checkpoints hold unsharded tensors by name, so any engine on any number of ranks can resume from them."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from pdeherd.runtime.console import say
from pdeherd.runtime.errors import NewerFormat, PdeherdError
from pdeherd.runtime.files import atomic, checksum, read_versioned, remove, write_versioned
from pdeherd.runtime.tensor_files import read_tensors, write_tensors

FILES = ("weights.safetensors", "moments.safetensors")


@dataclass
class TrainState:
    """How far a run has come. Its learning rate, batches and random numbers all follow from this and the seed."""

    step: int
    total: int
    seconds: float = 0.0
    first_loss: float | None = None


class Checkpoints:
    def __init__(self, folder: Path, keep: int, inputs: str) -> None:
        """`inputs` is a hash of the content that is being trained on."""
        self.folder, self.keep, self.inputs = folder, keep, inputs
        self._writer = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        self._checked: Path | None = None

    def saved(self) -> list[Path]:
        return sorted(self.folder.glob("step-*"))

    def newest_intact(self) -> Path | None:
        """Damaged checkpoints that are newer than the one returned are set aside."""
        damaged: list[Path] = []
        for path in reversed(self.saved()):
            if path != self._checked and not _is_intact(path):
                damaged.append(path)
                continue
            self._checked = path
            if read_versioned(path / "checkpoint.json", "checkpoint")["inputs"] != self.inputs:
                raise changed_inputs(self.folder.parent)
            for newer in damaged:
                say(f"Checkpoint {newer} is damaged: it does not match its checksums. Going on from {path.name}.")
                remove(aside := newer.with_name(f"damaged-{newer.name}"))
                newer.rename(aside)
            return path
        if damaged:
            raise PdeherdError(
                f"Checkpoint {damaged[0]} is damaged, and there is no older whole one. "
                f"Restore it, or delete {self.folder} to train from the start."
            )
        return None

    @staticmethod
    def read(path: Path) -> tuple[TrainState, dict[str, Tensor], dict[str, Tensor]]:
        state = TrainState(**read_versioned(path / "checkpoint.json", "checkpoint")["position"])
        return state, read_tensors(path / FILES[0]), read_tensors(path / FILES[1])

    def save(self, state: TrainState, weights: dict[str, Tensor], moments: dict[str, Tensor]) -> None:
        """Write in the background, while training goes on."""
        self.wait()
        description = {"inputs": self.inputs, "position": asdict(state)}
        path = self.folder / f"step-{state.step:09}"

        def write() -> None:
            with atomic(path) as scratch:
                scratch.mkdir()
                for name, tensors in zip(FILES, (weights, moments), strict=True):
                    write_tensors(scratch / name, tensors)
                sums = {name: checksum(scratch / name) for name in FILES}
                write_versioned(scratch / "checkpoint.json", "checkpoint", description | {"sha256": sums})
            for old in [*self.saved()[: -self.keep], *self.folder.glob(".*.partial")]:
                remove(old)

        self._pending = self._writer.submit(write)

    def wait(self) -> None:
        """Finish the write under way, and raise its error if it had one."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def raise_if_failed(self) -> None:
        if self._pending and self._pending.done():
            self.wait()


def changed_inputs(run: Path) -> PdeherdError:
    return PdeherdError(
        f"{run} holds a run on other inputs: the data, the tokenizer or the backbone have changed since. "
        f"Choose another output= folder, or resume that run as it was with recipe={run / 'config.yaml'}."
    )


def _is_intact(path: Path) -> bool:
    try:
        sums = read_versioned(path / "checkpoint.json", "checkpoint")["sha256"]
        return all(checksum(path / name) == sums[name] for name in FILES)
    except NewerFormat:
        raise
    except (PdeherdError, FileNotFoundError):
        return False
