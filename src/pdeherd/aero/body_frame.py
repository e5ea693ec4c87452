"""Body-fitted coordinates, in which the boundary layers and suction peaks of all shapes line up."""

import math
from dataclasses import replace
from functools import lru_cache

import torch
from jaxtyping import Float
from torch import Tensor

from pdeherd.aero.case import FIELDS, wall_count
from pdeherd.aero.forces import AlongWall, Wall, outward_normals
from pdeherd.data.dataset import Dataset, Trajectory
from pdeherd.data.points import points_of
from pdeherd.runtime.errors import PdeherdError

Coordinates = Float[Tensor, "*lead point 5"]
FITTED_FIELDS = FIELDS[2:]
NOSE, LAYER, SURROUNDINGS = 0.03, 2e-4, 0.2  # chords; within each, its coordinate is about linear


def turn_along(wall: Float[Tensor, "point 2"]) -> Float[Tensor, " point+1"]:
    """Return an angle along the wall, from -pi at the trailing edge to pi. It is 0, and steepest, at the nose."""
    closed = torch.cat([wall, wall[:1]])
    arc = torch.nn.functional.pad(closed.diff(dim=0).norm(dim=1).cumsum(0), (1, 0))
    around = slice((tip := int(wall[1:-1, 0].argmin()) + 1) - 1, tip + 2)
    slopes, middles = closed[around, 0].diff() / arc[around].diff(), (arc[around][1:] + arc[around][:-1]) / 2
    nose = middles[0] - slopes[0] * (middles[1] - middles[0]) / (slopes[1] - slopes[0])
    share = (arc - nose) / torch.where(arc < nose, nose, arc[-1] - nose)
    return math.pi * torch.asinh(share / NOSE) / math.asinh(1 / NOSE)


def coordinates(points: Wall, turn: AlongWall, distance: AlongWall) -> Coordinates:
    """Return x and y compressed by asinh, the cosine and sine of the wall angle, and the log of the wall distance."""
    squeezed = torch.asinh(torch.stack([points[..., 0] - 0.5, 2 * points[..., 1]], -1) / SURROUNDINGS)
    return torch.cat([squeezed, torch.stack([turn.cos(), turn.sin(), torch.log1p(distance / LAYER)], -1)], -1)


def locate(points: Float[Tensor, "point 2"], wall: Wall) -> tuple[Coordinates, AlongWall, Wall]:
    """Return the points' coordinates, their wall distance (negative inside), and the nearest wall point's normal."""
    from scipy.spatial import KDTree

    points, wall = points.double(), wall.double()
    nearest = torch.from_numpy(KDTree(wall.numpy()).query(points.numpy(), 2)[1])
    segments = torch.cat([nearest, nearest - 1], 1) % len(wall)
    steps, offsets = (wall.roll(-1, 0) - wall)[segments], points[:, None] - wall[segments]
    shares = ((offsets * steps).sum(-1) / steps.square().sum(-1)).clamp(0, 1)
    gaps = offsets - shares[..., None] * steps
    distance, best = gaps.norm(dim=-1).min(1)
    segment, share, gap = (part[torch.arange(len(points)), best] for part in (segments, shares, gaps))
    turn, normals = turn_along(wall), outward_normals(wall)
    normal = normals[segment].lerp(normals[(segment + 1) % len(wall)], share[:, None])
    found = coordinates(points, turn[segment].lerp(turn[segment + 1], share), distance)
    return found.float(), (distance * (gap * normal).sum(1).sign()).float(), normal.float()


def units(inlet: Float[Tensor, "*lead 2"]) -> Float[Tensor, "*lead 4"]:
    """Return the scales of vx, vy, p and nut. Divided by these, the fields hardly change with the speed."""
    speed = inlet.norm(dim=-1)
    return torch.stack([speed, speed, speed**2, speed], -1)


def fitted_case(case: Trajectory) -> Trajectory:
    values, points = torch.tensor(case.values[0]), torch.tensor(points_of(case))
    found, distance, normal = locate(points, points[: wall_count(case)])
    fields = torch.cat([distance.abs()[None], normal.T, values[5:] / units(values[:2, 0])[:, None]])
    return Trajectory(fields[None].numpy(), case.environment, found.numpy())


def body_fitted(dataset: Dataset) -> Dataset:
    if dataset.fields != FIELDS:
        raise PdeherdError(f"{dataset.name} is not in AirfRANS' layout. Give data=airfoils, or such a folder.")
    case = lru_cache(2)(lambda row: fitted_case(dataset[row]))
    read, points = (lambda row: case(row).values), (lambda row: points_of(case(row)))
    return replace(dataset, fields=FITTED_FIELDS, inputs=3, read=read, points=points)
