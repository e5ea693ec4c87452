"""The manual's examples run as they are printed."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT

from pdeherd.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(
    ("page", "product"),
    [
        ("own-data", "runs/waves/evaluations/1/report.html"),
        ("python", "forecast.png"),
        ("equations", "data/burgers/test"),
        ("foundation", "runs/lora/report.html"),
        pytest.param("heads", "points.png", marks=pytest.mark.slow),
        pytest.param("airfoils", "polar.png", marks=pytest.mark.slow),
    ],
)
def test_examples(trained, tmp_path, monkeypatch, page, product, request):
    if page == "airfoils":
        request.getfixturevalue("openfoam")
    shutil.copytree(trained("herd_1d"), tmp_path / "runs/demo")
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                main(shlex.split(line)[1:])
    assert (tmp_path / product).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert [
        link for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text()) if not (page.parent / link).exists()
    ] == []
