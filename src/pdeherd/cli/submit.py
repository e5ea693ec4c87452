"""`pdeherd submit`: the stages as a chain of Slurm jobs."""

import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from pdeherd.config.compose import compose
from pdeherd.config.overrides import apply
from pdeherd.config.section import Section
from pdeherd.config.settings import PATHS, Settings, check_batch
from pdeherd.config.yaml_files import is_yaml, read_yaml
from pdeherd.data.readers.finding import matches_of
from pdeherd.data.readers.hub_files import is_on_hub
from pdeherd.pipeline.recipe_choice import suited_to_data
from pdeherd.pipeline.run_folder import check_free_or_same
from pdeherd.runtime.errors import PdeherdError, unknown
from pdeherd.runtime.files import packaged

# The stages before the run only fill the cache. They have no output, and nothing of theirs goes to the hub.
INTO_THE_CACHE = {"output": "null", "hub.repo": "null", "hub.every": "null"}


class Cluster(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # sbatch takes plain minutes, megabytes and account numbers

    nodes: PositiveInt = 1
    gpus_per_node: NonNegativeInt = 0
    tasks_per_node: PositiveInt | None = None
    cpus_per_task: PositiveInt = 1
    time: str = "04:00:00"
    warning_seconds: Annotated[int, Field(ge=1, le=65535)] = 180
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    memory: str | None = None
    dry_run: bool = False

    @property
    def ranks_per_node(self) -> int:
        return self.tasks_per_node or self.gpus_per_node or 1


class SubmitSettings(Section):
    slurm: Cluster = Cluster()


def submit(overrides: dict[str, str]) -> None:
    cluster_keys = {key: overrides.pop(key) for key in list(overrides) if key.startswith("slurm.")}
    profile = read_yaml(_profile(cluster_keys.pop("slurm.profile", "cpu")))
    cluster = apply(SubmitSettings, {"slurm": profile}, cluster_keys).slurm
    if not is_yaml(overrides.get("recipe", "")):
        # The compute nodes decide the default size, not this machine.
        overrides.setdefault("size", "base" if cluster.gpus_per_node else "cpu")
    overrides = suited_to_data(overrides)
    with redirect_stdout(sys.stderr):  # a dry run prints nothing but commands
        settings = compose(overrides, cluster.nodes * cluster.ranks_per_node)
    folder = settings.folder.resolve()
    _check(settings, cluster, folder)
    overrides |= {"size": settings.size}
    stages, job = _stages(settings), None
    for stage in stages:
        own = {"output": str(folder)} if stage == stages[-1] else INTO_THE_CACHE
        command = _sbatch(cluster, stage, folder, job, overrides | own)
        if cluster.dry_run:
            print(shlex.join(command))
            job = f"JOB_{stage.upper()}"
        else:
            job = _run(command, folder)
            print(f"Submitted {stage} as job {job}; its log is {folder / 'slurm' / f'{stage}-{job}.log'}")


def _stages(settings: Settings) -> list[str]:
    is_head, has_no_shards = bool(settings.head.kind), not settings.shards.source
    needed = {
        "generate": has_no_shards and any(data.path is None for data in settings.datasets),
        "tokenize": has_no_shards and (settings.head.has_tokenizer or not is_head),
        "shard": has_no_shards and not is_head,
        "finetune" if is_head or settings.backbone else "pretrain": True,
    }
    return [stage for stage, is_needed in needed.items() if is_needed]


def _profile(name: str) -> Path:
    profiles = {path.stem: path for path in (packaged("slurm") / "profiles").glob("*.yaml")}
    if is_yaml(name):
        return Path(name).expanduser()
    if name not in profiles:
        raise unknown("slurm.profile", name, profiles)
    return profiles[name]


def _check(settings: Settings, cluster: Cluster, folder: Path) -> None:
    """Find now what would otherwise fail after a wait in the queue."""
    check_free_or_same(folder, settings)
    ranks = cluster.nodes * cluster.ranks_per_node
    check_batch(settings.train, ranks, "train")
    if "tokenizer.train" not in settings.unused():
        check_batch(settings.tokenizer.train, cluster.ranks_per_node, "tokenizer.train")
    if settings.engine == "single" and ranks > 1:
        raise PdeherdError(f"engine=single would run {ranks} unconnected copies. Use engine=ddp or engine=zero1.")
    settings.require_backbone()
    named = [data.model_dump(include=PATHS) for data in (*settings.datasets, *settings.mixture.held_out)]
    for path in filter(None, (path for paths in named for path in paths.values())):
        if not is_on_hub(Path(path)):
            matches_of(Path(path))
    if "\\" in str(folder):
        raise PdeherdError(f"Slurm cannot name a log in {folder}. Choose an output= folder without a backslash.")


def _sbatch(cluster: Cluster, stage: str, folder: Path, after: str | None, overrides: dict[str, str]) -> list[str]:
    """Users' text travels as arguments to a fixed script, so no shell ever reads it."""
    options = {
        "job-name": f"pdeherd-{stage}",
        "nodes": 1 if stage == "tokenize" else cluster.nodes,  # too small a model for more
        "ntasks-per-node": cluster.ranks_per_node,
        "cpus-per-task": cluster.cpus_per_task,
        "gpus-per-node": cluster.gpus_per_node or None,
        "mem": cluster.memory,
        "signal": f"B:USR1@{cluster.warning_seconds}",
        "output": f"{str(folder).replace('%', '%%')}/slurm/{stage}-%j.log",
        "dependency": after and f"afterok:{after}",
        "kill-on-invalid-dep": after and "yes",
        **cluster.model_dump(include={"time", "partition", "account", "qos", "constraint"}),
    }
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    program = [sys.executable, "-m", "pdeherd", stage, *(f"{key}={value}" for key, value in overrides.items())]
    return ["sbatch", "--parsable", *flags, str(packaged("slurm") / "job.sbatch"), *program]


def _run(command: list[str], folder: Path) -> str:
    if shutil.which("sbatch") is None:
        raise PdeherdError("sbatch was not found. Submit from a Slurm login node, or look with --dry-run.")
    (folder / "slurm").mkdir(parents=True, exist_ok=True)
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise PdeherdError(f"Slurm refused the job: {result.stderr.strip()}. Check the slurm.* settings.")
    return result.stdout.strip().partition(";")[0]
