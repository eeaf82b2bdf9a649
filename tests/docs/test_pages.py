"""The docs' code runs, their links lead somewhere, and the generated pages are fresh."""

import re
import runpy
import shutil

import pytest

from tests.support import ROOT, python

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def program(page):
    """A page's `python` blocks and the `onnx-bev` lines of its `sh` blocks, in order."""
    steps = []
    for language, code in re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M
    ):
        commands = re.findall(r"^onnx-bev (.*?)(?: +#.*)?$", code, re.M)
        steps += (
            [code]
            if language == "python"
            else [f"assert _main({command.split()}) == 0" for command in commands]
        )
    return "\n".join(steps)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if program(page)], ids=lambda page: page.name
)
@pytest.mark.slow
def test_code_runs(page, tmp_path, monkeypatch):
    code = program(page)
    if "'export'" in code:
        pytest.skip("`make test-upstream` runs this page, on a real detector")
    for package in re.findall(r"^import (torch|openvino|onnxslim)", code, re.M):
        pytest.importorskip(package)
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    code = f"from onnx_bev._cli.main import main as _main\n{code}"
    if "stand_in" in code:  # it changes how modules import
        python(code, cwd=tmp_path, with_torch=True)
    else:
        (tmp_path / "page.py").write_text(code, "utf-8")
        runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_generated_pages_are_fresh():
    pytest.importorskip("torch")
    from docs import build

    stale = [path.name for path, text in build.pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make docs`"
