"""The one interface of every model: backbones and heads, on grids and on points."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.data.alignment import Alignment, aligned
from pdeherd.data.clock import later_times
from pdeherd.data.dataset import Dataset, Trajectory, component_names
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Labels
from pdeherd.data.summary import as_html, frame_facts
from pdeherd.data.units import Units
from pdeherd.models.bounds import Paths, Runaway
from pdeherd.models.ensemble import ensemble_of, extrapolating
from pdeherd.models.error_bars import Calibration
from pdeherd.models.forecast import Forecast
from pdeherd.models.inference import Fit, Inference, inference_of
from pdeherd.models.input_parser import InputParser
from pdeherd.models.inputs import as_numbers, is_source
from pdeherd.models.known_inputs import KnownInputs
from pdeherd.models.problem import Problem, Prompt
from pdeherd.models.self_test import run_self_tests, widened_by
from pdeherd.runtime.errors import PdeherdError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pdeherd.models.operator.surrogate import Surrogate

LARGEST_RESULT = 1 << 31  # numbers in the samples of one forecast


class Model(ABC):
    """A subclass supplies `sample_paths`. Input, units, masks, bounds and error bars are handled here."""

    kind: str  # under which it is stored
    frame: FrameFormat
    network: nn.Module  # all that is stored in model.safetensors
    window: int
    most_examples: int
    needs_examples = False
    fewest_example_frames = 2
    known = KnownInputs()
    needs_parameters = False  # or else examples can take their place
    can_infer = False
    can_generate = False
    is_stochastic = True
    any_axes: tuple[int, ...] = ()  # the numbers of space axes that a foundation model has seen
    temperatures: tuple[float, ...] = ()  # for calibration to try. Without any, a temperature only scales the spread
    blends: tuple[str, ...] = ()  # the ways to combine its parts, from the cheapest; calibration chooses one
    calibration = Calibration()
    folder: Path | None = None  # where it was loaded from

    @abstractmethod
    def sample_paths(self, prompts: Sequence[Prompt], steps: int, temperatures: Sequence[float]) -> Iterable[Paths]:
        """For each of these prompts of equal shapes, one path at each temperature. Zero gives the central path."""

    @abstractmethod
    def describe(self, folder: Path) -> dict[str, Any]:
        """What `load` needs to build the network again. Any other files that it needs are written to the folder."""

    def unresolved(self, prompt: Prompt) -> Float[Tensor, " channel"] | None:
        """The root mean square of what the model cannot represent of the history's last frame."""
        return None

    def parts(self) -> dict[str, "Model"]:
        """The models within it that also forecast alone. They are scored beside it."""
        return {}

    def pictures(self, trajectory: Trajectory) -> dict[str, "Figure"]:
        """Whatever this kind of model has to add to a report."""
        return {}

    def check(self, problem: Problem) -> None:
        if problem.embedding is not None:
            raise PdeherdError("This model reads its examples anew for each forecast, and takes no embedding.")

    def __repr__(self) -> str:
        weights = sum(weight.numel() for weight in self.network.parameters())
        return f"{type(self).__name__} of {weights:,} weights" + (f", from {self.folder}" if self.folder else "")

    def _repr_html_(self) -> str:
        facts = frame_facts(self.frame.fields, self.frame.grid, self.frame.labels)
        if self.takes_any_grid:
            facts = [("Fields", f"any, on any grid in {' or '.join(f'{count}D' for count in self.any_axes)}")]
        facts.append(("Examples", f"{int(self.needs_examples)} to {self.most_examples}"))
        return as_html(repr(self), [*facts, ("Window", f"{self.window} frame{'s' * (self.window > 1)}")])

    @property
    def takes_any_grid(self) -> bool:
        return bool(self.any_axes)

    def input_parser(self) -> InputParser:
        return InputParser(self.frame, self.most_examples, self.window, self.any_axes, self.known)

    def _parser_for(self, dataset: Dataset) -> InputParser:
        parser, given = self.input_parser(), FrameFormat.of(dataset)
        if self.takes_any_grid:
            parser.frame = parser.frame_for(given, dataset.name)
        parser.alignment(given, dataset.name)
        return parser

    def differences(self, dataset: Dataset) -> list[str]:
        """A sentence for each way in which the dataset's labels are unlike those of the training data."""
        return [*self._parser_for(dataset).warnings, *self.other_step([dataset.labels])]

    def conform(self, dataset: Dataset) -> Dataset:
        """The dataset with its fields and axes in the model's order, if the model can take it."""
        parser = self._parser_for(dataset)
        if dataset.masked and not (parser.frame.masked or self.frame.axes):
            raise PdeherdError(f"{dataset.name} has NaN, and the model was trained without masks. Train on such data.")
        if self.known.parameters:
            self.known.checked(dataset.parameters(0) if dataset.parameters else {}, self.needs_parameters)
        self.known.require_known(dataset.parameters(0) if dataset.parameters else {})
        for kind in ("static", "forcing"):
            if (own := getattr(dataset, kind)) != (wanted := getattr(self.known, kind)):
                raise PdeherdError(
                    f"The model was trained with data.{kind}={','.join(wanted) or 'null'}, and {dataset.name} is read "
                    f"with {','.join(own) or 'null'}. Use the same, in that order."
                )
        return aligned(dataset, parser.frame)

    def samples_for_mean(self, samples: int) -> int:
        """How many of `samples` it takes to get their mean."""
        return 1 if self.calibration.centred else samples

    def forecast(
        self,
        history: Any,
        examples: Any = None,
        steps: int | None = None,
        samples: int = 16,
        seed: int = 0,
        temperature: float | None = None,
        *,
        parameters: Mapping[str, float] | None = None,
        static: Any = None,
        forcing: Any = None,
        points: Any = None,
        queries: Any = None,
        embedding: Any = None,
        key: str | None = None,
        self_test: bool = True,
    ) -> Forecast:
        """Predict the `steps` frames after `history`, by default to the end of the training window.

        The history, and each example (another trajectory of the same physics), may be a path, an xarray object, a
        dataset or an array of [time, channel, *space], in the data's own units. `parameters`, `static` and `forcing`
        are the known inputs that the model was trained with. docs/python.md and docs/known-inputs.md have the rest.
        """
        parser = self.input_parser()
        given, known, alignment, examples = parser.read(history, examples, points, key, parameters, static, forcing)
        problem = Problem(known, examples, seed, parser.points(queries, "queries"), embedding)
        self.known.checked(known.parameters, self.needs_parameters or not (problem.examples or len(known.values) > 1))
        steps = self._default_steps(problem) if steps is None else steps
        size = known.values[0].size if problem.queries is None else len(parser.frame.fields) * len(problem.queries)
        check_request(steps, samples, seed, temperature, size)
        if self.is_single and steps > 1:
            raise PdeherdError(f"This model gives one solution, and not {steps} steps. Leave out steps.")
        if known.given is not None:
            self.known.require_forcing(len(known.given), len(known.values), steps)
            problem = replace(problem, history=replace(known, given=known.given[: len(known.values) + steps]))
        (result,) = self.forecast_all([problem], steps, samples, temperature, self_test)
        if isinstance(result, Runaway):
            raise result
        return self.as_given(replace(result, warnings=parser.warnings + result.warnings), given, alignment)

    def as_given(self, result: Forecast, history: Trajectory, alignment: Alignment) -> Forecast:
        """With the history's order and labels. A plain array on the training grid gets that grid's labels."""
        result, labels = result.as_given(alignment), history.labels
        if not (labels.space or self.takes_any_grid) and history.values.shape[2:] == self.frame.grid:
            labels = replace(self.frame.labels, time=labels.time or self.frame.labels.time)
        is_renamed = history.labels.names_fields and len(history.fields) == len(result.fields) and not self.frame.inputs
        return replace(result, labels=labels, fields=history.fields if is_renamed else result.fields)

    def predict(self, inputs: Any, examples: Any = None, samples: int = 16, seed: int = 0, **where: Any) -> Forecast:
        """Solve a steady case from its given fields, [channel, *space]. The result has one step."""
        if not self.frame.inputs:
            raise PdeherdError("This model forecasts trajectories. Call forecast().")
        history = inputs if is_source(inputs) else as_numbers(inputs, "inputs", gaps=True)[None]
        return self.forecast(history, examples, 1, samples, seed, **where)

    def infer(self, trajectory: Any, *, key: str | None = None) -> Inference:
        """The parameters that explain a trajectory best, as {name: (value, deviation)}.

        It is given as an example is. Several trajectories count as runs of one system.
        """
        if not self.can_infer:
            raise PdeherdError(
                "Only an operator that was trained with data.parameters, alone or in herd_*, infers them."
            )
        parser = self.input_parser()
        runs = parser.examples(trajectory, key=key)
        if all(len(each.values) < 2 for each in runs):
            raise PdeherdError("It takes at least two frames of a trajectory to infer its parameters.")
        if other := self.other_step(each.labels for each in runs):
            raise PdeherdError(f"{other[0]} Give frames at the trained step, or train on this one.")
        return inference_of(self.fit_parameters(runs), self.known, self.calibration.inference, parser.warnings)

    def fit_parameters(self, runs: Sequence[Trajectory]) -> Fit:
        """Of a model that `can_infer`. The runs are in its order."""
        raise NotImplementedError

    def module(self) -> "Surrogate":
        """The forecast as a torch module: batched, differentiable, and in the user's units. See docs/surrogate.md."""
        raise PdeherdError(
            "This model has no learned operator, which is the part that can be differentiated, exported and fitted to "
            "measurements. Train one on a grid with recipe=operator, or with herd_1d or herd_2d."
        )

    def assimilate(
        self,
        observations: Any,
        examples: Any = None,
        parameters: Mapping[str, float] | None = None,
        noise: float | Mapping[str, float] | None = None,
        samples: int = 16,
        seed: int = 0,
        *,
        mask: Any = None,
        key: str | None = None,
    ) -> Forecast:
        """Whole fields with error bars at the times of `observations`, which are NaN where nothing was measured.

        `noise` is the measurements' standard deviation, for all fields or by name. By default it is estimated.
        """
        from pdeherd.models.operator.assimilation import assimilated

        return assimilated(self.module(), observations, examples, parameters, noise, mask, samples, seed, key)

    def generate(
        self,
        examples: Any = None,
        steps: int | None = None,
        samples: int = 16,
        seed: int = 0,
        temperature: float | None = None,
        *,
        key: str | None = None,
    ) -> Float[np.ndarray, "sample time channel *space"]:
        """New trajectories, start included: of the examples' physics, or of any that the model knows."""
        if not self.can_generate:
            raise PdeherdError("This model continues a first frame and cannot invent one. Use a zebra recipe.")
        steps, nothing = self.window if steps is None else steps, Trajectory(np.zeros((0, *self.frame.shape)))
        check_request(steps, samples, seed, temperature, math.prod(self.frame.shape))
        problem = Problem(nothing, self.input_parser().examples(examples, key=key), seed)
        values = self.generate_all([problem], steps, samples, temperature)[0]
        is_masked = [np.isnan(example.values).all(0) for example in problem.examples]
        return np.where(np.all(is_masked, 0), np.nan, values) if is_masked else values

    @torch.no_grad()
    def generate_all(
        self, problems: Sequence[Problem], steps: int, samples: int, temperature: float | None = None
    ) -> Float[np.ndarray, "case sample time channel *space"]:
        """New trajectories for many problems, of which only the examples are read."""
        empty = [replace(problem, history=problem.history.during(slice(0))) for problem in problems]
        prompts = [self._prompt(problem, self.frame.units) for problem in empty]
        temperatures = [1.0 if temperature is None else temperature] * samples
        paths = torch.stack(list(self.sample_paths(prompts, steps, temperatures)))
        return self.frame.units.restore(paths.unflatten(-1, self.frame.grid).numpy(), 3)

    @torch.no_grad()
    def forecast_all(
        self,
        problems: Sequence[Problem],
        steps: int,
        samples: int,
        temperature: float | None = None,
        self_test: bool = True,
    ) -> list[Forecast | Runaway]:
        """Many forecasts at once. Each depends on its own problem and seed alone."""
        units = [self._units(problem) for problem in problems]
        prompts = [self._prompt(problem, own) for problem, own in zip(problems, units, strict=True)]
        temperatures = self._temperatures(samples, temperature)
        is_tested = self_test and samples > 1 and temperature != 0 and not self.is_single
        tests = run_self_tests(self, problems) if is_tested else [None] * len(problems)
        drawn = (
            paths
            for _, alike in groupby(prompts, lambda prompt: prompt.shapes)
            for paths in self.sample_paths(list(alike), steps, temperatures)
        )
        results: list[Forecast | Runaway] = []
        for problem, prompt, own, test, paths in zip(problems, prompts, units, tests, drawn, strict=True):
            try:
                ensemble, warnings = ensemble_of(self, problem, prompt, paths.float().cpu(), samples, temperature)
            except Runaway as failure:
                results.append(failure)
                continue
            if samples > 1 and temperature != 0:
                ensemble = extrapolating(self, problem, prompt, ensemble)
            warnings += self.known.outside(problem.history.parameters, problem.history.given)
            if is_tested:
                ensemble, found = widened_by(self, test, own, prompt, ensemble)
                warnings += found
            results.append(self._result(problem, own, ensemble, [*self._unfamiliar_step(problem), *warnings]))
        return results

    @property
    def is_single(self) -> bool:
        """Whether it gives one solution, and does not step through time."""
        return bool(self.frame.inputs) or self.window == 1

    def _default_steps(self, problem: Problem) -> int:
        """To the end of the window, or for a foundation model to the end of its examples."""
        lengths = [len(example.values) for example in problem.examples if self.takes_any_grid]
        return max(1, min(lengths, default=self.window) - len(problem.history.values)) if not self.is_single else 1

    def _units(self, problem: Problem) -> Units:
        return Units.of(problem.known_values()) if self.takes_any_grid else self.frame.units

    def _prompt(self, problem: Problem, units: Units) -> Prompt:
        self.check(problem)
        if inputs := self.frame.inputs:  # any solution that the case has is left out
            values = problem.history.values[:, :inputs]
            blank = units.restore(np.zeros((1, len(self.frame.fields) - inputs, *values.shape[2:]), np.float32))
            problem = replace(problem, history=replace(problem.history, values=np.concatenate([values[:1], blank], 1)))
        return Prompt.of(problem, units, bool(self.frame.axes))

    def _temperatures(self, samples: int, temperature: float | None) -> list[float]:
        """Of each path that the network has to draw. A centred ensemble starts with the central one."""
        chosen = self.calibration.temperature if temperature is None or not self.temperatures else temperature
        if not self.calibration.centred:
            return [chosen] * samples
        return [0.0] + [chosen] * (samples if self.is_stochastic and samples > 1 else 0)

    def other_step(self, given: Iterable[Labels]) -> list[str]:
        ratios = [ratio for labels in given if (ratio := labels.step_ratio(self.frame.labels))]
        is_other = ratios and not self.takes_any_grid
        return [f"The time step is {ratios[0]:.3g} times that of the training data."] if is_other else []

    def _unfamiliar_step(self, problem: Problem) -> list[str]:
        found = self.other_step(each.labels for each in (problem.history, *problem.examples))
        if found and not problem.examples:
            raise PdeherdError(f"{found[0]} Give frames at the trained step, or train on this one.")
        return found

    def _result(self, problem: Problem, units: Units, ensemble: Paths, warnings: list[str]) -> Forecast:
        history, inputs = problem.history, self.frame.inputs
        points = history.points if problem.queries is None else problem.queries
        samples = ensemble[1:].add_(ensemble[0])
        samples = samples.unflatten(-1, history.values.shape[2:]) if points is None else samples
        values = units.restore(samples.numpy(), 2).astype(history.values.dtype if units else np.float32, copy=False)
        fields = self.frame.fields[inputs:]
        if self.takes_any_grid:
            is_named = history.labels.names_fields
            fields = history.fields if is_named else tuple(component_names("u", history.values.shape[1]))
        others = [*(example.labels for example in problem.examples), *[self.frame.labels] * (not self.takes_any_grid)]
        times = None if self.is_single else later_times(history, others, values.shape[1])
        past = np.zeros((1, len(fields), *history.values.shape[2:])) if inputs else history.values
        return Forecast(values, past, fields, points, history.labels, times, warnings)


def check_request(steps: int, samples: int, seed: int, temperature: float | None, frame_numbers: int) -> None:
    for name, value, least in (("steps", steps, 1), ("samples", samples, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise PdeherdError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if temperature is not None and not 0 <= temperature < np.inf:
        raise PdeherdError(f"temperature must be zero or more, not {temperature}.")
    if (numbers := int(steps) * int(samples) * frame_numbers) > LARGEST_RESULT:
        raise PdeherdError(
            f"{samples} samples of {steps} steps are {numbers:,} numbers, and the limit is {LARGEST_RESULT:,}. "
            "Ask for fewer, or forecast in parts."
        )
