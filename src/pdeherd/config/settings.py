"""The typed settings that recipes and `key=value` overrides are checked against. docs/settings.md explains each."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, SerializeAsAny
from pydantic import model_validator as validator

from pdeherd.config.applicability import GENERATION, unused_keys
from pdeherd.config.chosen_parts import checked_parts
from pdeherd.config.overrides import Values, check, is_under, without
from pdeherd.config.parts import HeadSettings, OperatorSettings, TokenizerSettings
from pdeherd.config.registry import EQUATIONS
from pdeherd.config.section import Section
from pdeherd.config.training import TrainSettings
from pdeherd.runtime.choices import EngineName
from pdeherd.runtime.errors import NewerFormat, PdeherdError
from pdeherd.runtime.released import is_old_settings, upgraded_settings

Symmetry = Literal["shift", "negate", "flip", "flip_negated", "transpose", "transpose_negated"]
PATHS = {"path", "validation_path", "test_path"}
Rows = Annotated[list[int], Field(min_length=2, max_length=2)]
Pack = Annotated[list[PositiveInt], Field(min_length=1)]
# Raise this, and extend runtime/released.py, whenever a key goes or a default changes.
CONFIG_VERSION = 1
# These sections stay whole in a run's config, because another recipe or a backbone may give their keys a use.
BORROWED = ("data", "finetune")


def _listed(value: Any) -> Any:
    """A list may be written without brackets, as in `lon,lat`."""
    if not isinstance(value, str):
        return value
    items = [{"true": True, "false": False}.get(item.strip().lower(), item.strip()) for item in value.split(",")]
    return items[0] if items in ([True], [False]) else items


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) or None if isinstance(value, list | tuple) else value


Names = Annotated[str | None, BeforeValidator(_joined)]  # with commas; a list is taken too


class FileSettings(Section):
    """How to read a user's file, where the file itself does not say."""

    key: str | None = None
    axes: str | None = None
    per_environment: PositiveInt | None = None
    periodic: Annotated[bool | list[bool] | list[str] | None, BeforeValidator(_listed)] = None
    stride: PositiveInt = 1
    inputs: str | None = None
    points: str | None = None
    parameters: Names = None
    static: Names = None
    forcing: Names = None
    series_rows: Annotated[int, Field(ge=8)] = 168
    options: dict[str, Any] = {}  # the settings of a plugin's reader


class DataSettings(FileSettings):
    path: str | None = Field(default=None, min_length=1)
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
        if self.label or not self.path:
            return self.label or str(self.equation)
        path = PurePath(self.path)
        return next((name for name in (path.stem, *path.parent.parts[::-1]) if "*" not in name), "files")  # of a glob

    def unused(self) -> dict[str, str]:
        if self.path:
            return dict.fromkeys(GENERATION, "it is for built-in equations, and these data come from files")
        of_files = {*FileSettings.model_fields, *PATHS, "train_rows", "test_rows"} - {"stride", "path", "parameters"}
        is_generated = self.equation and self.equation in EQUATIONS  # airfoils are solved into files
        return dict.fromkeys(
            of_files if is_generated else (), f"it is for files, and data={self.equation} is generated"
        )


class MixedData(DataSettings):
    weight: PositiveFloat = 1.0


class MixtureSettings(Section):
    datasets: list[MixedData] = []
    held_out: list[MixedData] = []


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


class FinetuneSettings(Section):
    needs_backbone: bool = False
    lora_rank: NonNegativeInt = 0
    examples: PositiveInt = 1
    example_frames: PositiveInt | None = None


class PretrainSettings(TrainSettings):
    packs: Annotated[list[Pack], Field(min_length=1)] = [[6], [5, 1], [4, 2], [3, 3], [2, 2, 2]]
    from_start: Annotated[float, Field(ge=0, lt=1)] = 0.7
    activation_checkpointing: bool = False


