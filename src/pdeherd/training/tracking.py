"""metrics.jsonl, and the same records in wandb."""

import json
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pdeherd.config.settings import WandbSettings
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import write_text

Record = dict[str, Any]


def read_metrics(folder: Path) -> list[Record]:
    """The records so far. A last line that a kill cut short is left out."""
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Tracker:
    def __init__(self, folder: Path, settings: WandbSettings, config: dict[str, Any]) -> None:
        self.folder, self.settings, self.config = folder, settings, config
        self._wandb: Any = None

    def start(self, step: int) -> None:
        """Forget the records after `step`, which are about to be made again."""
        kept = [record for record in read_metrics(self.folder) if record["step"] <= step]
        write_text(self.folder / "metrics.jsonl", "".join(json.dumps(record) + "\n" for record in kept))
        if self.settings.mode != "disabled":
            if self.settings.mode == "online" and not _has_wandb_key():
                raise PdeherdError("wandb.mode=online needs a key. Run `wandb login` or set WANDB_API_KEY.")
            with self._surviving():
                self._wandb = self._start_wandb()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """wandb has a process and a server of its own, and the run must outlive both."""
        try:
            yield
        except Exception as error:
            self._wandb = None
            say(f"wandb failed ({type(error).__name__}). The run is not affected, and logs to metrics.jsonl alone.")

    def _start_wandb(self) -> Any:
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # offline mode alone leaves it on
        os.environ["WANDB_SILENT"] = "true"
        import wandb

        online = self.settings.mode == "online"
        identity = self.folder / "wandb" / "run-id"
        if not identity.exists():
            write_text(identity, secrets.token_hex(6))
        run = wandb.init(
            project=self.settings.project,
            entity=self.settings.entity,
            name=self.folder.name,
            id=identity.read_text(),
            resume="allow" if online else None,
            reinit="create_new",
            dir=self.folder,
            mode=self.settings.mode,
            config=self.config,
            settings=wandb.Settings(console="off", disable_git=True, x_disable_meta=True, x_save_requirements=False),
        )
        run.define_metric("*", step_metric="step")  # wandb's own counter cannot go back to a checkpoint
        return run

    def log(self, record: Record) -> None:
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")
        if self._wandb:
            with self._surviving():
                self._wandb.log(record)

    def close(self) -> None:
        if self._wandb:
            with self._surviving():
                self._wandb.finish()
        if (wandb := sys.modules.get("wandb")) and wandb.run is None:  # which is a run of the caller's own
            with suppress(Exception):
                wandb.teardown()  # at exit, it would print a traceback if its process had been ended meanwhile


def _has_wandb_key() -> bool:
    from requests.utils import get_netrc_auth

    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    return bool(os.environ.get("WANDB_API_KEY") or get_netrc_auth(server))
