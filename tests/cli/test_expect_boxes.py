"""`run --expect` matches a detector's boxes as a set."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_bev._model_files.box_sets import _best_matching
from tests.frames.support import KITTI, command, echo_detector
from tests.support import parse

POINTS = np.float32([[10, 0, 1, 0.1], [20, 9, 1, 0.5], [30, -9, 2, 1]])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The boxes of a first run, in reverse."""
    monkeypatch.chdir(tmp_path)
    echo_detector("m.onnx", KITTI)
    POINTS.tofile("a.bin")
    assert command("run m.onnx a.bin -o first.json") == 0
    return json.loads(Path("first.json").read_text())[::-1]


def expect(boxes, flags=""):
    Path("want.json").write_text(json.dumps(boxes))
    return command(f"run m.onnx a.bin --expect want.json {flags}")


def test_the_order_and_whole_turns_do_not_matter(stored):
    assert expect(stored, "--rtol 0 --atol 0") == 0
    stored[0]["box"][6] -= 2 * np.pi
    assert expect(stored) == 0
    arrays = {
        name: [box[key] for box in stored] for name, key in (("boxes", "box"), ("scores", "score"))
    }
    np.savez("want.npz", **arrays)
    assert command("run m.onnx a.bin --expect want.npz") == 0


def test_each_box_needs_a_twin_of_its_own_with_its_score_and_label(stored, capsys):
    first, second, third = stored
    for boxes, flags, cause in [
        ([first, second], "", "1 of its 3 are not expected, such as [10, 0, 1,"),
        ([*stored, first], "", "1 of 4 expected boxes are missing"),
        ([first | {"score": 0.5}, second | {"score": 1}, third], "", "2 of 3 expected"),
        ([first | {"label": 1}, second, third], "--atol 2", "1 of 3 expected"),
        ([box | {"box": box["box"][:7]} for box in stored], "", "its shape is [3, 9]"),
        ([], "", "3 of its 3 are not expected"),
        ([{"box": []}], "", "entry 1 is not an object with box, score, label"),
    ]:
        assert expect(boxes, flags) == 1 and cause in "".join(capsys.readouterr())
    assert expect([], "--min-score 2") == 0 and expect(stored, "--min-score 2") == 1


def test_a_folder_of_json_and_the_json_of_any_model(stored):
    os.mkdir("sweeps")
    POINTS.tofile("sweeps/a.bin")
    onnx.save(parse("g (float[N, 4] points) => (float[N, 4] y) { y = Sqrt(points) }"), "root.onnx")
    for model in ("m", "root"):
        assert command(f"run {model}.onnx sweeps -o {model} --format json") == 0
        assert command(f"run {model}.onnx sweeps --expect {model}") == 0
        assert command(f"run {model}.onnx sweeps --expect {model} --fields x,y,z+1,intensity") == 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 3), unique=True), max_size=4))
def test_no_other_matching_has_more_pairs(candidates):
    owner = _best_matching(candidates)
    assert all(found in candidates[row] for found, row in owner.items())
    most = max(
        sum(found in row for found, row in zip(order, candidates, strict=False))
        for order in itertools.permutations(range(4))
    )
    assert len(set(owner.values())) == len(owner) == most
