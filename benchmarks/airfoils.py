"""A finished airfoil run beside OpenFOAM and a pointwise MLP: forces, speed, surface pressure and design."""

import argparse
import statistics
from pathlib import Path

import numpy as np
from finished import evaluation_of, splits_of, training_seconds
from machine import describe
from peers import pointwise_mlp
from timing import race

import pdeherd
from pdeherd import aero
from pdeherd.aero.case import INPUTS
from pdeherd.data.clouds import Samples
from pdeherd.data.observation import Observation
from pdeherd.data.readers.vtk_files import read_vtk
from pdeherd.evaluation.airfoils import field_errors
from pdeherd.nn.scaling import channel_statistics

SPEED = 60
DESIGNS = [("0012", 4), ("2415", 2), ("23012", 6)]
TIMED = [("0012", 2), ("2412", 6), ("23015", 10)]


def forces(run: Path) -> None:
    gaps = []
    for case in sorted(splits_of(run).airfoils().glob("airFoil2D_*/")):
        own = read_vtk(case / f"{case.name}_aerofoil.vtp").field_data
        gaps.append(np.abs(np.array(aero.force_coefficients(case)) / [own["drag"][0], own["lift"][0]] - 1))
    print(f"From the stored fields against OpenFOAM's own, in {len(gaps)} cases, as [drag, lift]:")
    print(f"  median gap {np.median(gaps, 0).round(5)}, largest {np.max(gaps, 0).round(5)}")
    low, high = (aero.solve("0012", SPEED, angle).lift for angle in (0, 4))
    print(f"NACA 0012's lift slope: {(high - low) / np.radians(4):.3f}")


def speed(run: Path) -> None:
    model, ratios = pdeherd.load(run), []
    for shape, angle in TIMED:
        contenders = {
            "solve": lambda shape=shape, angle=angle: aero.solve(shape, SPEED, angle),
            "forces": lambda shape=shape, angle=angle: model.predict(shape, SPEED, angle),
            "forces and fields": lambda shape=shape, angle=angle: model.predict(shape, SPEED, angle).on_mesh,
        }
        seconds = race(contenders, 2)
        ratios.append(seconds["solve"] / seconds["forces"])
        print(f"NACA {shape} at {angle}:", ", ".join(f"{name} {time * 1e3:.1f} ms" for name, time in seconds.items()))
    print(f"A prediction with forces is {statistics.median(ratios):.0f} times as fast as the solve")


def design(run: Path) -> None:
    model = pdeherd.load(run)
    for shape, angle in DESIGNS:
        for flow in (model.predict(shape, SPEED, angle), model.design(shape, SPEED, angle)):
            solved = aero.solve(flow.airfoil, SPEED, angle)
            print(
                f"{flow.airfoil.name} at {angle}: lift over drag {solved.lift / solved.drag:.1f} "
                f"(predicted {flow.lift / flow.drag:.1f}), thickness {flow.airfoil.thickness:.4f}"
            )


def sections(run: Path, folder: Path) -> None:
    model = pdeherd.load(run)
    for path in sorted(folder.glob("*.dat")):
        flow, solved = model.predict(path, SPEED, 3), aero.solve(path, SPEED, 3)
        print(
            f"{path.name}: lift {flow.lift:.3f} for {solved.lift:.3f}, drag {flow.drag:.4f} for {solved.drag:.4f}",
            "(flagged)" * bool(flow.outside_training),
        )


def mlp(run: Path) -> None:
    splits, seconds, errors = splits_of(run), training_seconds(run), []
    train = splits["train"].cached()
    predict, scale = pointwise_mlp(train, seconds), channel_statistics(Samples.of(train, 0).values)[1][INPUTS:]
    for trajectory in splits["test"]:
        values, points = Observation.of(trajectory).flat()
        guess = predict(points, values[0, :INPUTS])[None]
        errors.append(field_errors(guess.numpy(), trajectory, scale.numpy()))
    for name, own in evaluation_of(run)["tables"]["normalised_mse"].items():
        print(f"{name}: {own:.3g}, against {np.mean([each[name] for each in errors]):.3g} for the MLP")
    print(f"Each trained for {seconds:.0f} s")


def main() -> None:
    parts = {part.__name__: part for part in (forces, speed, design, mlp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--sections", type=Path, help="also compare on this folder's .dat files, at 3 degrees")
    arguments = parser.parse_args()
    print(describe())
    for name in arguments.parts:
        parts[name](arguments.run)
    if arguments.sections:
        sections(arguments.run, arguments.sections)


if __name__ == "__main__":
    main()
