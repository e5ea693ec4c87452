"""One model for many datasets, and its adaptation to others."""

import numpy as np
import pytest
import torch
from helpers import drifting_waves, error, evaluation, metrics, pdeherd, randomised, refusal, smoke, snapshot, weights
from hypothesis import given
from hypothesis import strategies as st

import pdeherd as library
from pdeherd.config.parts import ModalSettings
from pdeherd.config.settings import ModelSettings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.interleaving import CYCLE, Interleaving
from pdeherd.data.symmetry import Symmetries
from pdeherd.models.backbone.cached_decoder import CachedDecoder, PromptShape
from pdeherd.models.backbone.fused_llama import FusedLlama
from pdeherd.models.backbone.objectives import new_backbone
from pdeherd.runtime.cache import cache_folder
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.tokenizers.modal import ModalTokenizer, from_standard

pytestmark = pytest.mark.xdist_group("trained")
MODAL = ModalTokenizer(FrameFormat(("u",), (256,), True), ModalSettings(code_size=128))


def waves(*grid, channels=1, frames=10):
    x = sum(axis / points for axis, points in zip(np.indices(grid), grid, strict=True))
    return np.array([[np.sin(2 * np.pi * x + t / 4 + c) for c in range(channels)] for t in range(frames)], np.float32)


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=8), st.integers(1, 2 * CYCLE))
def test_each_dataset_gets_its_share_of_the_steps_and_counts_its_own_turns(shares, steps):
    turns = list(map(Interleaving(shares).at, range(steps)))
    for dataset, share in enumerate(shares):
        own = [turn for chosen, turn in turns if chosen == dataset]
        assert own == list(range(len(own)))
        assert abs(len(own) - steps * share / sum(shares)) <= 4 + len(shares) * steps / CYCLE


@pytest.mark.parametrize("grid", [(50,), (256,), (777,), (33, 90), (9, 20, 12)])
def test_modal_tokens_restore_smooth_fields_and_do_not_depend_on_the_grid(grid):
    frames, finer = (torch.tensor(waves(*each, channels=2, frames=1)) for each in (grid, [2 * n for n in grid]))
    tokenizer = MODAL.with_shape(tuple(frames.shape[1:]), "")
    tokens = tokenizer.encode(frames)
    assert error(tokenizer.decode(tokens), frames) < (2e-5 if len(grid) == 1 else 0.03)
    assert error(MODAL.with_shape(tuple(finer.shape[1:]), "").encode(finer), tokens) < (
        1e-4 if len(grid) == 1 else 0.06
    )
    assert tokens.square().mean().item() == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("factors", [(1e-20, 1e-20), (1e15, 1e15), (1e-3, 1e4)])
def test_a_change_of_units_changes_the_forecast_by_that_factor_alone(trained, factors):
    model, frames = library.load(trained("foundation"), precision="fp32"), waves(20, 24, channels=2)
    unit = np.float32(factors)[:, None, None]
    plain, scaled = (model.forecast(f[:2], f[None, ::-1], samples=3) for f in (frames, (frames + 5) * unit))
    assert error(plain.mean, frames[1]) > 0.01
    np.testing.assert_allclose(scaled.samples / unit - 5, plain.samples, atol=2e-4)


@pytest.mark.parametrize("laws", [(), ("model.laws=true",)])
def test_any_grid_and_channels_even_constant_ones(trained, laws):
    model = library.load(trained("foundation", *laws))
    for frames in (waves(77, channels=3), waves(10, 31), np.full((10, 1, 40), 300, np.float32), np.zeros((10, 2, 16))):
        out = model.forecast(frames[:1], frames[None], samples=2)
        assert out.mean.shape == frames[1:].shape
        assert np.abs(out.samples - frames[0]).max() <= 20 * frames.std() + 0.1 * frames.any() + 1e-30
    with pytest.raises(library.PdeherdError, match="trained on 1 and 2"):
        model.forecast(waves(4, 4, 4)[:1])


