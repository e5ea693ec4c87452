"""Keys that do not apply, a run's config under later releases, the machine's defaults, and sweeps."""

import json
import re
import shutil
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, SMOKE, metrics, pdeherd, refusal, smoke
from hypothesis import example, given
from hypothesis import strategies as st

from pdeherd import PdeherdError
from pdeherd.config import recipes
from pdeherd.config.compose import compose
from pdeherd.config.overrides import flatten, parse
from pdeherd.config.settings import learnt_by_run, shareable, stored_settings
from pdeherd.config.sweeps import sweep
from pdeherd.config.yaml_files import as_yaml, read_yaml
from pdeherd.pipeline.run_folder import as_stored, check_free_or_same
from pdeherd.pipeline.stages import stages_of
from pdeherd.runtime.acceleration import default_device
from pdeherd.runtime.world import World
from pdeherd.tokenizers.loading import load_tokenizer

RELEASED = ROOT / "tests/released"


def write_settings(folder, settings):
    (folder / "config.yaml").write_text(as_yaml(as_stored(folder, settings)))


def refused(*overrides):
    with pytest.raises(PdeherdError) as error:
        smoke(*overrides)
    return str(error.value)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("recipe=herd_1d head.width=32", "recipe=herd_1d trains no head"),
        ("recipe=zebra_unet head.latents=8", "head.kind=unet has no such setting"),
        ("recipe=zebra_unet model.width=128", "trains a head"),
        ("recipe=zebra_unet tokenizer.cells=2", "has no tokenizer"),
        ("recipe=ipot_steady tokenizer.kind=coral", "has no tokenizer"),
        ("recipe=ipot_steady tokenizer.train.steps=5", "no tokenizer to train"),
        ("recipe=ipot_steady finetune.lora_rank=2", "needs a backbone"),
        ("recipe=herd_1d tokenizer.codebook=64", "tokenizer.kind=continuous has no such setting"),
        ("recipe=foundation data.window=5", "each dataset of a mixture"),
        ("recipe=aroma_herd data.symmetries=[shift]", "uses no symmetries"),
        ("train.optimizer=adamw train.adam_ratio=0.9", "train.optimizer=muon"),
        ("data=heat data.axes=ntx", "data=heat is generated"),
        ("data.path=mine.h5 data.environments=7", "come from files"),
        ("shards.source=org/name tokenizer.cells=2", "made already"),
        ("recipe=foundation mixture.datasets=[{data: heat,key: u}]", "data=heat is generated"),
        ("recipe=foundation mixture.datasets=[{path: a.h5,environments: 3}]", "come from files"),
    ],
)
def test_a_key_without_effect_is_refused_with_the_reason(overrides, reason):
    message = refused(*re.split(r"(?<!:) ", overrides))
    assert "does not apply" in message and reason in message


def test_a_backbone_that_contradicts_the_recipe_is_refused():
    without_laws = f"backbone={RELEASED / '2/models/foundation_1d'}"
    assert "has model.laws=False" in refused("recipe=shipped_1d", without_laws)
    assert "has model.objective=next_frame" in refused("recipe=zebra_1d", without_laws)
    assert "has model.depth=" in refused("recipe=adapt", "backbone=herd-1d", "model.depth=1")
    assert smoke("recipe=shipped_1d", "backbone=herd-1d").model.laws


@pytest.mark.parametrize(
    ("overrides", "hint"),
    [
        ("lr=0.1", "train.rate"),
        ("tokenizer.train.learning_rate=0.1", "tokenizer.train.rate?"),
        ("model.n_layers=3", "model.depth?"),
        ("recipe=zebra_unet hidden_size=3", "head.width?"),
        ("trainer.batch_size=3", "train.batch"),
        ("max_epochs=3", "train.steps or train.epochs"),
        ("data.shifted.far.bta=[1,2]", "data.shifted.far.beta"),
    ],
)
def test_hints_know_the_usual_names(overrides, hint):
    assert f"Did you mean {hint}" in refused(*overrides.split())


@given(st.text(min_size=1).filter(lambda text: text != "null"))
@example("${oc.env:HOME}/a, b='c'.nc")
@example("${")
@example("???")
def test_text_is_taken_to_the_letter(text):
    settings = smoke(f"data.path={text}", f"data.key={text}")
    assert (settings.data.path, settings.data.key) == (text, text)


