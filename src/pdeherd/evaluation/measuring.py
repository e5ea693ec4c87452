"""Measuring any model on the datasets of some settings."""

from collections.abc import Sequence

from pdeherd.config.settings import DataSettings, Settings
from pdeherd.evaluation.airfoils import AirfoilEvaluator
from pdeherd.evaluation.evaluator import Evaluator
from pdeherd.evaluation.protocol import Protocol
from pdeherd.evaluation.report import Report
from pdeherd.evaluation.series import SeriesEvaluator
from pdeherd.evaluation.sources import SplitSource
from pdeherd.models.model import Model
from pdeherd.runtime.world import World

EVALUATORS = (AirfoilEvaluator, SeriesEvaluator, Evaluator)


def check(
    settings: Settings,
    sources: Sequence[SplitSource],
    held_out_sources: Sequence[SplitSource],
    most_examples: int,
    needs_examples: bool = False,
) -> None:
    """Refuse, before any training, an evaluation that a model with these limits could not be given."""
    for datasets, splits, names in (
        (settings.datasets, sources, ("validation", "test")),
        (settings.mixture.held_out, held_out_sources, ("test",)),
    ):
        for data, own in zip(datasets, splits, strict=True):
            for name in names:
                Protocol(settings.evaluation, data, most_examples, needs_examples).scored(own[name])


def measure(
    model: Model,
    settings: Settings,
    sources: Sequence[SplitSource],
    held_out_sources: Sequence[SplitSource],
    world: World,
) -> Report:
    """The sources are the splits of each of the settings' datasets, and of each that its mixture holds out."""
    evaluator = next(each for each in EVALUATORS if isinstance(model, each.measures))
    is_mixture = len(sources) + len(held_out_sources) > 1

    def reports(datasets: Sequence[DataSettings], sources: Sequence[SplitSource]) -> dict[str, Report]:
        found: dict[str, Report] = {}
        for data, splits in zip(datasets, sources, strict=True):
            name = f"{data.name} ({len(found) + 1})" if data.name in found else data.name
            found[name] = evaluator(model, settings.evaluation, data, splits, world, 1 if is_mixture else 3).report()
        return found

    trained_on, unseen = reports(settings.datasets, sources), reports(settings.mixture.held_out, held_out_sources)
    return Report.of_mixture(trained_on, unseen) if is_mixture else next(iter(trained_on.values()))