def test_a_linear_law_is_read_from_the_examples_whatever_the_weights(trained):
    model, rng = library.load(trained("foundation")), np.random.default_rng(0)
    modes = np.arange(33)
    starts = (rng.normal(size=(3, 1, 1, 33)) + 1j * rng.normal(size=(3, 1, 1, 33))) * (modes < 9)
    frames = np.fft.irfft(starts * np.exp((0.3j * modes - 2e-3 * modes**2) * np.arange(10)[:, None, None]))
    assert error(model.forecast(frames[0, :1], frames[1:2]).mean, frames[0, 1:]) < 1e-3
    forced = frames + np.sin(np.arange(64) * np.pi / 16) * np.arange(10)[:, None, None] / 20
    kind = model.tokenizer.with_shape((1, 64), "").tokens
    examples = from_standard(torch.tensor(forced[None, :1]).float(), kind)
    assert model.backbone.condition_on(examples, kind, 10).modes.trust.max() < 0.01


@pytest.mark.parametrize(("laws", "cells"), [(False, (4,)), (True, (4,)), (True, (2, 2))])
def test_training_reads_what_decoding_does_and_nothing_of_later_frames_or_other_sequences(laws, cells):
    torch.manual_seed(0)
    kind = FrameTokens(cells, True, 8, None, 2)
    backbone = randomised(new_backbone(ModelSettings(width=32, depth=2, heads=2, laws=laws), kind, 999)).eval()
    tokens, row = torch.randn(1, 4, 4, 8, 8), backbone.packed_row(((4,), (4, 4, 4)), 0, 1, torch.float32)
    tokens[:, 1:3] = tokens[:, 1:3, :1] * 0.9 ** torch.arange(4)[:, None, None]  # a linear law, to be trusted

    def central(tokens):
        context = backbone.fit_context(tokens, kind, row)
        hidden = backbone.read(tokens, row)[:, row.layout.content].view(1, 4, 4, 8, -1)
        return backbone._central(hidden, tokens, context)[0, 3]

    other = tokens.clone()
    other[:, 0], other[:, 3, 2:] = 5, 7
    torch.testing.assert_close(central(other)[:2], central(tokens)[:2])
    for examples in (tokens[:, 1:3], torch.randn(1, 2, 4, 8, 8)):
        decoder = CachedDecoder(
            backbone, FusedLlama(backbone, torch.float32), PromptShape(1, 2, 2, 4, 1, 3), compile=False
        )
        drawn = decoder.run(examples, tokens[:, 3, :1], torch.zeros(decoder.noise.shape), torch.zeros(2))[0, 1]
        tokens[:, 1:3], tokens[0, 3, 1:] = examples, drawn
        torch.testing.assert_close(central(tokens)[:3], drawn, atol=1e-3, rtol=1e-3)


def test_evaluation_is_by_dataset_with_equations_held_out(trained, tmp_path):
    figures = evaluation(run := trained("foundation"))
    assert (list(figures["datasets"]), list(figures["held_out"])) == (
        ["heat", "wave_b", "gray_scott"],
        ["kuramoto_sivashinsky"],
    )
    assert [own["steps"] for own in figures["datasets"].values()] == [9, 14, 9]
    pdeherd("evaluate", "data=wave_b", model=run, output=tmp_path)
    assert evaluation(tmp_path)["relative_l2"] == figures["datasets"]["wave_b"]["relative_l2"]


def test_files_join_a_mixture_in_3d_and_their_paths_stay_private(tmp_path):
    np.save(tmp_path / "cubes.npy", np.array([waves(6, 5, 4, frames=3) * size for size in range(1, 21)]))
    np.save(tmp_path / "lines.npy", drifting_waves())
    cubes = f"mixture.datasets=[{{path: {tmp_path / 'cubes.npy'}, axes: n t c x y z, per_environment: 2, weight: 2}}]"
    pdeherd("pretrain", "recipe=foundation_1d", cubes, f"data.path={tmp_path / 'lines.npy'}", output=tmp_path / "run")
    assert list(evaluation(tmp_path / "run")["datasets"]) == ["cubes", "lines"]
    assert library.load(tmp_path / "run").forecast(waves(7, 7, 9)[:1], steps=2).mean.shape == (2, 1, 7, 7, 9)
    assert not any(str(tmp_path).encode() in content for content in snapshot(tmp_path / "run/model").values())
    before = set((cache_folder() / "shards").iterdir())
    pdeherd("pretrain", recipe=tmp_path / "run/config.yaml")
    assert set((cache_folder() / "shards").iterdir()) == before


