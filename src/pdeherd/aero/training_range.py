"""Records the shapes and flows that a surrogate was trained on, and reports a case that lies outside them."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.aero.forces import Pair, Wall, inlet_velocity
from pdeherd.aero.shapes import naca
from pdeherd.data.clouds import farthest_first

WALL_POINTS, KEPT_SHAPES = 128, 128
SHAPE_MODES, REAR_POINTS = 8, 28
MEASURES = ("speed", "angle", "thickness", "camber")
MARGIN = 0.03  # of each range: a finite sample never quite reaches its ends
KEPT_CASES, NEIGHBOURS, FAILED_NEIGHBOURS = 2048, 8, 2
# In the distance between two cases, each measure is divided by its range. Stall depends little on the speed.
MEASURE_WEIGHTS = (0.25, 1.0, 1.0, 0.5)


def mirrored(wall: Wall) -> Wall:
    """Return, for each point of a standard outline, the point on the opposite side of the section."""
    return wall.flip(-2).roll(1, -2)


def thickness(wall: Wall) -> Float[Tensor, "*lead"]:
    return (wall - mirrored(wall))[..., 1].amax(-1)


def _measures(wall: Wall, inlet: Pair) -> Float[Tensor, "*lead 4"]:
    middle = (wall + mirrored(wall))[..., 1] / 2
    camber = middle.take_along_dim(middle.abs().argmax(-1, keepdim=True), -1)[..., 0]
    return torch.stack([inlet.norm(dim=-1), inlet[..., 1].atan2(inlet[..., 0]).rad2deg(), thickness(wall), camber], -1)


def failed_cases(folder: Path) -> Float[Tensor, "case 4"]:
    """Return the measures of the cases that a generated dataset's manifest lists as not converged."""
    manifest, found = folder / "manifest.json", [torch.zeros(0, len(MEASURES))]
    for name in json.loads(manifest.read_bytes()).get("not_converged", ()) if manifest.is_file() else ():
        speed, angle, *shape = map(float, name.split("_")[2:])
        wall = torch.tensor(naca(*shape).resampled(WALL_POINTS // 2)).float()
        found.append(_measures(wall, inlet_velocity(speed, angle).float())[None])
    return torch.cat(found)


class TrainingRange(nn.Module):
    bounds: Float[Tensor, "2 measure"]
    shapes: Float[Tensor, "shape point 2"]  # spread over the training set
    reach: Float[Tensor, ""]  # the largest distance from one of those to its nearest neighbour
    cases: Float[Tensor, "case measure"]
    outcomes: Float[Tensor, " case"]  # 1 if it was trained on, -1 if it did not converge, and 0 in an unused row

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.zeros(2, len(MEASURES)))
        self.register_buffer("shapes", torch.zeros(KEPT_SHAPES, WALL_POINTS, 2))
        self.register_buffer("reach", torch.zeros(()))
        self.register_buffer("cases", torch.zeros(KEPT_CASES, len(MEASURES)))
        self.register_buffer("outcomes", torch.zeros(KEPT_CASES))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name in ("cases", "outcomes"):  # models stored before version 3 have none
            state.setdefault(prefix + name, getattr(self, name))
        super()._load_from_state_dict(state, prefix, *rest)

    def cover(
        self, walls: Float[Tensor, "case point 2"], inlets: Float[Tensor, "case 2"], failed: Float[Tensor, "failed 4"]
    ) -> None:
        cases = torch.cat([_measures(walls, inlets), failed.to(inlets)])
        kept = torch.linspace(0, len(cases) - 1, min(len(cases), KEPT_CASES)).round().long()
        self.cases[: len(kept)], self.outcomes[: len(kept)] = cases[kept], torch.where(kept < len(walls), 1, -1)
        self.bounds.copy_(torch.stack([*_measures(walls, inlets).aminmax(dim=0)]))
        self.shapes.copy_(farthest_first(walls, KEPT_SHAPES, _distance))
        gaps = _distance(self.shapes[:, None], self.shapes)
        self.reach.copy_(torch.where(gaps > 0, gaps, torch.inf).amin(1).nan_to_num(posinf=0).max())

    def outside(self, wall: Wall, inlet: Pair) -> list[str]:
        """Return a sentence for each way in which a case is unlike the training cases."""
        case = _measures(wall, inlet)
        found = [
            f"The {name}, {value:.3g}, is outside the training range of {low:.3g} to {high:.3g}."
            for name, value, low, high in zip(MEASURES, case.tolist(), *self.bounds.tolist(), strict=True)
            if not low - MARGIN * (high - low) - 1e-6 <= value <= high + MARGIN * (high - low) + 1e-6
        ]
        if (gap := _distance(self.shapes, wall).min()) > self.reach + 1e-6:
            found.append(f"The shape is {gap:.1%} of the chord from the nearest that was trained on.")
        if (gap := self._rear_residual(wall)) > self._usual_rear_residual:
            found.append(f"The rear of the shape, which sets its lift, is {gap:.1%} of the chord off any trained form.")
        return found + self._unlike_its_neighbours(case, is_inside=not found)

    def _unlike_its_neighbours(self, case: Float[Tensor, " measure"], is_inside: bool) -> list[str]:
        """Each measure may be within its range, and their combination still one that was never solved."""
        unit = self.bounds.diff(dim=0).clamp(min=1e-6) / self.bounds.new_tensor(MEASURE_WEIGHTS)
        cases, is_solved = self.cases[self.outcomes != 0] / unit, self.outcomes[self.outcomes != 0] > 0
        if is_solved.sum() <= NEIGHBOURS:
            return []
        gaps = (cases - case / unit).norm(dim=1)
        has_failed = ~is_solved[gaps.argsort()[:NEIGHBOURS]]
        if has_failed[0] or has_failed.sum() >= FAILED_NEIGHBOURS:
            return [
                f"The solver did not converge for {has_failed.sum()} of the {NEIGHBOURS} most similar cases, which "
                "were left out of training. The flow may separate here, and the model has not seen that."
            ]
        usual = torch.cdist(cases[is_solved], cases[is_solved]).kthvalue(2).values.max()
        is_alone = is_inside and gaps[is_solved].min() > usual
        return ["No training case is near this combination of speed, angle, thickness and camber."] if is_alone else []

    @cached_property
    def _modes(self) -> Float[Tensor, "mode point"]:
        return torch.linalg.svd(self.shapes[..., 1] - self.shapes[..., 1].mean(0), full_matrices=False).Vh[:SHAPE_MODES]

    @cached_property
    def _usual_rear_residual(self) -> float:
        return max(1e-3, 1.5 * self._rear_residual(self.shapes).max().item())

    def _rear_residual(self, wall: Wall) -> Float[Tensor, "*lead"]:
        """The largest residual on the rear of the upper side, after projection on the principal components."""
        heights = wall[..., 1] - self.shapes[..., 1].mean(0)
        return (heights - heights @ self._modes.T @ self._modes)[..., :REAR_POINTS].abs().amax(-1)


def _distance(first: Wall, second: Wall) -> Float[Tensor, "*lead"]:
    return (first - second)[..., 1].abs().amax(-1)
