"""Generates datasets from registered equations, in pieces, so that an interrupted run can resume."""

import inspect
import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from pdeherd.config.overrides import check
from pdeherd.config.registry import EQUATIONS
from pdeherd.config.settings import DataSettings
from pdeherd.physics.equation import Environment, MeshEquation, Parameters
from pdeherd.runtime.cache import cache_folder, ensure
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import atomic, fingerprint, read_versioned, write_versioned
from pdeherd.runtime.world import World

# Raise when a solver's results change by more than its error, so that cached datasets are made again.
SOLVER_REVISION = 1
POINTS_PER_PIECE = {False: 1 << 18, True: 1 << 21}  # by whether the problem is 2D
CASES_PER_PIECE = 16
POINTS_PER_CPU_BATCH = 1 << 17  # small enough for the solver's arrays to stay in cache


@dataclass(frozen=True)
class GeneratedSplit:
    """One split of a built-in dataset. Trajectory i belongs to environment i // per_environment."""

    equation_name: str
    name: str
    equation: Any  # an Equation or a MeshEquation
    environments: int
    per_environment: int
    seed: int

    @classmethod
    def of(cls, data: DataSettings, name: str) -> "GeneratedSplit":
        assert data.equation
        changes = data.finer if name == "finer" else data.shifted.get(name, {})
        equation = check(EQUATIONS[data.equation], data.physics | changes, "data.physics.")
        name = "test" if name == "finer" else name  # the same trajectories
        if name == "train":
            return cls(data.equation, name, equation, data.environments, data.trajectories, data.seed)
        return cls(data.equation, name, equation, data.held_out_environments, data.held_out_trajectories, data.seed)

    @property
    def key(self) -> str:
        revision = SOLVER_REVISION if self.equation_name in EQUATIONS.built_in else _code_of(type(self.equation))
        return fingerprint(revision, {**vars(self), "equation": self.equation.model_dump()})

    @property
    def cached_at(self) -> Path:
        return cache_folder() / "data" / f"{self.equation_name}-{self.name}-{self.key}"

    def _rng(self, environment: int, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, int(fingerprint(self.name), 16), environment, stream])

    def environment(self, index: int) -> Environment:
        return self.equation.draw_environment(self._rng(index, 0), index)

    def parameters(self, rows: Sequence[int], device: torch.device) -> Parameters:
        """Return the equation's parameters for each of these trajectories."""
        drawn = [self.environment(row // self.per_environment) for row in rows]
        return {name: _batch([environment[name] for environment in drawn], device) for name in drawn[0]}

    def _start(self, row: int) -> np.ndarray:
        environment, trajectory = divmod(row, self.per_environment)
        return self.equation.draw_start(self._rng(environment, 1 + trajectory))

    def _rows_holding(self, points: int) -> int:
        return max(1, points // max(self.equation.points, self._start(0).size))

    def solve(self, rows: range, device: torch.device) -> np.ndarray:
        size = len(rows) if device.type == "cuda" else self._rows_holding(POINTS_PER_CPU_BATCH)
        solved = []
        for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
            starts = _batch([self._start(row) for row in batch], device)
            solved.append(self.equation.solve(starts, self.parameters(batch, device)).cpu())
        return self._finite(torch.cat(solved).numpy())

    def _finite(self, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise PdeherdError(
                f"The {self.equation_name} solver blew up in the {self.name} split. "
                "Raise data.physics.substeps, or narrow the ranges in data.physics."
            )
        return values

    def _fill_grids(self, file: h5py.File, rows: range, device: torch.device) -> None:
        file["values"] = self.solve(rows, device)
        axes = " ".join("ntcxyz"[: file["values"].ndim])
        file["values"].attrs.update(axes=axes, periodic=self.equation.periodic, fields=list(self.equation.fields))

    def _fill_cases(self, file: h5py.File, rows: range, device: torch.device) -> None:
        equation = self.equation
        file.attrs.update(fields=list(equation.fields), inputs=equation.inputs, is_series=equation.is_series)
        for row in rows:
            environment, trajectory = divmod(row, self.per_environment)
            with np.errstate(all="ignore"):
                case = equation.solve_case(self._rng(environment, 1 + trajectory), self.environment(environment))
                file[f"cases/{row}/values"] = self._finite(case.values.astype(np.float32))
            file[f"cases/{row}/points"] = case.points.astype(np.float32)

    def write(self, world: World, folder: Path) -> Path:
        """Fill the folder, keeping the pieces that an interrupted call left there."""
        rows = range(self.environments * self.per_environment)
        on_points = isinstance(self.equation, MeshEquation)
        size = CASES_PER_PIECE if on_points else self._rows_holding(POINTS_PER_PIECE[self._start(0).ndim >= 2])
        pieces = {f"{index:05}.h5": rows[index * size :][:size] for index in range(math.ceil(len(rows) / size))}

        def missing() -> list[str]:
            return [name for name in pieces if not (folder / name).exists()]

        def write_piece(name: str) -> None:
            buffer = io.BytesIO()  # HDF5 does not survive a full disk; a plain write does
            with h5py.File(buffer, "w") as file:
                (self._fill_cases if on_points else self._fill_grids)(file, pieces[name], world.device)
                file["environment"] = np.array(pieces[name]) // self.per_environment
                for parameter, values in self.parameters(pieces[name], torch.device("cpu")).items():
                    file[f"parameters/{parameter}"] = values.numpy()
            with atomic(folder / name) as scratch:
                scratch.write_bytes(buffer.getbuffer())

        def build() -> None:
            description = {"key": self.key, "equation": self.equation_name, "physics": self.equation.model_dump()}
            description["pieces"] = list(pieces)
            world.on_first_rank(lambda: write_versioned(folder / "dataset.json", "dataset", description))
            world.share(f"Solving {self.equation_name} ({self.name})", world.on_first_rank(missing), write_piece)

        return ensure(world, folder, lambda: holds_dataset(folder, self.key) and not missing(), build)


def holds_dataset(folder: Path, key: str) -> bool:
    """Whether the folder holds this dataset, whole or in part. A folder with other content is refused."""
    if not (folder / "dataset.json").exists():
        if any(folder.glob("[!.]*")):
            raise PdeherdError(f"{folder} holds other files. Choose an empty output= folder.")
        return False
    if read_versioned(folder / "dataset.json", "dataset")["key"] != key:
        raise PdeherdError(f"{folder} holds a dataset with other settings. Choose another output= folder.")
    return True


def _code_of(equation: type) -> list[str]:
    """A plugin has no revision number, so its source code keys the cache."""
    sources = []
    for _, method in inspect.getmembers(equation, inspect.isfunction):
        if method.__module__.partition(".")[0] not in ("pdeherd", "pydantic"):
            with suppress(OSError):  # typed at a prompt
                sources.append(inspect.getsource(method))
    return sources


def _batch(values: Sequence[float | np.ndarray], device: torch.device) -> torch.Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32, device=device)
