"""Threads, memory, compilers, devices and connections: what a run needs from its machine."""

import atexit
import gc
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import SMOKE, finish, free_port, metrics, pdeherd, refusal, start_ranks
from test_training import Regression, train

from pdeherd import PdeherdError
from pdeherd.models.backbone.attention import has_flash_attention
from pdeherd.runtime import acceleration, launch, openmp
from pdeherd.runtime.errors import Interrupted
from pdeherd.runtime.world import World
from pdeherd.training import batch_size


@pytest.mark.parametrize(("running", "threads", "spins"), [(1, 8, 1000), (2, 8, 0), (5, 4, 1000), (6, 4, 0)])
def test_threads_spin_only_where_each_has_a_core(tmp_path, monkeypatch, running, threads, spins):
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    (tmp_path / "loadavg").write_text(f"1.90 0.61 0.30 {running}/168 4242\n")
    assert openmp.spins(tmp_path / "loadavg") == spins


@pytest.mark.parametrize(
    ("own", "spins"), [({}, "0|1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "30000000000")]
)
def test_openmp_spins_briefly_unless_the_user_chose(own, spins):
    """As reported by torch's own OpenMP library."""
    library = next(path for path in Path("/proc/self/maps").read_text().split() if "libgomp" in path)
    environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    program = f"import pdeherd, ctypes; ctypes.CDLL({library!r})"
    shown = subprocess.run(
        [sys.executable, "-c", program], env=environment | own | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True
    )
    assert re.search(f"GOMP_SPINCOUNT = '({spins})'", shown.stderr.decode())


@pytest.mark.parametrize("size", [lambda step: 100.0 if step % 5 == 3 else 1.0, lambda step: 30.0 if step else 0.01])
def test_hard_batches_are_not_divergence(tmp_path, size):
    assert train(tmp_path, Regression(size), rate=1e-3)["head.weight"].isfinite().all()


@pytest.mark.slow
def test_a_real_series_with_one_violent_step_trains(tmp_path, real):
    pdeherd("finetune", "recipe=aroma_dynamics", f"data.path={real}/ogstools", "train.log_every=1", output=tmp_path)
    first, *between, last = (record["loss"] for record in metrics(tmp_path))
    assert max(between) > 10 * max(first, last)


@pytest.mark.parametrize("key", ["train.batch", "tokenizer.train.batch"])
def test_an_impossible_batch_is_refused_before_any_work(tmp_path, empty_cache, key):
    assert f"{key}=1000000000 needs at least" in refusal("pretrain", f"{key}=1000000000", output=tmp_path / "run")
    assert not list(empty_cache.glob("*/*"))


def test_a_batch_whose_activations_do_not_fit_is_refused_and_accumulation_mends_it(tmp_path, monkeypatch):
    """A sample is 9 numbers, and its forward pass keeps 40 more of the hidden layers and one of the loss."""
    monkeypatch.setattr(batch_size, "host_bytes", lambda: 32 * 4 * 30)

    class Compact(Regression):
        def batch(self, *arguments):
            return {name: value.clone() for name, value in super().batch(*arguments).items()}

    with pytest.raises(PdeherdError, match="a batch of 32 needs at least"):
        train(tmp_path, Compact(), World(device=torch.device("cpu")))
    assert train(tmp_path, Compact(), World(device=torch.device("cpu")), accumulation=4)


def test_running_out_of_host_memory_is_a_short_message(tmp_path):
    def greedy(step):
        return torch.empty(1 << 60 if step == 3 else 1, dtype=torch.uint8).numel()

    with pytest.raises(PdeherdError, match=r"Test ran out of memory\. Lower"):
        train(tmp_path, Regression(greedy))
    with pytest.raises(PdeherdError, match="ran out of memory"), launch.launched():
        bytearray(1 << 60)


def test_a_graph_is_captured_late_and_with_the_collector_paused(monkeypatch):
    stream, replays, collecting = SimpleNamespace(wait_stream=id), [], []
    stand_ins = {
        "CUDAGraph": lambda: SimpleNamespace(replay=lambda: replays.append(1)),
        "graph_pool_handle": tuple,
        "current_device": int,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "graph": lambda *_: nullcontext(),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(acceleration, "_capture_stream", lambda _: stream)
    graph = acceleration.CudaGraph(5)
    for _ in range(8):
        graph(lambda: collecting.append(gc.isenabled()))
    assert (collecting, len(replays), gc.isenabled()) == ([True] * 5 + [False], 3, True)


def test_nothing_is_compiled_without_python_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    assert acceleration.compiled(abs, torch.device("cpu")) is abs


@pytest.mark.parametrize(
    ("source", "usable"),
    [("raise ImportError('undefined symbol')", False), ("", False), ("flash_attn_varlen_func = 1", True)],
)
def test_only_a_flash_attn_that_imports_is_used(tmp_path, monkeypatch, source, usable):
    (tmp_path / "flash_attn.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "flash_attn", None)
    del sys.modules["flash_attn"]
    assert has_flash_attention.__wrapped__() == usable


@pytest.mark.parametrize(("device", "cause"), [("mps", "no float64"), ("cuda:99", "no device"), ("gpu", "cannot run")])
def test_an_unusable_device_is_refused(device, cause):
    with pytest.raises(PdeherdError, match=cause):
        acceleration.checked_device(device)


@pytest.mark.parametrize(("failure", "shuts_down"), [(None, True), (Interrupted, True), (KeyError, False)])
def test_a_rank_with_one_visible_gpu_uses_it_and_shuts_down_only_with_the_others(monkeypatch, failure, shuts_down):
    at_exit = []
    for name, value in {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(launch, "World", lambda *arguments: World(*arguments, torch.device("cuda")))
    monkeypatch.setattr(
        launch, "dist", SimpleNamespace(is_initialized=bool, init_process_group=lambda *_, **__: None, new_group=dict)
    )
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", id)
    monkeypatch.setattr(atexit, "register", at_exit.append)
    monkeypatch.setattr(atexit, "unregister", at_exit.remove)
    with suppress(Interrupted, KeyError), launch.launched("zero1") as world:
        if failure:
            raise failure
    assert (world.device.index, os.environ["LOCAL_RANK"], bool(at_exit)) == (0, "0", shuts_down)


ON_A_WRONG_INTERFACE = {"GLOO_SOCKET_IFNAME": "missing0", "WORLD_SIZE": "1", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}


def test_a_wrong_network_interface_is_named(monkeypatch):
    for name, value in (ON_A_WRONG_INTERFACE | {"MASTER_PORT": str(free_port())}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(PdeherdError, match="set GLOO_SOCKET_IFNAME"), launch.launched("ddp"):
        pass


ZERO_RUN = """
import sys
from pdeherd.cli import main
from pdeherd.training.zero import ZeroEngine

close = ZeroEngine.close

def look_then_close(engine):
    group = engine.module.optimizer.dp_process_group._get_backend(engine.world.device)
    offsets = {weight.data_ptr() % 16 for weight in engine.task.parameters()}
    print("seen", group.options._timeout.seconds, offsets, engine.module.tput_timer.config.enabled, engine.stage)
    close(engine)

ZeroEngine.close = look_then_close
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_zero_has_our_timeout_aligned_weights_no_timer_and_a_true_banner(tmp_path):
    job = (
        "finetune",
        *SMOKE,
        "recipe=timeflow",
        "engine=zero3",
        "head.width=18",
        "train.steps=2",
        f"output={tmp_path}/run",
    )
    output = finish(start_ranks(1, "-c", ZERO_RUN, *job, environment={"PDEHERD_TIMEOUT": "123"}))
    assert "seen 123 {0} False 2" in output
    assert "engine=zero2" in output
