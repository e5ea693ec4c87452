import re
import subprocess
import sys

import pytest
import yaml
from helpers import ROOT, pdeherd, refusal, smoke
from hypothesis import given
from hypothesis import strategies as st

from pdeherd import PdeherdError
from pdeherd.config.chosen_parts import built_in_part_keys
from pdeherd.config.compose import compose
from pdeherd.config.overrides import apply, keys_of, parse
from pdeherd.config.recipes import options
from pdeherd.config.settings import Settings


@pytest.mark.parametrize("recipe", options())
@pytest.mark.parametrize("size", options("size"))
def test_every_recipe_composes_at_every_size(recipe, size):
    settings = compose({"recipe": recipe, "size": size})
    assert (settings.recipe, settings.size) == (recipe, size)


def test_paper_size_has_the_published_transformer():
    for data, width in (("vorticity", 384), ("wave_2d", 512)):
        settings = compose({"recipe": "zebra_2d", "size": "paper", "data": data})
        assert (settings.model.width, settings.model.depth, settings.model.heads) == (width, 8, 8)
        assert (settings.tokenizer.codebook, settings.train.batch, settings.train.accumulation) == (2048, 8, 4)
    settings = compose({"recipe": "zebra_1d", "size": "paper"})
    assert (settings.train.rate, settings.train.optimizer, settings.train.schedule) == (1e-4, "adamw", "cosine")
    assert {count for pack in settings.train.packs for count in pack} == {1, 2, 3, 4, 5, 6}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.stepz=3", "Did you mean train.steps"),
        ("steps=3", "train.steps"),
        ("data.physics.bta=[1,2]", "Did you mean data.physics.beta"),
        ("recipe=zebra2d", "Did you mean zebra_2d"),
        ("data=burger", "Did you mean burgers"),
        ("size=tiny", "smoke"),
        ("engine=zero4", "zero3"),
        ("train.steps=0", "train.steps=0"),
        ("train.steps=many", "train.steps=many"),
        ("train.rate=.nan", "finite"),
        ("train.packs=[[1,", "Lists look like"),
        ("model.width=33", "heads"),
        ("model.objective=next_token", "needs tokenizer.kind=discrete"),
        ("data.physics.beta=[2,1]", "[lowest, highest]"),
        ("data.physics.points=0", "data.physics.points"),
        ("train.accumulation=3", "multiple of 3"),
        ("oops", "key=value"),
        ("data.path=", "data.path="),
        ("train=3", "train.NAME=VALUE"),
    ],
)
def test_bad_settings_are_refused_with_a_remedy(tmp_path, argument, message):
    assert message in refusal("pretrain", argument, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_section_written_as_a_mapping_changes_only_the_keys_that_it_names():
    assert smoke("model={width: 64}", "tokenizer={cells: 2}") == smoke("model.width=64", "tokenizer.cells=2")
    assert smoke("tokenizer.train={steps: 3}") == smoke("tokenizer.train.steps=3")


def test_overrides_win_and_take_numbers_as_people_type_them():
    settings = smoke("train.rate=1e-3", "train.steps=2_000", "data.physics.beta=[1e-2, 1]", "engine=zero2")
    assert (settings.train.rate, settings.train.steps, settings.engine) == (0.001, 2000, "zero2")


@given(st.text(min_size=1).filter(lambda text: text != "null"))
def test_text_settings_stay_text(text):
    assert apply(Settings, {"recipe": "r", "size": "s"}, parse([f"data.path={text}"])).data.path == text


@given(st.sampled_from(sorted(keys_of(Settings))), st.text())
def test_any_value_is_taken_or_refused_cleanly(key, text):
    try:
        assert isinstance(apply(Settings, {"recipe": "r", "size": "s"}, {key: text}), Settings)
    except PdeherdError as error:
        assert key.split(".")[0] in str(error)


def test_a_printed_recipe_is_a_recipe(tmp_path, capsys):
    pdeherd("recipes", "recipe=zebra_2d", "size=paper", "data=vorticity", "seed=4")
    (tmp_path / "mine.yaml").write_text(capsys.readouterr().out.replace("\n", "\r\n"), encoding="utf-8-sig")
    expected = compose({"recipe": "zebra_2d", "size": "paper", "data": "vorticity", "seed": "4"})
    assert compose({"recipe": str(tmp_path / "mine.yaml")}) == expected
    (tmp_path / "typo.yaml").write_text(yaml.safe_dump({"recipe": "herd_1d", "train": {"stesp": 1}}))
    assert "Did you mean train.steps" in refusal("recipes", recipe=tmp_path / "typo.yaml")


def test_every_setting_is_documented():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/settings.md").read_text()))
    keys = {
        re.sub(r"^(tokenizer|operator)\.train\.", "train.", key) for key in {*keys_of(Settings), *built_in_part_keys()}
    }
    assert {key.replace("operator.", "head.") for key in keys - documented} <= documented


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from pdeherd.cli import main; main(['recipes'])", ["torch"]),
        ("import pdeherd.cli.inspect", ["torch", "matplotlib"]),
        ("import pdeherd; pdeherd.load('herd-1d').forecast([[[0, 1, 0, 2]]])", ["transformers", "sympy", "matplotlib"]),
        (
            "import pdeherd.pipeline.pretrain, pdeherd.pipeline.finetune, pdeherd.cli.forecast",
            ["deepspeed", "wandb", "datasets", "peft", "pyvista"],
        ),
    ],
)
def test_heavy_libraries_load_only_when_used(code, unwanted):
    check = f"{code}; import sys; print([name for name in {unwanted} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).endswith("[]\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("data: burgers\ndata: {window: 5}", "set twice"),
        ("data:", "no value"),
        ("", "key: value"),
        ("a: [", "Cannot read"),
    ],
)
def test_an_unclear_recipe_file_is_refused(tmp_path, content, message):
    (tmp_path / "MINE.YML").write_text(content)
    assert message in refusal("recipes", recipe=tmp_path / "MINE.YML")


def test_other_data_replace_all_of_a_files_data_settings(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(smoke("data=heat").model_dump()))
    for key, value in (("data", "wave_b"), ("data.path", "mine.h5")):
        assert compose({"recipe": str(tmp_path / "config.yaml"), key: value}).data == smoke(f"{key}={value}").data
