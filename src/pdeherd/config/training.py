"""The settings of one training loop, which a tokenizer has as well as a model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pdeherd.config.section import Section
from pdeherd.runtime.choices import Precision


class TrainSettings(Section):
    steps: PositiveInt = 1000
    seconds: PositiveFloat | None = None
    epochs: PositiveFloat | None = None
    batch: PositiveInt = 8
    accumulation: PositiveInt = 1
    optimizer: Literal["muon", "adamw", "soap"] = "muon"
    rate: PositiveFloat = 1e-2
    adam_ratio: PositiveFloat = 0.3
    weight_decay: NonNegativeFloat = 0.02
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.02
    schedule: Literal["linear", "cosine"] = "linear"
    clip: PositiveFloat = 1.0
    precision: Precision = "auto"
    compile: bool = True
    checkpoint_every: PositiveInt = 1000
    keep_checkpoints: PositiveInt = 2
    log_every: PositiveInt = 20
    validations: PositiveInt = 10
    points: PositiveInt | None = None
