"""CORAL's processor for steady problems: a residual MLP from the codes of the inputs to those of the targets."""

from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.parts import SteadyProcessorSettings
from pdeherd.data.clouds import Cloud, draw_points
from pdeherd.models.heads.head import BatchRow, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.nn.losses import root_mean_square
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.coral import CoralTokenizer
from pdeherd.tokenizers.points import Codes, PointTokenizer
from pdeherd.training.task import Batch, Metrics

Features = Float[Tensor, "row width"]
CODE_WEIGHT = 0.02  # beside the error of the decoded fields


class Swish(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(1))

    def forward(self, features: Features) -> Features:
        return features * (self.sharpness * features).sigmoid()


class ConditionedMLP(nn.Module):
    """Residual blocks of two layers, whose hidden units a condition scales and shifts."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, condition: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.ups, self.downs = (nn.ModuleList(nn.Linear(width, width) for _ in range(depth)) for _ in range(2))
        self.swish, self.modulation = Swish(), nn.Linear(condition, 2 * depth * width)
        nn.init.zeros_(self.last.weight)
        self.modulation.weight.data *= 0.3

    def blocks(self) -> list[nn.Module]:
        return [*self.ups, *self.downs]

    def forward(self, inputs: Features, modulation: Features) -> Features:
        """`modulation` is `self.modulation` of the condition, which many calls can share."""
        hidden, parts = self.first(inputs).float(), modulation.chunk(2 * len(self.ups), -1)
        for up, down, scale, shift in zip(self.ups, self.downs, parts[::2], parts[1::2], strict=True):
            hidden = hidden + down(self.swish(torch.addcmul(shift, up(hidden), 1 + scale)))
        return self.last(hidden).float()


class CodeMLP(Head):
    Settings = SteadyProcessorSettings
    settings: SteadyProcessorSettings
    takes_trajectories: ClassVar[bool] = False
    parameter_count: ClassVar[int] = 0  # numbers that a case has beside its codes

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        if not isinstance(tokenizer, CoralTokenizer):
            raise PdeherdError(f"head.kind={self.settings.kind} needs tokenizer.kind=coral.")
        self.given, tokens, settings = tokenizer.given_cells, tokenizer.tokens, self.settings
        inputs, outputs = self.given * tokens.code, (tokens.cell_count - self.given) * tokens.code
        self.mlp = ConditionedMLP(
            inputs + self.parameter_count, outputs, settings.width, settings.depth, config.condition
        )
        self.decoders = [field for field in tokenizer.groups if not field.is_given and settings.refine]
        for field in self.decoders:
            field.requires_grad_(True).log_rate.requires_grad_(False)

    def blocks(self) -> list[nn.Module]:
        return [*self.mlp.blocks(), *(field.hidden for field in self.decoders if not field.is_siren)]

    def solved(self, input_codes: Codes, condition: Condition, inputs: Features | None = None) -> Codes:
        """The MLP reads the given codes, unless it is handed other `inputs`."""
        given = input_codes[:, : self.given]
        with torch.autocast(input_codes.device.type, enabled=False):
            targets = self.mlp(given.flatten(1) if inputs is None else inputs, self.mlp.modulation(condition))
        return torch.cat([given, targets.unflatten(1, (-1, input_codes.shape[-1]))], 1)

    def row(self, episode: Episode) -> BatchRow:
        split = episode.split
        drawn = draw_points(split.dataset[episode.row], slice(1), split.points, episode.rng)
        return {"tokens": split.tokens(episode.row), **drawn._asdict()}

    def errors(self, guess: Codes, batch: Batch) -> Metrics:
        code_error = root_mean_square((guess - batch["tokens"][:, 1])[:, self.given :], 1).mean()
        if not self.settings.refine:
            return {"loss": code_error}
        cloud = self.tokenizer.scaling.cloud(Cloud(batch["points"], batch["values"][:, 0], batch["weights"]))
        targets = Cloud(cloud.points, cloud.values[..., self.tokenizer.frame.inputs :], cloud.weights)
        field_error = targets.misfit(self.tokenizer.targets(guess, cloud.points)).mean()
        return {"loss": field_error + CODE_WEIGHT * code_error, "field_error": field_error.detach()}

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        return self.errors(self.solved(batch["tokens"][:, 0], condition), batch)

    def paths(self, request: Request) -> Paths:
        input_codes = self.tokenizer.input_tokens(self.tokenizer.scaling.cloud(Cloud.of(*request.history.flat())))
        return self.tokenizer.decode(self.solved(input_codes, request.condition)[None], request.queries)
