"""Writes fields on an O-grid as VTK meshes, in the conventions of AirfRANS."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from pdeherd.aero.body_frame import locate
from pdeherd.aero.forces import outward_normals
from pdeherd.aero.mesh import Nodes
from pdeherd.aero.openfoam import Solution
from pdeherd.runtime.errors import extra

AtNodes = Float[np.ndarray, "ring around 4"]
CROP = (-2, -1.5), (4, 1.5)


def _in_space(vectors: Float[np.ndarray, "*lead 2"], z: float) -> Float[np.ndarray, "point 3"]:
    return np.pad(vectors.reshape(-1, 2), ((0, 0), (0, 1)), constant_values=z).astype(np.float32)


def _with_fields(mesh: Any, fields: Float[np.ndarray, "*lead 4"]) -> Any:
    flat = fields.reshape(-1, 4).astype(np.float32)
    mesh.point_data.update({"U": _in_space(flat[:, :2], 0), "p": flat[:, 2], "nut": flat[:, 3]})
    return mesh


def is_near(nodes: Float[np.ndarray, "*lead 2"]) -> np.ndarray:
    return np.asarray(((nodes > CROP[0]) & (nodes < CROP[1])).all(-1))


def volume_mesh(nodes: Nodes, fields: AtNodes) -> Any:
    """The cells that lie wholly within the crop."""
    pyvista, node = extra("pyvista", "mesh"), np.arange(nodes[..., 0].size).reshape(nodes.shape[:2])
    quads = np.stack([node[:-1], node[1:], np.roll(node[1:], -1, 1), np.roll(node[:-1], -1, 1)], -1).reshape(-1, 4)
    used, renumbered = np.unique(quads[is_near(nodes).ravel()[quads].all(1)], return_inverse=True)
    points = nodes.reshape(-1, 2)[used]
    mesh = pyvista.UnstructuredGrid({pyvista.CellType.QUAD: renumbered.reshape(-1, 4)}, _in_space(points, 0.5))
    mesh.point_data["implicit_distance"] = -locate(torch.tensor(points), torch.tensor(nodes[0]))[1].abs().numpy()
    return _with_fields(mesh, fields.reshape(-1, 4)[used])


def _loop(points: Float[np.ndarray, "around 2"], fields: Float[np.ndarray, "around 4"]) -> Any:
    index = np.arange(len(points))
    lines = np.column_stack([np.full(len(points), 2), index, np.roll(index, -1)])
    return _with_fields(extra("pyvista", "mesh").PolyData(_in_space(points, 0.5), lines=lines.ravel()), fields)


def at_nodes(solution: Solution) -> AtNodes:
    """Interpolate from the cell centres to the nodes."""
    cells, nodes = solution.in_cells, solution.nodes
    # The mean of a face's two ends is then its own value to fourth order, which keeps the pressure drag.
    rays = (5 * (cells + np.roll(cells, 1, 1)) - np.roll(cells, -1, 1) - np.roll(cells, 2, 1)) / 8
    plain = (cells + np.roll(cells, 1, 1)) / 2
    rays = np.where(np.arange(4) == 2, rays, plain)
    heights = np.hypot(*np.moveaxis(np.diff(nodes, axis=0), -1, 0)).cumsum(0)
    centres = np.log((heights + np.pad(heights[:-1], ((1, 0), (0, 0)))) / 2)  # near a wall, profiles are logarithmic
    share = ((np.log(heights[:-1]) - centres[:-1]) / np.diff(centres, axis=0))[..., None]
    wall = rays[:1] * [0, 0, 1, 0]
    wall[..., 3] = (solution.wall_viscosity + np.roll(solution.wall_viscosity, 1)) / 2
    return np.concatenate([wall, (1 - share) * rays[:-1] + share * rays[1:], rays[-1:]])


def write_case(solution: Solution, folder: Path, name: str) -> None:
    nodes, fields = solution.nodes, at_nodes(solution)
    wall = _loop(nodes[0], fields[0])
    wall.point_data["Normals"] = _in_space(-outward_normals(torch.tensor(nodes[0])).numpy(), 0)
    along = np.roll(nodes[0], -1, 0) - nodes[0]
    wall.cell_data.update(_with_fields(wall.cell_centers(), (fields[0] + np.roll(fields[0], -1, 0)) / 2).point_data)
    wall.cell_data["Normals"] = _in_space(along[:, ::-1] * [-1, 1] / np.hypot(*along.T)[:, None], 0)
    wall.field_data.update({key: [getattr(solution, key)] for key in ("drag", "lift", "iterations", "seconds")})
    folder.mkdir()
    meshes = {
        "aerofoil.vtp": wall,
        "internal.vtu": volume_mesh(nodes, fields),
        "freestream.vtp": _loop(nodes[-1], fields[-1]),
    }
    for part, mesh in meshes.items():
        mesh.save(folder / f"{name}_{part}")
