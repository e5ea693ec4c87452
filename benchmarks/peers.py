"""The peers that pdeherd's accuracy is compared with, each trained for a given time."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from pdeherd.config.settings import Settings
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import Symmetries, View
from pdeherd.evaluation.cases import make_cases
from pdeherd.nn.losses import relative_l2
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.acceleration import default_device
from pdeherd.runtime.console import progress
from pdeherd.runtime.world import World

DEVICE = default_device()


def train_for(seconds: float, network: nn.Module, loss: Callable[[], Tensor], rate: float, decay: float = 1e-4) -> None:
    """AdamW, with a warm-up and a cosine schedule that follow the clock."""
    optimizer, began = torch.optim.AdamW(network.parameters(), rate, weight_decay=decay), time.perf_counter()
    with progress(type(network).__name__) as show:
        while (done := (time.perf_counter() - began) / seconds) < 1:
            optimizer.param_groups[0]["lr"] = rate * min(1, done / 0.02) * (1 + math.cos(math.pi * done)) / 2
            (value := loss()).backward()
            optimizer.step()
            optimizer.zero_grad()
            show(round(done * seconds), round(seconds), f"loss {value.item():.4f}")


def fno(grid: tuple[int, ...], inputs: int, outputs: int, periodic: bool, width: int = 32) -> nn.Module:
    from neuralop.models import FNO

    torch.manual_seed(0)
    modes = tuple(min(points, 32 if len(grid) == 1 else 16) for points in grid)
    return FNO(modes, inputs, outputs, width, domain_padding=None if periodic else 0.125).to(DEVICE)


def stacked(dataset: Dataset) -> Tensor:
    return torch.from_numpy(np.array([trajectory.values for trajectory in dataset])).to(DEVICE)


def fno_on_trajectories(settings: Settings, seconds: float, history: int) -> float:
    """Its relative L2 on the test cases of pdeherd's sweep over histories. It trains on the same symmetries."""
    splits, window, rng = Splits(settings.data, World()), settings.data.window, np.random.default_rng(0)
    data, values = splits["train"], stacked(splits["train"])
    network, scale = fno(data.grid, history * len(data.fields), len(data.fields), all(data.periodic)), values.std()

    symmetries = Symmetries.of(settings.data, FrameFormat.of(data))

    def step(frames: Tensor) -> Tensor:
        changes = torch.cat([frames[:, -1:], 3 * frames.diff(dim=1)], 1)
        return frames[:, -1] + scale / 3 * network(changes.flatten(1, 2) / scale)

    def loss() -> Tensor:
        starts = (window if rng.random() < settings.train.from_start else values.shape[1]) - history
        during = rng.integers(starts, size=(16, 1)) + np.arange(history + 1)
        view = View(*(part.to(DEVICE) for part in symmetries.draw(rng)))
        frames = view(values[rng.integers(len(values), size=(16, 1)), during])
        return relative_l2(step(frames[:, :-1]), frames[:, -1]).mean()

    train_for(seconds, network, loss, 3e-3)
    posed = make_cases(splits["test"], settings.evaluation, window, 1).with_history(history)
    cases = posed.at_most(settings.evaluation.ensemble_trajectories).load(slice(None))
    frames = torch.tensor(np.array([case.problem.history.values for case in cases])).to(DEVICE)
    truth = torch.tensor(np.array([case.truth for case in cases]))
    with torch.no_grad():
        for _ in range(truth.shape[1]):
            frames = torch.cat([frames, step(frames[:, -history:])[:, None]], 1)
    return relative_l2(frames[:, history:].cpu(), truth).mean().item()


def fno_on_steady_grids(splits: Splits, seconds: float, **options: float) -> dict[str, float]:
    """Its relative L2 on the validation and test splits."""
    data, values = splits.whole("train"), stacked(splits.whole("train"))[:, 0]
    over, given = (0, *range(2, values.ndim)), data.inputs
    mean, scale = values.mean(over, keepdim=True), values.std(over, keepdim=True)
    network = fno(data.grid, given, len(data.fields) - given, all(data.periodic), int(options["width"]))

    def error(cases: Tensor) -> Tensor:
        guess = network(((cases - mean) / scale)[:, :given]) * scale[:, given:] + mean[:, given:]
        return relative_l2(guess, cases[:, given:]).mean()

    train_for(
        seconds, network, lambda: error(values[torch.randint(len(values), (16,))]), options["rate"], options["decay"]
    )
    with torch.no_grad():
        return {split: error(stacked(splits.whole(split))[:, 0]).item() for split in ("validation", "test")}


def pointwise_mlp(train: Dataset, seconds: float) -> Callable[[Tensor, Tensor], Tensor]:
    """AirfRANS' baseline: each point's fields from its own position and given fields. Half a batch is on the wall."""
    rows = torch.cat([torch.from_numpy(np.hstack([case.points, case.values[0].T])).float() for case in train]).to(
        DEVICE
    )
    given, wall = 2 + train.inputs, rows[rows[:, 5:7].any(1)]
    mean, scale, width = rows.mean(0), rows.std(0), 256
    torch.manual_seed(0)
    hidden = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.GELU())]
    network = nn.Sequential(nn.Linear(given, width), nn.GELU(), *hidden, nn.Linear(width, rows.shape[1] - given)).to(
        DEVICE
    )

    def loss() -> Tensor:
        batch = (torch.cat([part[torch.randint(len(part), (512,))] for part in (rows, wall)]) - mean) / scale
        return (network(batch[:, :given]) - batch[:, given:]).square().mean()

    @torch.no_grad()
    def predict(points: Tensor, inputs: Tensor) -> Tensor:
        features = (torch.cat([points, inputs.T], 1).to(DEVICE) - mean[:given]) / scale[:given]
        return (network(features) * scale[given:] + mean[given:]).T.cpu()

    train_for(seconds, network, loss, 2e-3)
    return predict
