"""The docs' code runs, their links lead somewhere, and the generated pages are fresh."""

import os
import re
import runpy
import shutil
import subprocess

import numpy as np
import pytest

import onnx_bev
from onnx_bev._cli.main import main
from tests.docs import workspace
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
    workspace.write_detector_and_sweeps()
    if "drive.mcap" in code:
        pytest.importorskip("rosbags")
        workspace.write_data_sets()
    code = f"from onnx_bev._cli.main import main as _main\n{code}"
    if "stand_in" in code:  # it changes how modules import
        python(code, cwd=tmp_path, with_torch=True)
    else:
        (tmp_path / "page.py").write_text(code, "utf-8")
        runpy.run_path("page.py", run_name="__main__")


@pytest.mark.slow
@pytest.mark.skipif("ONNX_BEV_CPP" not in os.environ, reason="$ONNX_BEV_CPP names no onnxruntime")
def test_the_cpp_program_names_the_same_boxes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.write_detector_and_sweeps()
    page = (ROOT / "docs/deploying.md").read_text("utf-8")
    (tmp_path / "detect.cpp").write_text(re.search(r"^```cpp\n(.*?)^```", page, re.S | re.M)[1])
    (tmp_path / "ort").symlink_to(os.environ["ONNX_BEV_CPP"])
    subprocess.run(re.search(r"^\$ (g\+\+ .*)", page, re.M)[1], shell=True, check=True)

    assert main(["lower", "detector.onnx", "standard.onnx", "--skip-empty-road"]) == 0
    printed = subprocess.check_output(
        ["./detect", "standard.onnx", "sweeps/street2.bin"], text=True
    )
    names, scores = zip(*(line.split()[:2] for line in printed.splitlines()), strict=True)
    expected = onnx_bev.Detector("detector.onnx")(np.fromfile("sweeps/street2.bin", "f4"))
    assert list(names) == expected.names
    np.testing.assert_allclose(np.float32(scores), expected.scores, atol=1e-4)


def anchors(page):
    """As GitHub makes them of a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_generated_pages_are_fresh():
    pytest.importorskip("torch")
    from docs import build

    stale = [path.name for path, text in build.pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make docs`"
