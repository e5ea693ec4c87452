"""Calibrating and measuring any model, by the protocol that suits it."""

from collections.abc import Sequence
from typing import Any

from pdeherd.config.settings import DataSettings, Settings
from pdeherd.evaluation.per_case import CaseEvaluator
from pdeherd.evaluation.protocol import Evaluator, choose_sampling
from pdeherd.evaluation.report import Report
from pdeherd.models.case_model import CaseModel
from pdeherd.models.forecaster import Forecaster
from pdeherd.models.heads.kinds import evaluator_class
from pdeherd.pipeline.splits import Splits, SplitSource
from pdeherd.runtime.world import World


def _on_grids(model: Forecaster, settings: Settings, data: DataSettings, world: World) -> Evaluator:
    return Evaluator(model, settings.evaluation, world, data.window if model.takes_any_grid else None)


def per_case(model: CaseModel, settings: Settings, splits: SplitSource, world: World) -> CaseEvaluator:
    assert isinstance(splits, Splits)
    return evaluator_class(settings.head.kind)(model, settings.evaluation, splits, world)


def calibrate(
    model: Forecaster | CaseModel, settings: Settings, sources: Sequence[SplitSource], world: World
) -> dict[str, Any]:
    """Set the model's error bars from validation data. Returns what was tried."""
    if isinstance(model, CaseModel):
        per_case(model, settings, sources[0], world).calibrate()
        return {}
    pairs = zip(settings.datasets, sources, strict=True)
    each = [_on_grids(model, settings, data, world).trials(splits["validation"]) for data, splits in pairs]
    model.sampling, trials = choose_sampling(each)
    return {"temperature_trials": trials}


def measure(model: Forecaster | CaseModel, settings: Settings, sources: Sequence[SplitSource], world: World) -> Report:
    """`sources` are the splits of each of the settings' datasets."""
    if isinstance(model, CaseModel):
        return per_case(model, settings, sources[0], world).report()

    def reports(datasets: Sequence[DataSettings], sources: Sequence[SplitSource]) -> dict[str, Report]:
        found: dict[str, Report] = {}
        for data, splits in zip(datasets, sources, strict=True):
            name = f"{data.name} ({len(found) + 1})" if data.name in found else data.name
            found[name] = Report.measure(_on_grids(model, settings, data, world), splits)
        return found

    trained_on, unseen = reports(settings.datasets, sources), settings.mixture.held_out
    if len(trained_on) == 1 and not unseen:
        return next(iter(trained_on.values()))
    return Report.of_mixture(trained_on, reports(unseen, [Splits(data, world) for data in unseen]))
