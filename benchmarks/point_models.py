"""The speed of CORAL's meta-learning beside plain autograd, and time and memory on up to a million points."""

import copy
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import torch.nn.functional as F
from machine import describe
from timing import race

from pdeherd.config.compose import compose
from pdeherd.config.parts import FieldShape
from pdeherd.config.registry import TOKENIZERS
from pdeherd.data.clouds import Cloud
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.head_model import HeadModel
from pdeherd.models.heads.head import HeadConfig
from pdeherd.models.heads.ipot import Ipot
from pdeherd.nn.neural_field import ModulatedField
from pdeherd.runtime.acceleration import autocast_to, default_device, keep_freed_memory, matmul_dtype

DEVICE = default_device()
FRAME = FrameFormat(("u",), (), False, axes=2)


def plain_loss(field: ModulatedField, cloud: Cloud) -> torch.Tensor:
    """The published algorithm as it is usually written: each inner gradient comes from autograd, with its graph."""

    def errors(code: torch.Tensor) -> torch.Tensor:
        features = 2 * cloud.points - 1
        for layer, shift in zip(
            [field.first, *field.hidden], field.shifts(code).chunk(1 + len(field.hidden), -1), strict=True
        ):
            features = torch.sin(field.gain * (layer(features) + shift[:, None]))
        return F.mse_loss(field.last(features), cloud.values, reduction="none").mean((1, 2))

    code = torch.zeros(len(cloud.values), field.shifts.in_features, device=DEVICE, requires_grad=True)
    for _ in range(field.steps):
        code = code - field.log_rate.exp() * torch.autograd.grad(errors(code).sum(), code, create_graph=True)[0]
    return errors(code).sqrt().mean()


def meta_learning() -> None:
    """On the published network for Navier-Stokes, with a quarter of the points."""
    plain = ModulatedField(2, 1, 128, 128, 4, FieldShape()).to(DEVICE)
    ours, dtype = copy.deepcopy(plain), matmul_dtype("auto", DEVICE)
    cloud = Cloud.of(torch.randn(16, 1, 1024, device=DEVICE), torch.rand(1024, 2, device=DEVICE))
    ours.compile_steps()

    def step(is_ours: bool, dtype: torch.dtype) -> None:
        with autocast_to(dtype, DEVICE):
            loss = cloud.misfit(ours(ours.encode(cloud), cloud.points)).mean() if is_ours else plain_loss(plain, cloud)
        loss.backward()

    contenders = {f"plain autograd, {each}": lambda each=each: step(False, each) for each in {torch.float32, dtype}}
    seconds = race(contenders | {"ours": lambda: step(True, dtype)}, 3, calls=3, warm_up=2)
    for name, each in seconds.items():
        print(f"Meta-learning step, {name}: {each * 1e3:.0f} ms, {each / seconds['ours']:.2f} times ours")


def encode_and_query(recipe: str, count: int) -> str:
    settings, points, values = compose({"recipe": recipe}), torch.rand(count, 2), torch.randn(1, 1, count)
    began = time.perf_counter()
    if settings.head.has_tokenizer:
        tokenizer = TOKENIZERS[settings.tokenizer.kind](FRAME, settings.tokenizer).to(DEVICE).eval()
        tokenizer.decode(tokenizer.encode(values, points), points).cpu()
    else:
        model = HeadModel(Ipot(HeadConfig(settings.head, FRAME, settings.tokenizer, 2), None).to(DEVICE), None)
        model.forecast(values, points=points, samples=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{recipe}, {count:,} points: {time.perf_counter() - began:.2f} s, {peak:.2f} GB resident at most"


def main() -> None:
    keep_freed_memory()
    print(describe())
    for recipe in ("coral_dynamics", "aroma_dynamics", "ipot_dynamics"):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            print(*(fresh.submit(encode_and_query, recipe, count).result() for count in (10**5, 10**6)), sep="\n")
    meta_learning()


if __name__ == "__main__":
    main()
