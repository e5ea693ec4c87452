"""A real Slurm of two nodes on loopback, run from one folder."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from helpers import free_port

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=cpu Nodes=n[1-2] Default=YES State=UP
"""


def wait_for(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@contextmanager
def cluster():
    """SLURM_CONF points at it meanwhile, so no command can reach another cluster."""
    daemons, previous = [], os.environ.get("SLURM_CONF")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        host, ports = socket.gethostname().split(".")[0], [free_port() for _ in range(3)]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")

        def start(*command):
            daemons.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

        try:
            files = {"socket": "munge.sock", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "seed"}
            start("munged", "--foreground", "--force", *(f"--{flag}={folder / file}" for flag, file in files.items()))
            wait_for((folder / "munge.sock").exists, 20, "munged")
            start("slurmctld", "-D")
            for node in ("n1", "n2"):
                start("slurmd", "-D", "-N", node)
            wait_for(lambda: ask("sinfo", "--noheader", "--format=%T %D") == "idle 2", 60, "two idle nodes")
            yield
        finally:
            for job in ask("squeue", "--noheader", "--format=%i").split():
                ask("scancel", "--full", "--signal=KILL", job)
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)
            os.environ.pop("SLURM_CONF")
            os.environ.update({"SLURM_CONF": previous} if previous else {})
