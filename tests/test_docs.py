"""Runs every `sh` and `python` block of the docs, page by page, against the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import ROOT
from tests.servers import Server
from votary.demo.examples import build_examples

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```$", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```$|\]\(.*?\)", "", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    build_examples(folder := tmp_path_factory.mktemp("docs") / "models")
    with Server(folder) as server:
        yield server


@pytest.mark.slow
@pytest.mark.needs("curl")
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, demo, monkeypatch):
    monkeypatch.chdir(demo.folder.parent)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("VOTARY_ADMIN_TOKEN", demo.env["VOTARY_ADMIN_TOKEN"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = demo.env | {"VOTARY_URL": demo.url, "PATH": path, "NO_PROXY": "127.0.0.1"}
    names = {}
    for language, code in blocks(page):
        code = code.replace("http://127.0.0.1:8000", demo.url)
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", code], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{code}\n{done.stdout[-1000:]}\n{done.stderr}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
