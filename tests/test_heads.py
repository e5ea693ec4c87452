"""Heads and models of points, as users train and call them."""

import re

import numpy as np
import pytest
import torch
from helpers import assert_same_weights, drifting_waves, error, evaluation, pdeherd, refusal, weights

import pdeherd as library
from pdeherd.config.compose import compose
from pdeherd.config.recipes import options
from pdeherd.runtime.files import remove

pytestmark = pytest.mark.xdist_group("heads")
ON_GRIDS = {"herd_1d", "herd_2d", "zebra_1d", "zebra_2d", "zebra_gmm", "foundation"}
ON_AIRFOILS = {"infinity", "coral_airfoil"}
SPARSE = "data=burgers", "data.observed=0.25"


def run_of(trained, recipe):
    if recipe in ("adapt", "zebra_unet"):
        return trained(recipe, "data=advection", f"backbone={trained('herd_1d')}")
    return trained(recipe)


@pytest.mark.parametrize("recipe", sorted(set(options()) - ON_GRIDS))
def test_each_recipe_gives_a_model_whose_card_runs_and_whose_figure_holds(trained, tmp_path, request, recipe):
    if recipe in ON_AIRFOILS:
        request.getfixturevalue("openfoam")
    run = run_of(trained, recipe)
    code = re.search(r"```python\n(.*?)```", (run / "model/README.md").read_text(), re.DOTALL)[1]
    exec(code.replace("path/to/this/folder", str(run / "model")), {})
    pdeherd("evaluate", model=run / "model", output=tmp_path)
    assert evaluation(tmp_path)["relative_l2"] == pytest.approx(evaluation(run)["relative_l2"], rel=1e-5)
    assert evaluation(tmp_path)["crps"] == pytest.approx(evaluation(run)["crps"], rel=1e-5)


@pytest.mark.parametrize("benchmark", options("benchmark"))
def test_the_published_settings_compose(benchmark):
    for recipe in re.findall(r"^  (\w+_\w+):", options("benchmark")[benchmark].read_text(), re.MULTILINE):
        assert compose({"recipe": recipe, "benchmark": benchmark, "data.path": "files"}).size == "paper"
    assert "data.path=" in refusal("recipes", benchmark=benchmark)


@pytest.mark.parametrize(
    ("recipe", "backbone", "data"),
    [
        ("zebra_unet", "zebra_1d", ["data=heat"]),
        ("zebra_unet", "foundation", ["data=gray_scott"]),
        ("coral_dynamics", "aroma_herd", SPARSE),
        ("aroma_dynamics", "coral_herd", SPARSE),
        ("ipot_dynamics", "herd_1d", ["data=heat"]),
        ("coral_geometry", "coral_herd", ["data=plate"]),
    ],
)
def test_a_backbone_stays_frozen_and_its_embedding_can_be_kept(trained, tmp_path, recipe, backbone, data):
    pretrained = trained(backbone, *(data if "plate" in data[0] else ()))
    pdeherd("finetune", f"recipe={recipe}", *data, "finetune.lora_rank=2", backbone=pretrained, output=tmp_path / "run")
    before, after = weights(pretrained), weights(tmp_path / "run")
    changes = {name: after[f"attachment.backbone.{name}"] - before[name] for name in before if "tokenizer" not in name}
    assert all(
        torch.linalg.matrix_rank(change, 1e-5) <= 2 if "_proj" in name else not change.any()
        for name, change in changes.items()
    )
    assert any(change.any() for change in changes.values())
    pdeherd("generate", data[0], output=tmp_path / "data")
    model, cases = library.load(tmp_path / "run"), library.open_dataset(tmp_path / "data/test")
    start = library.Trajectory(cases[0].values[:1], points=cases[0].points)
    shown, other = (model.forecast(start, [cases[row]], samples=2, self_test=False).samples for row in (1, -1))
    np.testing.assert_array_equal(model.forecast(start, samples=2, embedding=model.embed([cases[1]])).samples, shown)
    assert not np.array_equal(shown, other)
    with pytest.raises(library.PdeherdError, match="examples or their embedding"):
        model.forecast(start)


