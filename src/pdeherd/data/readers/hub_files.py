"""Data in a dataset repository of the hub, named as hf://datasets/org/name[@revision][/folder, file or glob]."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote

from filelock import FileLock

from pdeherd.runtime.cache import cache_folder
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import write_json
from pdeherd.runtime.hub import reported

BySplit = dict[str, list[Path]]
INDEXES = ("*.pvd", "*.xdmf", "*.xmf", "dataset.json", "manifest.json")  # whose content says which files are data


def is_on_hub(path: Path) -> bool:
    return path.parts[:1] == ("hf:",)


def fetched(path: Path, find: Callable[[Path], BySplit], splits: Collection[str] | None = None) -> BySplit:
    """Local copies of the files that `find` chooses, as it would in a folder. Only those of `splits` are fetched.

    It chooses among empty files that have the repository's names.
    """
    pattern = r"hf:/datasets/(\w[\w.-]*/\w[\w.-]*)(?:@([^/]+))?(?:/(.*))?"
    if not (named := re.fullmatch(pattern, path.as_posix())) or ".." in path.parts:
        raise PdeherdError("Name data on the hub as hf://datasets/org/name, which a folder, file or glob may follow.")
    repository, below = Repository(named[1], unquote(named[2] or "main")), PurePosixPath(named[3] or "")
    fixed = PurePosixPath(*takewhile(lambda part: not set(part) & set("*?["), below.parts))
    with TemporaryDirectory() as scratch:
        outline = Path(scratch).resolve()
        for name in repository.names(fixed.parent):
            is_index = name.is_relative_to(fixed) and any(map(name.match, INDEXES))
            (outline / name).parent.mkdir(parents=True, exist_ok=True)
            (outline / name).write_bytes(repository.fetch(name).read_bytes() if is_index else b"")
        try:
            found = {split: [each.resolve() for each in files] for split, files in find(outline / below).items()}
        except PdeherdError as error:
            raise PdeherdError(str(error).replace(str(outline), f"hf://datasets/{repository.name}")) from None
        if not all(each.is_relative_to(outline) for files in found.values() for each in files):
            raise PdeherdError(f"An index in {repository.name} lists a file outside the repository.")
        for entry in (each for split, files in found.items() if splits is None or split in splits for each in files):
            for file in filter(Path.is_file, [entry, *entry.rglob("*")]):  # a Zarr store is a folder
                repository.fetch(PurePosixPath(file.relative_to(outline)))
    return {split: [repository.folder / each.relative_to(outline) for each in files] for split, files in found.items()}


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str

    @cached_property
    def listing(self) -> dict:
        """The commit and its files. With HF_HUB_OFFLINE=1, they are the ones that were seen last."""
        from huggingface_hub import HfApi, constants

        kept = cache_folder() / "hub" / self.name / f"{quote(self.revision, safe='')}.json"
        if constants.HF_HUB_OFFLINE and kept.exists():
            return json.loads(kept.read_bytes())
        with reported(f"list the dataset {self.name}"):
            found = HfApi().dataset_info(self.name, revision=self.revision)
        listing = {"commit": found.sha, "files": [each.rfilename for each in found.siblings or ()]}
        with FileLock(f"{kept}.lock"):
            write_json(kept, listing)
        return listing

    @property
    def folder(self) -> Path:
        """It ends in the repository's name, which readers give to the dataset."""
        return cache_folder() / "hub" / self.name / quote(self.listing["commit"], safe="") / self.name.partition("/")[2]

    def names(self, folder: PurePosixPath) -> list[PurePosixPath]:
        names = map(PurePosixPath, self.listing["files"])
        return [name for name in names if name.is_relative_to(folder) and not {"/", "//", ".."} & set(name.parts)]

    def fetch(self, name: PurePosixPath) -> Path:
        """The client moves a file to its place only when it is whole, and the files of a commit never change."""
        from huggingface_hub import hf_hub_download

        if not (self.folder / name).exists():
            with reported(f"download {name} from {self.name}"):
                commit = self.listing["commit"]
                hf_hub_download(self.name, str(name), repo_type="dataset", revision=commit, local_dir=self.folder)
        return self.folder / name
