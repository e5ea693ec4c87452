"""Time the built-in solvers on the default device, as `pdeherd generate` calls them."""

import argparse
from functools import partial

from machine import describe
from timing import race

from pdeherd.config.compose import compose
from pdeherd.physics.generate import GeneratedSplit
from pdeherd.runtime.acceleration import default_device, keep_freed_memory

TRAJECTORIES = {"burgers": 1024, "combined": 1024, "wave_2d": 512, "vorticity": 512}  # an eighth of these on a CPU


def time_solver(name: str) -> None:
    """It includes drawing the starts and the parameters, and copying the frames to the host."""
    split, device = GeneratedSplit.of(compose({"data": name, "size": "base"}).data, "train"), default_device()
    rows = range(TRAJECTORIES[name] // (8 if device.type == "cpu" else 1))
    seconds = race({name: partial(split.solve, rows, device)}, 1)[name]
    print(f"{name}: {len(rows) / seconds:.1f} trajectories a second, {len(rows)} at a time", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exponax", action="store_true", help="compare with exponax instead; pip install it first")
    compares = parser.parse_args().exponax
    keep_freed_memory()
    print(describe())
    if compares:
        import beside_exponax

        for name in beside_exponax.TRAJECTORIES:
            beside_exponax.compare(name)
    else:
        for name in TRAJECTORIES:
            time_solver(name)


if __name__ == "__main__":
    main()
