"""Make a scenario's data with APEBench's own package, and store them as an .npz with `train` and `test`.

benchmarks/apebench.py calls this with the Python of another environment, because the package pins an old exponax.
Run it with `python -P`, or the script apebench.py beside it hides the package.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

SCORED_STEPS = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario")
    parser.add_argument("dims", type=int)
    parser.add_argument("points", type=int)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    jax.config.update("jax_threefry_partitionable", False)  # the paper's random numbers, which later JAX changed
    jax.config.update("jax_default_matmul_precision", "highest")
    from apebench.scenarios import scenario_dict

    if arguments.scenario not in scenario_dict:
        parser.error(f"APEBench has no scenario {arguments.scenario}. It has {', '.join(scenario_dict)}.")
    scenario = scenario_dict[arguments.scenario](
        num_spatial_dims=arguments.dims, num_points=arguments.points, test_temporal_horizon=SCORED_STEPS
    )
    partial = arguments.path.with_suffix(".partial.npz")
    np.savez(partial, train=scenario.get_train_data(), test=scenario.get_test_data())
    partial.replace(arguments.path)


if __name__ == "__main__":
    main()
