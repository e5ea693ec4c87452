"""Runs from Python, what they remember, and what they survive."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import xarray
import yaml
from helpers import ROOT, drifting_waves, evaluation, metrics, pdeherd, refusal, snapshot, weights
from safetensors.torch import load_file, save_file

import pdeherd as library
from pdeherd.config.yaml_files import read_yaml
from pdeherd.pipeline import remote, run
from pdeherd.pipeline.pretrain import BackboneRun
from pdeherd.pipeline.pretrained import Pretrained
from pdeherd.pipeline.recipe_choice import suited_to_data
from pdeherd.runtime import console
from pdeherd.runtime.released import RETIRED
from pdeherd.runtime.world import World

pytestmark = pytest.mark.xdist_group("runs")
QUICK = {
    "size": "smoke",
    "wandb.mode": "disabled",
    "operator.enabled": False,
    "train.steps": 2,
    "tokenizer.train.steps": 2,
    "evaluation.samples": 2,
}
ALL = {"evaluation.trajectories": 100}
WAVES = drifting_waves(environments=14, per_environment=2, frames=4, points=16)
RELEASED = ROOT / "tests/released/3/stopped"


def save_files(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        np.save(folder / f"run_{number}.npy", WAVES[2 * number : 2 * number + 2])


@pytest.fixture(scope="module")
def finished(isolated, tmp_path_factory):
    """A model of ten files, of which two are for validation and two for the test."""
    root = tmp_path_factory.mktemp("finished")
    save_files(root / "data", range(10))
    return library.train(root / "data/*.npy", output=root / "run", settings=QUICK)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder.parent, tmp_path / "run")


def test_a_run_remembers_its_split(finished, copy, tmp_path):
    data, own = finished.folder.parents[1] / "data", evaluation(copy)
    assert library.evaluate(finished, output=tmp_path / "own")["relative_l2"] == pytest.approx(own["relative_l2"])
    save_files(data, range(10, 14))
    try:
        added = library.evaluate(copy, settings=ALL)
    finally:
        for number in range(10, 14):
            (data / f"run_{number}.npy").unlink()
    assert (own["trajectories"], added["trajectories"]) == (4, 4 + 8)
    assert added == evaluation(copy / "evaluations/1")
    assert library.evaluate(copy, WAVES[::-1], ALL)["trajectories"] == 4 + 8
    assert "left out, in 16 of 28 trajectories" in " ".join(evaluation(copy / "evaluations/2")["notes"])
    assert not any(str(data.parent).encode() in content for content in snapshot(copy / "model").values())


def test_data_that_were_all_trained_on_are_scored_with_a_statement(copy, tmp_path, capsys):
    order = np.random.default_rng(0).permutation(10)
    np.save(tmp_path / "seen.npy", WAVES[2 * order[-1] : 2 * order[-1] + 2])
    pdeherd("evaluate", f"data.path={tmp_path / 'seen.npy'}", model=copy, output=tmp_path / "seen")
    figures, statement = evaluation(tmp_path / "seen"), "trained or calibrated on all of seen.npy"
    assert figures["trajectories"] == 2
    assert statement in " ".join(figures["notes"])
    assert statement in capsys.readouterr().out


def test_built_in_data_are_scored_with_their_own_settings(finished, tmp_path):
    few = {"data.physics.points": 16, "data.physics.frames": 3, "data.shifted": {}, "data.held_out_trajectories": 2}
    scores = library.evaluate(finished, "advection", few, tmp_path)
    assert (scores["data"], scores["trajectories"]) == ("advection", 3 * 2)
    assert "both name the data" in refusal("evaluate", "data=heat", "data.path=u.npy", model=finished.folder)


def test_data_in_memory_and_rows_that_are_not_inherited(tmp_path, capsys):
    def labelled(values):
        return xarray.DataArray(values[:, :, 0], dims=("run", "time", "x"), name="u")

    settings = QUICK | {"data.test_rows": (24, 28), "train.rate": 1e-5, "data.periodic": np.True_}
    model = library.train(labelled(WAVES), output=tmp_path, settings=settings)
    assert capsys.readouterr().out.startswith("recipe=herd_1d")
    assert library.evaluate(model)["trajectories"] == 4
    fresh = labelled(drifting_waves(environments=15, per_environment=2, frames=4, points=16, seed=1))
    scores = library.evaluate(model, fresh.transpose("x", "run", "time"), ALL)
    assert (scores["trajectories"], scores["steps"]) == (30, 3)
    assert not any(b"memory://" in content for content in snapshot(model.folder).values())
    library.train(labelled(WAVES.copy()), output=tmp_path, settings=settings)
    assert "This run is complete" in capsys.readouterr().out
    with pytest.raises(library.PdeherdError, match="other inputs"):
        library.train(labelled(2 * WAVES), output=tmp_path, settings=settings)


@pytest.mark.parametrize(
    ("shape", "settings", "recipe"),
    [
        ((4, 3, 1, 8), {"data.axes": "n t c x"}, "herd_1d"),
        ((4, 3, 1, 8, 8), {"data.axes": "n t c x y"}, "herd_2d"),
        ((4, 3, 4, 4, 4), {"data.axes": "n t x y z"}, "herd_2d"),
        ((4, 3, 1, 8), {"data.observed": "0.5"}, "coral_dynamics"),
        ((4, 3, 1, 8), {"data.ends_only": "true"}, "ipot_steady"),
        (None, {"data": "wave_2d"}, "herd_2d"),
        (None, {"data": "burgers"}, "herd_1d"),
        (None, {"data": "plate"}, "ipot_steady"),
        (None, {"data": "series"}, "timeflow"),
    ],
)
def test_data_get_the_recipe_that_fits(tmp_path, shape, settings, recipe):
    if shape:
        np.save(tmp_path / "u.npy", np.ones(shape))
        settings = settings | {"data.path": str(tmp_path / "u.npy")}
    assert suited_to_data({"size": "smoke", **settings})["recipe"] == recipe


@pytest.mark.parametrize("own", ["config.yaml", "tokenizer/vocabulary.txt", "model/notes.txt"])
def test_what_pdeherd_did_not_write_is_not_touched(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("# my settings\nrecipe: herd_1d\nsize: smoke\n")
    before = snapshot(tmp_path)
    recipe = [f"recipe={tmp_path / own}"] * own.endswith("yaml")
    assert "something else" in refusal("pretrain", *recipe, output=tmp_path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    [
        "model/model.safetensors",
        pytest.param("model/pdeherd.json", marks=pytest.mark.slow),
        pytest.param("evaluation.json", marks=pytest.mark.slow),
    ],
)
def test_a_truncated_file_is_written_again_and_the_users_stay(finished, copy, name):
    expected, settings = weights(finished.folder.parent), "# mine\n" + (copy / "config.yaml").read_text()
    (copy / "config.yaml").write_text(settings)
    (copy / "model/notes.txt").write_text("mine")
    os.truncate(copy / name, 100)
    pdeherd("pretrain", recipe=copy / "config.yaml", output=copy)
    torch.testing.assert_close(weights(copy), expected, rtol=0, atol=0)
    assert library.load(copy).forecast(WAVES[0, :1]).std.max() > 0
    assert evaluation(copy) == evaluation(copy / "model")
    assert ((copy / "config.yaml").read_text(), (copy / "model/notes.txt").read_text()) == (settings, "mine")


def test_a_failure_after_training_leaves_a_model_and_the_same_command_completes(finished, copy, monkeypatch):
    shutil.rmtree(copy / "model")
    for owner, step in ((run, "calibrate"), (BackboneRun, "measure")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, step, lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                pdeherd("pretrain", recipe=copy / "config.yaml", output=copy)
        out = library.load(copy).forecast(WAVES[0, :1])
        assert np.isfinite(out.mean).all()
        assert any("not calibrated" in warning for warning in out.warnings) == (step == "calibrate")
    assert library.load(copy).calibration == finished.calibration
    pdeherd("pretrain", recipe=copy / "config.yaml", output=copy)
    assert f"{evaluation(finished.folder)['relative_l2']:.4g}" in (copy / "model/README.md").read_text()


def test_a_tracker_that_fails_does_not_stop_the_run(finished, tmp_path, monkeypatch):
    class Broken:
        def log(self, record):
            raise BrokenPipeError

    monkeypatch.setattr("pdeherd.training.tracking.Tracker._start_wandb", lambda self: Broken())
    library.train(finished.folder.parents[1] / "data", output=tmp_path, settings=QUICK | {"wandb.mode": "offline"})
    assert metrics(tmp_path)[-1]["step"] == 2


def descendants(pid):
    listed = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True, check=False)
    return [each for child in map(int, listed.stdout.split()) for each in (*descendants(child), child)]


@pytest.mark.slow
def test_term_to_the_whole_process_tree_saves(tmp_path):
    settings = (
        "size=smoke",
        "operator.enabled=false",
        "train.steps=100000",
        "train.log_every=1",
        "tokenizer.train.steps=2",
        f"output={tmp_path}",
    )
    process = subprocess.Popen([sys.executable, "-m", "pdeherd", "pretrain", *settings], stderr=subprocess.PIPE)
    try:
        while process.poll() is None and not any(log.stat().st_size for log in tmp_path.glob("metrics.jsonl")):
            time.sleep(0.1)
        helpers = descendants(process.pid)
        assert helpers
        for pid in helpers:
            os.kill(pid, signal.SIGTERM)
        time.sleep(0.5)
        process.terminate()
        errors = process.communicate(timeout=120)[1].decode()
    finally:
        process.kill()
    assert process.returncode == 75, errors
    assert "Traceback" not in errors
    assert list(tmp_path.glob("checkpoints/step-*/weights.safetensors"))


@pytest.mark.parametrize("says_length", [True, False])
def test_a_dropped_connection_is_opened_again(monkeypatch, empty_cache, says_length):
    shards, dropped = ROOT / "tests/released/1/herd_1d/shards", []

    class Dropping(SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            if says_length or name != "Content-Length":
                super().send_header(name, value)

        def copyfile(self, source, target):
            content = source.read()
            is_dropped = dropped.count(self.path) < 2 or self.path.endswith("test-00000.tar")
            dropped.append(self.path)
            target.write(content[:100] if is_dropped else content)

    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Dropping, directory=shards)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            streamed = remote.open_source(f"http://127.0.0.1:{server.server_port}", World())
            assert streamed.open("train", 0).path.read_bytes() == (shards / "train-00000.tar").read_bytes()
            with pytest.raises(library.PdeherdError, match=r"test-00000\.tar"):
                streamed.open("test", 0)
        finally:
            server.shutdown()
    assert not (streamed.folder / "test-00000.tar").exists()


def test_progress_in_a_notebook_is_one_line_that_is_redrawn(monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(console, "SECONDS_BETWEEN_REDRAWS", -1)
    with console.progress("Work") as show:
        show(1, 2)
        show(2, 2)
    assert [line.strip() for line in capsys.readouterr().out.split("\r")] == ["", "Work: 1/2", "Work: 2/2", "", ""]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "ipot"])
def test_runs_that_release_0_3_stopped_on_a_file_in_time_y_x_resume(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "stopped"))
    arguments = json.loads((RELEASED / "commands.json").read_text())[name]
    pdeherd(*arguments, output=name)
    resumed, expected = load_file(f"{name}/model/model.safetensors"), load_file(f"{name}.safetensors")
    torch.testing.assert_close(resumed, expected, atol=1e-3, rtol=0)
    assert library.evaluate(name)["relative_l2"] == pytest.approx(
        evaluation(tmp_path / "stopped" / name)["relative_l2"]
    )


def test_a_retired_model_names_the_upgrade_step(tmp_path):
    with pytest.raises(library.PdeherdError, match=r"copy the folder .* from release 0\.3"):
        library.load("herd-1d-1")
    assert "from release 0.3" in refusal("finetune", "data=heat", backbone="herd-1d-1", output=tmp_path)


@pytest.mark.slow
def test_a_run_that_release_0_2_began_from_a_retired_model_resumes(tmp_path):
    """That release stored the bare name, and knew its inputs by the checksums of shards."""
    copied, stopped = shutil.copytree(RETIRED / "herd-1d-1", tmp_path / "copied"), tmp_path / "run"
    backbone, _ = Pretrained("herd-1d-1", RELEASED / "default").load()
    save_file(backbone.state_dict(), copied / "model.safetensors")
    np.save(tmp_path / "u.npy", WAVES)
    briefly = "train.steps=2", "train.checkpoint_every=1", "evaluation.samples=2"
    pdeherd("finetune", f"data.path={tmp_path / 'u.npy'}", *briefly, backbone=copied, output=stopped)
    expected, config = weights(shutil.copytree(stopped, tmp_path / "whole")), read_yaml(stopped / "config.yaml")
    del config["model"]["laws"], config["config_version"]
    config["tokenizer"] |= {"codebook": 256, "tolerance": 3e-4}
    (stopped / "config.yaml").write_text(yaml.safe_dump(config | {"backbone": "herd-1d"}))
    for later in ("model", "checkpoints/step-000000002"):
        shutil.rmtree(stopped / later)
    (stopped / "split.json").unlink()
    description = stopped / "checkpoints/step-000000001/checkpoint.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"inputs": "0123456789abcdef"}))
    np.save(tmp_path / "other.npy", -WAVES)
    assert "other inputs" in refusal("finetune", f"data.path={tmp_path / 'other.npy'}", recipe=stopped / "config.yaml")
    pdeherd("finetune", recipe=stopped / "config.yaml")
    torch.testing.assert_close(weights(stopped), expected)
