"""What a head is: a model of its own, which a pretrained backbone may condition."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor, nn

from pdeherd.config.parts import HeadSettings
from pdeherd.config.registry import HEADS, Registry
from pdeherd.data.clouds import Samples
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.observation import Observation
from pdeherd.models.known_inputs import ByParameter, KnownInputs
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics

Condition = Float[Tensor, "row condition"]
Paths = Float[Tensor, "path step channel point"]
BatchRow = dict[str, np.ndarray | Tensor]
Rows = Int[np.ndarray, " member"]
TOLD = "known_parameters"  # the entry of a batch that holds them, in the user's units


def spaced(groups: list[Rows], most: int) -> list[Rows]:
    """At most so many environments, at even intervals."""
    count = min(most, len(groups))
    return [groups[at * len(groups) // count] for at in range(count)]


@dataclass(frozen=True)
class HeadConfig:
    """All that a head is built from."""

    settings: HeadSettings
    frame: FrameFormat
    shape: Any  # the settings of its tokenizer, or of the `encoder` that it has in place of one
    window: int
    condition: int = 1  # numbers in the backbone's embedding; without a backbone the condition is a constant
    known: KnownInputs = field(default_factory=KnownInputs)


@dataclass(eq=False)
class CachedSplit:
    """One split, as a head trains on it."""

    dataset: Dataset
    points: int  # drawn from each trajectory in a step
    tokenize: Callable[[Observation], Shaped[Tensor, "time cell code"]]
    path: Path | None = None  # of the files, for what they record beside the values

    def __post_init__(self) -> None:
        self.tokens = lru_cache(1 << 16)(self._tokens)

    def _tokens(self, row: int) -> Shaped[Tensor, "time cell code"]:
        return self.tokenize(Observation.of(self.dataset[row])).cpu()


@dataclass(frozen=True)
class Episode:
    """What one row of a batch is made from."""

    split: CachedSplit
    row: int
    frames: slice
    observation: Observation | None  # on a grid: those frames, under this row's symmetry
    done: float  # the share of the run that lies behind
    rng: np.random.Generator
    environment: int | None = None  # its place among the environments that are trained on; None if it has none
    # For a head that reads examples itself: the same frames of another trajectory of the environment, if there is one.
    example: Observation | None = None


@dataclass(frozen=True)
class Request:
    """A forecast that is asked for: one path at each temperature. Only a stochastic head gets more than one."""

    history: Observation
    queries: Float[Tensor, "point axis"]
    steps: int
    condition: Condition
    temperatures: Sequence[float]
    generator: torch.Generator
    examples: Sequence[Observation] = ()


class Head(nn.Module, ABC):
    """A subclass needs three methods: `row` makes one row of a batch, `loss` scores a batch, and `paths` forecasts.

    The constructor takes no data. A stored head is built by it and given its `state_dict`, so whatever it learns must
    be a parameter or a buffer. `loss` and `paths` get a `condition` of `config.condition` numbers: a backbone's summary
    of the examples, or a constant, and then any known parameters, standardised. If `frame.masked`, frames on a grid
    are NaN where they are masked.
    """

    registry: ClassVar[Registry] = HEADS
    Settings: ClassVar[type[HeadSettings]] = HeadSettings
    model_class: ClassVar[str] = "pdeherd.models.head_model:HeadModel"  # what users get; by name, as it imports heads
    is_stochastic = False  # whether its paths differ with the temperature
    takes_steady: ClassVar[bool] = True  # problems that map input fields to target fields, without time
    takes_trajectories: ClassVar[bool] = True
    takes_series: ClassVar[bool] = False
    needs_every_point: ClassVar[bool] = False
    most_examples: ClassVar[int] = 0  # that it reads itself, on a grid, when it has no backbone
    reads_parameters: ClassVar[bool] = False  # itself, from the batch and the history, and not in its condition
    reads_given: ClassVar[bool] = False  # static fields and forcing, from an observation's `given`
    most_environments: int | None = None  # that it trains on, at even intervals
    episodes_per_row = 1  # how many of its rows count as one of `train.batch`
    # A function from a dataset to what the tokenizer is fitted to, if that is not the data as they are.
    tokenizer_view: ClassVar[Any] = None

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__()
        self.config, self.settings, self.frame = config, config.settings, config.frame
        if tokenizer:
            self.tokenizer = tokenizer.requires_grad_(False)

    @classmethod
    def told_numbers(cls, known: KnownInputs) -> int:
        """How many numbers the parameters add to the condition."""
        return 0 if cls.reads_parameters else known.feature_count

    def told(self, condition: Condition, parameters: ByParameter | None) -> Condition:
        """The condition with the parameters, which are in the user's units."""
        known = self.config.known
        if parameters is None or not self.told_numbers(known):
            return condition
        return torch.cat([condition, known.features(known.scaled(parameters)).to(condition)], 1)

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        """Take scales from the training data."""

    def compile_blocks(self) -> None:
        """Switch to compiled code, where that repays its start-up."""

    def tokenize(self, observation: Observation) -> Float[Tensor, "time cell code"]:
        return self.tokenizer.encode(*observation.flat())

    def blocks(self) -> list[nn.Module]:
        """Its repeated hidden blocks, whose matrices Muon updates. All other weights are updated by AdamW."""
        return []

    def coupled_weights(self) -> list[nn.Parameter]:
        """The few weights that `train.optimizer=soap` updates, with those that act together next to each other."""
        return []

    @abstractmethod
    def row(self, episode: Episode) -> BatchRow:
        """Named arrays, of the same shapes in every row. They are stacked into a batch and moved to the device."""

    @abstractmethod
    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        """Means over the rows, of which the one named `loss` is minimised."""

    @abstractmethod
    def paths(self, request: Request) -> Paths:
        """The target channels at the queries, finite and in the units of the history. A grid's points are flattened."""
