"""The reader of the AirfRANS layout: a manifest, and a folder of VTK files for each case."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from pdeherd.aero.case import FIELDS, INPUTS, total_coefficients
from pdeherd.aero.forces import coefficients, inlet_velocity, outward_normals, pressure_force
from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, Trajectory
from pdeherd.data.points import points_of
from pdeherd.data.readers.mesh_layouts import points_dataset
from pdeherd.data.readers.reader import Reader
from pdeherd.data.readers.vtk_files import point_array, read_vtk
from pdeherd.runtime.errors import PdeherdError, unknown

TASKS = ("full", "scarce", "reynolds", "aoa")
VALIDATION_SHARE = 0.1


def listed_splits(root: Path, task: str | None) -> dict[str, list[Path]] | None:
    """Return the manifest's splits, if there is one. As in the authors' code, training's last cases validate."""
    if not (root / "manifest.json").is_file():
        return None
    if (task := task or "full") not in TASKS:
        raise unknown("AirfRANS task (data.key)", task, TASKS)
    try:
        manifest = json.loads((root / "manifest.json").read_bytes())
        names = manifest[f"{task}_train"], manifest["full_test" if task == "scarce" else f"{task}_test"]
    except (ValueError, KeyError) as error:
        raise PdeherdError(f"{root / 'manifest.json'} does not list the task {task} ({error!r}).") from error
    train, test = ([root / Path(name).name for name in listed] for listed in names)
    if missing := [case.name for case in train + test if not case.is_dir()]:
        raise PdeherdError(f"{root} lacks {len(missing)} cases of its manifest, such as {missing[0]}.")
    kept = len(train) - max(1, round(VALIDATION_SHARE * len(train)))
    splits = {"train": train[:kept], "validation": train[kept:], "test": test}
    return {name: cases for name, cases in splits.items() if cases}


def _wall_order(surface: Any, path: Path) -> Int[np.ndarray, " point"]:
    """Order the points anticlockwise from the trailing edge. The file stores its segments in no order."""
    points, ends = surface.points, surface.lines.reshape(-1, 3)[:, 1:] if surface.n_lines else np.zeros((0, 2), int)
    pairs = np.concatenate([ends, ends[:, ::-1]])
    if len(ends) != len(points) or (np.bincount(pairs[:, 0], minlength=len(points)) != 2).any():
        raise PdeherdError(f"{path} is not one closed loop of line segments, as an AirfRANS surface is.")
    neighbours = pairs[pairs[:, 0].argsort(), 1].reshape(-1, 2).tolist()
    order = [start := int(points[:, 0].argmax()), neighbours[start][0]]
    while len(order) < len(points):
        order.append(sum(neighbours[order[-1]]) - order[-2])
    x, y = points[order, :2].T.astype(float)
    return np.array(order if (x * np.roll(y, -1) - np.roll(x, -1) * y).sum() > 0 else order[:1] + order[:0:-1])


def pressure_coefficients(surface: str | Path, speed: float, angle: float) -> tuple[float, float]:
    """Return the pressure's part of drag and lift, from a case's `_aerofoil.vtp`. `angle` is in degrees."""
    mesh = read_vtk(path := Path(surface).expanduser())
    order = _wall_order(mesh, path)
    wall, pressure = (torch.tensor(part[order]).double() for part in (mesh.points[:, :2], point_array(mesh, "p", path)))
    drag, lift = coefficients(pressure_force(wall, pressure), inlet_velocity(speed, angle).double()).tolist()
    return drag, lift


def force_coefficients(case: str | Path) -> tuple[float, float]:
    """Return drag and lift of a case's folder, friction included."""
    drag, lift = total_coefficients(read_case(Path(case).expanduser())).tolist()
    return drag, lift


def read_case(folder: Path) -> Trajectory:
    """The wall's points come first, in order, and then the point just above each of them."""
    from scipy.spatial import KDTree

    if not (named := re.match(r"airFoil2D_SST_([\d.]+)_(-?[\d.]+)_", folder.resolve().name)):
        raise PdeherdError(f"{folder} must be named airFoil2D_SST_SPEED_ANGLE_..., the only record of those two.")
    paths = [folder / f"{folder.resolve().name}_{part}" for part in ("aerofoil.vtp", "internal.vtu")]
    surface, volume = map(read_vtk, paths)
    points = np.asarray(volume.points[:, :2], np.float32)
    velocity, pressure, viscosity, inward = (
        point_array(volume, name, paths[1]) for name in ("U", "p", "nut", "implicit_distance")
    )
    gaps, wall = KDTree(points).query(surface.points[_wall_order(surface, paths[0]), :2])
    if gaps.max() > 1e-6:
        raise PdeherdError(f"The points of {paths[0]} are not points of {paths[1].name}.")
    first = np.concatenate([wall, _just_above(wall, volume.cells_dict.get(9, np.zeros((0, 4), int)), np.abs(inward))])
    order = np.concatenate([first, np.setdiff1d(np.arange(len(points)), first)])
    normals = np.zeros_like(points)
    normals[wall] = outward_normals(torch.from_numpy(points[wall]).double()).numpy()
    inlet = np.tile(inlet_velocity(float(named[1]), float(named[2])).numpy(), (len(points), 1))
    columns = np.column_stack([inlet, np.abs(inward), normals, velocity[:, :2], pressure, viscosity])
    return Trajectory(np.ascontiguousarray(columns[order].T[None], np.float32), points=points[order])


def _just_above(
    wall: Int[np.ndarray, " wall"], quads: Int[np.ndarray, "cell 4"], distance: Float[np.ndarray, " point"]
) -> Int[np.ndarray, " wall"]:
    edges = np.stack([np.tile(quads, 2), np.hstack([np.roll(quads, 1, 1), np.roll(quads, -1, 1)])], -1).reshape(-1, 2)
    rising = edges[np.isin(edges[:, 0], wall) & ~np.isin(edges[:, 1], wall)]
    above = np.full(len(distance), -1)
    starts, ends = rising[distance[rising[:, 1]].argsort()].T
    above[starts] = ends
    if (above[wall] < 0).any():
        raise PdeherdError("The mesh has no layer of quadrilaterals on the wall, as AirfRANS' meshes have.")
    return above[wall]


class AirfRANS(Reader):
    """Its files are the folders of the cases."""

    listed_splits = staticmethod(listed_splits)

    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return files[0].is_dir()

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        case = lru_cache(2)(lambda row: read_case(files[row]))
        values, points = (lambda row: case(row).values), (lambda row: points_of(case(row)))
        cases = points_dataset(files[0].resolve().parent, "AirfRANS", FIELDS, [1] * len(files), values, points, INPUTS)
        return replace(cases, source=lambda row: files[row].resolve().name)
