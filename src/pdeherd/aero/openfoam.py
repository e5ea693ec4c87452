"""Solves one steady RANS case with OpenFOAM's simpleFoam, the k-omega SST model and wall functions."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import PositiveFloat, PositiveInt

from pdeherd.aero.foam_case import set_up_case
from pdeherd.aero.forces import inlet_velocity
from pdeherd.aero.mesh import Nodes, o_grid
from pdeherd.aero.shapes import airfoil as section_of
from pdeherd.config.section import Section
from pdeherd.runtime.errors import PdeherdError

RELAXATIONS = (0.92, 0.8)  # the first is fast, and now and then blows up
SETTLING_ITERATIONS = 40
LIFT_TOLERANCE, DRAG_TOLERANCE = 1e-3, 1e-4  # in the coefficients, over those iterations


class NotConverged(PdeherdError):
    """The solver gave no steady solution."""


class Resolution(Section):
    around: PositiveInt = 128
    rings: PositiveInt = 44
    first_height: PositiveFloat = 5e-4
    iterations: PositiveInt = 1500


@dataclass(frozen=True)
class Solution:
    """Fields are ux, uy, p over density, and turbulent viscosity. The coefficients are OpenFOAM's own."""

    nodes: Nodes
    in_cells: Float[np.ndarray, "ring around 4"]
    wall_viscosity: Float[np.ndarray, " around"]
    drag: float
    lift: float
    iterations: int
    seconds: float


def require_openfoam() -> dict[str, str]:
    """Return the environment variables that simpleFoam needs, or refuse if it is not installed."""
    if (program := shutil.which("simpleFoam")) is None:
        raise PdeherdError(
            "Solving airfoils needs OpenFOAM's simpleFoam, which was not found. "
            "On Debian or Ubuntu: apt-get install openfoam. Elsewhere, source its etc/bashrc first."
        )
    return {"WM_PROJECT_DIR": str(Path(program).parents[1] / "share/openfoam")} | dict(os.environ)


def solve(shape: Any, speed: float, angle: float, resolution: Resolution | None = None) -> Solution:
    """`speed` is in m/s for a chord of 1 m, and `angle` in degrees."""
    environment, began, resolution = require_openfoam(), time.perf_counter(), resolution or Resolution()
    airfoil, inlet = section_of(shape), inlet_velocity(speed, angle)
    try:
        nodes = o_grid(airfoil, resolution.around, resolution.rings, resolution.first_height)
    except PdeherdError as error:
        raise NotConverged(str(error)) from error
    with tempfile.TemporaryDirectory() as scratch:
        case = Path(scratch)
        for relaxation in RELAXATIONS:
            set_up_case(case, nodes, inlet, resolution.iterations, relaxation)
            history, is_settled, blew_up = _run(case, environment)
            if not blew_up:
                break
        if blew_up or not is_settled:
            cause = "the solver blew up" if blew_up else "the forces had not settled"
            raise NotConverged(f"{cause} after {len(history)} iterations")
        results = max(case.glob("[1-9]*"), key=lambda folder: int(folder.name))
        velocity, pressure, viscosity = ((results / name).read_text() for name in ("U", "p", "nut"))
    cells = resolution.rings, resolution.around, -1
    fields = [_values(text, cells[0] * cells[1]).reshape(cells)[..., :2] for text in (velocity, pressure, viscosity)]
    at_wall = _values(viscosity.partition("aerofoil")[2], resolution.around)
    return Solution(nodes, np.concatenate(fields, -1), at_wall, *history[-1], len(history), time.perf_counter() - began)


def _values(text: str, count: int) -> Float[np.ndarray, " number"]:
    """Parse the first field in a piece of an OpenFOAM file."""
    kind, numbers = re.search(r"(\buniform|List<\w+>\s*\d+)([^;]*);", text).groups()  # type: ignore[union-attr]
    values = np.array(numbers.replace("(", " ").replace(")", " ").split(), float)
    return np.tile(values, count) if kind == "uniform" else values


def _is_settled(history: list[tuple[float, float]]) -> bool:
    if len(history) < 3 * SETTLING_ITERATIONS:
        return False
    drag, lift = np.ptp(history[-SETTLING_ITERATIONS:], axis=0)
    return bool(drag < DRAG_TOLERANCE and lift < LIFT_TOLERANCE)


def _run(case: Path, environment: dict[str, str]) -> tuple[list[tuple[float, float]], bool, bool]:
    """Return drag and lift at each iteration, whether they settled, and whether the solver blew up."""
    history: list[tuple[float, float]] = []
    is_settled, last_lines, drag = False, list[str](), 0.0
    options: dict[str, Any] = {"cwd": case, "env": environment | {"PWD": str(case)}, "text": True}
    with subprocess.Popen(["simpleFoam"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as solver:
        for line in solver.stdout or ():
            last_lines = [*last_lines[-7:], line.strip()]
            if found := re.match(r"\s*C([dl])\s*[:=]\s*(\S+)", line):
                if found[1] == "d":
                    drag = float(found[2])
                    continue
                history.append((drag, float(found[2])))
                if not is_settled and (is_settled := _is_settled(history)):
                    solver.send_signal(signal.SIGUSR1)  # which makes it write its fields and stop
    if not history:
        raise PdeherdError(f"simpleFoam did not start: {' '.join(last_lines)}")
    return history, is_settled, solver.returncode != 0
