"""Files are written whole or not at all, and never over an input."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from onnx_bev import Error, _files
from onnx_bev._files import refuse_replacing, staged
from tests.support import ROOT

# It loads the module alone, since importing the package takes most of a second.
WRITER = f"""
import os, pathlib, signal, sys, types
sys.modules["onnx_bev"] = types.ModuleType("onnx_bev")
sys.modules["onnx_bev"].__path__ = [{str(ROOT / "onnx_bev")!r}]
from onnx_bev._files import staged
number = getattr(signal, sys.argv[1])
signal.signal(number, getattr(signal, sys.argv[2]))
with staged(pathlib.Path("out")) as path:
    path.write_text("new")
    exec(sys.argv[3])
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's signals")


@pytest.fixture(autouse=True)
def an_old_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").write_text("old")


def write_in_a_child(name, handler="SIG_DFL", meanwhile="signal.raise_signal(number)"):
    status = subprocess.run([sys.executable, "-c", WRITER, name, handler, meanwhile]).returncode
    assert os.listdir() == ["out"]
    return status, Path("out").read_text()


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_process_and_leaves_no_scratch_folder(name):
    assert write_in_a_child(name) == (-getattr(signal, name), "old")


@posix_only
def test_an_ignored_signal_stays_ignored():
    assert write_in_a_child("SIGHUP", "SIG_IGN") == (0, "new")


@posix_only
def test_ending_a_forked_child_spares_the_parents_file():
    meanwhile = "os.wait() if os.fork() else signal.raise_signal(number)"
    assert write_in_a_child("SIGTERM", meanwhile=meanwhile) == (0, "new")


def test_nothing_stays_changed_after_a_write():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyError), staged(Path("out")):
        raise KeyError
    assert signal.getsignal(signal.SIGTERM) == before
    assert os.listdir() == ["out"] and not _files._scratch_folders


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_known_under_any_name(link):
    link("out", "alias")
    for output, given in (("alias", "out"), ("out", "alias")):
        with pytest.raises(Error, match=f"writing {output} would replace the input {given}"):
            refuse_replacing([Path(output)], [Path("absent"), Path(given)])
    refuse_replacing([Path("new")], [Path("out")])


def test_two_outputs_are_not_one_file():
    os.symlink("new.npz", "new.png")
    with pytest.raises(Error, match="the same file"):
        refuse_replacing([Path("new.npz"), Path("new.png")], [])
