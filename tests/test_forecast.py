import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import pdeherd as command
from helpers import random_backbone, random_tokens, refusal
from transformers import AutoModelForCausalLM

import pdeherd
from pdeherd.models.backbone.cached_decoder import CachedDecoder, PromptShape
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.fused_llama import FusedLlama
from pdeherd.models.backbone.layout import BOS, BOT
from pdeherd.models.backbone.objectives import OBJECTIVES

pytestmark = pytest.mark.xdist_group("trained")
RECIPES_1D = ["herd_1d", "zebra_1d", "zebra_gmm"]
LINES = np.sin(np.arange(256) / 40 + np.arange(90)[:, None] / 7).reshape(3, 30, 1, 256).astype(np.float32)
HISTORY, EXAMPLES = LINES[0, :1], LINES[1:, :10]


def decoded_without_cache(backbone, examples, history, noise, temperature):
    """One case, reading everything again for each unit through the training path."""
    frames, lag = examples.shape[1], backbone.units_per_frame
    query = torch.cat([history, history.new_zeros(frames - len(history), *history.shape[1:])])
    row = backbone.packed_row(((frames,) * (len(examples) + 1),), 0, 1, torch.float32)
    units = query.view(frames * lag, *backbone.to_units(query).shape[1:])
    positions = row.layout.content.view(len(examples) + 1, frames * lag, -1)[-1]
    for drawn, index in enumerate(range(len(history) * lag, frames * lag)):
        hidden = backbone.read(torch.cat([examples, query[None]])[None], row)[:, positions[index] - positions.shape[1]]
        units[index] = backbone.draw(
            hidden, backbone.to_units(query)[None, index], noise[None, drawn], temperature, Context(backbone.tokens)
        )[0]
    return query[len(history) :]


