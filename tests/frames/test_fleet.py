"""The manual's program that spreads recordings over a Dask cluster."""

import os
import re
import subprocess
import sys

import pytest

from tests.frames.bags import Bag
from tests.frames.support import echo_detector
from tests.support import ROOT


@pytest.mark.slow
def test_each_recording_is_counted_and_a_bad_one_is_reported(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/recordings.md").read_text("utf-8")
    (program,) = re.findall(r"^```py\n(.*?)^```", page, re.S | re.M)
    (tmp_path / "fleet.py").write_text(program)
    echo_detector("m.onnx", sweeps=2)
    Bag("bag").drive(2).write("a")
    Bag("mcap").drive(3).write("b")
    done = subprocess.run(
        [sys.executable, "fleet.py", "m.onnx", "a.bag", "absent.bag", "b"],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert done.stdout.splitlines() == [
        "a.bag {'car': 36}",
        "absent.bag cannot read absent.bag: No such file or directory",
        "b {'car': 60}",
    ], done.stderr
