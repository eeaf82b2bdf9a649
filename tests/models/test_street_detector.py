"""The trained detector, and the script that trains it."""

import ast
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_bev
from onnx_bev import streets
from onnx_bev._demo import detector as in_the_demo
from tests.support import assert_same, stock

torch = pytest.importorskip("torch")
detector = pytest.importorskip("models.street_detector")


def figures(capsys, *flags):
    detector.main(["evaluate", "--seed", "7", "--scenes", "40", *flags])
    found = re.findall(r"^(?:recall|precision) (\d\.\d\d)$", capsys.readouterr().out, re.M)
    recall, precision = map(float, found)
    return recall, precision


def test_the_packaged_file_detects_and_needs_its_cameras(capsys):
    assert detector.TRAINED.stat().st_size < 1e6
    assert min(figures(capsys)) >= 0.9
    assert max(figures(capsys, "--blank-cameras")) < 0.8


def test_the_demo_feeds_it_as_training_did_and_it_lowers():
    scene = streets.generate(3)
    feed = detector.sensor_inputs(scene) | detector.ranks_for(scene)
    session = onnx_bev.InferenceSession(detector.TRAINED)
    frame = in_the_demo.network_frame(scene)
    found = in_the_demo.detector_for(frame)(frame)
    assert_same([found.boxes, found.scores, found.labels], session.run(None, feed))
    assert_same(stock(onnx_bev.lower(detector.TRAINED)).run(None, feed), session.run(None, feed))
    nothing = {name: value[:0] for name, value in feed.items()} | {"images": feed["images"]}
    assert session.run(None, nothing)[0].shape == (0, 7)


@pytest.mark.slow
def test_a_few_steps_train_and_export(tmp_path):
    path = tmp_path / "new" / "m.onnx"
    detector.main(["train", "--steps", "5", "-o", str(path)])
    ours = [node.op_type for node in onnx.load(path).graph.node if node.domain]
    assert sorted(ours) == ["BEVPoolV3", "BEVPoolV3", "RotatedBoxNms", "Voxelization"]
    assert path.stat().st_size < 1e6


def test_the_cameras_learn_through_pooling():
    assert detector.fit(2).cameras.row_bias.abs().max() > 0  # it starts as zeros


def test_decoding_undoes_the_targets():
    scene = streets.generate(3)
    _, cells, encoded = detector.targets(scene)
    boxes, true = detector.decode(encoded.t(), cells).numpy(), scene.boxes[scene.labels >= 0]
    np.testing.assert_allclose(boxes[:, :6], true[:, :6], atol=1e-4)
    np.testing.assert_allclose(np.sin(boxes[:, 6] - true[:, 6]), 0, atol=1e-4)


def test_it_imports_nothing_private_and_no_other_script():
    nodes = ast.walk(ast.parse(Path(detector.__file__).read_text("utf-8")))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if re.search(r"[. ]_[a-z]|models", line)] == []