@pytest.mark.parametrize(
    ("objective", "known", "mode"),
    [(name, known, mode) for name in OBJECTIVES for known, mode in ((1, "sliced"), (2, "static"))]
    + [("next_token", 0, "sliced"), ("mixture", 0, "static"), ("next_token", 1, "compiled")],
)
@torch.no_grad()
def test_cached_decoding_equals_reading_everything_again(objective, known, mode, monkeypatch):
    backbone, (cases, draws) = random_backbone(objective, (2, 2), False), (1, 1) if mode == "compiled" else (2, 2)
    shape = PromptShape(cases, draws, 2, 4, known, 4 - known)
    if mode == "static":
        monkeypatch.setenv("CXX", "none")
    decoder = CachedDecoder(backbone, FusedLlama(backbone, torch.float32), shape, compile=mode != "sliced")
    for _ in range(2):  # a decoder is reused
        examples, history = random_tokens(backbone, cases, 2, 4), random_tokens(backbone, cases, known)
        noise = torch.randn(decoder.noise.shape)
        fast = decoder.run(examples, history, noise, torch.full((cases * draws,), 0.8)).flatten(0, 1)
        for row in range(cases * draws):
            case = examples[row // draws], history[row // draws]
            plain = decoded_without_cache(backbone, *case, noise[row], torch.tensor(0.8))
            torch.testing.assert_close(fast[row], plain, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("recipe", ["herd_1d", "herd_2d", "zebra_1d", "zebra_2d", "zebra_gmm"])
def test_each_grid_recipe_runs_to_a_model_that_forecasts(trained, recipe):
    run = trained(recipe)
    model = pdeherd.load(run / "model")
    frames = np.random.default_rng(0).normal(size=(2, 10, *model.tokenizer.frame.shape))
    out = model.forecast(frames[0, :2], examples=frames[1:], steps=3, samples=4)
    assert out.samples.shape == (4, 3, *frames.shape[2:])
    np.testing.assert_allclose(out.mean, out.samples.mean(0), atol=1e-5)
    assert out.std.shape == out.mean.shape
    assert out.std.mean() > 0
    assert {path.suffix for path in (run / "model").rglob("*.*")} == {".json", ".safetensors", ".md"}
    assert len(out.plot().axes) > 2


@pytest.mark.parametrize("recipe", RECIPES_1D)
def test_seeds_types_and_counts(trained, recipe):
    model = pdeherd.load(trained(recipe))
    first = model.forecast(HISTORY, EXAMPLES, samples=3, seed=1).samples
    assert first.shape == (3, 9, 1, 256)
    for same in (torch.tensor(HISTORY, requires_grad=True), HISTORY.astype(">f8"), HISTORY.tolist()):
        np.testing.assert_array_equal(model.forecast(same, list(EXAMPLES), samples=3, seed=1).samples, first)
    assert not np.array_equal(model.forecast(HISTORY, EXAMPLES, samples=3, seed=2).samples, first)
    for history, examples in ((LINES[0, :4], None), (LINES[0, :25], LINES[1:2]), (HISTORY, LINES[1:, :4])):
        assert np.isfinite(model.forecast(history, examples, steps=2, samples=1).mean).all()


def test_the_mean_of_a_centred_ensemble_is_the_central_forecast(trained):
    model = pdeherd.load(trained("herd_1d"), precision="fp32")
    model.calibration = replace(model.calibration, centred=True)
    means = [model.forecast(HISTORY, EXAMPLES, samples=count, seed=count).mean for count in (1, 16)]
    np.testing.assert_allclose(*means, atol=1e-4)


@pytest.mark.parametrize("recipe", RECIPES_1D)
def test_long_rollouts_extend_short_ones_in_a_fixed_cache(trained, recipe):
    model = pdeherd.load(trained(recipe), precision="fp32")
    long, short = (model.forecast(HISTORY, EXAMPLES, steps, samples=2, temperature=0).mean for steps in (44, 9))
    assert long.shape == (44, 1, 256)
    assert np.isfinite(long).all()
    np.testing.assert_allclose(long[:9], short, atol=1e-4)
    assert len(model.sampler.decoders.kept) == 2  # the first window, and all the later ones


def test_later_windows_go_on_from_the_latest_frames_with_examples_in_step(trained):
    model = pdeherd.load(trained("herd_1d"), precision="fp32")
    whole = model.forecast(LINES[0, :20], LINES[1:], steps=5, samples=1, temperature=0).mean
    window = model.forecast(LINES[0, 15:20], LINES[1:, 15:25], steps=5, samples=1, temperature=0).mean
    np.testing.assert_allclose(whole, window, atol=1e-5)


def test_no_marker_lands_inside_a_frame():
    backbone = random_backbone("next_token")
    backbone.lm_head.weight.data[16:] *= 100
    decoder = CachedDecoder(
        backbone, FusedLlama(backbone, torch.float32), PromptShape(1, 64, 0, 2, 1, 3), compile=False
    )
    prompt = random_tokens(backbone, 1, 0, 2), random_tokens(backbone, 1, 1)
    ids = decoder.run(*prompt, 3 * torch.randn(decoder.noise.shape), torch.full((64,), 5.0))
    assert ids.unique().tolist() == list(range(16))


@pytest.mark.parametrize("recipe", ["zebra_1d", "zebra_gmm"])
def test_generation_from_an_example_and_from_nothing(trained, recipe):
    model = pdeherd.load(trained(recipe))
    for examples in (EXAMPLES[:1], None):
        generated = model.generate(examples, samples=3)
        assert generated.shape == (3, 10, 1, 256)
        assert not np.allclose(generated[0, 0], generated[1, 0])
    with pytest.raises(pdeherd.PdeherdError, match="zebra recipe"):
        pdeherd.load(trained("herd_1d")).generate()


def test_transformers_loads_a_discrete_model_and_continues_alike(trained):
    folder = trained("zebra_1d") / "model"
    ours, (stock, notes) = (
        pdeherd.load(folder, precision="fp32"),
        AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True),
    )
    assert not any(notes.values())
    first = ours.tokenizer.encode(torch.tensor(HISTORY)).flatten().tolist()
    markers = list(range(ours.backbone.first_marker, stock.config.vocab_size))
    prompt = torch.tensor([[markers[BOS], markers[BOT], *first]])
    ids = stock.generate(prompt, max_new_tokens=2 * len(first), do_sample=False, suppress_tokens=markers)
    frames = ours.tokenizer.decode(ids[0, prompt.shape[1] :].view(2, -1, 2))
    np.testing.assert_allclose(ours.forecast(HISTORY, steps=2, samples=1, temperature=0).mean, frames, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"history": HISTORY[None, None]}, r"must be \[time, channel, \*space\]"),
        ({"history": HISTORY.repeat(2, 1)}, "2 channels, but the model was trained on 1"),
        ({"history": HISTORY[..., :100]}, r"grid of \(100,\), but the tokenizer takes \(256,\)"),
        ({"history": HISTORY * np.nan}, "NaN"),
        ({"history": np.ma.masked_greater(HISTORY, 0.5)}, "NaN"),
        ({"history": HISTORY[:0]}, "no frames"),
        ({"history": "u.npy"}, "does not exist"),
        ({"history": [[1.0, 2.0], [1.0]]}, "array of numbers"),
        ({"examples": EXAMPLES[:1, :1]}, "at least two frames"),
        ({"examples": [LINES[0, :5].tolist(), LINES[0, :6].tolist()]}, "equally long"),
        ({"examples": LINES[:, :10]}, "3 examples and the query take 170 tokens, but the context holds 128"),
        ({"steps": 0}, "steps must be"),
        ({"samples": 2.5}, "samples must be"),
        ({"temperature": -1}, "temperature must be"),
        ({"steps": 10**9}, "the limit is"),
    ],
)
def test_bad_requests(trained, arguments, message):
    with pytest.raises(pdeherd.PdeherdError, match=message):
        pdeherd.load(trained("herd_1d")).forecast(**{"history": HISTORY} | arguments)


