"""Atomic writes, checksums and versioned JSON."""

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pdeherd.runtime.errors import NewerFormat, PdeherdError
from pdeherd.runtime.released import upgraded

FORMAT_VERSIONS = {"dataset": 2, "tokenizer": 3, "shards": 2, "checkpoint": 1, "survey": 1, "split": 1, "model": 5}


@contextmanager
def atomic(path: Path, keep_suffix: bool = False, merge: bool = False) -> Iterator[Path]:
    """Yield a scratch path to fill with a file or a folder, which becomes `path` once it is whole.

    With `merge`, a folder that exists keeps the files that are not written again.
    """
    scratch = path.with_name(f".{path.name}.partial{path.suffix * keep_suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(scratch)
    try:
        yield scratch
        for written in [*scratch.rglob("*"), scratch]:
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
        if merge and path.exists():
            for written in sorted(file for file in scratch.rglob("*") if file.is_file()):
                (target := path / written.relative_to(scratch)).parent.mkdir(exist_ok=True)
                written.replace(target)
        else:
            scratch.replace(path)
    except OSError as error:
        raise PdeherdError(
            f"Could not write {path}: {error.strerror or error}. Mend that, then run the same command to go on."
        ) from error
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy_unless_there(source: Path, target: Path) -> None:
    """Copy a folder, or check that `target` already is a copy. Logs may differ."""
    files = [path for path in source.rglob("[!.]*") if path.is_file() and path.suffix != ".jsonl"]
    twins = [target / path.relative_to(source) for path in files]
    if not target.exists():
        with atomic(target) as scratch:
            shutil.copytree(source, scratch, ignore=shutil.ignore_patterns(".*"))
    elif not all(twin.is_file() and filecmp.cmp(path, twin) for path, twin in zip(files, twins, strict=True)):
        raise PdeherdError(f"{target} holds something else. Choose another output= folder.")


def require_absent(path: Path) -> None:
    if path.exists():
        raise PdeherdError(f"{path} exists already. Choose another output=, or delete it.")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_versioned(path: Path, kind: str, content: dict[str, Any]) -> None:
    write_json(path, {"format": f"pdeherd-{kind}", "version": FORMAT_VERSIONS[kind], **content})


def read_versioned(path: Path, kind: str) -> dict[str, Any]:
    """The content in today's format, whichever release wrote it."""
    try:
        content = json.loads(path.read_bytes())
        found, version = content.pop("format"), content.pop("version")
    except FileNotFoundError:
        raise PdeherdError(f"{path.parent} is not a pdeherd {kind} folder: it has no {path.name}.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PdeherdError(f"{path} is damaged ({error!r}). Restore it, or build the {kind} again.") from error
    if found != f"pdeherd-{kind}":
        raise PdeherdError(f"{path} holds a {found}, where a pdeherd-{kind} is needed.")
    if version > FORMAT_VERSIONS[kind]:
        raise NewerFormat(
            f"{path} has {kind} format {version}, and this release reads up to {FORMAT_VERSIONS[kind]}. "
            "Upgrade pdeherd."
        )
    return upgraded(path, kind, version, content)


def checksum(path: Path) -> str:
    if path.is_dir():  # a Zarr store
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return fingerprint([(file.relative_to(path).as_posix(), checksum(file)) for file in files])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: Any) -> str:
    """A short stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def packaged(name: str) -> Path:
    """The folder `recipes` or `slurm`: inside the package in a wheel, at the root of a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name