def test_mixtures_are_checked():
    assert [
        data.weight
        for data in smoke("recipe=foundation", "mixture.datasets=[heat, {data: burgers, weight: 3}]").datasets
    ] == [1, 3]
    assert "Did you mean burgers" in refusal("pretrain", "recipe=foundation", "mixture.datasets=[burger]")
    assert "foundation recipe" in refusal("pretrain", "recipe=herd_1d", "mixture.datasets=[heat]")
    assert "backbone=" in refusal("finetune", "data=heat")


@pytest.mark.parametrize("recipe", ["herd_1d", "zebra_1d", "foundation"])
def test_adapting_starts_from_the_backbone(trained, tmp_path, recipe):
    pdeherd("finetune", "data=heat", "train.steps=1", "train.rate=1e-9", backbone=trained(recipe), output=tmp_path)
    torch.testing.assert_close(weights(tmp_path), weights(trained(recipe)), atol=1e-6, rtol=0)


def test_lora_changes_the_layers_by_matrices_of_its_rank(trained, tmp_path):
    pdeherd("finetune", "data=burgers", "finetune.lora_rank=2", backbone=trained("foundation"), output=tmp_path)
    before, after = weights(trained("foundation")), weights(tmp_path)
    assert before.keys() == after.keys()
    ranks = {int(torch.linalg.matrix_rank(after[name] - before[name], 1e-5)) for name in before if "_proj" in name}
    assert ranks == {2}


@pytest.mark.parametrize("recipe", ["herd_1d", "foundation"])
def test_a_backbone_of_fewer_channels_and_another_grid_starts_at_a_sane_scale(trained, tmp_path, recipe):
    values = drifting_waves(points=48) * np.float32([1e-4, 1, 1e5])[:, None]
    np.save(tmp_path / "u.npy", values)
    data = f"data.path={tmp_path / 'u.npy'}", "data.axes=n t c x", "data.per_environment=4"
    pdeherd("finetune", *data, "train.steps=2", backbone=trained(recipe), output=tmp_path / "run")
    assert metrics(tmp_path / "run")[0]["step_error"] < 0.5
    out = library.load(tmp_path / "run").forecast(values[0, :1], values[1:2], steps=1).mean
    assert all(error(out[0, channel], values[0, 1, channel]) < 0.6 for channel in range(3))


def test_a_repeated_periodic_end_point_is_kept_in_step_with_the_first(tmp_path):
    values = drifting_waves()
    np.save(tmp_path / "u.npy", closed := np.concatenate([values, values[..., :1]], -1))
    assert library.open_dataset(tmp_path / "u.npy", periodic=True).repeats_end == (True,)
    open_view, closed_view = (
        Symmetries(FrameFormat(("u",), each.shape[3:], True, each is closed), ["shift"]).draw(np.random.default_rng(1))(
            torch.tensor(each)
        )
        for each in (values, closed)
    )
    torch.testing.assert_close(closed_view, torch.cat([open_view, open_view[..., :1]], -1))
    pdeherd(
        "pretrain",
        f"data.path={tmp_path / 'u.npy'}",
        "data.periodic=true",
        "data.symmetries=[shift]",
        output=tmp_path / "run",
    )
    model = library.load(tmp_path / "run")
    samples = model.forecast(closed[0, :1], closed[1:2]).samples
    assert model.tokenizer.tokens.periodic == (True,)
    np.testing.assert_allclose(samples[..., 0], samples[..., 32], atol=1e-6)
