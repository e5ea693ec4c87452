"""Whole runs, as a user makes them."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import drifting_waves, error, evaluation, pdeherd, refusal, snapshot

import pdeherd as library
from pdeherd.evaluation.calibration import Validation, best_trial
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer

shares_runs = pytest.mark.xdist_group("trained")
LEARNING = ["train.batch=16", "train.packs=[[2]]", "evaluation.trajectories=40", "data.periodic=true"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "extra"),
    [
        ("herd_1d", ["train.steps=250"]),
        ("zebra_gmm", ["train.steps=400", "tokenizer.cells=1"]),
        (
            "zebra_1d",
            ["train.steps=600", "train.batch=48", "tokenizer.cells=1", "tokenizer.codes=1", "tokenizer.codebook=24"],
        ),
    ],
)
def test_a_model_learns_the_physics_from_its_example(tmp_path, recipe, extra):
    np.save(tmp_path / "u.npy", drifting_waves(environments=300, frames=5))
    data = f"data.path={tmp_path / 'u.npy'}", "data.per_environment=4", "tokenizer.train.steps=60"
    pdeherd("pretrain", f"recipe={recipe}", *data, *LEARNING, *extra, output=tmp_path / "run")
    figures = evaluation(tmp_path / "run")
    assert 2 * figures["relative_l2"] < min(figures["relative_l2_wrong_example"], figures["relative_l2_persistence"])
    assert figures["held_out_loss"] < figures.get("token_frequency_loss", np.inf) / 2


def test_real_burgers_data_beat_the_repeated_frame(real, tmp_path):
    train, test = (real / f"neuraloperator/burgers_{name}_16.pt" for name in ("train", "test"))
    size = "train.steps=400", "train.batch=16", "train.packs=[[2]]", "evaluation.trajectories=400"
    pdeherd("pretrain", f"data.path={train}", f"data.test_path={test}", *size, output=tmp_path)
    figures = evaluation(tmp_path)
    assert (figures["trajectories"], figures["relative_l2_wrong_example"]) == (400, None)
    assert 5 * figures["relative_l2"] < figures["relative_l2_persistence"]


def test_one_trajectory_per_environment_with_two_channels_on_an_odd_grid(tmp_path):
    values = np.random.default_rng(0).normal(size=(12, 7, 5, 4, 2))
    np.savez(tmp_path / "<b>&.npz", **{"<i>u": values})
    data = f"data.path={tmp_path / '<b>&.npz'}", "data.axes=n x y t c", "data.per_environment=1"
    pdeherd("pretrain", "recipe=herd_2d", *data, "evaluation.sweep=true", output=tmp_path / "run")
    assert evaluation(tmp_path / "run")["examples"] == 0
    assert library.load(tmp_path / "run").forecast(np.zeros((2, 2, 7, 5)), steps=5).mean.shape == (5, 2, 7, 5)
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;&amp;.npz" in page
    assert "<b>&" not in page
    assert not any(str(tmp_path).encode() in content for content in snapshot(tmp_path / "run/model").values())


def test_an_infinite_value_is_found_before_training(tmp_path):
    values = drifting_waves()
    values[39, 3, 0, 2] = np.inf
    np.save(tmp_path / "u.npy", values)
    message = refusal("pretrain", f"data.path={tmp_path / 'u.npy'}", output=tmp_path / "run")
    assert "trajectory 39 of" in message
    assert "frame 3" in message
    assert not (tmp_path / "run").exists()


def test_an_evaluation_that_cannot_be_posed_is_refused_before_training(tmp_path):
    assert "context holds 2" in refusal("pretrain", "evaluation.examples=4", output=tmp_path)
    assert not (tmp_path / "checkpoints").exists()


def test_other_work_in_the_output_folder_is_left_alone(tmp_path):
    np.save(tmp_path / "u.npy", drifting_waves())
    run, data = tmp_path / "run", f"data.path={tmp_path / 'u.npy'}"
    pdeherd("pretrain", data, output=run)
    before = snapshot(run)
    pdeherd("pretrain", data, output=run)
    assert "seed: 0 there, 1 now" in refusal("pretrain", data, "seed=1", output=run)
    np.save(tmp_path / "u.npy", drifting_waves(seed=1))
    assert "have changed" in refusal("pretrain", data, output=run)
    assert "exists already" in refusal("evaluate", model=run, output=run)
    assert "something else" in refusal("tokenize", output=run)
    assert snapshot(run) == before
    (tmp_path / "config.yaml").write_text("mine: true")
    assert "something else" in refusal("pretrain", output=tmp_path)


def test_the_stages_take_the_same_overrides_one_after_another(tmp_path):
    for stage in ("generate", "tokenize", "shard", "pretrain", "shard"):
        pdeherd(stage, "data=advection", output=tmp_path)
    assert {"train", "tokenizer", "shards", "model"} <= {path.name for path in tmp_path.iterdir()}


@shares_runs
def test_the_report_is_self_contained(trained):
    page = (trained("zebra_1d") / "report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("<img") == 8
    assert f"{evaluation(trained('zebra_1d'))['relative_l2_persistence']:.4g}" in page


@shares_runs
def test_a_new_process_measures_the_figure_on_the_card(trained, tmp_path):
    model = trained("herd_1d") / "model"
    subprocess.run([sys.executable, "-m", "pdeherd", "evaluate", f"model={model}", f"output={tmp_path}"], check=True)
    assert f"| Relative L2 | {evaluation(tmp_path)['relative_l2']:.4g} |" in (model / "README.md").read_text()


@shares_runs
def test_evaluation_equals_forecasts_made_one_by_one(trained, tmp_path):
    pdeherd("generate", "data=burgers", output=tmp_path / "data")
    overrides = f"data.path={tmp_path / 'data/test'}", "evaluation.examples=2", "evaluation.history=3"
    pdeherd("evaluate", *overrides, "evaluation.sweep=true", model=trained("herd_1d"), output=tmp_path)
    model = library.load(trained("herd_1d"), precision="fp32")
    values = np.array([each.values for each in library.open_dataset(tmp_path / "data/test")]).reshape(3, 3, 25, 1, 256)
    errors = {"relative_l2": [], "relative_l2_wrong_example": [], "relative_l2_persistence": []}
    for group, place in np.ndindex(3, 3):
        history, truth, others = values[group, place, :3], values[group, place, 3:], [(place + 1) % 3, (place + 2) % 3]
        guesses = [
            model.forecast(
                history, values[(group + shift) % 3, others], steps=22, samples=4, seed=3 * group + place
            ).mean
            for shift in (0, 1)
        ]
        for found, guess in zip(errors.values(), [*guesses, history[-1]], strict=True):
            found.append(np.linalg.norm(guess - truth) / np.linalg.norm(truth))
    figures = evaluation(tmp_path)
    assert {name: figures[name] for name in errors} == pytest.approx(
        {n: np.mean(e) for n, e in errors.items()}, rel=1e-4
    )
    assert (list(figures["by_examples"]), list(figures["by_history"])) == (["0", "1", "2"], ["1", "2", "3", "5"])


@shares_runs
def test_evaluating_on_data_the_model_cannot_take(trained, tmp_path):
    np.save(tmp_path / "u.npy", drifting_waves())
    assert "grid of (32,)" in refusal("evaluate", f"data.path={tmp_path / 'u.npy'}", model=trained("herd_1d"))
    assert "Unknown key 'train.steps'" in refusal("evaluate", "train.steps=1", model=trained("herd_1d"))


def test_the_temperature_is_chosen_on_validation_data_by_crps(tmp_path, monkeypatch):
    seen, trial = [], Validation.temperature_trials
    monkeypatch.setattr(Validation, "temperature_trials", lambda self: seen.append(self.window.dataset) or trial(self))
    pdeherd("pretrain", "recipe=zebra_1d", output=tmp_path / "run")
    pdeherd("generate", output=tmp_path / "data")
    np.testing.assert_array_equal(seen[0][0].values, library.open_dataset(tmp_path / "data/validation")[0].values)
    best = best_trial(evaluation(tmp_path / "run")["temperature_trials"])
    assert (
        json.loads((tmp_path / "run/model/pdeherd.json").read_text())["calibration"]["temperature"]
        == best["temperature"]
    )


@pytest.mark.parametrize(("scores", "chosen"), [((1.2, 1.0, 1.1), 1), ((1.0, 1.005, 1.009), 1), ((1.0, 1.02, 1.1), 0)])
def test_coverage_only_breaks_ties_in_crps(scores, chosen):
    trials = [
        {"crps": crps, "coverage_3_sigma": held, "spread_over_error": spread}
        for crps, held, spread in zip(scores, (0.9, 0.985, 0.99), (1.0, 1.1, 1.3), strict=True)
    ]
    assert best_trial(trials) is trials[chosen]


def test_a_run_outlives_shards_that_are_made_again_with_other_rounding(tmp_path, monkeypatch):
    pdeherd("pretrain", output=tmp_path / "run")
    before, encode = snapshot(tmp_path / "run"), ConvolutionalTokenizer.encode
    monkeypatch.setenv("PDEHERD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(ConvolutionalTokenizer, "encode", lambda self, frames: encode(self, frames) * (1 + 2e-7))
    pdeherd("pretrain", output=tmp_path / "run")
    assert list((tmp_path / "cache/shards").iterdir())
    assert snapshot(tmp_path / "run") == before


def test_a_small_field_beside_a_large_one_has_its_own_figure_and_its_own_place(tmp_path):
    values = drifting_waves()
    np.savez(tmp_path / "u.npz", p=1e5 + 300 * values, v=0.01 * values)
    data = f"data.path={tmp_path / 'u.npz'}", "data.key=p,v"
    pdeherd("pretrain", *data, "train.steps=1", "train.rate=1e-9", output=tmp_path / "run")
    values = drifting_waves(seed=1)
    np.savez(tmp_path / "fresh.npz", p=1e5 + 300 * values, v=0.01 * values)
    fresh = f"data.path={tmp_path / 'fresh.npz'}", "data.key=v,p", "evaluation.trajectories=40"
    pdeherd("evaluate", *fresh, model=tmp_path / "run", output=tmp_path)
    repeated = error(values[:, :1], values[:, 1:])  # as an untrained model does
    assert evaluation(tmp_path)["by_field"] == pytest.approx({"p": repeated, "v": repeated}, rel=0.02)
