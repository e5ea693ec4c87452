"""Infinity: from the codes of an airfoil's distance and normals, and the inlet velocity, to the codes of the flow."""

from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.aero.body_frame import Coordinates, body_fitted, coordinates, fitted_case, locate, turn_along, units
from pdeherd.aero.case import total_coefficients, wall_count
from pdeherd.aero.forces import Pair, Wall, coefficients, outward_normals, pressure_force, viscous_force
from pdeherd.aero.shapes import from_outline
from pdeherd.aero.training_range import WALL_POINTS, TrainingRange, failed_cases
from pdeherd.data.clouds import Cloud, Samples, draw_points
from pdeherd.data.dataset import Trajectory
from pdeherd.data.observation import Observation
from pdeherd.data.points import points_of
from pdeherd.models.heads.code_mlp import CodeMLP, ConditionedMLP
from pdeherd.models.heads.head import BatchRow, CachedSplit, Condition, Episode, HeadConfig, Paths, Request
from pdeherd.nn.losses import root_mean_square
from pdeherd.runtime.console import progress
from pdeherd.tokenizers.points import Codes, PointTokenizer
from pdeherd.training.task import Batch, Metrics

Fields = Float[Tensor, "row point 4"]
PROBE_HEIGHTS = (0.0, 0.02, 0.1)  # chords; a shape is encoded from these rings, so that it needs no mesh
KEPT_POINTS, ENCODED_POINTS = 1 << 14, 1 << 11
TYPICAL_DRAG, SHAPE_BLUR = 0.015, 0.2  # the blur keeps the learnt drag smooth between the training shapes
LIFT_WEIGHT, DRAG_WEIGHT = 0.5, 0.05


