"""The settings of tokenizers and heads. The built-in ones are apart from their networks, to need no torch."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pdeherd.config.section import Section
from pdeherd.config.training import TrainSettings

Share = Annotated[float, Field(ge=0, lt=1)]


class PartSettings(Section):
    """`kind` is the name that the part is registered under."""

    kind: str | None = None
    # The module that registered it. This is only ever quoted in an error, and never imported.
    plugin: str | None = Field(default=None, exclude_if=lambda plugin: plugin is None)


class TokenizerSettings(PartSettings):
    """A tokenizer's own settings class derives from this. Its class variables tell the pipeline what it is."""

    takes_points: ClassVar[bool] = False
    takes_any_grid: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    is_trained: ClassVar[bool] = True

    train: TrainSettings = Field(default=TrainSettings(), exclude_if=lambda train: train == TrainSettings())

    @property
    def shape(self) -> Self:
        """What a stored tokenizer keeps of its settings."""
        return self.model_copy(update={"train": TrainSettings()})


class HeadSettings(PartSettings):
    """A head's own settings class derives from this. Its class variables tell the pipeline what it is."""

    takes_points: ClassVar[bool] = False
    has_tokenizer: ClassVar[bool] = False
    encoder: ClassVar[type[TokenizerSettings] | None] = None  # what `tokenizer.*` holds, if it has no tokenizer


class FieldGroup(Section):
    """The channels that one neural field represents, and the coordinates that it depends on."""

    fields: Annotated[list[str], Field(min_length=1)]
    axes: list[NonNegativeInt] | None = None


class FieldShape(Section):
    basis: Literal["siren", "fourier"] = "siren"
    frequency: PositiveFloat = 10.0
    inner_steps: PositiveInt = 3
    inner_rate: PositiveFloat = 1e-2
    learn_inner_rate: bool = True


class CoralFields(FieldShape):
    input_frequency: PositiveFloat | None = None
    groups: list[FieldGroup] = []


class AttentionShape(Section):
    heads: PositiveInt = 4
    highest_octave: PositiveFloat = 4
    bands: Annotated[list[PositiveFloat], Field(min_length=1)] = [2, 3]
    local: bool = True


class AromaAttention(AttentionShape):
    encode_geometry: bool = True


class AutoencoderSettings(TokenizerSettings):
    cells: PositiveInt = 16
    width: PositiveInt = 64
    depth: NonNegativeInt = 2
    code_size: PositiveInt = 8


class ContinuousSettings(AutoencoderSettings):
    kind: str | None = "continuous"
    tolerance: NonNegativeFloat = 3e-4


class DiscreteSettings(AutoencoderSettings):
    is_discrete: ClassVar[bool] = True

    kind: str | None = "discrete"
    codes: PositiveInt = 2
    codebook: Annotated[int, Field(ge=2, le=32000)] = 256
    commitment: NonNegativeFloat = 10.0


class ModalSettings(TokenizerSettings):
    takes_any_grid: ClassVar[bool] = True
    is_trained: ClassVar[bool] = False

    kind: str | None = "modal"
    modal_cells: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)] = [8, 4, 2]
    code_size: PositiveInt = 8


class PointTokenizerSettings(AutoencoderSettings):
    takes_points: ClassVar[bool] = True

    dropout: Share = 0.1


class CoralSettings(PointTokenizerSettings):
    kind: str | None = "coral"
    field: CoralFields = CoralFields()


class AromaSettings(PointTokenizerSettings):
    kind: str | None = "aroma"
    attention: AromaAttention = AromaAttention()
    kl_weight: NonNegativeFloat = 1e-4


class NoTokenizer(TokenizerSettings):
    """The `tokenizer` section of a head that reads the data directly. It may describe the head's own encoder."""

    is_trained: ClassVar[bool] = False


class IpotEncoder(NoTokenizer):
    attention: AttentionShape = AttentionShape()


class TimeFlowEncoder(NoTokenizer):
    code_size: PositiveInt = 8
    field: FieldShape = FieldShape()


class NetworkSettings(HeadSettings):
    width: PositiveInt = 64
    depth: PositiveInt = 3


class ProcessorSettings(NetworkSettings):
    """Of a head that works on the codes of a tokenizer of points."""

    has_tokenizer: ClassVar[bool] = True
    takes_points: ClassVar[bool] = True


class SteadyProcessorSettings(ProcessorSettings):
    refine: bool = True


class DiffusionSettings(ProcessorSettings):
    denoising_steps: NonNegativeInt = 3
    least_noise: Annotated[float, Field(gt=0, lt=1)] = 1e-2


class IpotSettings(NetworkSettings):
    takes_points: ClassVar[bool] = True
    encoder: ClassVar[type[TokenizerSettings] | None] = IpotEncoder

    latents: PositiveInt = 64


class TimeFlowSettings(NetworkSettings):
    takes_points: ClassVar[bool] = True
    encoder: ClassVar[type[TokenizerSettings] | None] = TimeFlowEncoder


class OperatorSettings(HeadSettings):
    width: PositiveInt = 12
    filters: PositiveInt = 4
    fluxes: PositiveInt = 2
    code_size: PositiveInt = 3
    systems: PositiveInt = 32
    substeps: PositiveInt | None = None
    fewest_substeps: PositiveInt = 1
    rollout: PositiveInt = 3
    single_steps: Annotated[float, Field(ge=0, le=1)] = 0.4
    starts: NonNegativeInt = 0
