"""What a backbone knows of a prompt beside its tokens. It is passed to each call, and the module holds none of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from pdeherd.tokenizers.base import FrameTokens


@dataclass(frozen=True)
class Batched:
    """A record whose tensors, and those of the records within it, share their leading axes."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        parts = {name: part for name, part in vars(self).items() if isinstance(part, Tensor | Batched)}
        return replace(
            self, **{name: p.map(change) if isinstance(p, Batched) else change(p) for name, p in parts.items()}
        )

    def copy_state(self, other: Self, draws: int) -> None:
        """Take over its values in place, with each of its rows for `draws` rows."""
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
        """For the outputs at these of the frames that it has observed."""
        return self
