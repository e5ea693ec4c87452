"""Zebra+UNet: a UNet steps from frame to frame, with biases that the backbone's embedding sets."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.parts import NetworkSettings
from pdeherd.data.clouds import Samples
from pdeherd.data.points import grid_points
from pdeherd.models.backbone.continuous import CHANGE_SCALE, zeroed
from pdeherd.models.heads.head import BatchRow, CachedSplit, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.nn.convolution import ResidualBlock
from pdeherd.nn.losses import root_mean_square
from pdeherd.nn.scaling import Scaling
from pdeherd.runtime.acceleration import compile_for_training
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.tokenizers.tiling import Cells, Tiling, from_patches, to_patches
from pdeherd.training.task import Batch, Metrics

FINEST_CELLS = {1: 32, 2: 16, 3: 8}  # along an axis, by the number of axes
PLACE_WAVES = 3


def _size(values: Tensor, is_known: Tensor, lead: int) -> Float[Tensor, "*lead"]:
    """The root mean square of the known values, over all axes from `lead` on."""
    share = is_known.flatten(lead).float().mean(-1).clamp(min=1e-6)
    return root_mean_square(torch.where(is_known, values, 0), lead) / share.sqrt()


class UNet(Head):
    Settings = NetworkSettings
    settings: NetworkSettings
    takes_steady: ClassVar[bool] = False
    places: Float[Tensor, "*cells feature"]

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        width, dims = self.settings.width, len(self.frame.grid)

        def divide(points: int) -> tuple[int, int]:
            return (cells := min(FINEST_CELLS[dims], 1 << (points.bit_length() - 1))), math.ceil(points / cells)

        self.tiling = Tiling.of(self.frame, divide, drops_end=not self.frame.is_by_letter)
        self.cells, periodic = self.tiling.cells, self.tiling.periodic
        levels = min(self.settings.depth, min(self.cells).bit_length())
        numbers = len(self.frame.fields) * math.prod(self.tiling.patch)
        angles = 2 * math.pi * torch.from_numpy(grid_points(self.cells))[..., None] * torch.arange(1, PLACE_WAVES + 1)
        places = torch.cat([angles.sin(), angles.cos()], -1).view(*self.cells, -1)
        self.register_buffer("places", places, persistent=False)

        self.scaling = Scaling(self.frame)
        self.lift = nn.Linear((2 + self.frame.masked) * numbers + self.places.shape[-1], width)
        self.stages = nn.ModuleList(ResidualBlock(width, periodic) for _ in range(2 * levels + 1))
        self.coarsen = nn.ModuleList(nn.Linear(2**dims * width, width) for _ in range(levels - 1))
        self.refine = nn.ModuleList(nn.Linear(width, 2**dims * width) for _ in range(levels - 1))
        self.drop = zeroed(nn.Linear(width, numbers))
        self.of_condition, self.of_time = nn.Linear(config.condition, 2 * width), nn.Linear(2, 2 * width)
        self.biases = nn.Linear(2 * width, len(self.stages) * 2 * width)

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        self.scaling.fit_values(samples)

    def blocks(self) -> list[nn.Module]:
        return [*self.stages, *self.coarsen, *self.refine]

    def compile_blocks(self) -> None:
        compile_for_training(self, "_step")

    def _patches(self, frames: Float[Tensor, "frame channel *space"]) -> Cells:
        """Normalised, and NaN where they are masked."""
        return self.tiling.cut(self.scaling.values(frames.movedim(1, -1)).movedim(-1, 1))

    def _biases(self, condition: Condition, times: Float[Tensor, " time"]) -> Float[Tensor, "row time stage bias"]:
        clock = torch.stack([(times == 0).float(), (times / self.config.window).clamp(max=1)], -1)
        hidden = F.silu(self.of_condition(condition)[:, None] + self.of_time(clock))
        return self.biases(hidden).unflatten(-1, (len(self.stages), -1))

    def _step(self, current: Cells, before: Cells, biases: Float[Tensor, "frame stage bias"]) -> Cells:
        """The next frame, which is NaN wherever the current one is."""
        dims = len(self.cells)
        stages = zip(self.stages, biases.view(len(biases), *[1] * dims, *biases.shape[1:]).unbind(-2), strict=True)

        def stage(cells: Cells) -> Cells:
            block, bias = next(stages)
            return block(cells, bias)

        inputs = [current, (current - before) / CHANGE_SCALE, self.places.expand(*current.shape[:-1], -1)]
        if self.frame.masked:
            inputs = [*(part.nan_to_num() for part in inputs), current.isnan().float()]
        with torch.autocast(current.device.type, enabled=False):
            cells, skips = self.lift(torch.cat(inputs, -1)), []
        for coarsen in self.coarsen:
            skips.append(cells := stage(cells))
            cells = coarsen(to_patches(cells.movedim(-1, 1), tuple(side // 2 for side in cells.shape[1:-1]))).float()
        cells = stage(stage(stage(cells)))
        for refine in self.refine:
            cells = stage(skips.pop() + from_patches(refine(cells), (2,) * dims).movedim(1, -1))
        with torch.autocast(current.device.type, enabled=False):
            return current + CHANGE_SCALE * self.drop(cells)

    def row(self, episode: Episode) -> BatchRow:
        assert episode.observation
        return {"frames": episode.observation.values}

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        rows, frames = batch["frames"].shape[:2]
        patches = self._patches(batch["frames"].flatten(0, 1)).unflatten(0, (rows, frames))
        before = torch.cat([patches[:, :1], patches[:, :-2]], 1)
        biases = self._biases(condition, torch.arange(frames - 1, device=patches.device))
        guess = self._step(*(part.flatten(0, 1) for part in (patches[:, :-1], before, biases)))
        is_known = ~patches.isnan()
        miss = _size(guess.unflatten(0, (rows, -1)) - patches[:, 1:], is_known[:, 1:] & is_known[:, :-1], 2)
        errors = miss / _size(patches, is_known, 1).clamp(min=0.05)[:, None]
        # Only the first step has to rely on the example alone, and all later ones inherit its error.
        return {"loss": (errors.sum(1) + 3 * errors[:, 0]).mean() / (frames + 2)}

    def paths(self, request: Request) -> Paths:
        known = len(request.history.values)
        patches = list(self._patches(request.history.values[[max(0, known - 2), -1]]).split(1))
        times = torch.arange(known - 1, known - 1 + request.steps, device=request.condition.device)
        for biases in self._biases(request.condition, times)[0]:
            patches.append(self._step(patches[-1], patches[-2], biases[None]))
        frames = self.tiling.join(torch.cat(patches[2:]))
        frames = frames.masked_fill(self.tiling.join(patches[1]).isnan(), 0)
        return self.scaling.restored(frames.movedim(1, -1)).movedim(-1, 1).flatten(2)[None]
