"""The operator under the backbone."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    JOINT,
    ROOT,
    SMOKE,
    assert_same_weights,
    drifting_waves,
    error,
    evaluation,
    finish,
    metrics,
    pdeherd,
    randomised,
    refusal,
    smoke,
    start_ranks,
)
from safetensors.torch import load_file

import pdeherd as library
from pdeherd.config.compose import compose
from pdeherd.data.dataset import Dataset
from pdeherd.data.observation import Observation
from pdeherd.models.joint.sharding import stepped_points, thinned
from pdeherd.pipeline.stages import Stages
from pdeherd.runtime.world import World

pytestmark = pytest.mark.xdist_group("joint")
WAVES = 3 + drifting_waves(frames=6, points=16)
WAVES[..., 5:7] = np.nan
HISTORY, EXAMPLES = WAVES[0, :1], WAVES[1:2]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    np.save(path := tmp_path_factory.mktemp("joint") / "u.npy", WAVES)
    data = f"data.path={path}", "data.per_environment=4", "data.periodic=true", "data.symmetries=[shift,negate]"
    brief = "evaluation.trajectories=2", "evaluation.ensemble_trajectories=2"
    return "recipe=herd_1d", JOINT, *data, *brief, "train.precision=fp32", "train.checkpoint_every=10", "train.steps=20"


@pytest.fixture(scope="module")
def run(job, tmp_path_factory):
    pdeherd("pretrain", *job, output=(folder := tmp_path_factory.mktemp("joint")))
    return folder


def with_blend(run, blend):
    model = library.load(run, precision="fp32")
    model.calibration = replace(model.calibration, blend=blend, centred=True, spread=[[1.0]])
    return model


def test_the_operator_has_the_settings_of_its_own_recipe():
    for size in ("smoke", "cpu"):
        alone, under = (compose({"recipe": recipe, "size": size}) for recipe in ("operator", "herd_2d"))
        own = under.of_operator(None)
        assert (own.head, own.train) == (alone.head, alone.train)
    assert not any(compose({"recipe": name, "size": "cpu"}).has_operator for name in ("zebra_gmm", "foundation"))
    assert "does not apply" in refusal("pretrain", "recipe=zebra_1d", JOINT)
    assert "operator.enabled is false" in refusal("pretrain", "operator.width=3")


def test_the_command_of_an_earlier_run_goes_on_without_an_operator(tmp_path):
    shutil.copytree(ROOT / "tests/released/4/herd_2d/stopped", tmp_path / "run")
    assert not compose({"recipe": "herd_2d", "size": "smoke", "output": tmp_path / "run"}).has_operator
    assert not compose({"recipe": "herd_2d", "backbone": ROOT / "tests/released/4/herd_2d"}).has_operator


def test_shards_hold_each_frame_and_its_miss_in_every_view(job, run):
    stages, model = Stages(smoke(*job, "shards.views=6"), World()), library.load(run)
    train, head, shard = stages.splits["train"], model.proposer.head, stages.shards.open("train", 0)
    frames = torch.tensor(train[train.groups[0][1]].values)
    previous = torch.cat([frames[:1] * torch.nan, frames[:-2]])
    code = head.code_of([Observation.of(train[train.groups[0][0]])])
    missed = (frames[1:] - head.next_frames(previous, frames[:-1], code.expand(5, -1))).nan_to_num().detach()
    signs = set()
    for view in range(6):
        shard.read_into(tokens := np.empty((6, *stages.shards.frame_shape), np.float32), 1, view, 0)
        stored, misses = (decode(torch.tensor(tokens)) for decode in (model.coder.frames, model.coder.misses))
        views = [(shift, sign) for shift in range(16) for sign in (1, -1)]
        shift, sign = min(views, key=lambda own: (own[1] * frames.roll(own[0], -1) - stored).nan_to_num().norm())
        assert not misses[0].any()
        torch.testing.assert_close(misses[1:], sign * missed.roll(shift, -1), atol=1e-3, rtol=0)
        signs.add(sign)
    assert signs == {1, -1}


def test_a_backbone_that_predicts_nothing_leaves_the_operator_or_the_frame_as_it_is(run):
    """Over several windows, and in a batch of different cases."""
    alone = library.load(run / "model/operator").forecast(WAVES[0, :2], EXAMPLES, steps=12, samples=1).mean
    for blend, expected in {"operator": alone, "corrected": alone, "backbone": WAVES[0, 1]}.items():
        model = with_blend(run, blend)
        for weight in (*model.backbone.head.parameters(), model.backbone.persistence):
            weight.data.zero_()
        out = model.forecast(WAVES[0, :2], EXAMPLES, steps=12, samples=3)
        np.testing.assert_allclose(out.mean, np.broadcast_to(expected, alone.shape), atol=5e-3)
        assert np.array_equal(out.std > 0, ~np.isnan(alone))


def test_a_forecast_goes_on_from_its_own_frames_as_from_a_history(run):
    model = with_blend(run, "mixed")
    randomised(model.backbone.head, 0.05)
    model.proposer.codes_of = lambda systems: torch.zeros(len(list(systems)), len(model.proposer.summary.codes[0]))
    whole = model.forecast(HISTORY, EXAMPLES, steps=4, samples=1).mean
    later = model.forecast(np.concatenate([HISTORY, whole[:2]]), EXAMPLES, steps=2, samples=1).mean
    np.testing.assert_allclose(later, whole[2:], atol=1e-4)


def test_a_gap_in_the_last_frame_alone_is_forecast(run):
    history = WAVES[0, :3].copy()
    history[-1, :, 10] = np.nan
    out = with_blend(run, "corrected").forecast(history, EXAMPLES, steps=2, samples=2, self_test=False)
    assert np.array_equal(np.isnan(out.mean), np.isnan(WAVES[0, 3:5]))


def test_the_best_blend_is_kept_and_the_operator_is_reported(run):
    figures = evaluation(run)
    errors = figures["blend_trials"][-1]
    assert errors[library.load(run).blend] == errors[figures["blend"]] < 1.1 * min(errors.values())
    assert figures["baselines"]["operator"] > 0
    assert "operator" in (run / "report.html").read_text()


def test_a_stopped_run_outlives_the_cache(run, tmp_path, empty_cache):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("model", "*.html", "step-*20"))
    pdeherd("pretrain", JOINT, recipe=tmp_path / "run/config.yaml", output=tmp_path / "run")
    assert not (empty_cache / "operators").exists()
    assert_same_weights(run, tmp_path / "run")


def test_shards_carry_their_operator(job, run, tmp_path):
    pdeherd("shard", *job, output=tmp_path)
    source = f"shards.source={tmp_path / 'shards'}"
    pdeherd("pretrain", source, *job[-5:], output=tmp_path / "run")
    assert_same_weights(run, tmp_path / "run")
    assert library.load(tmp_path / "run").forecast(HISTORY, EXAMPLES).mean.shape == (5, 1, 16)
    assert "operator.enabled=false" in refusal("pretrain", "recipe=zebra_gmm", source, output=tmp_path / "other")
    (tmp_path / "shards/operator/model.safetensors").write_bytes(b"")
    assert "damaged" in refusal("pretrain", source, output=tmp_path / "other")


@pytest.mark.slow
def test_it_is_adapted_and_conditions_a_head(job, run, tmp_path):
    assert compose({"recipe": "adapt", "backbone": run, "data": "heat"}).has_operator
    pdeherd("finetune", *job[1:5], "train.rate=1e-9", backbone=run, output=tmp_path / "adapted")
    before, after = (load_file(each / "model/model.safetensors") for each in (run, tmp_path / "adapted"))
    torch.testing.assert_close(after, before, atol=1e-5, rtol=0)
    pdeherd("finetune", "recipe=zebra_unet", *job[2:5], backbone=run, output=tmp_path / "head")
    head = library.load(tmp_path / "head")
    assert not np.allclose(head.embed(WAVES[1:2]), head.embed(WAVES[9:10]))


def test_the_stages_share_the_budget(job):
    stages = Stages(smoke(*job[:-1], "train.seconds=1", "operator.train.log_every=1"), World())
    spent = metrics(stages.operator_folder)[-1]["seconds"]
    assert stages.backbone_training().seconds == pytest.approx(max(0.05, 1 - spent), abs=0.01)


def test_the_backbone_is_shortened_only_where_the_operator_leaves_little(job):
    """Drifting waves are linear, so without their mask the operator solves them."""
    np.save(path := Path(job[2].partition("=")[2]).with_name("whole.npy"), drifting_waves(frames=6, points=16))
    for data, steps in ((job[2], 20), (f"data.path={path}", 2)):
        stages = Stages(smoke(*job, data, "operator.backbone_share=0.1"), World())
        assert stages.backbone_training().steps == steps
    assert compose({"size": "cpu"}).operator.backbone_share < 1
    assert compose({"size": "cpu", "train.steps": 8000}).operator.backbone_share == 1


def test_data_that_take_no_operator_are_left_to_the_backbone(job, tmp_path, capsys):
    np.save(tmp_path / "u.npy", drifting_waves(points=8).repeat(9, 2))
    for own, reason in (
        ([JOINT, f"data.path={tmp_path / 'u.npy'}", "data.axes=n t c x"], "the data have 9 fields"),
        ([*job, "operator.train.rate=1e30"], "its training diverged"),
    ):
        assert not Stages(smoke(*own), World()).shards.has_misses
        assert f"Operator: left out, because {reason}" in capsys.readouterr().out


@pytest.mark.parametrize(("environments", "members"), [(1, 4000), (400, 10), (4000, 1)])
def test_large_data_are_thinned_to_the_budget(environments, members):
    labels = np.arange(environments).repeat(members)
    whole = Dataset("u", ("u",), (32,), True, labels, np.full(len(labels), 20), np.zeros)
    part = thinned(whole, budget := stepped_points(whole) / 10, companions=6)
    assert stepped_points(part) == pytest.approx(budget, rel=0.05)
    assert min(map(len, part.groups)) >= min(members, 6)


@pytest.mark.slow
def test_a_thousand_steps_stay_bounded_whatever_the_backbone_says(run):
    model = with_blend(run, "corrected")
    model.backbone.persistence.data.fill_(3)
    out = model.forecast(HISTORY, EXAMPLES, steps=1000, samples=1)
    assert np.nanmax(np.abs(out.mean - 3)) < 4.1 * 2
    assert np.array_equal(np.isnan(out.mean[-1]), np.isnan(HISTORY[0]))
    assert any("running away" in warning for warning in out.warnings)


@pytest.mark.slow
def test_two_ranks_train_an_operator_whose_batch_is_one(job, run, tmp_path):
    own = ["pretrain", *SMOKE, *job, "operator.train.batch=1", "engine=zero2", f"output={tmp_path / 'run'}"]
    finish(start_ranks(2, ROOT / "tests/on_ranks.py", json.dumps([own])))
    two, one = (metrics(each / "operator") for each in (tmp_path / "run", run))
    assert two[0]["world_size"] == 2
    assert two[0]["loss"] == pytest.approx(one[0]["loss"], rel=1e-3)
    assert evaluation(tmp_path / "run")["relative_l2"] == pytest.approx(evaluation(run)["relative_l2"], rel=0.2)


@pytest.mark.slow
def test_it_beats_the_backbone_alone_on_diffusion_in_2d(tmp_path):
    rng, k = np.random.default_rng(0), np.fft.fftfreq(12, 1 / 12)
    squares, rates = k[:, None] ** 2 + k**2, rng.uniform(0.005, 0.03, 12).repeat(4)[:, None, None, None]
    modes = np.fft.fft2(rng.normal(size=(48, 1, 12, 12))) * np.exp(-squares / 12)
    values = np.fft.ifft2(modes * np.exp(-rates * squares * np.arange(5)[:, None, None])).real[:, :, None]
    np.save(tmp_path / "u.npy", values.astype(np.float32))
    data = f"data.path={tmp_path / 'u.npy'}", "data.axes=n t c x y", "data.per_environment=4", "data.periodic=true"
    pdeherd("pretrain", "recipe=herd_2d", *data, "train.steps=150", output=tmp_path / "alone")
    pdeherd("pretrain", "recipe=herd_2d", *data, JOINT, "operator.train.steps=100", output=tmp_path / "joint")
    alone, joint = evaluation(tmp_path / "alone"), evaluation(tmp_path / "joint")
    assert 2 * joint["relative_l2"] < alone["relative_l2"]
    assert joint["relative_l2"] < 1.1 * joint["baselines"]["operator"]
    out = library.load(tmp_path / "joint").forecast(values[0, :1], values[1:2], samples=1)
    assert error(out.mean, values[0, 1:]) < error(values[0, :1], values[0, 1:]) / 4
