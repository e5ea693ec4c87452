"""The task that fits each kind of tokenizer."""

from collections.abc import Callable

import torch

from pdeherd.config.settings import Settings
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.tokenizers.base import GridTokenizer, Tokenizer
from pdeherd.tokenizers.kinds import KINDS
from pdeherd.tokenizers.modal import ModalTokenizer
from pdeherd.tokenizers.point_task import PointTokenizerTask
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.tokenizers.task import (
    SAMPLED_NUMBERS,
    TokenizerTask,
    initial_tokenizer,
    reconstruction_report,
    sample_frames,
)
from pdeherd.training.task import Split


def fitting(datasets: dict[Split, Dataset], settings: Settings) -> Callable[[], TokenizerTask | PointTokenizerTask]:
    """Each call gives the same untrained task."""
    train, own, seed = datasets["train"], settings.tokenizer, settings.seed
    sampled = {} if own.takes_points else SAMPLED_NUMBERS
    samples = {split: sample_frames(datasets[split], size, seed) for split, size in sampled.items()}

    def untrained() -> TokenizerTask | PointTokenizerTask:
        torch.manual_seed(seed)
        if not own.takes_points:
            tokenizer = initial_tokenizer(train, samples["train"], own)
            return TokenizerTask(tokenizer, samples, own, settings.data.symmetries, seed)
        on_points = KINDS[own.kind](FrameFormat.of(train), own.shape)
        assert isinstance(on_points, PointTokenizer)
        return PointTokenizerTask(on_points, datasets, own, seed)

    return untrained


def _report_on(tokenizer: GridTokenizer, dataset: Dataset, seed: int) -> dict[str, float]:
    sample = sample_frames(dataset, SAMPLED_NUMBERS["validation"], seed)
    return reconstruction_report(tokenizer.on(dataset.frame_shape, dataset.name), sample)


def modal_tokenizer(validation: Dataset, settings: Settings) -> Tokenizer:
    """It has nothing to learn."""
    tokenizer = ModalTokenizer(FrameFormat.of(validation), settings.tokenizer.shape)
    tokenizer.report = _report_on(tokenizer, validation, settings.seed)
    return tokenizer


def still_serves(tokenizer: Tokenizer, dataset: Dataset) -> bool:
    """Whether it reconstructs these data about as well as its own. Tokens of other physics or units would not do."""
    if not isinstance(tokenizer, GridTokenizer) or tokenizer.frame.shape != dataset.frame_shape:
        return False
    if (tokenizer.frame.periodic, tokenizer.frame.repeats_end) != (dataset.periodic, dataset.repeats_end):
        return False
    return _report_on(tokenizer, dataset, 0)["relative_l2"] < max(2 * tokenizer.report["relative_l2"], 1e-3)
