"""What a backbone needs of a prompt besides its tokens. It is passed to each call, so the module has no state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from pdeherd.tokenizers.base import FrameTokens


@dataclass(frozen=True)
class Batched:
    """A record whose tensors, and those of the records within it, share their leading axes."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors = {name: change(part) for name, part in vars(self).items() if isinstance(part, Tensor)}
        records = {name: part.map(change) for name, part in vars(self).items() if isinstance(part, Batched)}
        return replace(self, **tensors, **records)

    def copy_state(self, other: Self, draws: int) -> None:
        """Copy the other's tensors in place, repeating each of its rows `draws` times."""
        for own, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            if isinstance(own, Batched):
                own.copy_state(theirs, draws)
            elif isinstance(own, Tensor):
                own.unflatten(0, (-1, draws)).copy_(theirs[:, None])


@dataclass(frozen=True)
class Context(Batched):
    """A foundation model extends this with what it fits to the examples."""

    kind: FrameTokens

    def at(self, time: int | slice) -> Self:
        """The context of the outputs at these times, of the frames that it has observed."""
        return self
