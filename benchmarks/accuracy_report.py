"""The tables and the figure of benchmarks/accuracy.py."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_table
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pdeherd.runtime.files import atomic

Result = dict[str, Any]  # of one contender at one budget
# One-shot relative L2 in table 8.1 of the thesis. Its data are not public, so a comparison is only indicative.
PUBLISHED = {
    "advection": 0.00794,
    "heat": 0.154,
    "burgers": 0.115,
    "wave_b": 0.245,
    "combined": 0.00965,
    "wave_2d": 0.207,
    "vorticity": 0.119,
}


def curves(results: Sequence[Result]) -> dict[str, list[tuple[float, float]]]:
    """The seconds and the error of each contender's runs, from its shortest to its longest."""
    found: dict[str, list[tuple[float, float]]] = {}
    for result in sorted(results, key=lambda each: each["seconds"]):
        found.setdefault(result["contender"], []).append((result["seconds"], result["window"]["relative_l2"]))
    return dict(sorted(found.items()))


def time_to_reach(curve: Sequence[tuple[float, float]], peer_seconds: float, peer_error: float) -> str:
    """The shortest run that was measured to be as accurate. Nothing is interpolated."""
    seconds = next((seconds for seconds, error in curve if error <= peer_error), None)
    if seconds is None:
        return "not reached"
    return f"{'at most ' * (seconds == curve[0][0])}{seconds:.0f} s ({seconds / peer_seconds:.2f} of its time)"


def _errors(scored: dict[str, Any]) -> list[Any]:
    by_field = (f"{name} {math.inf if error is None else error:.3g}" for name, error in scored["by_field"].items())
    return [scored["relative_l2"], ", ".join(by_field)]


def print_report(record: dict[str, Any], peers: Sequence[str]) -> None:
    results, repeated = list(record["results"].values()), record["repeated_frame"]
    print(f"\n{record['data']['name']}, on {'; '.join(sorted({result['machine'] for result in results}))}")
    labels = [(f"Relative L2, {each['steps']} steps", "By field, over its deviation") for each in repeated.values()]
    rows = [
        [
            result["contender"],
            f"{result['seconds']:.0f}",
            *(cell for horizon in repeated for cell in _errors(result[horizon])),
            result.get("wrong_example", ""),
            ", ".join(f"{key}={value:g}" for key, value in result.get("options", {}).items()),
        ]
        for result in sorted(results, key=lambda each: (each["contender"], each["seconds"]))
    ]
    rows.append(["repeated frame", "", *(cell for each in repeated.values() for cell in _errors(each)), "", ""])
    print_table(["Contender", "Seconds", *(label for pair in labels for label in pair), "Wrong example", "Tuned"], rows)
    if published := PUBLISHED.get(record["data"]["name"]):
        print(f"\nZebra as published has {published}. Its data are not public, so this is only indicative.")
    own = curves(results)
    if (finals := {peer: own.pop(peer)[-1] for peer in peers if peer in own}) and own:
        rows = [[name, *(time_to_reach(curve, *final) for final in finals.values())] for name, curve in own.items()]
        print_table(["Time to the final error of", *finals], rows)
    _print_details({name: result["details"] for name, result in record["results"].items() if "details" in result})


def _print_details(evaluations: dict[str, dict[str, Any]]) -> None:
    if not evaluations:
        return
    errors = ["relative_l2", "relative_l2_wrong_example", "relative_l2_persistence"]
    rows = [
        [f"{name}, {split}", *(shifted[key] for key in errors)]
        for name, figures in evaluations.items()
        for split, shifted in figures["shifted"].items()
    ]
    print_table(["Out of distribution", "Relative L2", "Wrong example", "Repeated frame"], rows)
    for sweep, label, counts in (("by_examples", "Examples", "012345"), ("by_history", "History frames", "1235")):
        rows = [[name, *(each.get(sweep, {}).get(n, "") for n in counts)] for name, each in evaluations.items()]
        print_table([label, *counts], rows)
    scores = ["crps", "rmsce", "spread_over_error", "coverage_3_sigma"]
    rows = [[name, *(figures[key] for key in scores)] for name, figures in evaluations.items()]
    print_table(["Uncertainty", "CRPS", "RMSCE", "Spread over error", "Within three deviations"], rows)


def plot(record: dict[str, Any], peers: Sequence[str], path: Path) -> None:
    """Each point is a run of its own, since a model is at its best only at the end of its schedule."""
    figure, repeated = Figure(figsize=(6, 4), layout="constrained"), record["repeated_frame"]["window"]
    axes = figure.subplots()
    for name, curve in curves(list(record["results"].values())).items():
        axes.loglog(*np.transpose(curve), "s--" if name in peers else "o-", label=name)
    axes.axhline(repeated["relative_l2"], color="grey", linestyle=":", label="repeated frame")
    axes.set(
        title=record["data"]["name"], xlabel="Seconds of training", ylabel=f"Relative L2 over {repeated['steps']} steps"
    )
    shortest, longest = axes.get_xlim()
    axes.set_xlim(shortest / 1.6, longest * 1.6)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", alpha=0.2)
    axes.legend()
    with atomic(path, keep_suffix=True) as scratch:
        figure.savefig(scratch, dpi=130)
