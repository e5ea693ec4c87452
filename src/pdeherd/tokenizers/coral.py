"""CORAL's encoder: a modulated neural field for each group of channels, whose codes are the tokens."""

from collections.abc import Iterator

import torch
from torch import nn

from pdeherd.config.parts import CoralSettings, FieldGroup
from pdeherd.data.clouds import Cloud, Coordinates, PointValues
from pdeherd.data.frame_format import FrameFormat
from pdeherd.nn.neural_field import ModulatedField
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.points import Codes, PointTokenizer
from pdeherd.training.task import Metrics


class GroupField(ModulatedField):
    def __init__(self, group: FieldGroup, frame: FrameFormat, shape: CoralSettings) -> None:
        channels, axes = [frame.fields.index(name) for name in group.fields], group.axes or list(range(frame.axes))
        is_given, field = channels[0] < frame.inputs, shape.field
        if is_given and field.input_frequency:
            field = field.model_copy(update={"frequency": field.input_frequency})
        super().__init__(len(axes), len(channels), shape.cells * shape.code_size, shape.width, shape.depth, field)
        self.channels, self.is_given = slice(channels[0], channels[-1] + 1), is_given
        self.register_buffer("axes", torch.tensor(axes), persistent=False)

    def own_points(self, points: Coordinates) -> Coordinates:
        return points.index_select(-1, self.get_buffer("axes"))

    def own(self, cloud: Cloud) -> Cloud:
        return Cloud(self.own_points(cloud.points), cloud.values[..., self.channels], cloud.weights)


def _groups(frame: FrameFormat, shape: CoralSettings) -> list[FieldGroup]:
    """By default one field for what is given and one for the rest."""
    sides = [list(names) for names in (frame.fields[: frame.inputs], frame.fields[frame.inputs :]) if names]
    groups = shape.field.groups or [FieldGroup(fields=names) for names in sides]
    named = [name for group in groups for name in group.fields]
    is_one_sided = all(any(set(group.fields) <= set(side) for side in sides) for group in groups)
    is_in_order = named == [name for name in frame.fields if name in named] and set(sides[-1]) <= set(named)
    if not (is_one_sided and is_in_order) or any(axis >= frame.axes for group in groups for axis in group.axes or []):
        raise PdeherdError(
            f"tokenizer.field.groups must name the fields {', '.join(frame.fields)} in that order, with given and "
            f"targets apart, and axes below {frame.axes}."
        )
    return groups


class CoralTokenizer(PointTokenizer):
    Settings = CoralSettings
    shape: CoralSettings

    def __init__(self, frame: FrameFormat, shape: CoralSettings) -> None:
        fields = [GroupField(group, frame, shape) for group in _groups(frame, shape)]
        super().__init__(frame, shape, len(fields) * shape.cells)
        self.fields, self.groups = nn.ModuleList(fields), fields
        self.learns_inputs_alone = False  # what is given has fields of its own
        self.given_cells = shape.cells * sum(field.is_given for field in fields)

    def blocks(self) -> list[nn.Module]:
        return [field.hidden for field in self.groups]

    def compile_blocks(self) -> None:
        for field in self.groups:
            field.compile_steps()

    def _codes(self, fields: list[GroupField], cloud: Cloud) -> Codes:
        return torch.cat([field.encode(field.own(cloud)) for field in fields], 1).unflatten(1, (-1, self.tokens.code))

    def analyse(self, cloud: Cloud) -> Codes:
        return self._codes(self.groups, cloud)

    def input_tokens(self, cloud: Cloud) -> Codes:
        tokens = self.tokens_of(self._codes([field for field in self.groups if field.is_given], cloud))
        return nn.functional.pad(tokens, (0, 0, 0, self.tokens.cell_count - self.given_cells))

    def _by_field(self, codes: Codes) -> Iterator[tuple[GroupField, torch.Tensor]]:
        return zip(self.groups, codes.flatten(1).chunk(len(self.groups), 1), strict=True)

    def targets(self, tokens: Codes, points: Coordinates) -> PointValues:
        pairs = self._by_field(self.codes_of(tokens))
        return torch.cat([field(code, field.own_points(points)) for field, code in pairs if not field.is_given], -1)

    def loss(self, seen: Cloud, asked: Cloud, noise: Codes, settings: CoralSettings) -> Metrics:
        pairs = self._by_field(self.analyse(seen))
        errors = [field.own(asked).misfit(field(code, field.own_points(asked.points))) for field, code in pairs]
        return {"loss": torch.stack(errors).mean()}
