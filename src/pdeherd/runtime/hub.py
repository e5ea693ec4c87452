"""The Hugging Face hub. Tokens stay with its client, in HF_TOKEN or the saved login, and are never handled here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

from pdeherd.runtime.errors import PdeherdError

Kind = Literal["model", "dataset"]
# Only what pdeherd itself writes travels, whatever else lies in the folder or the repository.
FILES: dict[Kind, list[str]] = {
    "model": ["README.md", "pdeherd.json", "config.json", "model.safetensors", "evaluation.json"],
    "dataset": ["README.md", "manifest.json", "train-*.tar", "validation-*.tar", "test-*.tar", "index/*.json"],
}
PART_FILES = [
    "tokenizer/codec.json",
    "tokenizer/weights.safetensors",
    "operator/pdeherd.json",
    "operator/model.safetensors",
]
PLACEHOLDER = "path/to/this/folder"  # in a card's example, until an upload puts the repository's name there


def is_repo_id(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None


def could_be_on_hub(name: str) -> bool:
    """Whether a name that is no folder may go to the hub. A mistyped folder must not."""
    return is_repo_id(name) and not Path(name).parent.is_dir() and Path(name).parts[0] != "runs"


def require_repo_id(repo: str) -> None:
    if not is_repo_id(repo):
        raise PdeherdError(f"'{repo}' is not a hub repository. Name it as organisation/name.")


@contextmanager
def reported(action: str) -> Iterator[None]:
    """The client fails in many ways, and every one of them should end in the same short message."""
    try:
        yield
    except PdeherdError:
        raise
    except Exception as error:
        from huggingface_hub import get_token

        cause = " ".join(str(error).split()) or type(error).__name__
        if token := get_token():
            cause = cause.replace(token, "[token]")
        raise PdeherdError(
            f"Could not {action}: {shorten(cause, 300)}. Check the name, the connection and your login (hf auth login)."
        ) from None


def download_model(repo: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    with reported(f"download {repo}"):
        wanted = FILES["model"] + PART_FILES
        return Path(snapshot_download(repo, revision=revision, allow_patterns=wanted))


def upload(folder: Path, repo: str, kind: Kind, private: bool, message: str) -> str:
    """Returns the commit's hash."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    require_repo_id(repo)
    api = HfApi()
    with reported(f"upload to {repo}"):
        api.create_repo(repo, repo_type=kind, private=private, exist_ok=True)
        if private and not api.repo_info(repo, repo_type=kind).private:
            raise PdeherdError(f"{repo} exists and is public. Give hub.private=false to publish there.")
        files = {
            path.relative_to(folder).as_posix(): path
            for pattern in FILES[kind] + PART_FILES
            for path in folder.glob(pattern)
        }
        card = files.pop("README.md").read_text(encoding="utf-8").replace(PLACEHOLDER, repo)
        changes: list[Any] = [CommitOperationAdd(name, path) for name, path in files.items()]
        changes.append(CommitOperationAdd("README.md", card.encode()))
        for name in api.list_repo_files(repo, repo_type=kind):  # an earlier, larger upload must leave nothing behind
            if name not in (*files, "README.md") and any(
                fnmatch(name, pattern) for pattern in FILES[kind] + PART_FILES
            ):
                changes.append(CommitOperationDelete(name))
        return api.create_commit(repo, changes, commit_message=message, repo_type=kind).oid
