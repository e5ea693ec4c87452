import os
import re
import shlex
import shutil

import numpy as np
import pytest
from helpers import SMOKE, assert_same_weights, drifting_waves, finish, metrics, pdeherd, refusal, start_ranks
from slurm_cluster import ask, cluster, wait_for

AWKWARD = 'it\'s a "run" $(touch pwned) %j; `x`'


def test_a_dry_run_chains_the_stages_and_writes_nothing(tmp_path, capsys):
    cluster_settings = "slurm.profile=gpu4", "slurm.nodes=2", "slurm.time=10:00", "slurm.account=my lab"
    pdeherd("submit", "recipe=herd_2d", "--dry-run", *cluster_settings, output=tmp_path / AWKWARD)
    jobs = [shlex.split(line) for line in capsys.readouterr().out.splitlines()]
    assert [job[job.index("pdeherd") + 1] for job in jobs] == ["generate", "tokenize", "shard", "pretrain"]
    expected = "--nodes=2", "--gpus-per-node=4", "--time=10:00", "--account=my lab", "--dependency=afterok:JOB_SHARD"
    assert {*expected, "size=base", f"output={tmp_path / AWKWARD}"} <= set(jobs[-1])
    assert not list(tmp_path.iterdir())


def test_a_profile_may_hold_plain_numbers(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("{time: 30, memory: 64000}")
    pdeherd("submit", "--dry-run", f"slurm.profile={tmp_path / 'mine.yaml'}", output=tmp_path / "run")
    assert {"--time=30", "--mem=64000"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("slurm.nodez=2", "slurm.nodes"),
        ("slurm.profile=gpu9", "gpu8"),
        ("slurm.nodes=3", "multiple of 3"),
        ("data.path=gone.h5", "does not exist"),
    ],
)
def test_mistakes_are_found_before_the_queue(argument, message):
    assert message in refusal("submit", *SMOKE, argument, "--dry-run")


@pytest.mark.skipif(
    not os.environ.get("CI") and not (shutil.which("slurmctld") and os.geteuid() == 0), reason="needs Slurm and root"
)
@pytest.mark.slow
def test_a_two_node_job_is_signalled_requeues_and_ends_bit_equal(tmp_path, empty_cache, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, data = tmp_path / AWKWARD, tmp_path / f"{AWKWARD}.npy"
    np.save(data, drifting_waves())
    settings = ["size=smoke", "operator.enabled=false", f"data.path={data}", "engine=zero2", "train.steps=250"]
    with cluster():
        pdeherd("submit", *settings, "slurm.nodes=2", output=run)
        job = re.search(r"pretrain as job (\d+)", capsys.readouterr().out)[1]
        started = run / "metrics.jsonl"
        wait_for(
            lambda: (started.exists() and started.stat().st_size) or not ask("squeue", "-h"), 200, "the first step"
        )
        ask("scancel", "--batch", "--signal=USR1", job)  # what Slurm sends as the time limit nears
        wait_for(lambda: not ask("squeue", "--noheader"), 240, "the queue to empty")
        state = ask("scontrol", "show", "job", job)
    logs = "\n".join(path.read_text() for path in sorted(run.glob("slurm/*.log")))
    assert "JobState=COMPLETED" in state, logs
    assert "Restarts=1" in state
    stopped = re.findall(r"saved at step (\d+)", logs)
    assert stopped == [re.search(r"resuming at step (\d+)", logs)[1]] * 2
    assert {(record["engine"], record["world_size"]) for record in metrics(run)} == {("DeepSpeedEngine", 2)}
    segments = list(run.glob("wandb/offline-run-*"))
    assert (len(segments), len({path.name.rsplit("-", 1)[1] for path in segments})) == (2, 1)
    assert not (tmp_path / "pwned").exists()
    finish(start_ranks(2, "-m", "pdeherd", "pretrain", *settings, *SMOKE, f"output={tmp_path / 'plain'}"))
    assert_same_weights(run, tmp_path / "plain")
