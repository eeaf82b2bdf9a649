"""Ctrl-C while the package is being imported."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

INTERRUPT_AT_ONNX = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupt:
    def find_spec(self, name, *rest):
        if name == "onnx":
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Interrupt())
"""


@pytest.mark.parametrize(
    ("words", "is_the_command"),
    [
        ("-m onnx_bev ops", True),
        ("onnx-bev ops", True),
        ("-m theirs onnx_bev", False),
        ("theirs/__init__.py", False),
    ],
)
def test_only_the_command_ends_quietly(words, is_the_command, tmp_path):
    (tmp_path / "theirs").mkdir()
    for name in ("onnx-bev", "theirs/__init__.py"):
        (tmp_path / name).write_text("from onnx_bev._cli.main import main")
    (tmp_path / "sitecustomize.py").write_text(INTERRUPT_AT_ONNX)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    child = subprocess.run(
        [sys.executable, *words.split()], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    if is_the_command:
        assert (child.returncode, child.stderr) == (130, "")
    else:
        assert "KeyboardInterrupt" in child.stderr
