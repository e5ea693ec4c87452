"""Where each token of a row lies: `bos (bot trajectory eot)* eos`, several times over."""

from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

BOS, EOS, BOT, EOT, PAD = range(5)
MARKERS = 8  # with spares, for tokens such as a dynamics summary
Sequences = tuple[tuple[int, ...], ...]  # the frame count of each trajectory of each sequence
Index = Int[Tensor, " position"]


@dataclass(frozen=True)
class Layout:
    """A row's structure is the same at every step, so it is worked out once and never travels with a batch."""

    source: Index  # a marker, or MARKERS + the number of the content token
    first_visible: Index  # the start of its own sequence
    end_visible: Index  # past itself, or past its frame where a frame is read at once
    trajectory: Index  # counted within the sequence
    frame: Index
    cell: Index
    content: Int[Tensor, " token"]  # the positions that hold no marker

    def __len__(self) -> int:
        return len(self.source)

    def to(self, device: torch.device) -> "Layout":
        return Layout(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    @property
    def offset(self) -> Index:
        """Positions, restarting with each sequence."""
        return torch.arange(len(self), device=self.source.device) - self.first_visible


def row_length(sequences: Sequences, frame_length: int) -> int:
    return sum(2 + sum(2 + frames * frame_length for frames in sequence) for sequence in sequences)


def lay_out(sequences: Sequences, cells: int, per_cell: int, whole_frames: bool, length: int = 0) -> Layout:
    """The layout of the sequences, padded to `length`."""
    rows: list[tuple[int, ...]] = []
    frame_length, source = cells * per_cell, MARKERS

    def mark(marker: int, trajectory: int = 0, frame: int = 0) -> None:
        rows.append((marker, first, len(rows) + 1, trajectory, frame, 0))

    for sequence in sequences:
        first = len(rows)
        mark(BOS)
        for trajectory, frames in enumerate(sequence):
            mark(BOT, trajectory, -1)
            for frame in range(frames):
                frame_end = len(rows) + frame_length
                for token in range(frame_length):
                    end = frame_end if whole_frames else len(rows) + 1
                    rows.append((source + token, first, end, trajectory, frame, token // per_cell))
                source += frame_length
            mark(EOT, trajectory, frames)
        mark(EOS, len(sequence))
    first = len(rows)
    while len(rows) < length:
        mark(PAD)
    columns = [column.clone() for column in torch.tensor(rows).T]
    return Layout(*columns, content=(columns[0] >= MARKERS).nonzero()[:, 0])  # type: ignore[misc]
