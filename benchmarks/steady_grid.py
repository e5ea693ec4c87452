"""Train neuraloperator's FNO on the steady grid problem of a finished run, for as long as that run trained."""

import argparse
from pathlib import Path

from finished import evaluation_of, splits_of, training_seconds
from machine import describe
from peers import fno_on_steady_grids

# Each gets the whole time, and the best on validation data counts.
TRIED = [{"width": 32, "rate": 5e-3, "decay": 1e-4}, {"width": 24, "rate": 1e-2, "decay": 0.1}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    seconds = training_seconds(run)
    found = [fno_on_steady_grids(splits_of(run), seconds, **options) | options for options in TRIED]
    print(describe(), *found, sep="\n")
    best = min(found, key=lambda each: each["validation"])
    print(f"In {seconds:.0f} s each: pdeherd {evaluation_of(run)['relative_l2']:.4f}, FNO {best['test']:.4f}")


if __name__ == "__main__":
    main()