class OperatorStageSettings(OperatorSettings):
    """The operator under a backbone. Its shape and its training start from those of recipe=operator."""

    enabled: bool = False
    sharded_points: PositiveInt | None = None
    backbone_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    train: PretrainSettings = PretrainSettings()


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
    config_version: Literal[1] = 1
    recipe: str
    size: str
    description: str = ""
    engine: EngineName | None = None
    output: str | None = None
    seed: NonNegativeInt = 0
    backbone: str | None = None
    plugins: Annotated[list[Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]], BeforeValidator(_listed)] = []
    data: DataSettings = DataSettings()
    mixture: MixtureSettings = MixtureSettings()
    operator: OperatorStageSettings = OperatorStageSettings()
    tokenizer: SerializeAsAny[TokenizerSettings]
    shards: ShardSettings = ShardSettings()
    model: ModelSettings = ModelSettings()
    head: SerializeAsAny[HeadSettings]
    finetune: FinetuneSettings = FinetuneSettings()
    train: PretrainSettings = PretrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    hub: HubSettings = HubSettings()
    wandb: WandbSettings = WandbSettings()

    @validator(mode="before")
    @classmethod
    def _with_parts(cls, values: Mapping[str, Any]) -> Values:
        return {**values, **dict(zip(("tokenizer", "head"), checked_parts(values), strict=True))}

    @validator(mode="after")
    def _parts_suit_each_other(self) -> "Settings":
        tokenizer, objective = self.tokenizer, self.model.objective
        if self.head.has_tokenizer and not tokenizer.takes_points:
            raise ValueError(f"head.kind={self.head.kind} needs tokenizer.kind=coral or aroma")
        if self.has_mixture and not tokenizer.takes_any_grid:
            raise ValueError("a mixture of datasets needs a foundation recipe")
        if self.head.kind:
            return self
        is_on_one_grid = not (tokenizer.takes_points or tokenizer.takes_any_grid)
        if tokenizer.is_discrete != (objective == "next_token") or (objective == "mixture" and not is_on_one_grid):
            needed = "discrete" if objective == "next_token" else "continuous"
            raise ValueError(f"model.objective={objective} needs tokenizer.kind={needed}")
        if self.model.laws and not tokenizer.takes_any_grid:
            raise ValueError("model.laws needs a foundation recipe")
        return self

    def unused(self) -> dict[str, str]:
        return dict(reversed(list(unused_keys(self))))  # the first reason for a key wins

    @property
    def takes_operator(self) -> bool:
        return not self.head.kind and (self.tokenizer.kind, self.model.objective) == ("continuous", "next_frame")

    @property
    def has_operator(self) -> bool:
        return self.takes_operator and self.operator.enabled

    def of_operator(self, seconds: float | None) -> "Settings":
        """Those of a run that trains the operator alone, for so long."""
        head = self.operator.model_dump(include=set(OperatorSettings.model_fields)) | {"kind": "operator"}
        own = {"recipe": "operator", "head": head, "train": self.operator.train.model_dump() | {"seconds": seconds}}
        return check(Settings, self.model_dump(include={"size", "seed", "data", "wandb"}) | own)

    @property
    def has_mixture(self) -> bool:
        return bool(self.mixture.datasets or self.mixture.held_out)

    @property
    def folder(self) -> Path:
        """The run's output folder."""
        data = "shards" if self.shards.source else "mixture" if self.mixture.datasets else self.data.name
        return Path(self.output or f"runs/{self.recipe}-{data}-{self.size}").expanduser()

    @property
    def datasets(self) -> list[MixedData]:
        """What is trained on: the mixture, and any data named beside it."""
        is_named = self.data.path or self.data.equation or not self.mixture.datasets
        return [*self.mixture.datasets, *([MixedData(**self.data.model_dump())] if is_named else [])]

    @property
    def on_points(self) -> bool:
        return self.tokenizer.takes_points or self.head.takes_points

    def require_backbone(self) -> None:
        if self.finetune.needs_backbone and not self.backbone:
            raise PdeherdError(f"recipe={self.recipe} starts from a pretrained model. Name one with backbone=.")

    def with_data(self, data: DataSettings) -> "Settings":
        plain = DataSettings(**data.model_dump(include=set(DataSettings.model_fields)))
        return self.model_copy(update={"data": plain, "mixture": MixtureSettings()})


def stored_settings(values: Values) -> Settings:
    """From a run's config.yaml, or the `recipe` in a model. This imports no plugin."""
    if (version := values.get("config_version", 0)) not in range(CONFIG_VERSION + 1):
        raise NewerFormat(
            f"config_version is {version}, and this release reads up to {CONFIG_VERSION}. Upgrade pdeherd."
        )
    return check(Settings, upgraded_settings(values) if is_old_settings(values) else values)


def applicable(settings: Settings, keeping: Iterable[str] = BORROWED) -> Values:
    """The settings that have an effect, and the sections in `keeping`."""
    unused = [key for key in settings.unused() if not is_under(key, keeping)]
    return without(settings.model_dump(), unused)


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
    """The settings that decide the trained weights. Files are compared by content, so their paths may change."""
    of_data = {*PATHS, "shifted", "finer", "label"}
    unlearnt = ["train.activation_checkpointing", "finetune.needs_backbone", "shards.source"]
    unlearnt += ["head.plugin", "tokenizer.plugin", *(f"data.{key}" for key in of_data)]
    unlearnt += [f"{part}train.{key}" for part in ("", "tokenizer.", "operator.") for key in _HOW_TO_TRAIN]
    values = without(applicable(settings, keeping=()), unlearnt)
    sections = "seed", "data", "head", "finetune", "operator", "tokenizer", "shards", "model", "train"
    mixture = [data.model_dump(exclude=of_data) for data in settings.mixture.datasets]
    return {name: values[name] for name in sections if name in values} | {"mixture": mixture}


def shareable(settings: Settings) -> dict[str, Any]:
    """The settings without what points into the author's machine or accounts."""
    from_data = settings.model_copy(update={"shards": settings.shards.model_copy(update={"source": None})})
    private = ["output", "hub", "wandb", "backbone", "shards.source", *(f"data.{key}" for key in PATHS)]
    values = without(applicable(from_data), private)
    return values | {
        "mixture": {name: [without(data, PATHS) for data in each] for name, each in values["mixture"].items()}
    }
