"""Forecasts that a model is compared with. None of them reads a frame that is scored."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial, reduce

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Dataset, Trajectory, Values
from pdeherd.data.points import points_of
from pdeherd.evaluation.cases import Case, Cases
from pdeherd.evaluation.dmd import DMD, Snapshots
from pdeherd.evaluation.metrics import Errors
from pdeherd.models.forecast import Forecast
from pdeherd.models.model import Model

Totals = Float[np.ndarray, "sums_and_counts channel *space"]
NAMES = {"persistence": "last frame repeated", "mean": "mean field", "dmd": "DMD"}
MEAN_VALUES, POOLED_CASES, POOLED_POINTS = 1 << 28, 100, 1 << 21
DMD_PAIRS, DMD_VALUES, DMD_TRIALS = 1024, 1 << 24, 24
OWN_RANKS = (3, 10, 30)
DMD_RANKS = (1, 2, 3, 5, 7, 10, 14, 20, 30, 45, 70, 100, 150)


@dataclass(frozen=True)
class Baseline:
    """`forecast` gives every step of a case, or one frame for all, or None if it has nothing to go by."""

    forecast: Callable[[Case], Values | None]
    description: str


def baselines(cases: Cases, train: Dataset | None = None, validation: Cases | None = None) -> dict[str, Baseline]:
    found = {"mean": training_mean(train) if train else Baseline(_own_mean, "the mean of the examples and the history")}
    if not cases.history:
        return found
    repeated = Baseline(lambda case: case.last_known[None], "the last frame of the history")
    return {"persistence": repeated, **found, "dmd": best_dmd(train, validation)}


def part_alone(name: str, part: Model) -> Baseline:
    """A model within the one that is scored. Where it runs away, it has no forecast."""

    def forecast(case: Case) -> Values | None:
        (result,) = part.forecast_all([case.problem], case.steps, 1)
        return result.mean if isinstance(result, Forecast) else None

    return Baseline(forecast, f"the model's {name} alone")


def _same_points(first: Trajectory, second: Trajectory) -> bool:
    return first.values.shape[1:] == second.values.shape[1:] and np.array_equal(first.points, second.points)  # type: ignore[arg-type]


def _given(case: Case) -> list[Values]:
    """The history, and the examples that lie on its points."""
    history = case.problem.history
    return [each.values for each in (history, *case.problem.examples) if _same_points(each, history)]


def _mean_of(totals: Totals, case: Case) -> Values:
    """Where nothing was counted, the last known frame stands in."""
    (sums, counts), targets = totals, slice(-case.truth.shape[1], None)
    return np.where(counts > 0, sums / np.maximum(counts, 1), case.last_known)[None, targets]


def _totals(runs: Iterable[Values]) -> Totals:
    return reduce(np.add, (np.stack([np.nansum(run, 0, np.float64), (~np.isnan(run)).sum(0)]) for run in runs))


def _own_mean(case: Case) -> Values | None:
    is_steady = case.truth.shape[1] < case.problem.history.values.shape[1]
    runs = _given(case)[is_steady:]
    return _mean_of(_totals(runs), case) if runs else None


def training_mean(train: Dataset) -> Baseline:
    """The mean at each point. Where k meshes differ, it is the mean over the k nearest points of all of them."""
    from scipy.spatial import KDTree

    first = train[0]
    rows = train.spaced_rows(MEAN_VALUES // first.values.size)
    if train.points:
        rows = train.spaced_rows(min(POOLED_CASES, POOLED_POINTS // len(points_of(first))))
    description = "the mean of the training split"
    description += f", from {len(rows)} of its {len(train)} trajectories" * (len(rows) < len(train))
    if not train.points:
        return Baseline(partial(_mean_of, _totals(map(train.read, rows))), description)
    pooled = [(points_of(each), _totals([each.values])) for each in map(train.__getitem__, rows)]
    tree, sums = KDTree(np.concatenate([at for at, _ in pooled])), np.concatenate([own for _, own in pooled], -1)
    is_one_mesh = all(np.array_equal(at, points_of(first)) for at, _ in pooled)
    shared = np.sum([own for _, own in pooled], 0) if is_one_mesh else None

    def forecast(case: Case) -> Values:
        if shared is not None and _same_points(case.problem.history, first):
            return _mean_of(shared, case)
        nearest = tree.query(points_of(case.problem.history), range(1, len(rows) + 1))[1]
        return _mean_of(sums[..., nearest].sum(-1), case)

    return Baseline(forecast, description)


def _own_dmds() -> list[Baseline]:
    """Fitted to the frames that a case gives: of the rank that `Snapshots.rank_for` chooses, and of some fixed ones."""

    @lru_cache(1)
    def snapshots_of(case: Case) -> Snapshots | None:
        runs = [run for run in _given(case) if len(run) > 1]
        return Snapshots(runs) if runs else None

    def forecast(rank: int | None, case: Case) -> Values | None:
        if not (snapshots := snapshots_of(case)):
            return None
        return DMD(snapshots, rank or snapshots.rank_for(case.last_known)).forecast(case.last_known, case.steps)

    fitted = "fitted to the examples and the history of each case"
    fixed = [Baseline(partial(forecast, rank), f"of rank {rank}, {fitted}") for rank in OWN_RANKS]
    return [Baseline(partial(forecast, None), fitted), *fixed]


def _training_dmds(train: Dataset) -> list[Baseline]:
    """One for each rank, fitted to whole trajectories from all over the split, or to the end of a long one."""
    first = train[0]
    pairs = int(np.clip(DMD_VALUES // first.values[0].size, 16, DMD_PAIRS))
    chosen = map(train.__getitem__, train.spaced_rows(pairs // max(1, int(train.frames.max()) - 1)))
    runs = [each.values[-pairs - 1 :] for each in chosen if _same_points(each, first) and len(each.values) > 1]
    if not runs:
        return []
    snapshots, like = Snapshots(runs), first.during(slice(0))

    def forecast(dmd: DMD, case: Case) -> Values | None:
        return dmd.forecast(case.last_known, case.steps) if _same_points(case.problem.history, like) else None

    fitted = "fitted to the training frames"
    ranks = sorted({min(rank, len(snapshots.singular)) for rank in DMD_RANKS})
    return [Baseline(partial(forecast, DMD(snapshots, rank)), f"of rank {rank}, {fitted}") for rank in ranks]


def best_dmd(train: Dataset | None, validation: Cases | None) -> Baseline:
    """The DMD that is fitted to each case, unless another rank or a fit to training frames validates better."""
    candidates = _own_dmds()
    if not (train and validation):
        return candidates[0]
    candidates, trials = candidates + _training_dmds(train), validation.at_most(DMD_TRIALS)
    totals = np.zeros(len(candidates))
    for part in trials.batches(1):
        for case in trials.load(part):
            if not case.has_vanished:
                errors = Errors.of_each((each.forecast(case) for each in candidates), case.truth[: case.steps])
                totals += [each.relative_l2() for each in errors]
    best = candidates[int(np.argmin(np.where(np.isnan(totals), np.inf, totals)))]
    return Baseline(best.forecast, f"{best.description}, as chosen on validation data")
