"""An FNO or a UNet that steps from frame to frame, with every advantage that pdeherd has and the true physics too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from forecast_task import Forecaster, ForecastTask, score
from jaxtyping import Bool, Float
from peers import DEVICE, FNO_MODES, ON_GPU, draw, fno, stacked, train_for, unet
from torch import Tensor, nn

from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import Symmetries, View
from pdeherd.evaluation.cases import Case, Cases, Rollout
from pdeherd.nn.losses import relative_l2
from pdeherd.runtime.acceleration import compile_for_training
from pdeherd.runtime.console import say

NETWORKS = {"fno": fno, "unet": unet}
Options = dict[str, float]
Frame = Float[Tensor, "row channel *space"]
Frames = Float[Tensor, "row time channel *space"]
VIEWS, VALIDATION_CASES, ROWS_FOR_STATISTICS = 512, 64, 64
LEAST_GAIN = 0.97  # a move of the search must lower the error to this share, or it may be noise


@dataclass
class SteppingPeer:
    """The network gets the frame, its last change, the mask, positions, and the true parameters and forcing."""

    kind: str
    task: ForecastTask

    def __post_init__(self) -> None:
        self.data, self.window = self.task.splits["train"], self.task.settings.data.window
        self.values, self.dims = stacked(self.data), len(self.data.grid)
        some = self.values[self.data.spaced_rows(ROWS_FOR_STATISTICS), : self.window]
        self.mean = some.nanmean([0, 1, *range(3, some.ndim)], keepdim=True)[0]
        self.scale, self.change_scale = _size(some - self.mean), _size(some.diff(dim=1))
        self.parameters, self.forcing = self._told("train")

    def _told(self, split: str, cases: Cases | None = None) -> tuple[Tensor, Tensor | None]:
        """The parameters of each trajectory, standardised, and its forcing."""
        dataset = cases.dataset if cases else self.data
        known, values = self.task.parameters("train", self.data), self.task.parameters(split, dataset)
        spans_decades = (known.amin(0) > 0) & (known.amax(0) > 8 * known.amin(0))
        known, values = (torch.where(spans_decades, each.log(), each) for each in (known, values))
        varies = known.amax(0) > known.amin(0)
        standard = (values - known.mean(0))[:, varies] / (known - known.mean(0)).square().mean(0).sqrt()[varies]
        forcing = self.task.forcing(split, dataset)
        return standard.to(DEVICE), None if forcing is None else forcing.to(DEVICE)

    @cached_property
    def positions(self) -> Float[Tensor, "1 feature *space"]:
        """Left out along an axis that the physics do not depend on."""
        lines = torch.meshgrid(*(torch.arange(points) / points for points in self.data.grid), indexing="ij")
        features = [torch.zeros(0, *self.data.grid)]
        for line, periodic in zip(lines, self.data.periodic, strict=True):
            if not periodic:
                features.append(2 * line[None] - 1)
            elif "shift" not in self.task.settings.data.symmetries:
                features.append(torch.stack([(math.tau * line).sin(), (math.tau * line).cos()]))
        return torch.cat(features)[None].to(DEVICE)

    def _roll_out(
        self,
        network: Callable[[Tensor], Frame],
        known: Frames,
        has_previous: Bool[Tensor, " row"],
        parameters: Float[Tensor, "row parameter"],
        forcing: Frames | None,
        steps: int,
    ) -> Frames:
        """From the two latest frames. They are equal where there is no previous one."""
        is_there, (previous, frame), frames = known[:, 1].isfinite(), known.nan_to_num().unbind(1), []
        for step in range(steps):
            numbers = torch.cat([parameters, (has_previous | (step > 0))[:, None].float()], 1)
            inputs = [
                (frame - self.mean) / self.scale * is_there,
                (frame - previous) / self.change_scale,
                numbers.view(*numbers.shape, *[1] * self.dims).expand(-1, -1, *self.data.grid),
                self.positions.expand(len(frame), *self.positions.shape[1:]),
                *([is_there.float()] if self.data.masked else []),
                *([] if forcing is None else [forcing[:, step]]),
            ]
            previous, frame = frame, frame + self.change_scale * network(torch.cat(inputs, 1)) * is_there
            frames.append(frame)
        return torch.stack(frames, 1)

    def _new_network(self, options: Options) -> nn.Module:
        fields, sizes = len(self.data.fields), {key: int(options[key]) for key in options.keys() & {"width", "modes"}}
        per_field = 2 + self.data.masked + (self.forcing is not None)
        inputs = per_field * fields + self.parameters.shape[1] + 1 + self.positions.shape[1]
        network = NETWORKS[self.kind](self.data, inputs, fields, **sizes)
        last = [module for module in network.modules() if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d)][-1]
        for weight in last.parameters():
            nn.init.zeros_(weight)  # it starts by repeating the frame
        return network

    @cached_property
    def _views(self) -> list[Tensor]:
        symmetries, rng = Symmetries.of(self.task.settings.data, FrameFormat.of(self.data)), np.random.default_rng(0)
        views = [symmetries.draw(rng) for _ in range(VIEWS if symmetries else 1)]
        return [torch.stack(parts).to(DEVICE) for parts in zip(*views, strict=True)]

    def trained(self, seconds: float, options: Options, compile: bool = False) -> nn.Module:
        """On its own rollouts of `unroll` steps. Half of them lie in the first window, which is scored most."""
        network, unroll, views = self._new_network(options), int(options["unroll"]), self._views
        batch, length = (16 if self.dims == 1 else 4) * (4 if ON_GPU else 1), self.values.shape[1]
        offsets = torch.arange(-1, unroll + 1, device=DEVICE)
        if compile:
            compile_for_training(network, "forward")

        def loss() -> Tensor:
            rows, chosen = draw(len(self.values), batch), draw(len(views[0]), 1)
            starts = torch.cat([draw(end - unroll, batch // 2) for end in (min(self.window, length), length)])
            has_previous = (starts > 0) & (draw(self.window, batch) > 0)  # a forecast may start anywhere
            times = torch.maximum(starts[:, None] + offsets, (starts - has_previous.long())[:, None])
            view = View(*(part.index_select(0, chosen)[0] for part in views))
            frames = view(self.values[rows[:, None], times])
            forcing = None if self.forcing is None else view(self.forcing[rows[:, None], times[:, 1:]])
            guess = self._roll_out(network, frames[:, :2], has_previous, self.parameters[rows], forcing, unroll)
            is_scored = frames[:, 2:].isfinite() & frames[:, 1:2].isfinite()
            return relative_l2(guess * is_scored, frames[:, 2:].nan_to_num() * is_scored, floor=1e-12).mean()

        train_for(seconds, network, loss, options["rate"])
        return network.eval()

    def forecaster(self, network: nn.Module, split: str) -> Forecaster:
        @torch.no_grad()
        def forecast(batch: Sequence[Case], rollouts: Sequence[Rollout], cases: Cases) -> np.ndarray:
            (parameters, forcing), rows = self._told(split, cases), torch.tensor([case.row for case in batch])
            latest = [max(0, cases.history - 2), cases.history - 1]
            known = torch.from_numpy(np.array([case.problem.history.values[latest] for case in batch], np.float32))
            if forcing is not None:
                times = torch.tensor([each.first + latest[1] for each in rollouts])[:, None] + torch.arange(cases.steps)
                forcing = forcing[rows[:, None], times.clamp(max=forcing.shape[1] - 1)]
            has_previous = torch.full((len(batch),), cases.history > 1, device=DEVICE)
            frames = self._roll_out(network, known.to(DEVICE), has_previous, parameters[rows], forcing, cases.steps)
            return frames.cpu().numpy()

        return forecast

    def tuned(self, seconds_per_trial: float) -> Options:
        """Each option in turn is multiplied, or else divided, for as long as the validation error falls."""
        cases, longest = self.task.cases("validation", VALIDATION_CASES)["window"], self.values.shape[1]
        best: Options = {"rate": 3e-3, "width": 32 if self.dims == 1 or ON_GPU else 16, "unroll": 1}
        # The factor of a move, and the least and the greatest value.
        ranges = {"rate": (3, 1e-4, 0.1), "width": (2, 8, 256), "unroll": (3, 1, min(self.window, longest) - 1)}
        if self.kind == "fno":
            best["modes"], ranges["modes"] = FNO_MODES[self.dims], (2, 8, max(self.data.grid))

        @cache
        def error(**options: float) -> float:
            forecaster = self.forecaster(self.trained(seconds_per_trial, options), "validation")
            found = score("Validating", cases, forecaster)["relative_l2"]
            say(f"{self.kind} with {', '.join(f'{key}={value:g}' for key, value in options.items())}: {found:.4g}")
            return found

        for key, (factor, least, greatest) in ranges.items():
            first = best[key]
            for move in (factor, 1 / factor):
                while least <= (moved := best | {key: best[key] * move})[key] <= greatest:
                    if LEAST_GAIN * error(**best) <= error(**moved):
                        break
                    best = moved
                if best[key] != first:
                    break
        return best


def _size(frames: Frames) -> Float[Tensor, "1 channel *ones"]:
    """The root mean square of each field."""
    return frames.square().nanmean([0, 1, *range(3, frames.ndim)], keepdim=True)[0].sqrt().clamp(min=1e-12)
