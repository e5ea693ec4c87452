"""The shapes and flows that a surrogate was trained on."""

from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.aero.forces import Pair, Wall
from pdeherd.data.clouds import farthest_first

WALL_POINTS, KEPT_SHAPES = 128, 128
FORMS, REAR_POINTS = 8, 28
MEASURES = ("speed", "angle", "thickness", "camber")
MARGIN = 0.03  # of each range: a finite sample never quite reaches its ends


def mirrored(wall: Wall) -> Wall:
    """For each point of a standard outline, the one across the section from it."""
    return wall.flip(-2).roll(1, -2)


def thickness(wall: Wall) -> Float[Tensor, "*lead"]:
    return (wall - mirrored(wall))[..., 1].amax(-1)


def _measures(wall: Wall, inlet: Pair) -> Float[Tensor, "*lead 4"]:
    middle = (wall + mirrored(wall))[..., 1] / 2
    camber = middle.take_along_dim(middle.abs().argmax(-1, keepdim=True), -1)[..., 0]
    return torch.stack([inlet.norm(dim=-1), inlet[..., 1].atan2(inlet[..., 0]).rad2deg(), thickness(wall), camber], -1)


class TrainingRange(nn.Module):
    bounds: Float[Tensor, "2 measure"]
    shapes: Float[Tensor, "shape point 2"]  # spread over the training set
    reach: Float[Tensor, ""]  # how far those lie from their nearest neighbours, at most

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.zeros(2, len(MEASURES)))
        self.register_buffer("shapes", torch.zeros(KEPT_SHAPES, WALL_POINTS, 2))
        self.register_buffer("reach", torch.zeros(()))

    def cover(self, walls: Float[Tensor, "case point 2"], inlets: Float[Tensor, "case 2"]) -> None:
        self.bounds.copy_(torch.stack([*_measures(walls, inlets).aminmax(dim=0)]))
        self.shapes.copy_(farthest_first(walls, KEPT_SHAPES, _apart))
        apart = _apart(self.shapes[:, None], self.shapes)
        self.reach.copy_(torch.where(apart > 0, apart, torch.inf).amin(1).nan_to_num(posinf=0).max())

    def outside(self, wall: Wall, inlet: Pair) -> list[str]:
        """A sentence for each way in which a case is unlike those of the training."""
        found = [
            f"The {name}, {value:.3g}, is outside the training range of {low:.3g} to {high:.3g}."
            for name, value, low, high in zip(
                MEASURES, _measures(wall, inlet).tolist(), *self.bounds.tolist(), strict=True
            )
            if not low - MARGIN * (high - low) - 1e-6 <= value <= high + MARGIN * (high - low) + 1e-6
        ]
        if (gap := _apart(self.shapes, wall).min()) > self.reach + 1e-6:
            found.append(f"The shape is {gap:.1%} of the chord from the nearest that was trained on.")
        if (gap := self._rear_misfit(wall)) > self._usual_rear_misfit:
            found.append(f"The rear of the shape, which sets its lift, is {gap:.1%} of the chord off any trained form.")
        return found

    @cached_property
    def _forms(self) -> Float[Tensor, "form point"]:
        return torch.linalg.svd(self.shapes[..., 1] - self.shapes[..., 1].mean(0), full_matrices=False).Vh[:FORMS]

    @cached_property
    def _usual_rear_misfit(self) -> float:
        return max(1e-3, 1.5 * self._rear_misfit(self.shapes).max().item())

    def _rear_misfit(self, wall: Wall) -> Float[Tensor, "*lead"]:
        """What the principal forms of the training shapes leave unexplained of the upper side's rear."""
        heights = wall[..., 1] - self.shapes[..., 1].mean(0)
        return (heights - heights @ self._forms.T @ self._forms)[..., :REAR_POINTS].abs().amax(-1)


def _apart(first: Wall, second: Wall) -> Float[Tensor, "*lead"]:
    return (first - second)[..., 1].abs().amax(-1)
