"""Writes the folder of an OpenFOAM case: its mesh, boundary conditions and solver settings."""

import re
import signal
from pathlib import Path

import numpy as np

from pdeherd.aero.forces import VISCOSITY, Pair
from pdeherd.aero.mesh import Nodes
from pdeherd.runtime.templating import render


def set_up_case(case: Path, nodes: Nodes, inlet: Pair, iterations: int, relaxation: float) -> None:
    speed = float(inlet.norm())
    template = render(
        "openfoam.txt",
        speed=speed,
        cos=float(inlet[0]) / speed,
        sin=float(inlet[1]) / speed,
        viscosity=VISCOSITY,
        relaxation=relaxation,
        iterations=iterations,
        rings=len(nodes) - 1,
        around=nodes.shape[1],
        stop=int(signal.SIGUSR1),
    )
    files = dict(re.findall(r"^// file: (\S+)\n(.*?)(?=^// file|\Z)", template, re.M | re.S))
    for name, (kind, rows) in _poly_mesh(nodes).items():
        row = {"points": "(%.12g %.12g %g)\n", "faces": "4(%d %d %d %d)\n"}.get(name, "%d\n")
        body = row * len(rows) % tuple(rows.ravel().tolist())
        files[f"constant/polyMesh/{name}"] = f"{kind}\n{len(rows)}(\n{body})\n"
    for name, text in files.items():
        kind, _, body = text.partition("\n")
        (case / name).parent.mkdir(parents=True, exist_ok=True)
        header = f"FoamFile {{version 2.0; format ascii; class {kind}; object {Path(name).name};}}"
        (case / name).write_text(f"{header}\n{body}")


def _poly_mesh(nodes: Nodes) -> dict[str, tuple[str, np.ndarray]]:
    """The mesh is one cell thick. Each face points from its owner cell to its neighbour, or out of the domain."""
    count = nodes[..., 0].size
    node = np.arange(count).reshape(nodes.shape[:2])
    after, cell = np.roll(node, -1, 1), node[:-1]

    def faces(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """They point to the right of the edge."""
        return np.stack([start, end, end + count, start + count], -1).reshape(-1, 4)

    inner = np.concatenate([faces(node[1:-1], after[1:-1]), faces(after[1:], after[:-1])])
    owner, neighbour = (np.concatenate([a.ravel(), b.ravel()]) for a, b in ((cell[:-1], cell), (cell[1:], after[:-1])))
    inner = np.where((owner > neighbour)[:, None], inner[:, ::-1], inner)
    owner, neighbour = np.minimum(owner, neighbour), np.maximum(owner, neighbour)
    order = np.lexsort((neighbour, owner))
    back = np.stack([node[:-1], after[:-1], after[1:], node[1:]], -1).reshape(-1, 4)
    outer = [faces(after[0], node[0]), faces(node[-1], after[-1]), back, back[:, ::-1] + count]
    points = np.column_stack([np.tile(nodes.reshape(-1, 2), (2, 1)), np.repeat([0, 1], count)])
    return {
        "points": ("vectorField", points),
        "faces": ("faceList", np.concatenate([inner[order], *outer])),
        "owner": ("labelList", np.concatenate([owner[order], cell[0], cell[-1], cell.ravel(), cell.ravel()])),
        "neighbour": ("labelList", neighbour[order]),
    }
