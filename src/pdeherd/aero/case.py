"""The fields of a solved airfoil case, stored as a steady trajectory, and the forces that follow from them."""

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.aero.forces import coefficients, pressure_force, viscous_force
from pdeherd.data.dataset import Trajectory
from pdeherd.data.points import points_of

# Normals point outwards, and are zero off the wall. p is pressure over density.
FIELDS, INPUTS = ("inlet_vx", "inlet_vy", "distance", "nx", "ny", "vx", "vy", "p", "nut"), 5


def wall_count(case: Trajectory) -> int:
    """Count the points on the wall. They come first, in order, followed by the point just above each of them."""
    return int(case.values[0, 3:5].any(0).sum())


def total_coefficients(case: Trajectory) -> Float[Tensor, " 2"]:
    count = wall_count(case)
    values = torch.tensor(case.values[0, :, : 2 * count]).double()
    points = torch.tensor(points_of(case)[:count]).double()
    friction = viscous_force(points, values[5:7, count:].T, values[2, count:])
    return coefficients(pressure_force(points, values[7, :count]) + friction, values[:2, 0])