def test_python_values_mean_what_their_text_means():
    values = {"data.path": Path("a.nc"), "train": {"rate": np.float64(1e-3), "packs": [(2, 1)]}, "recipe": None}
    text = "data.path=a.nc", "train.rate=1e-3", "train.packs=[[2,1]]"
    assert compose(values | parse(SMOKE)) == smoke(*text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("true", True),
        ("[lon]", ["lon"]),
        ("x,y", ["x", "y"]),
        ("[true,false]", [True, False]),
        ("true,false", [True, False]),
    ],
)
def test_periodic_takes_a_boolean_names_or_booleans(text, value):
    assert smoke("data.path=a.nc", f"data.periodic={text}").data.periodic == value


def test_numbers_are_not_read_as_octal_or_from_booleans():
    assert smoke("train.steps=0100").train.steps == 100
    assert "must be a number" in refused("train.rate=on")


def test_composing_leaves_the_callers_hydra_alone(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert smoke().size == "smoke"
        assert hydra.compose("theirs").answer == 42


@pytest.mark.parametrize("recipe", ["herd_1d", "zebra_2d", "foundation", "timeflow", "infinity"])
def test_a_runs_config_and_a_models_recipe_need_no_recipe(tmp_path, monkeypatch, recipe):
    settings = smoke(f"recipe={recipe}", "data.shifted={}", "data.finer={}", f"output={tmp_path}")
    write_settings(tmp_path, settings)
    (tmp_path / "card.yaml").write_text(yaml.safe_dump(shareable(settings)))
    monkeypatch.setattr(recipes, "packaged", lambda name: tmp_path / "a release without recipes")
    again = compose({"recipe": tmp_path / "config.yaml"})
    assert again == settings and again.data.shifted == {}
    assert shareable(compose({"recipe": tmp_path / "card.yaml"})) == shareable(settings)


def test_a_runs_config_finds_its_shards_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(RELEASED / "1")
    write_settings(tmp_path, smoke("shards.source=herd_1d/shards"))
    monkeypatch.chdir(tmp_path)
    assert Path(compose({"recipe": "config.yaml"}).shards.source).samefile(RELEASED / "1/herd_1d/shards")


def test_changes_to_a_runs_config_are_applied_or_refused(tmp_path):
    write_settings(tmp_path, smoke())
    config = tmp_path / "config.yaml"
    assert smoke(f"recipe={config}", "train.optimizer=adamw").train.optimizer == "adamw"
    assert "holds every setting" in refused(f"recipe={config}", "size=cpu")
    stored = read_yaml(config)
    for change, message in (({"config_version": 2}, "Upgrade"), ({"model": {"components": 9}}, "does not apply")):
        config.write_text(yaml.safe_dump(stored | change))
        assert message in refused(f"recipe={config}")


def test_a_printed_recipe_keeps_a_cleared_setting(tmp_path, capsys):
    pdeherd("recipes", "size=smoke", "data.shifted={}")
    (tmp_path / "mine.yaml").write_text(capsys.readouterr().out)
    assert smoke(f"recipe={tmp_path / 'mine.yaml'}").data.shifted == {}


@pytest.mark.parametrize("config", sorted(RELEASED.glob("**/config.yaml")), ids=lambda path: path.parts[-3])
def test_a_released_config_keeps_its_values_and_is_the_same_run(config):
    settings, stored = compose({"recipe": config}), flatten(read_yaml(config))
    now = flatten(learnt_by_run(settings))
    if stored.get("head.kind") == "ipot":  # it has no tokenizer, and was stored with the default one
        stored["tokenizer.kind"] = None
    assert len(shared := now.keys() & stored.keys()) > 25
    assert {key: now[key] for key in shared} == {key: stored[key] for key in shared}
    check_free_or_same(config.parent, settings)


def test_a_config_of_release_0_2_names_the_first_edition_and_does_not_need_it(tmp_path):
    config = read_yaml(RELEASED / "1/herd_1d/run/config.yaml") | {"backbone": "herd-1d"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert compose({"recipe": tmp_path / "config.yaml"}).backbone == "herd-1d-1"


@pytest.mark.parametrize("model", sorted(RELEASED.glob("2/models/*")), ids=lambda path: path.name)
def test_the_recipe_in_a_released_model_is_still_a_recipe(model, tmp_path):
    recipe = json.loads((model / "pdeherd.json").read_text())["recipe"]
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    assert learnt_by_run(compose({"recipe": tmp_path / "recipe.yaml"})) == learnt_by_run(stored_settings(recipe))


@pytest.fixture
def machine_with_a_v100(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla V100-SXM2-32GB'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])


@pytest.mark.parametrize(("is_available", "advice"), [(False, "Update the driver"), (True, "compute capability 7.0")])
def test_a_gpu_that_torch_cannot_use_stops_the_run(machine_with_a_v100, tmp_path, monkeypatch, is_available, advice):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    assert compose({}).size == "base"
    assert advice in refusal("pretrain", output=tmp_path / "run")
    assert default_device().type == "cpu"
    few = "data.environments=1", "data.trajectories=1", "data.held_out_environments=1", "data.held_out_trajectories=1"
    pdeherd("generate", "size=cpu", *few, output=tmp_path / "chosen")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pdeherd("generate", *few, output=tmp_path / "hidden")
    assert compose({}).size == "cpu" and (tmp_path / "chosen/test").exists() and (tmp_path / "hidden/test").exists()


def test_the_default_batch_grows_with_the_ranks_and_a_run_keeps_its_own(tmp_path, monkeypatch, capsys):
    command = {"recipe": "herd_2d", "size": "base", "output": tmp_path}
    alone = compose(command).train.batch
    monkeypatch.setenv("WORLD_SIZE", "8")
    settings = compose(command)
    assert settings.train.batch == 8 * alone
    assert f"train.batch={8 * alone}, which is {alone} for each of 8 ranks" in capsys.readouterr().out
    assert compose(command | {"train.batch": 8}).train.batch == 8
    assert compose(command | {"size": "paper"}).train == compose(command | {"size": "paper"}, ranks=1).train
    write_settings(tmp_path, settings)
    shutil.copytree(RELEASED / "1/herd_1d/run/checkpoints", tmp_path / "checkpoints")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert compose(command) == compose({"recipe": tmp_path / "config.yaml"}) == settings


def test_a_sweep_takes_hydras_syntax_and_leaves_text_alone():
    fixed = {"size": "smoke", "data.path": "a, b.nc", "data.key": "u,v", "output": "out"}
    runs = sweep(fixed | parse(["seed=range(2)", "train.packs=[[2]],[[3,1]]", "data.label=choice(a,'b/c')"]))
    each = [compose(overrides) for overrides in runs.values()]
    assert [(one.seed, one.train.packs, one.data.label) for one in each] == [
        (seed, packs, label) for seed in (0, 1) for packs in ([[2]], [[3, 1]]) for label in ("a", "b/c")
    ]
    assert {(one.data.path, one.data.key, one.folder.parent) for one in each} == {("a, b.nc", "u,v", Path("out"))}
    assert len({one.folder for one in each}) == 8
    assert "train.rate=0" in refusal("pretrain", "--multirun", "train.rate=0.1,0")
    assert "Cannot sweep" in refusal("pretrain", "--multirun", "train.rate=interval(0,1)")


@pytest.mark.slow
def test_a_sweep_trains_each_run_and_outlives_one_that_fails(tmp_path):
    assert "1 of 3 runs failed" in refusal(
        "pretrain", "-m", "train.rate=0.001,1e9,0.002", "train.warmup=0", output=tmp_path
    )
    assert [metrics(tmp_path / f"train.rate={rate}")[0]["rate"] for rate in (0.001, 0.002)] == [0.001, 0.002]


@pytest.mark.xdist_group("trained")
def test_adapting_with_other_tokenizer_settings_trains_another_tokenizer(trained):
    adapting = "recipe=adapt", "data=heat", f"backbone={trained('herd_1d')}"
    kept, changed = (stages_of(smoke(*adapting, *own), World())[0] for own in ([], ["tokenizer.cells=2"]))
    assert kept.tokenizer_folder == trained("herd_1d") / "model/tokenizer"
    assert load_tokenizer(changed.tokenizer_folder).tokens.cells == (2,)
