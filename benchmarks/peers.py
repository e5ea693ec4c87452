"""The networks that pdeherd's accuracy is compared with, and their training for a given time."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Int
from torch import Tensor, nn

from pdeherd.data.dataset import Dataset
from pdeherd.nn.losses import relative_l2
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.acceleration import CudaGraph, default_device
from pdeherd.runtime.console import progress

DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
FNO_MODES = {1: 32, 2: 16, 3: 12}  # along each axis, by the number of axes


def draw(below: int, count: int) -> Int[Tensor, " count"]:
    """On the device, so that a CUDA graph draws anew at each replay."""
    return torch.randint(below, (count,), device=DEVICE)


def train_for(seconds: float, network: nn.Module, loss: Callable[[], Tensor], rate: float, decay: float = 1e-4) -> None:
    """AdamW, with a warm-up and a cosine schedule that follow the clock.

    On a GPU the step is a CUDA graph, as pdeherd's is. The clock starts after any compilation and capture.
    """
    current_rate = torch.zeros((), device=DEVICE)
    optimizer = torch.optim.AdamW(network.parameters(), current_rate, weight_decay=decay, capturable=ON_GPU)

    def update() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        return value.detach()

    run = CudaGraph() if ON_GPU else lambda work: work()
    for _ in range(CudaGraph.WARM_UP + 1 if ON_GPU else 0):
        run(update).item()
    began = time.perf_counter()
    with progress(type(network).__name__) as show:
        while (done := (time.perf_counter() - began) / seconds) < 1:
            current_rate.fill_(rate * min(1, done / 0.02) * (1 + math.cos(math.pi * done)) / 2)
            show(round(done * seconds), round(seconds), f"loss {run(update).item():.4f}")


def fno(
    data: Dataset, inputs: int, outputs: int, width: int, modes: int | None = None, positions: str | None = None
) -> nn.Module:
    """neuraloperator's FNO of four layers. An axis that is not periodic is padded."""
    from neuralop.models import FNO

    torch.manual_seed(0)
    kept = tuple(min(points, modes or FNO_MODES[len(data.grid)]) for points in data.grid)
    padding = None if all(data.periodic) else [0.0 if periodic else 0.125 for periodic in data.periodic]
    network = FNO(kept, inputs, outputs, width, positional_embedding=positions, domain_padding=padding)
    for convolution in network.fno_blocks.convs:
        convolution.forward = torch.compiler.disable(convolution.forward)  # Inductor has no complex kernels
    return network.to(DEVICE)


def unet(data: Dataset, inputs: int, outputs: int, width: int) -> nn.Module:
    """MONAI's UNet of five levels, with group norms. Its convolutions wrap around each periodic axis."""
    from monai.networks.nets import BasicUNet

    def padded(convolution: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        wrapped = [int(periodic) for periodic in reversed(data.periodic) for _ in range(2)]
        return F.pad(arguments[0], wrapped, mode="circular")

    torch.manual_seed(0)
    features = [width * factor for factor in (1, 1, 2, 4, 8, 1)]
    network = BasicUNet(len(data.grid), inputs, outputs, features, "gelu", ("group", {"num_groups": 1}))
    for module in network.modules():
        if any(data.periodic) and getattr(module, "kernel_size", None) == (3,) * len(data.grid):
            module.padding = tuple(int(not periodic) for periodic in data.periodic)
            module.register_forward_pre_hook(padded)
    return network.to(DEVICE)


def stacked(dataset: Dataset) -> Tensor:
    """Cut to the shortest trajectory."""
    frames = dataset.frames.min()
    return torch.from_numpy(np.array([each.values[:frames] for each in dataset], np.float32)).to(DEVICE)


def fno_on_steady_grids(splits: Splits, seconds: float, **options: float) -> dict[str, float]:
    """Its relative L2 on the validation and test splits."""
    data, values = splits.whole("train"), stacked(splits.whole("train"))[:, 0]
    over, given = (0, *range(2, values.ndim)), data.inputs
    mean, scale = values.mean(over, keepdim=True), values.std(over, keepdim=True)
    network = fno(data, given, len(data.fields) - given, int(options["width"]), positions="grid")

    def error(cases: Tensor) -> Tensor:
        guess = network(((cases - mean) / scale)[:, :given]) * scale[:, given:] + mean[:, given:]
        return relative_l2(guess, cases[:, given:]).mean()

    train_for(seconds, network, lambda: error(values[draw(len(values), 16)]), options["rate"], options["decay"])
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
        batch = (torch.cat([part[draw(len(part), 512)] for part in (rows, wall)]) - mean) / scale
        return (network(batch[:, :given]) - batch[:, given:]).square().mean()

    @torch.no_grad()
    def predict(points: Tensor, inputs: Tensor) -> Tensor:
        features = (torch.cat([points, inputs.T], 1).to(DEVICE) - mean[:given]) / scale[:given]
        return (network(features) * scale[given:] + mean[given:]).T.cpu()

    train_for(seconds, network, loss, 2e-3)
    return predict