def outline_of(case: Trajectory) -> Wall:
    airfoil = from_outline(points_of(case)[: wall_count(case)], source="The case's wall")
    return torch.tensor(airfoil.resampled(WALL_POINTS // 2), dtype=torch.float32)


def _rings(wall: Wall, heights: Float[Tensor, " ring"]) -> Coordinates:
    points, distance = wall + heights[:, None, None] * outward_normals(wall), heights[:, None].expand(-1, len(wall))
    return coordinates(points, turn_along(wall)[:-1].expand_as(distance), distance).flatten(0, 1)


class Infinity(CodeMLP):
    model_class = "pdeherd.models.airfoil_model:AirfoilModel"
    parameter_count: ClassVar[int] = 2
    needs_every_point: ClassVar[bool] = True  # for the forces
    tokenizer_view = staticmethod(body_fitted)
    input_mean: Float[Tensor, " input"]
    input_scale: Float[Tensor, " input"]
    first_height: Float[Tensor, ""]  # of the training meshes' first points, where the friction is read

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        self.range = TrainingRange()
        sizes = self.mlp.first.in_features, 1, self.settings.width // 2, 2, config.condition
        self.log_drag = ConditionedMLP(*sizes) if self.settings.refine else None
        self.register_buffer("input_mean", torch.zeros(self.mlp.first.in_features))
        self.register_buffer("input_scale", torch.ones_like(self.input_mean))
        self.register_buffer("first_height", torch.zeros(()))

    def blocks(self) -> list[nn.Module]:
        return [*super().blocks(), *(self.log_drag.blocks() if self.log_drag else ())]

    def shape_codes(self, wall: Wall) -> Codes:
        heights = wall.new_tensor(PROBE_HEIGHTS)
        distances, normals = heights.repeat_interleave(len(wall)), outward_normals(wall).repeat(len(heights), 1)
        values = F.pad(torch.cat([distances[:, None], normals], 1), (0, 4))
        cloud = Cloud.of(values.T[None], _rings(wall, heights))
        return self.tokenizer.input_tokens(self.tokenizer.scaling.cloud(cloud))

    def tokenize(self, observation: Observation) -> Float[Tensor, "2 cell code"]:
        case = Trajectory(observation.values.numpy(), points=observation.flat()[1].numpy())
        some = slice(None, None, 1 + case.values.shape[-1] // ENCODED_POINTS)
        values, points = Observation.of(fitted_case(case)).flat()
        solved = self.tokenizer.encode(values[..., some], points[some])[1:]
        with torch.no_grad():
            return torch.cat([self.shape_codes(outline_of(case).to(solved)), solved])

    def _inputs(self, input_codes: Codes, inlet: Pair) -> Float[Tensor, "row input"]:
        """The flow depends on the angle, and only weakly on the speed."""
        polar = torch.stack([inlet[:, 1].atan2(inlet[:, 0]), inlet.norm(dim=1).log()], 1)
        return torch.cat([input_codes[:, : self.given].flatten(1), polar], 1)

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        cases = [split.dataset[row] for row in range(0, len(split.dataset), 1 + len(split.dataset) // 32)]
        heights = [case.values[0, 2, wall_count(case) : 2 * wall_count(case)] for case in cases]
        self.first_height.fill_(float(np.median(np.concatenate(heights))))
        self._prepared = lru_cache(None)(self._prepare)
        with progress("Encoding the cases") as show:
            each = []
            for row in range(len(split.dataset)):
                each.append(self._prepared(split, row)[1])
                show(row + 1, len(split.dataset))
        tokens, inlets, walls = (
            torch.stack([torch.as_tensor(own[name]) for own in each]) for name in ("tokens", "inlet", "wall")
        )
        inputs, code = self._inputs(tokens[:, 0], inlets), self.tokenizer.tokens.code
        deviation = inputs.std(0, correction=0).clamp(min=1e-6)
        by_cell = deviation[:-2].view(-1, code).mean(1).repeat_interleave(code)
        self.input_mean.copy_(inputs.mean(0))
        self.input_scale.copy_(torch.cat([by_cell, deviation[-2:] * deviation.new_tensor([0.25, 1])]))
        self.range.cover(walls, inlets, failed_cases(split.path) if split.path else inlets.new_zeros(0, 4))

    def _prepare(self, split: CachedSplit, row: int) -> tuple[Trajectory, BatchRow]:
        case = split.dataset[row]
        fitted, wall, count = fitted_case(case), outline_of(case), wall_count(case)
        places, pressure = turn_along(torch.tensor(points_of(case)[:count])), fitted.values[0, 5, :count]
        wall_pressure = np.interp(turn_along(wall)[:-1], places, np.append(pressure, pressure[0]))
        kept = np.random.default_rng(row).permutation(case.values.shape[-1])[:KEPT_POINTS]
        return Trajectory(fitted.values[..., kept], points=points_of(fitted)[kept]), {
            "tokens": split.tokens(row),
            "inlet": case.values[0, :2, 0].copy(),
            "wall": wall,
            "probes": self.probes(wall),
            "wall_pressure": wall_pressure.astype(np.float32),
            "coefficients": total_coefficients(case).float(),
        }

    def row(self, episode: Episode) -> BatchRow:
        fitted, own = self._prepared(episode.split, episode.row)
        drawn = draw_points(fitted, slice(1), episode.split.points, episode.rng)
        blur = np.pad(SHAPE_BLUR * episode.rng.standard_normal(len(self.input_mean) - 2, np.float32), (0, 2))
        return own | {"blur": blur} | drawn._asdict()

    def probes(self, wall: Wall) -> Coordinates:
        """The wall, and the points just above it."""
        return _rings(wall, torch.stack([0 * self.first_height, self.first_height]).to(wall))

    def _normalised_inputs(self, input_codes: Codes, inlet: Pair) -> Float[Tensor, "row input"]:
        return (self._inputs(input_codes, inlet) - self.input_mean) / self.input_scale

    def flow_codes(self, input_codes: Codes, inlet: Pair, condition: Condition) -> Codes:
        return self.solved(input_codes, condition, self._normalised_inputs(input_codes, inlet))

    def fields(self, codes: Codes, places: Coordinates, inlet: Pair) -> Fields:
        """vx, vy, p and nut."""
        scaling = self.tokenizer.scaling
        return scaling.restored(self.tokenizer.targets(codes, scaling.points(places))) * units(inlet)[:, None]

    def _at_wall(
        self, codes: Codes, wall: Wall, probes: Coordinates, inlet: Pair
    ) -> tuple[Float[Tensor, "row point"], Pair]:
        """The pressure, and the force of friction. In fp32: the drag is a small difference of large pressures."""
        with torch.autocast(codes.device.type, enabled=False):
            on_wall, above = self.fields(codes, probes, inlet).chunk(2, 1)
            return on_wall[..., 2], viscous_force(wall, above[..., :2], self.first_height)

    def _smooth_drag(
        self, input_codes: Codes, inlet: Pair, condition: Condition, blur: Tensor | float = 0
    ) -> Float[Tensor, " row"]:
        assert self.log_drag
        inputs = self._normalised_inputs(input_codes, inlet) + blur
        with torch.autocast(input_codes.device.type, enabled=False):
            return TYPICAL_DRAG * self.log_drag(inputs, self.log_drag.modulation(condition))[:, 0].exp()

    def solution(self, wall: Wall, inlet: Pair, condition: Condition) -> tuple[Codes, Float[Tensor, "1 point"], Pair]:
        """The flow's codes, the pressure on the wall, and drag and lift.

        Pressures nearly cancel in the drag, so the fields get it right only for the training shapes. The drag is thus
        also learnt by itself, and the wall's pressure gets the least correction that makes it integrate to that drag.
        """
        codes = self.flow_codes(input_codes := self.shape_codes(wall), inlet, condition)
        pressure, shear = self._at_wall(codes, wall[None], self.probes(wall)[None], inlet)
        found = coefficients(pressure_force(wall, pressure) + shear, inlet)
        if self.log_drag:
            facing = (outward_normals(wall) * inlet).sum(-1)[None]
            effect = coefficients(pressure_force(wall, facing), inlet)[:, 0]
            pressure = pressure + facing * (self._smooth_drag(input_codes, inlet, condition) - found[:, 0]) / effect
        return codes, pressure, coefficients(pressure_force(wall, pressure) + shear, inlet)

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        inlet, truth = batch["inlet"], batch["coefficients"]
        codes = self.flow_codes(batch["tokens"][:, 0], inlet, condition)
        metrics = self.errors(codes, batch)
        if not self.settings.refine:
            return metrics
        pressure, shear = self._at_wall(codes, batch["wall"], batch["probes"], inlet)
        found = coefficients(pressure_force(batch["wall"], pressure) + shear, inlet)
        smooth = self._smooth_drag(batch["tokens"][:, 0], inlet, condition, batch["blur"] * self.training)
        miss = (pressure / units(inlet)[:, 2:3] - batch["wall_pressure"]) / self.tokenizer.scaling.scale[-2]
        wall_error, lift_error = root_mean_square(miss, 1).mean(), (found - truth)[:, 1].abs().mean()
        integrated_error, drag_error = (
            ((drag - truth[:, 0]) / truth[:, 0].clamp(min=2e-3)).abs().mean() for drag in (found[:, 0], smooth)
        )
        loss = metrics["loss"] + wall_error + LIFT_WEIGHT * lift_error + DRAG_WEIGHT * (integrated_error + drag_error)
        errors = {"wall_error": wall_error, "lift_error": lift_error, "drag_error": drag_error}
        return metrics | {name: error.detach() for name, error in errors.items()} | {"loss": loss}

    def around(self, codes: Codes, wall: Wall, points: Float[Tensor, "point 2"], inlet: Pair) -> tuple[Fields, Tensor]:
        """The fields at any points, and the points' distance from the wall, where the velocity is zero."""
        places, distance, _ = (part.to(codes.device) for part in locate(points, wall.cpu()))
        fields = self.fields(codes, places[None], inlet)
        fields[..., :2] *= (distance.abs() > 1e-3 * self.first_height)[:, None]
        return fields, distance

    def paths(self, request: Request) -> Paths:
        values, points = request.history.flat()
        case, inlet = Trajectory(values.numpy(), points=points.numpy()), values[:1, :2, 0].to(request.condition)
        codes = self.flow_codes(self.shape_codes(outline_of(case).to(request.condition)), inlet, request.condition)
        return self.around(codes, points[: wall_count(case)], request.queries, inlet)[0].mT[None]
