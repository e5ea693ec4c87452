"""The manual's examples run as they are printed."""

import re
import shlex
import shutil
import subprocess

import h5py
import numpy as np
import pytest
import xarray
from helpers import BIN, ROOT, SMOKE, drifting_waves

from pdeherd.cli import main
from pdeherd.config.compose import compose
from pdeherd.config.overrides import parse

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(
    ("page", "product"),
    [
        ("own-data", "runs/waves/evaluations/1/report.html"),
        ("python", "forecast.png"),
        ("training", "runs/mine/evaluations/1/report.html"),
        ("equations", "data/burgers/test"),
        ("foundation", "runs/lora/report.html"),
        pytest.param("surrogate", "comparison.png", marks=pytest.mark.slow),
        pytest.param("heads", "points.png", marks=pytest.mark.slow),
        pytest.param("airfoils", "polar.png", marks=pytest.mark.slow),
    ],
)
def test_examples(trained, tmp_path, monkeypatch, page, product, request):
    if page == "airfoils":
        request.getfixturevalue("openfoam")
    shutil.copytree(trained("herd_1d"), tmp_path / "runs/demo")
    monkeypatch.chdir(tmp_path)
    if page == "surrogate":  # it uses the files that the other page writes
        exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-data.md").read_text(), re.DOTALL)[0], {})
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                main(shlex.split(line)[1:])
    assert (tmp_path / product).exists()


@pytest.mark.slow
def test_the_readme(tmp_path, monkeypatch):
    """Its training runs at smoke size, and `make` is only asked what it would run."""
    monkeypatch.chdir(tmp_path)
    with h5py.File("mine.h5", "w") as file:
        file["u"] = drifting_waves(per_environment=10)[:, :, 0]
    ocean = drifting_waves(1, 1, frames=40, points=8)[0] * np.array([1, 2, np.nan, 3])[:, None]
    xarray.DataArray(ocean, dims=("time", "lat", "lon"), name="height").to_netcdf("ocean.nc", engine="h5netcdf")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "make":
                planned = subprocess.check_output(
                    ["make", "--dry-run", "--no-print-directory", *words, "DEMO_1D="], cwd=ROOT, text=True
                )
                program, *words = shlex.split(planned.splitlines()[-2]) if words == ["demo"] else ["make"]
            if program.endswith("pdeherd"):
                main(words if words[0] == "forecast" else [*words, *SMOKE[:2], "train.steps=20"])
            elif program == "accelerate":
                subprocess.run([BIN / program, words[0], ROOT / words[1], *words[2:], *SMOKE], check=True)
    assert xarray.load_dataset("next.nc").height.shape == (12, 4, 8)
    assert (tmp_path / "forecast.png").exists()
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 6


def test_the_settings_of_the_demos():
    planned = subprocess.check_output(["make", "--dry-run", "--no-print-directory", "demo"], cwd=ROOT, text=True)
    demos = [compose(parse(shlex.split(line)[2:])) for line in planned.splitlines()[-2:]]
    assert [(each.output, each.has_operator) for each in demos] == [("runs/demo", True), ("runs/demo-2d", True)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert [
        link for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text()) if not (page.parent / link).exists()
    ] == []
