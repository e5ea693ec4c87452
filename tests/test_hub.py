"""The real huggingface_hub and datasets clients against a loopback server."""

import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from helpers import (
    JOINT,
    ROOT,
    SMOKE,
    assert_same_weights,
    drifting_waves,
    evaluation,
    finish,
    pdeherd,
    refusal,
    snapshot,
    start_ranks,
)
from loopback_hub import TOKEN, Hub

import pdeherd as library


@pytest.fixture
def hub(tmp_path):
    server = Hub()
    # The client reads these when it is imported, so each use is a new process.
    server.environment = {
        "HF_ENDPOINT": server.url,
        "HF_TOKEN": TOKEN,
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HOME": str(tmp_path / "client"),
    }
    yield server
    server.shutdown()


def commands(hub, *jobs, expect=0):
    return finish(start_ranks(1, ROOT / "tests/on_ranks.py", json.dumps(jobs), environment=hub.environment), expect)


def test_push_then_load_in_a_new_process_gives_the_same_forecast(hub, tmp_path):
    run = tmp_path / "run"
    commands(hub, ["pretrain", *SMOKE, JOINT, "hub.repo=lab/heat", "hub.every=10", f"output={run}"])
    repo = hub.repos["model", "lab/heat"]
    _, early, *_, final = repo["commits"]
    card = repo["commits"][final]["README.md"].decode()
    assert repo["private"]
    assert "snapshot" in repo["commits"][early]["README.md"].decode()
    assert f"{evaluation(run)['relative_l2']:.4g}" in card
    assert not any(TOKEN.encode() in content for content in [*snapshot(run).values(), *repo["commits"][final].values()])
    code = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    assert 'pdeherd.load("lab/heat")' in code
    code += f"old = pdeherd.load('lab/heat', revision={early!r}).forecast(history, examples)\n"
    code += "np.savez('both.npz', new=out.samples, old=old.samples)"
    finish(start_ranks(1, "-c", code, environment=hub.environment, cwd=tmp_path))
    local = library.load(run).forecast(np.zeros((1, 1, 256)), np.zeros((1, 10, 1, 256))).samples
    np.testing.assert_array_equal(np.load(tmp_path / "both.npz")["new"], local)
    assert not np.array_equal(np.load(tmp_path / "both.npz")["old"], local)


def test_a_failed_upload_loses_nothing_and_leaks_nothing(hub, tmp_path):
    run, hub.refuses_commits = tmp_path / "run", True
    output = commands(hub, ["pretrain", *SMOKE, "hub.repo=lab/heat", "hub.every=5", f"output={run}"])
    assert "Could not upload to lab/heat" in output
    assert TOKEN not in output
    assert (run / "checkpoints/step-000000020").is_dir()
    hub.refuses_commits, hub.repos["model", "lab/heat"]["private"] = False, False
    (run / "model/notes.txt").write_text("not for the hub")
    push = ["push", f"model={run}", "hub.repo=lab/heat"]
    assert "exists and is public" in commands(hub, push, expect=1)
    assert hub.revision("model", "lab/heat")[1] == {}
    commands(hub, [*push, "hub.private=false"])
    assert {"model.safetensors", "notes.txt"} & set(hub.revision("model", "lab/heat")[1]) == {"model.safetensors"}


def test_training_streams_shards_from_the_hub(hub, tmp_path):
    recipe = ["recipe=zebra_1d", "shards.megabytes=0.05"]
    pdeherd("pretrain", *recipe, "data=advection", output=tmp_path / "local")
    commands(
        hub,
        ["shard", *SMOKE, *recipe, "data=advection", "shards.megabytes=0.02", "hub.repo=lab/tokens"],
        ["shard", *SMOKE, *recipe, "data=advection", f"output={tmp_path}"],
        ["push", f"shards={tmp_path / 'shards'}", "hub.repo=lab/tokens"],
        ["cache", str(tmp_path / "elsewhere")],
        ["pretrain", *SMOKE, "recipe=zebra_1d", "shards.source=lab/tokens", f"output={tmp_path / 'streamed'}"],
    )
    files = hub.revision("dataset", "lab/tokens")[1]
    assert hub.repos["dataset", "lab/tokens"]["private"]
    assert {name for name in files if name.endswith(".tar")} == {path.name for path in tmp_path.glob("shards/*.tar")}
    assert "shards.source=lab/tokens" in files["README.md"].decode()
    assert not (tmp_path / "elsewhere/tokenizers").exists()
    assert_same_weights(tmp_path / "local", tmp_path / "streamed")
    assert evaluation(tmp_path / "streamed")["relative_l2"] == evaluation(tmp_path / "local")["relative_l2"]


def test_training_streams_shards_from_a_url_without_their_data(hub, tmp_path):
    np.save(tmp_path / "u.npy", drifting_waves())
    pdeherd("pretrain", f"data.path={tmp_path / 'u.npy'}", output=tmp_path / "local")
    pdeherd("shard", f"data.path={tmp_path / 'u.npy'}", output=tmp_path)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        source = f"shards.source=http://127.0.0.1:{server.server_port}/shards"
        commands(hub, ["pretrain", *SMOKE, source, f"output={tmp_path / 'streamed'}"])
    finally:
        server.shutdown()
    assert_same_weights(tmp_path / "local", tmp_path / "streamed")
    streamed, local = evaluation(tmp_path / "streamed"), evaluation(tmp_path / "local")
    assert (streamed["truth"], streamed["data"]) == ("decoded tokens", "u.npy")
    assert "heat" not in (tmp_path / "streamed/model/README.md").read_text()
    assert streamed["relative_l2"] == pytest.approx(local["relative_l2"], rel=0.02)
    assert "needs discrete" in refusal(
        "pretrain", "recipe=zebra_1d", f"shards.source={tmp_path / 'shards'}", output=tmp_path / "z"
    )


def test_nothing_reaches_the_hub_unasked(hub, tmp_path):
    commands(hub, ["pretrain", *SMOKE, f"output={tmp_path / 'run'}"], ["evaluate", f"model={tmp_path / 'run'}"])
    assert (tmp_path / "run/evaluations/1/report.html").exists()
    assert hub.requests == []
    assert "organisation/name" in refusal("pretrain", "hub.repo=oops", output=tmp_path / "other")