@pytest.mark.parametrize("recipe", ["coral_dynamics", "aroma_dynamics", "ipot_dynamics", "aroma_herd"])
def test_any_points_in_any_order_are_read_at_any_others(trained, recipe):
    model, rng = library.load(trained(recipe), precision="fp32"), np.random.default_rng(0)
    points, queries = rng.random((50, model.frame.axes)), rng.random((31, model.frame.axes))
    history, order = np.sin(6 * points[:, 0])[None, None], rng.permutation(50)
    out = model.forecast(history, steps=12, samples=4, points=points, queries=queries)
    assert out.samples.shape == (4, 12, 1, 31)
    assert out.std.min() > 0
    again = model.forecast(history[..., order], steps=12, samples=1, points=points[order], queries=queries[:5])
    np.testing.assert_allclose(again.mean, out.mean[..., :5], atol=2e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros((9, 2))}, "10 points, but 9"),
        ({"points": np.zeros((10, 3))}, r"\[point, 2\]"),
        ({"points": np.full((10, 2), np.nan)}, "NaN"),
        ({"points": None}, "must be"),
        ({"history": np.zeros((1, 2, 10))}, "2 channels"),
        ({"examples": np.zeros((1, 4, 1, 10))}, "reads 0"),
        ({"queries": np.zeros((0, 2))}, "queries"),
        ({"steps": 10**9}, "limit"),
    ],
)
def test_bad_requests(trained, arguments, message):
    with pytest.raises(library.PdeherdError, match=message):
        library.load(trained("coral_dynamics")).forecast(
            **{"history": np.zeros((1, 1, 10)), "points": np.zeros((10, 2))} | arguments
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recipe=herd_1d", "data=plate"], "ipot_"),
        (["recipe=herd_1d", "data=heat", "data.observed=0.5"], "scattered"),
        (["recipe=coral_geometry", "data=heat"], "data.ends_only"),
        (["recipe=coral_dynamics", "data=plate"], "steady"),
        (["recipe=timeflow", "data=heat"], "time series"),
        (["recipe=infinity", "data=plate"], "AirfRANS"),
    ],
)
def test_data_that_do_not_suit_the_recipe(tmp_path, arguments, message):
    assert message in refusal("finetune", *arguments, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_steady_prediction_never_sees_the_solution_and_the_command_agrees(trained, tmp_path):
    pdeherd("generate", "data=plate", output=tmp_path)
    case = library.open_dataset(tmp_path / "test")[0]
    for recipe in ("coral_geometry", "ipot_steady"):
        model = library.load(trained(recipe))
        blind = model.predict(case.values[0, :1], points=case.points).mean
        np.testing.assert_array_equal(model.predict(case).mean, blind)
    np.save(tmp_path / "given.npy", case.values[0, 0])
    np.save(tmp_path / "points.npy", case.points)
    pdeherd(
        "forecast",
        model=trained(recipe),
        history=tmp_path / "given.npy",
        points=tmp_path / "points.npy",
        output=tmp_path,
    )
    np.testing.assert_array_equal(np.load(tmp_path / "forecast.npz")["mean"], blind)


def test_errors_are_reported_within_and_beyond_the_horizon_and_on_finer_grids(trained, tmp_path):
    run = trained("aroma_dynamics", "data.observed=0.5", "head.denoising_steps=0")
    pdeherd("generate", "data=navier_stokes", output=tmp_path)
    tables, truth = (
        evaluation(run)["tables"],
        np.array([each.values for each in library.open_dataset(tmp_path / "test")]),
    )
    assert list(tables) == ["at_the_given_points", "control", "at_all_points", "on_a_finer_grid"]
    for name, frames in (("relative_l2", slice(1, 4)), ("relative_l2_beyond_horizon", slice(4, 6))):
        assert tables["control"][name] == pytest.approx(np.mean([error(u[:1], u[frames]) for u in truth]), rel=0.1)
        assert tables["on_a_finer_grid"][name] == pytest.approx(tables["at_all_points"][name], rel=0.05)
    assert "Where the tokens look" in (run / "report.html").read_text()


@pytest.mark.parametrize("recipe", ["coral_geometry", "coral_dynamics"])
def test_a_head_resumes_bit_for_bit(tmp_path, recipe):
    for name in ("whole", "resumed"):
        pdeherd("finetune", f"recipe={recipe}", "train.checkpoint_every=10", output=tmp_path / name)
    for name in ("model", "evaluation.json", "checkpoints/step-000000020"):
        remove(tmp_path / "resumed" / name)
    pdeherd("finetune", recipe=tmp_path / "resumed/config.yaml")
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed")


def test_a_series_is_filled_in_any_units_of_value_and_from_any_origin_of_time(trained):
    model, times = library.load(trained("timeflow")), np.sort(np.random.default_rng(0).uniform(0, 30, 400))
    values = np.where(np.arange(400) % 3, np.sin(2 * np.pi * times), np.nan)
    plain, moved = model.impute(times, values).mean, model.impute(times[::-1] + 1.7e9, 1e6 * values[::-1] + 5).mean
    assert plain.shape == (1, 1, 400)
    np.testing.assert_allclose((moved[..., ::-1] - 5) / 1e6, plain, atol=1e-3)
    with pytest.raises(library.PdeherdError, match="after the last"):
        model.impute(times, values, [40])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("coral_dynamics", ["head.width=64", "tokenizer.width=48", "tokenizer.depth=3", "tokenizer.train.steps=1200"]),
        ("aroma_dynamics", ["head.width=32", "tokenizer.width=32"]),
        ("ipot_dynamics", ["head.width=32", "train.steps=400"]),
    ],
)
def test_each_method_learns_a_travelling_wave_from_half_of_its_points(tmp_path, recipe, settings):
    np.save(tmp_path / "u.npy", drifting_waves(environments=1, per_environment=200, frames=4, seed=3))
    steps = ["train.steps=300", "train.batch=8"]
    steps += ["tokenizer.train.steps=400", "tokenizer.train.batch=8"] * (recipe != "ipot_dynamics")
    pdeherd(
        "finetune",
        f"recipe={recipe}",
        f"data.path={tmp_path / 'u.npy'}",
        "data.observed=0.5",
        *steps,
        *settings,
        output=tmp_path / "run",
    )
    figures = evaluation(tmp_path / "run")
    assert 3 * figures["relative_l2"] < figures["relative_l2_persistence"]


@pytest.mark.slow
def test_a_unet_learns_the_physics_from_its_backbone(trained, tmp_path):
    np.save(tmp_path / "u.npy", drifting_waves(environments=300, frames=4))
    data = f"data.path={tmp_path / 'u.npy'}", "data.per_environment=4", "data.periodic=true", "train.batch=16"
    pdeherd(
        "finetune",
        "recipe=zebra_unet",
        *data,
        "train.steps=400",
        backbone=trained("foundation_1d"),
        output=tmp_path / "run",
    )
    figures = evaluation(tmp_path / "run")
    assert 3 * figures["relative_l2"] < min(figures["relative_l2_wrong_example"], figures["relative_l2_persistence"])
