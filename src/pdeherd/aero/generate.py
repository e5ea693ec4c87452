"""Generates an airfoil dataset: random NACA sections, solved by OpenFOAM and written in the AirfRANS layout."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdeherd.aero.export import write_case
from pdeherd.aero.forces import VISCOSITY
from pdeherd.aero.openfoam import NotConverged, Resolution, require_openfoam, solve
from pdeherd.aero.shapes import naca
from pdeherd.config.overrides import check
from pdeherd.config.settings import DataSettings
from pdeherd.physics.equation import Range
from pdeherd.physics.generate import holds_dataset
from pdeherd.runtime.cache import cache_folder, ensure
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError, extra
from pdeherd.runtime.files import atomic, fingerprint, write_json, write_text, write_versioned
from pdeherd.runtime.world import World

SOLVER_REVISION = 1
CASES_PER_CORE = 8  # solved between two checks of the progress and of signals


class AirfoilRanges(Resolution):
    reynolds: Range
    angle: Range
    thickness: Range
    camber: Range
    camber_place: Range
    lift_number: Range
    lift_place: Range


@dataclass(frozen=True)
class Case:
    speed: float
    angle: float
    shape: tuple[float, ...]

    @classmethod
    def of(cls, ranges: AirfoilRanges, rng: np.random.Generator) -> "Case":
        def draw(name: str, unit: float = 1.0) -> float:
            return round(unit * rng.uniform(*getattr(ranges, name)), 3)

        four = draw("camber"), (place := draw("camber_place")) * (place >= 1.5)
        five = draw("lift_number"), draw("lift_place"), float(rng.integers(2))
        speed, angle = draw("reynolds", VISCOSITY), draw("angle")
        return cls(speed, angle, (*(four if rng.integers(2) else five), draw("thickness")))

    @property
    def name(self) -> str:
        return "airFoil2D_SST_" + "_".join(map(str, (self.speed, self.angle, *self.shape)))


def generate_airfoils(data: DataSettings, world: World, folder: Path | None = None) -> Path:
    """Fill the folder, by default one in the cache, keeping the cases that an interrupted call left there."""
    ranges = check(AirfoilRanges, data.physics, "data.physics.")
    counts = data.trajectories, data.held_out_trajectories
    key = fingerprint(SOLVER_REVISION, ranges.model_dump(), counts, data.seed)
    target = folder or cache_folder() / "data" / f"airfoils-{key}"
    train, test = (
        [Case.of(ranges, np.random.default_rng([data.seed, split, index])) for index in range(count)]
        for split, count in enumerate(counts)
    )
    writing = threading.Lock()  # VTK's writers share their settings

    def solve_one(case: Case) -> None:
        try:
            solution = solve(naca(*case.shape), case.speed, case.angle, ranges)
        except NotConverged as failure:
            write_text(target / f"{case.name}.failed", str(failure))
            return
        with writing, atomic(target / case.name) as scratch:
            write_case(solution, scratch, case.name)

    def missing() -> list[Case]:
        done = {path.name.removesuffix(".failed") for path in target.glob("*")}
        return [case for case in train + test if case.name not in done]

    def build() -> None:
        require_openfoam()
        extra("pyvista", "mesh")
        description = {"key": key, "equation": data.equation, "physics": ranges.model_dump()}
        world.on_first_rank(lambda: write_versioned(target / "dataset.json", "dataset", description))
        left = world.on_first_rank(missing)
        cores = world.gather(max(1, len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))[0]
        chunks = [left[first : first + cores * CASES_PER_CORE] for first in range(0, len(left), cores * CASES_PER_CORE)]
        with ThreadPoolExecutor(cores) as pool:
            label = f"Solving {len(left)} airfoils, in batches"
            world.share(label, chunks, lambda chunk: list(pool.map(solve_one, chunk)))
        world.on_first_rank(lambda: _write_manifest(target, train, test))

    def is_complete() -> bool:
        return holds_dataset(target, key) and (target / "manifest.json").exists() and not missing()

    return ensure(world, target, is_complete, build)


def _write_manifest(folder: Path, train: list[Case], test: list[Case]) -> None:
    failed = {path.name.removesuffix(".failed"): path.read_text() for path in sorted(folder.glob("*.failed"))}
    for name, cause in failed.items():
        say(f"Left out {name}: {cause}")
    train, test = ([case for case in cases if case.name not in failed] for cases in (train, test))
    if not train:
        raise PdeherdError("No training case converged. Raise data.physics.iterations, or narrow the ranges.")
    lists = {"full_train": train, "full_test": test, "scarce_train": train[: max(1, len(train) // 4)]}
    for task, is_inner in {
        "reynolds": lambda case: 3e6 <= case.speed / VISCOSITY <= 5e6,
        "aoa": lambda case: -2.5 <= case.angle <= 12.5,
    }.items():
        lists[f"{task}_train"] = [case for case in train + test if is_inner(case)]
        lists[f"{task}_test"] = [case for case in train + test if not is_inner(case)]
    manifest = {name: [case.name for case in cases] for name, cases in lists.items()}
    write_json(folder / "manifest.json", manifest | {"not_converged": failed})
