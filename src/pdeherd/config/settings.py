"""The typed settings that recipes and `key=value` overrides are checked against. docs/settings.md explains each."""

from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from pdeherd.runtime.choices import Engine, Precision
from pdeherd.runtime.errors import PdeherdError

Symmetry = Literal["shift", "negate", "flip", "flip_negated", "transpose", "transpose_negated"]
PATHS = {"path", "validation_path", "test_path"}
Rows = Annotated[list[int], Field(min_length=2, max_length=2)]
Pack = Annotated[list[PositiveInt], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class FileSettings(Section):
    """How to read a user's file, where the file itself does not say."""

    key: str | None = None
    axes: str | None = None
    per_environment: PositiveInt | None = None
    periodic: bool | list[bool] | list[str] | None = None
    stride: PositiveInt = 1
    inputs: str | None = None
    points: str | None = None
    series_rows: Annotated[int, Field(ge=8)] = 168


class DataSettings(FileSettings):
    path: str | None = None
    validation_path: str | None = None
    test_path: str | None = None
    equation: str | None = None
    physics: dict[str, Any] = {}
    shifted: dict[str, dict[str, Any]] = {}
    environments: PositiveInt = 1200
    trajectories: PositiveInt = 10
    held_out_environments: PositiveInt = 120
    held_out_trajectories: PositiveInt = 10
    symmetries: list[Symmetry] = []
    vectors: list[list[str]] | None = None
    window: Annotated[int, Field(ge=2)] = 10
    horizon: Annotated[int, Field(ge=2)] | None = None
    observed: Annotated[float, Field(gt=0, le=1)] = 1.0
    first_frame: NonNegativeInt = 0
    ends_only: bool = False
    train_rows: Rows | None = None
    test_rows: Rows | None = None
    finer: dict[str, Any] = {}
    seed: NonNegativeInt = 0
    label: str | None = None

    @property
    def name(self) -> str:
        return self.label or (PurePath(self.path).stem if self.path else str(self.equation))


class MixedData(DataSettings):
    weight: PositiveFloat = 1.0


class MixtureSettings(Section):
    datasets: list[MixedData] = []
    held_out: list[MixedData] = []


class TrainSettings(Section):
    steps: PositiveInt = 1000
    seconds: PositiveFloat | None = None
    batch: PositiveInt = 8
    accumulation: PositiveInt = 1
    optimizer: Literal["muon", "adamw"] = "muon"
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


class FieldGroup(Section):
    """The channels that one neural field represents, and the coordinates that it depends on."""

    fields: Annotated[list[str], Field(min_length=1)]
    axes: list[NonNegativeInt] | None = None


class FieldShape(Section):
    basis: Literal["siren", "fourier"] = "siren"
    frequency: PositiveFloat = 10.0
    input_frequency: PositiveFloat | None = None
    inner_steps: PositiveInt = 3
    inner_rate: PositiveFloat = 1e-2
    learn_inner_rate: bool = True
    groups: list[FieldGroup] = []


class AttentionShape(Section):
    heads: PositiveInt = 4
    highest_octave: PositiveFloat = 4
    bands: Annotated[list[PositiveFloat], Field(min_length=1)] = [2, 3]
    encode_geometry: bool = True
    local: bool = True


class TokenizerShape(Section):
    kind: Literal["discrete", "continuous", "modal", "coral", "aroma"] = "continuous"
    cells: PositiveInt = 16
    modal_cells: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)] = [8, 4, 2]
    width: PositiveInt = 64
    depth: NonNegativeInt = 2
    code_size: PositiveInt = 8
    codes: PositiveInt = 2
    codebook: Annotated[int, Field(ge=2, le=32000)] = 256
    field: FieldShape = FieldShape()
    attention: AttentionShape = AttentionShape()

    @property
    def takes_points(self) -> bool:
        return self.kind in ("coral", "aroma")


class TokenizerSettings(TokenizerShape):
    tolerance: NonNegativeFloat = 3e-4
    commitment: NonNegativeFloat = 10.0
    kl_weight: NonNegativeFloat = 1e-4
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    train: TrainSettings = TrainSettings()

    @property
    def shape(self) -> TokenizerShape:
        return TokenizerShape(**self.model_dump(include=set(TokenizerShape.model_fields)))


class ShardSettings(Section):
    views: PositiveInt = 4
    megabytes: PositiveFloat = 64
    source: str | None = None


class ModelSettings(Section):
    objective: Literal["next_token", "next_frame", "mixture"] = "next_frame"
    width: PositiveInt = 256
    depth: PositiveInt = 8
    heads: PositiveInt = 4
    mlp_ratio: PositiveFloat = 3.0
    init: Literal["tuned", "stock"] = "tuned"
    components: PositiveInt = 4
    laws: bool = False

    @property
    def mlp_width(self) -> int:
        return round(self.mlp_ratio * self.width)

    @validator(mode="after")
    def _heads_divide_the_width(self) -> "ModelSettings":
        if self.width % (2 * self.heads) or self.width < 16 * self.heads:
            raise ValueError(f"width {self.width} must be an even number, 16 or more, times the {self.heads} heads")
        return self


class HeadSettings(Section):
    kind: Literal["unet", "mlp", "ode", "diffusion", "ipot", "timeflow", "infinity"] | None = None
    width: PositiveInt = 64
    depth: PositiveInt = 3
    latents: PositiveInt = 64
    denoising_steps: NonNegativeInt = 3
    least_noise: Annotated[float, Field(gt=0, lt=1)] = 1e-2
    refine: bool = True

    @property
    def has_tokenizer(self) -> bool:
        return self.kind in ("mlp", "ode", "diffusion", "infinity")


