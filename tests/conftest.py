import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import pdeherd
from hypothesis import settings

from pdeherd.evaluation import report
from pdeherd.runtime.files import fingerprint

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
RENDER = report._data_url


def pytest_collection_finish():
    """Each training stage ends with a full garbage collection, which need not visit the imported libraries."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's cache, accounts or network."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_TOKEN", "WANDB_API_KEY", "WANDB_MODE", "HF_HUB_CACHE"):
            patch.delenv(name, raising=False)
        for name, value in {
            "PDEHERD_CACHE": home / "cache",
            "HF_HOME": home / "huggingface",
            "HF_HUB_OFFLINE": 1,
            "NETRC": home / "netrc",
            "OMP_NUM_THREADS": 1,
            "GLOO_SOCKET_IFNAME": "lo",
        }.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(autouse=True)
def undrawn_reports(monkeypatch):
    """Rendering a report's figures takes a third of a smoke run, so only the shared runs and subprocesses do it."""
    monkeypatch.setattr(report, "_data_url", lambda picture: "")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PDEHERD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real():
    folder = Path(os.environ.get("PDEHERD_REAL_DATA", "missing"))
    if not (folder / "pinns").is_dir():
        pytest.skip("PDEHERD_REAL_DATA does not name the folder of real data")
    return folder


@pytest.fixture(scope="session")
def openfoam():
    if shutil.which("simpleFoam") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OpenFOAM is not installed")


@pytest.fixture(scope="session")
def trained(isolated, tmp_path_factory):
    """`trained(recipe, *overrides)` is the folder of a finished smoke run."""
    root, cache = tmp_path_factory.mktemp("runs"), os.environ["PDEHERD_CACHE"]

    def run(recipe, *overrides):
        folder = root / f"{recipe}-{fingerprint(overrides)}"
        if not folder.exists():
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("PDEHERD_CACHE", cache)
                patch.setattr(report, "_data_url", RENDER)
                pdeherd("pretrain", f"recipe={recipe}", "train.precision=fp32", *overrides, output=folder)
        return folder

    return run
