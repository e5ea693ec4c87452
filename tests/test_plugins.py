"""Parts from outside the package: the registry, the guide to extending, and the example scripts."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import xarray as xr
import yaml
from helpers import ROOT, SMOKE, error, evaluation, pdeherd, refusal, smoke

import pdeherd as library
from pdeherd.config import registry
from pdeherd.physics.generate import GeneratedSplit

GUIDE = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def forgets_plugins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for each in (registry.EQUATIONS, registry.READERS, registry.TOKENIZERS, registry.HEADS):
        monkeypatch.setattr(each, "added", {})
    monkeypatch.setattr(registry, "_plugins", [])
    yield
    sys.modules.pop("my_parts", None)


def write_the_guides_files(folder):
    for name, content in (code.split("\n", 1) for language, code in GUIDE if language != "bash"):
        (path := folder / name.removeprefix("# ")).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(content)


@pytest.mark.slow
def test_the_guide(tmp_path, capsys):
    write_the_guides_files(tmp_path)
    for line in (line for language, code in GUIDE if language == "bash" for line in code.splitlines()):
        pdeherd(*shlex.split(line)[1:])
    stencil = evaluation(tmp_path / "runs/stencil")
    assert 2 * stencil["relative_l2"] < stencil["baselines"]["persistence"]
    assert library.load("runs/stencil").head.settings.reach == 3
    assert library.load("runs/patches").tokenizer.report["relative_l2"] == 0
    assert yaml.safe_load((tmp_path / "runs/patches/config.yaml").read_text())["data"]["physics"]["speed"] == 0.3
    pdeherd("recipes", "plugins=my_parts")
    assert re.search(r"stencil +A learned.*data=.*fast_fading, fading", capsys.readouterr().out, re.DOTALL)
    assert "Did you mean head.reach" in refusal("recipes", "recipe=stencil", "head.raech=1")
    assert "head.kind=stencil has no such setting" in refusal("recipes", "recipe=stencil", "head.width=1")
    assert "Did you mean data.physics.speed" in refusal("generate", "data=fading", "data.physics.sped=1")


def test_an_edited_equation_is_solved_again(tmp_path):
    write_the_guides_files(tmp_path)
    before = GeneratedSplit.of(smoke("plugins=[my_parts]", "data=fading").data, "test").key
    module = tmp_path / "my_parts/__init__.py"
    module.write_text(module.read_text().replace("-rate * time", "-2 * rate * time"))
    del sys.modules["my_parts"]
    assert GeneratedSplit.of(smoke("plugins=[my_parts]", "data=fading").data, "test").key != before


def test_a_stored_model_never_imports_the_plugin_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    model = shutil.copytree(ROOT / "tests/released/2/models/zebra_unet", tmp_path / "model")
    description = json.loads((model / "pdeherd.json").read_text())
    description["head"] = description["recipe"]["head"] = {"kind": "theirs", "plugin": "my_parts"}
    description["recipe"]["plugins"] = ["my_parts"]
    (model / "pdeherd.json").write_text(json.dumps(description))
    with pytest.raises(library.PdeherdError, match="comes from my_parts"):
        library.load(model)
    assert "plugins=[my_parts]" in refusal("evaluate", model=model)
    assert "plugins=[my_parts]" in refusal("finetune", "data=heat", backbone=model)
    assert "my_parts" not in sys.modules


def test_mistakes_in_a_plugin_are_named():
    class Unfinished(library.Equation):
        def draw_start(self, rng): ...

    for name, part, message in (
        ("mine", Unfinished, "must define draw_environment, solve"),
        ("heat", Unfinished, "Another equation"),
        ("mine", dict, "must subclass"),
    ):
        with pytest.raises(library.PdeherdError, match=message):
            library.register(name)(part)
    assert "Cannot import the plugin absent" in refusal("recipes", "plugins=[absent]")


@pytest.mark.slow
def test_an_installed_package_trains_saves_loads_and_forecasts(tmp_path):
    def python(*arguments, **options):
        return subprocess.run([sys.executable, *arguments], check=True, **options)

    write_the_guides_files(source := tmp_path / "source")
    python("-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')", cwd=source)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(tmp_path / "site")
    installed = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT / "src")])}
    (tmp_path / "data").mkdir()
    x, time = np.arange(16) / 16, np.arange(8)[:, None]
    runs = [0.9**time * np.sin(2 * np.pi * (x - 0.03 * time) + phase) for phase in range(13)]
    for index, run in enumerate(runs[:-1]):
        run.astype(np.float32).tofile(tmp_path / f"data/{index}.raw")
    np.save("start.npy", runs[-1][:1, None])
    jobs = [
        ["finetune", *SMOKE, "recipe=stencil", "train.steps=10", "output=equation"],
        ["finetune", *SMOKE, "recipe=stencil", "data.path=data", "data.options.points=16", "output=files"],
    ]
    python("-c", f"from pdeherd.cli import main; [main(job) for job in {jobs}]", env=installed)
    assert evaluation(tmp_path / "equation")["data"] == "fading"
    python("-m", "pdeherd", "forecast", "model=files", "history=start.npy", "steps=7", "output=out.npz", env=installed)
    assert error(np.load("out.npz")["mean"][:, 0], runs[-1][1:]) < 0.05
    with pytest.raises(library.PdeherdError, match="comes from my_parts"):
        library.load("files")


def run_example(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *SMOKE])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.slow
def test_the_netcdf_example(monkeypatch):
    new = run_example("own_netcdf.py", monkeypatch)["new"]
    forecast = xr.load_dataset("channel_forecast.nc")
    assert forecast.temperature.dims == forecast.temperature_std.dims == ("time", "x")
    np.testing.assert_allclose(forecast.time, new.time[2:10])
    np.testing.assert_allclose(forecast.temperature, new.temperature[2:10], atol=5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own_equation.py", "own_head.py"])
def test_the_examples_of_parts(name, monkeypatch):
    left = run_example(name, monkeypatch)
    assert left["forecast"].mean.shape == left["truth"][1:].shape
    assert np.isfinite(left["forecast"].std).all()