class FinetuneSettings(Section):
    needs_backbone: bool = False
    lora_rank: NonNegativeInt = 0
    examples: PositiveInt = 1
    example_frames: PositiveInt | None = None


class PretrainSettings(TrainSettings):
    packs: Annotated[list[Pack], Field(min_length=1)] = [[6], [5, 1], [4, 2], [3, 3], [2, 2, 2]]
    from_start: Annotated[float, Field(ge=0, lt=1)] = 0.7
    activation_checkpointing: bool = False


class EvaluationSettings(Section):
    examples: NonNegativeInt | None = None
    history: PositiveInt = 1
    steps: PositiveInt | None = None
    trajectories: PositiveInt = 1200
    ensemble_trajectories: PositiveInt = 240
    samples: Annotated[int, Field(ge=2)] = 16
    generated: NonNegativeInt = 0
    sweep: bool = True


class HubSettings(Section):
    repo: str | None = None
    private: bool = True
    every: PositiveInt | None = None


class WandbSettings(Section):
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "pdeherd"
    entity: str | None = None


class Settings(Section):
    recipe: str
    size: str
    description: str = ""
    engine: Engine | None = None
    output: str | None = None
    seed: NonNegativeInt = 0
    backbone: str | None = None
    data: DataSettings = DataSettings()
    mixture: MixtureSettings = MixtureSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    shards: ShardSettings = ShardSettings()
    model: ModelSettings = ModelSettings()
    head: HeadSettings = HeadSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    train: PretrainSettings = PretrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    hub: HubSettings = HubSettings()
    wandb: WandbSettings = WandbSettings()

    @validator(mode="after")
    def _objective_suits_the_tokens(self) -> "Settings":
        kinds = {"next_token": ["discrete"], "mixture": ["continuous"]}
        needed = kinds.get(self.model.objective, ["continuous", "modal", "coral", "aroma"])
        if self.tokenizer.kind not in needed:
            raise ValueError(f"model.objective={self.model.objective} needs tokenizer.kind={needed[0]}")
        if self.model.laws and self.tokenizer.kind != "modal":
            raise ValueError("model.laws needs a foundation recipe")
        if self.head.has_tokenizer and not self.tokenizer.takes_points:
            raise ValueError(f"head.kind={self.head.kind} needs tokenizer.kind=coral or aroma")
        if (self.mixture.datasets or self.mixture.held_out) and (self.tokenizer.kind != "modal" or self.head.kind):
            raise ValueError("a mixture of datasets needs a foundation recipe")
        return self

    @property
    def datasets(self) -> list[MixedData]:
        """What is trained on: the mixture, and any data named beside it."""
        is_named = self.data.path or self.data.equation or not self.mixture.datasets
        return [*self.mixture.datasets, *([MixedData(**self.data.model_dump())] if is_named else [])]

    @property
    def on_points(self) -> bool:
        return self.tokenizer.takes_points or self.head.kind in ("ipot", "timeflow")

    def require_backbone(self) -> None:
        if self.finetune.needs_backbone and not self.backbone:
            raise PdeherdError(f"recipe={self.recipe} starts from a pretrained model. Name one with backbone=.")

    def with_data(self, data: DataSettings) -> "Settings":
        plain = DataSettings(**data.model_dump(include=set(DataSettings.model_fields)))
        return self.model_copy(update={"data": plain, "mixture": MixtureSettings()})


def check_batch(settings: TrainSettings, ranks: int, prefix: str) -> None:
    if settings.batch % (ranks * settings.accumulation):
        raise PdeherdError(
            f"{prefix}.batch={settings.batch} is the global batch, and does not divide among {ranks} ranks "
            f"with {prefix}.accumulation={settings.accumulation}. "
            f"Choose a multiple of {ranks * settings.accumulation}."
        )


# These change how the work is done or shown, not what is learnt: a run resumes, and a cached tokenizer is
# reused, whatever their values.
_HOW_TO_TRAIN = {"accumulation", "compile", "checkpoint_every", "keep_checkpoints", "log_every", "validations"}


def learnt_by_tokenizer(settings: TokenizerSettings) -> dict[str, Any]:
    return settings.model_dump(exclude={"train": _HOW_TO_TRAIN})


def learnt_by_run(settings: Settings) -> dict[str, Any]:
    unlearnt = {*PATHS, "shifted", "finer", "label"}
    return {
        "seed": settings.seed,
        # Files are compared by content, so they may move.
        "data": settings.data.model_dump(exclude=unlearnt),
        "mixture": [data.model_dump(exclude=unlearnt) for data in settings.mixture.datasets],
        "head": settings.head.model_dump(),
        "finetune": settings.finetune.model_dump(exclude={"needs_backbone"}),
        "tokenizer": learnt_by_tokenizer(settings.tokenizer),
        "shards": settings.shards.model_dump(exclude={"source"}),
        "model": settings.model.model_dump(),
        "train": settings.train.model_dump(exclude=_HOW_TO_TRAIN | {"activation_checkpointing"}),
    }


def shareable(settings: Settings) -> dict[str, Any]:
    """The settings without what points into the author's machine or accounts."""
    private: Any = {"output": True, "hub": True, "wandb": True, "backbone": True, "shards": {"source"}}
    mixture = {name: {"__all__": PATHS} for name in MixtureSettings.model_fields}
    return settings.model_dump(exclude=private | {"data": PATHS, "mixture": mixture})
