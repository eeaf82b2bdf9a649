"""The docs' code runs, their links lead somewhere, and the generated pages are fresh."""

import re
import shutil

import pytest

from onnx_bev._cli import manual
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
def test_code_runs(page, tmp_path):
    code = program(page)
    for package in re.findall(r"^import (torch|openvino|onnxslim)", code, re.M):
        pytest.importorskip(package)
    shutil.copytree(ROOT / "models", tmp_path / "models")
    start = f"import sys; sys.path.append({str(ROOT)!r}); import tests\nfrom onnx_bev._cli.main import main as _main\n"
    assert python(
        f"{start}{code}\nprint('ran')", cwd=tmp_path, with_torch="torch" in code
    ).endswith("ran\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_operator_reference_is_fresh():
    assert (ROOT / "docs/operators.md").read_text("utf-8") == manual.page() + "\n", (
        "run `make docs`"
    )


def test_the_table_of_foreign_nodes_is_fresh():
    text = (ROOT / "docs/importing.md").read_text("utf-8")
    assert text == manual.with_foreign_table(text), "run `make docs`"


def test_the_api_reference_is_fresh():
    pytest.importorskip("torch")
    from docs import build_api

    assert build_api.PAGE.read_text("utf-8") == build_api.page(), "run `make docs`"