def test_bad_model_folders(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for missing in ("runs/demo", "nowhere", tmp_path / "a/b"):
        with pytest.raises(pdeherd.PdeherdError, match="no model folder"):
            pdeherd.load(missing)
    folder = shutil.copytree(trained("herd_1d") / "model", tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"\0" * 100)
    with pytest.raises(pdeherd.PdeherdError, match="safetensors is missing or damaged"):
        pdeherd.load(folder)
    (folder / "pdeherd.json").write_text(json.dumps({"format": "pdeherd-model", "version": 99}))
    with pytest.raises(pdeherd.PdeherdError, match="Upgrade pdeherd"):
        pdeherd.load(folder)


def test_the_forecast_command_agrees_with_python_and_overwrites_nothing(trained, tmp_path):
    np.save(tmp_path / "history.npy", HISTORY[0, 0])
    torch.save(torch.tensor(EXAMPLES), tmp_path / "examples.pt")
    files = {"history": tmp_path / "history.npy", "examples": tmp_path / "examples.pt", "output": tmp_path / "out.npz"}
    command("forecast", model=trained("herd_1d"), steps=4, seed=3, **files)
    expected = pdeherd.load(trained("herd_1d")).forecast(HISTORY, EXAMPLES, steps=4, seed=3)
    assert "exists already" in refusal("forecast", model=trained("herd_1d"), steps=2, **files)
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_array_equal(saved["samples"], expected.samples)
        np.testing.assert_array_equal(saved["std"], expected.std)
    assert (tmp_path / "out.png").stat().st_size > 10_000
    command("forecast", model=trained("zebra_1d"), samples=2, output=tmp_path / "new")
    assert np.load(tmp_path / "new/forecast.npz")["samples"].shape == (2, 10, 1, 256)
