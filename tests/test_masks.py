"""Masks and mixed boundaries, in the tokenizers, the objectives and the UNet."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from helpers import drifting_waves, error, pdeherd, randomised
from hypothesis import given
from hypothesis import strategies as st
from stand_in_gpu import stand_in_gpu

import pdeherd as library
from pdeherd.config.parts import ContinuousSettings, DiscreteSettings, ModalSettings, NetworkSettings, NoTokenizer
from pdeherd.config.settings import ModelSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.observation import Observation
from pdeherd.data.symmetry import Symmetries
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.models.heads.head import HeadConfig, Request
from pdeherd.models.heads.unet import UNet
from pdeherd.nn.masks import filled
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer
from pdeherd.tokenizers.fitting import Fitting
from pdeherd.tokenizers.modal import ModalTokenizer
from pdeherd.tokenizers.tiling import Tiling

Y, X = np.mgrid[:16, :32]


def waves(count, obstacles=True, seed=0):
    """[frame, 1, 16, 32]. The first cell of 4 x 8 points is wholly masked, and a disc lies anywhere."""
    rng = np.random.default_rng(seed)
    phase, tilt, y, x = rng.uniform(0, [6.3, 1, 16, 32], (count, 4)).T[..., None, None, None]
    values = 5 + np.sin(2 * np.pi * X / 32 + phase) + tilt * Y / 16
    is_masked = ((Y < 4) & (X < 8)) | ((Y - y) ** 2 + (X - x) ** 2 < 7)
    return torch.tensor(np.where(is_masked & obstacles, np.nan, values), dtype=torch.float32)


def fitted(frames, **settings):
    torch.manual_seed(0)
    one, values = np.ones(1, int), frames.numpy()
    data = Dataset("d", ("u",), (16, 32), (False, True), one, one * len(values), lambda row: values, masked=True)
    kind = partial(DiscreteSettings, codebook=16) if settings.get("kind") == "discrete" else ContinuousSettings
    chosen = kind(cells=4, width=8, depth=1, code_size=8, **settings)
    return ConvolutionalTokenizer.untrained(Fitting({"train": data}, chosen, Symmetries(FrameFormat.of(data))))


def test_holes_are_filled_close_to_the_smooth_field_and_known_points_stay():
    whole, holed = waves(8, obstacles=False), waves(8)
    guess, is_hole = filled(holed, (False, True)), holed.isnan()
    assert torch.equal(guess[~is_hole], whole[~is_hole])
    assert (guess - whole)[is_hole].square().mean() < 0.15 * (whole.mean() - whole)[is_hole].square().mean()
    assert filled(torch.full((1, 1, 3, 2, 5), torch.nan), (False,) * 3).eq(0).all()


def test_statistics_and_the_report_are_of_the_known_points_and_obstacles_cost_little():
    frames, fresh = waves(200), waves(20, seed=1)
    tokenizer = fitted(frames)
    assert tokenizer.mean.item() == pytest.approx(np.nanmean(frames))
    assert tokenizer.scale.item() == pytest.approx(np.nanstd(frames), rel=1e-3)
    restored = tokenizer.decode(tokenizer.encode(fresh))
    assert restored.isfinite().all()
    errors = np.sqrt(np.nansum((restored - fresh) ** 2, (1, 2, 3)) / np.nansum(fresh**2, (1, 2, 3)))
    assert tokenizer.reconstruction(fresh)["relative_l2"] == pytest.approx(errors.mean(), rel=1e-3)
    assert errors.mean() * 5.5 < 0.04 * tokenizer.scale


@pytest.mark.parametrize("kind", ["continuous", "discrete"])
def test_tokens_tell_a_mask_from_any_value(kind):
    tokenizer = fitted(waves(50), kind=kind)
    for _ in range(30):
        tokenizer.loss(waves(16), DiscreteSettings())["loss"].backward()
    assert all(weight.grad.isfinite().all() for weight in tokenizer.encoder.parameters())
    level = tokenizer.mean.expand(3, 1, 16, 32).clone()  # filling cannot change it
    level[1, :, :4, :8] = level[2, :, :4, :6] = torch.nan
    assert len(tokenizer.encode(level)[:, 0].unique(dim=0)) == 3


def test_the_shipped_kind_of_tokenizer_fills_what_is_masked():
    tokenizer = ModalTokenizer(FrameFormat(("u",), (16, 32), False), ModalSettings(code_size=32))
    holed = waves(4)
    miss = tokenizer.decode(tokenizer.encode(holed)) - holed
    assert miss[~holed.isnan()].square().mean().sqrt() < 0.02


def masked_backbone(objective):
    tokenizer = fitted(waves(50), kind="discrete" if objective == "next_token" else "continuous")
    backbone = new_backbone(ModelSettings(objective=objective, width=32, depth=1, heads=2), tokenizer.tokens, 1000)
    return randomised(backbone), tokenizer.encode(waves(3)[None, None])


@pytest.mark.parametrize("objective", ["next_frame", "mixture", "next_token"])
def test_a_rollout_keeps_its_mask(objective):
    backbone, tokens = masked_backbone(objective)
    kind, start = backbone.tokens, tokens[:, 0, :1]
    windows = RolloutSampler(backbone, 3, 1, "fp32").windows(kind, start, tokens, 1, 5, [1.0, 1.0], [0])
    drawn = torch.cat([new for _, new in windows], 2)
    assert (drawn[..., 0, :] == start[0, 0, 0]).all()
    assert (drawn[..., 1:, :] != start[0, 0, 1:]).any()
    if kind.codebook:
        assert (drawn[..., 1:, :] != kind.masked_id).all()
    else:
        assert (drawn[..., -kind.mask_code :] == start[..., -kind.mask_code :]).all()


def test_the_error_of_a_frame_is_the_mean_over_its_known_points():
    """A new model repeats the frame, so its error is the size of the change, however many cells are masked."""
    kind = FrameTokens((4,), True, 3, None, mask_code=1)
    backbone = new_backbone(ModelSettings(width=32, depth=1, heads=2), kind, 100)
    tokens = torch.zeros(1, 1, 2, 4, 3)
    tokens[..., -1] = torch.tensor([0, 0.5, 1, 1])
    tokens[..., :2, :2] = 1
    tokens[:, :, 1, 1:, :2] = torch.tensor([-1.0, 50, 50])[:, None]
    present, row = torch.ones(1, 1, dtype=torch.bool), backbone.packed_row(((2,),), 0, 1, torch.float32)
    metrics = backbone.loss(tokens, present, torch.randn(1, *backbone.noise_shape(1, 2, kind)), row)
    assert metrics["step_error"].item() == pytest.approx((0.5 * 2**2 / 1.5) ** 0.5)


@given(st.integers(2, 60), st.integers(1, 9), st.booleans(), st.booleans())
def test_patches_cover_any_axis_and_keep_its_boundary(points, cells, periodic, repeats):
    line = torch.arange(points + (repeats := repeats and periodic))[None, None] % points
    frame, cells = FrameFormat(("u",), line.shape[2:], periodic, repeats), min(cells, points)
    tiling = Tiling.of(frame, lambda count: (cells, -(-count // cells)))
    patches = tiling.cut(line)
    assert torch.equal(tiling.join(patches), line)
    assert tiling.periodic == (periodic,)
    if periodic:  # every patch follows the one before it, also across the seam
        assert (patches.diff(dim=-1) == 1).all()
        assert set(((patches[0, :, 0].roll(-1) - patches[0, :, -1]) % points).tolist()) <= {0, 1}


def test_only_the_periodic_axis_wraps_even_if_no_patch_divides_it():
    torch.manual_seed(0)
    frame = FrameFormat(("u",), (49, 97), (False, True))
    tokenizer = randomised(ConvolutionalTokenizer(frame, ContinuousSettings(cells=4, width=8, depth=1)))
    frames = torch.randn(1, 1, 49, 97).repeat(3, 1, 1, 1)
    frames[1, 0, -1, 0] += 1
    frames[2, 0, 0, -1] += 1
    plain, far_row, far_column = tokenizer.encode(frames)[:, 0]
    assert torch.allclose(plain, far_row, atol=1e-5)
    assert not torch.allclose(plain, far_column, atol=1e-3)


def test_a_unet_scores_known_points_and_forecasts_finite_values():
    frame = FrameFormat(("u",), (16, 32), (False, True), masked=True)
    unet = UNet(HeadConfig(NetworkSettings(kind="unet", width=8, depth=2), frame, NoTokenizer(), 2), None)
    frames, condition = waves(2), torch.ones(1, 1)
    expected = np.sqrt(np.nanmean((frames[1] - frames[0]) ** 2) / np.nanmean(frames**2))
    assert unet.loss({"frames": frames[None]}, condition)["loss"].item() == pytest.approx(expected, rel=1e-4)
    randomised(unet, 0.05).loss({"frames": frames[None]}, condition)["loss"].backward()
    assert all(weight.grad.isfinite().all() for weight in unet.parameters())
    masked, zero = (
        unet.paths(Request(Observation(history), torch.zeros(0, 2), 4, condition, [0.0], torch.Generator()))
        for history in (frames, frames.nan_to_num())
    )
    assert masked.isfinite().all()
    assert not torch.allclose(masked[..., ~frames[1].isnan().flatten()], zero[..., ~frames[1].isnan().flatten()])


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["zebra_2d", "zebra_unet"])
def test_whole_runs_take_obstacles_on_a_device(recipe, trained, tmp_path):
    """The UNet's backbone has never seen a mask."""
    clean = np.repeat(drifting_waves(6, 3, 4, 14)[:, :, :, None], 6, 3)
    values = clean.copy()
    for row, trajectory in enumerate(values):
        trajectory[..., :2, :4] = trajectory[..., 4, row % 14] = np.nan
    np.save(tmp_path / "u.npy", values)
    np.save(tmp_path / "clean.npy", clean)
    data = "data.axes=n t c y x", "data.per_environment=3", "data.periodic=[false,true]", "data.symmetries=[shift,flip]"
    brief = "train.steps=6", "evaluation.trajectories=2", "evaluation.ensemble_trajectories=2"
    backbone = (
        [f"backbone={trained('herd_2d', f'data.path={tmp_path}/clean.npy', *data, *brief)}"] if "unet" in recipe else []
    )
    with nullcontext() if torch.cuda.is_available() else stand_in_gpu():
        pdeherd(
            "pretrain",
            *data,
            *brief,
            *backbone,
            "train.compile=true",
            f"data.path={tmp_path}/u.npy",
            recipe=recipe,
            output=tmp_path / "run",
        )
    forecast = library.load(tmp_path / "run").forecast(values[0, :1], values[1:2], steps=3).mean
    np.testing.assert_array_equal(np.isnan(forecast), np.isnan(values[0, 1:]))
    assert error(np.nan_to_num(forecast), np.nan_to_num(values[0, 1:])) < 2
