"""Drag and lift from the fields at an airfoil's wall. Everything here is differentiable."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.runtime.errors import PdeherdError

Wall = Float[Tensor, "*lead point 2"]
AlongWall = Float[Tensor, "*lead point"]
Pair = Float[Tensor, "*lead 2"]
VISCOSITY = 1.56e-5  # kinematic, in m²/s with a chord of 1 m, as in AirfRANS
KARMAN, ROUGHNESS = 0.41, 9.8  # of the log law, as OpenFOAM has them


def _segments(wall: Wall) -> Wall:
    return wall.roll(-1, -2) - wall


def _turned_outwards(along: Wall) -> Wall:
    return torch.stack([along[..., 1], -along[..., 0]], -1)


def outward_normals(wall: Wall) -> Wall:
    """Return the unit normal at each point of a closed, anticlockwise outline."""
    directions = torch.nn.functional.normalize(_segments(wall), dim=-1)
    return torch.nn.functional.normalize(_turned_outwards(directions + directions.roll(1, -2)), dim=-1)


def pressure_force(wall: Wall, pressure: AlongWall) -> Pair:
    return -((pressure + pressure.roll(-1, -1))[..., None] / 2 * _turned_outwards(_segments(wall))).sum(-2)


def friction_velocity(speed: AlongWall, height: AlongWall, viscosity: float = VISCOSITY) -> AlongWall:
    """Solve Spalding's law of the wall, which holds from the viscous sublayer to the log layer."""
    reynolds = (speed * height / viscosity).clamp(min=1e-12)
    plus = reynolds.detach().sqrt().clamp(max=20)
    for _ in range(8):  # Newton's method for the speed in wall units, in logarithms
        k = KARMAN * plus
        tail = torch.expm1(k) - k - k**2 / 2
        wall_height, slope = plus + (tail - k**3 / 6) / ROUGHNESS, 1 + KARMAN * tail / ROUGHNESS
        plus = (plus * (reynolds / (plus * wall_height)) ** (1 / (1 + plus * slope / wall_height))).clamp(max=60)
    return speed / plus


def viscous_force(wall: Wall, velocity: Wall, height: AlongWall, viscosity: float = VISCOSITY) -> Pair:
    """`velocity` is the flow at `height` above each point of the wall."""
    normals = outward_normals(wall)
    slip = velocity - (velocity * normals).sum(-1, keepdim=True) * normals
    speed = (slip.square().sum(-1) + 1e-20).sqrt()
    shear = (friction_velocity(speed, height, viscosity).square() / speed)[..., None] * slip
    return ((shear + shear.roll(-1, -2)) / 2 * _segments(wall).norm(dim=-1, keepdim=True)).sum(-2)


def inlet_velocity(speed: float, angle: float) -> Float[Tensor, " 2"]:
    if not (0 < speed < math.inf and math.isfinite(angle)):
        raise PdeherdError(f"speed must be positive and angle finite, not {speed} and {angle}.")
    return speed * torch.tensor([math.cos(math.radians(angle)), math.sin(math.radians(angle))])


def coefficients(force: Pair, inlet: Pair) -> Pair:
    """Return the drag and lift coefficients of a force per unit density on a unit chord."""
    drag, lift = (force * inlet).sum(-1), force[..., 1] * inlet[..., 0] - force[..., 0] * inlet[..., 1]
    return torch.stack([drag, lift], -1) / (inlet.norm(dim=-1, keepdim=True) ** 3 / 2)
