"""Training a head, alone or together with the backbone that conditions it."""

import copy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Shaped
from torch import Tensor, nn

from pdeherd.config.settings import DataSettings, Settings
from pdeherd.data.clouds import Samples
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.observation import Observation
from pdeherd.data.symmetry import Symmetries
from pdeherd.data.units import Units
from pdeherd.models.heads.context_encoder import ContextEncoder, example_tokens
from pdeherd.models.heads.head import TOLD, BatchRow, CachedSplit, Episode, Head, spaced
from pdeherd.runtime.acceleration import autocast_to, matmul_dtype
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.training.task import Batch, Metrics, Split, Task

UNPLACED_DRAWS = 3  # the most rows of environments without a place for each row of one with a place


def symmetries_of(data: DataSettings, frame: FrameFormat, given: tuple[str, ...]) -> Symmetries:
    """They act on the fields and then the given channels, whose vectors turn too."""
    if given and (negating := [name for name in data.symmetries if "negate" in name]):
        raise PdeherdError(f"The {negating[0]} symmetry does not say what becomes of {', '.join(given)}. Drop it.")
    units = frame.units and Units(frame.units.offset + (0.0,) * len(given), frame.units.scale + (1.0,) * len(given))
    return Symmetries.of(data, replace(frame, fields=frame.fields + given, units=units))


class HeadTask(Task):
    highest_zero_stage = 2

    def __init__(
        self,
        head: Head,
        attachment: ContextEncoder | None,
        datasets: dict[Split, Dataset],
        settings: Settings,
        device: torch.device,
        path: Path | None = None,
    ) -> None:
        super().__init__()
        self.head, self.attachment, self.settings = head, attachment, settings
        self.dtype = matmul_dtype(settings.train.precision, device)
        # Batches are tokenized by copies, which neither training nor an engine's partitioning touches.
        tokenize = copy.deepcopy(head).to(device).eval().tokenize
        self.readers = [copy.deepcopy(attachment.tokenizer).to(device).eval()] if attachment else []
        datasets = {split: dataset.cached() for split, dataset in datasets.items()}
        samples = Samples.of(datasets["train"], settings.seed)
        points = min(settings.train.points or samples.most_points, samples.most_points)
        self.splits = {split: CachedSplit(dataset, points, tokenize, path) for split, dataset in datasets.items()}
        head.start_from(self.splits["train"], samples)
        self.symmetries = symmetries_of(settings.data, head.frame, head.config.known.given_names)
        self.queries = {split: self._queries(split, dataset) for split, dataset in datasets.items()}
        self._example = lru_cache(1 << 16)(self._tokenize_example)
        if attachment:
            self.kind = example_tokens(self.readers[0], Observation.of(datasets["train"][0], slice(1)))[0]

    def _queries(self, split: Split, dataset: Dataset) -> list[tuple[int, int | None, np.ndarray]]:
        """Each trajectory that has examples enough, and its environment's place and members."""
        needed = self.attachment.examples if self.attachment else 0
        groups, is_trained = [rows for rows in dataset.groups if len(rows) > needed], split == "train"
        placed = spaced(groups, self.head.most_environments or len(groups)) if is_trained else groups
        queries = [(int(row), at if is_trained else None, rows) for at, rows in enumerate(placed) for row in rows]
        if len(placed) < len(groups) and dataset.parameters:  # the others are told apart by their parameters alone
            firsts = {rows[0] for rows in placed}
            others = [(int(row), None, rows) for rows in groups if rows[0] not in firsts for row in rows]
            return [*queries * max(1, len(others) // (UNPLACED_DRAWS * len(queries))), *others]
        if len(placed) < len(groups):
            say(f"This head trains on {len(placed)} of the {len(groups)} environments.")
        if queries:
            return queries
        raise PdeherdError(
            f"A head with a backbone needs {needed + 1} trajectories of one environment, and {dataset.name} has "
            f"at most {max(map(len, dataset.groups))}. Check data.per_environment, or leave out backbone=."
        )

    def blocks(self) -> list[nn.Module]:
        return [*self.head.blocks(), *(self.attachment.backbone.layers if self.attachment else ())]

    def coupled_weights(self) -> list[nn.Parameter]:
        return self.head.coupled_weights()

    def compile_blocks(self) -> None:
        self.head.compile_blocks()
        if self.attachment:
            self.attachment.backbone.compile_layers()

    def _tokenize_example(self, split: Split, row: int) -> Shaped[Tensor, "time cell code"]:
        return example_tokens(self.readers[0], Observation.of(self.splits[split].dataset[row]))[1].cpu()

    def _row(self, split: Split, rng: np.random.Generator) -> BatchRow:
        cached, queries, window = self.splits[split], self.queries[split], self.head.config.window
        dataset, (row, place, members) = cached.dataset, queries[rng.integers(len(queries))]
        reads_example = bool(self.head.most_examples) and not self.attachment
        count = self.attachment.examples if self.attachment else int(reads_example and len(members) > 1)
        others = rng.choice(members[members != row], count, replace=False).tolist() if count else []
        span = max(window, self.attachment.frames if self.attachment else 0)
        is_anywhere = rng.random() >= self.settings.train.from_start
        start = int(rng.integers(max(1, dataset.frames[[row, *others]].min() - span + 1))) * is_anywhere
        view_seed = rng.integers(1 << 62)
        view = self.symmetries.draw(np.random.default_rng(view_seed)) if self.symmetries else None

        def viewed(row: int, frames: int) -> Observation:
            parts = [lookup(row)[start : start + frames] for lookup in (dataset.read, dataset.given) if lookup]
            values, count = torch.from_numpy(np.concatenate(parts, 1, dtype=np.float32)), len(dataset.fields)
            values = view(values) if view else values
            return Observation(values[:, :count], given=values[:, count:] if dataset.given else None)

        observation = None if dataset.points else viewed(row, window)
        example = viewed([*others, row][0], window) if reads_example else None
        during = slice(start, start + window)
        own = self.head.row(Episode(cached, row, during, observation, self.done, rng, place, example))
        if dataset.parameters:
            own[TOLD] = self.head.config.known.values(dataset.parameters(row))
        if not self.attachment:
            return own
        frames = self.attachment.frames
        if not dataset.points:
            return own | {"examples": torch.stack([viewed(other, frames).values for other in others])}
        during = slice(None) if dataset.inputs else slice(start, start + frames)
        return own | {"examples": torch.stack([self._example(split, other)[during] for other in others])}

    def batch(self, split: Split, step: int, rows: range) -> Batch:
        episodes = self.head.episodes_per_row if split == "train" else 1  # a held-out one may cost a fit of its system
        rows = range(rows.start * episodes, rows.stop * episodes)
        each = [self._row(split, np.random.default_rng([self.settings.seed, step, row])) for row in rows]
        batch = {name: torch.stack([torch.as_tensor(row[name]) for row in each]) for name in each[0]}
        if self.attachment and not self.splits[split].dataset.points:
            frames = batch["examples"]
            tokens = example_tokens(self.readers[0], Observation(frames.flatten(0, 2)))[1]
            batch["examples"] = tokens.unflatten(0, frames.shape[:3]).cpu()
        return batch

    def forward(self, batch: Batch) -> Metrics:
        some = next(iter(batch.values()))
        condition = torch.ones(len(some), 1, device=some.device)
        if self.attachment:
            condition = self.attachment(batch["examples"], self.kind, self.dtype)
        with autocast_to(self.dtype, some.device):
            return self.head.loss(batch, self.head.told(condition, batch.get(TOLD)))
