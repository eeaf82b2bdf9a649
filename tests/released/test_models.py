"""Models saved by a release still give that release's results, on every route."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_bev
from onnx_bev._cli.main import main
from tests.support import assert_same, stock

PATHS = sorted(Path(__file__).parent.glob("*/*.onnx"))


def reference_evaluator(path):
    model = onnx_bev.convert(path)  # without the bodies that a keep_nodes file holds
    return ReferenceEvaluator(model, new_ops=onnx_bev.reference.OPS)


def in_the_newest_opset(path):
    """Writers raise a file's opset without touching its older nodes, so that must be safe."""
    model = onnx.load(path)
    (ours,) = [entry for entry in model.opset_import if entry.domain == onnx_bev.DOMAIN]
    ours.version = onnx_bev.OPSET
    return onnx_bev.InferenceSession(model)


ROUTES = {
    "session": onnx_bev.InferenceSession,
    "reference": reference_evaluator,
    "lowered": lambda path: stock(onnx_bev.lower(path)),
    "newest opset": in_the_newest_opset,
}


def stored(path, kind):
    with np.load(path.with_suffix(".npz")) as arrays:
        keys = [key for key in arrays if key.startswith(f"{kind}/")]
        return {key.removeprefix(f"{kind}/"): arrays[key] for key in keys}


def in_float16(arrays):
    return [array.astype("f2") if array.dtype.kind == "f" else array for array in arrays]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_is_valid(path):
    onnx_bev.check_model(path)
    onnx.checker.check_model(path, full_check=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_gives_the_released_results(path, route):
    expected = stored(path, "output")
    results = ROUTES[route](path).run(list(expected), stored(path, "input"))
    wanted = list(expected.values())
    if path.stem == "float16":  # its floats are cast back, and runtimes round its steps differently
        results, wanted = in_float16(results), in_float16(wanted)
    assert_same(results, wanted)


def test_a_file_with_kept_nodes_can_get_new_bodies():
    for path in (path for path in PATHS if path.stem == "keep_nodes"):
        expected = stored(path, "output")
        session = stock(onnx_bev.lower(path, keep_nodes=True))
        assert_same(session.run(list(expected), stored(path, "input")), list(expected.values()))


@pytest.mark.parametrize("opset", [1, 2, 3])
def test_every_released_operator_is_among_them(opset):
    paths = [path for path in PATHS if path.parent.name == f"opset{opset}"]
    nodes = [node for path in paths for node in onnx.load(path).graph.node]
    schemas = onnx.defs.get_all_schemas_with_history()
    new = {s.name for s in schemas if (s.domain, s.since_version) == (onnx_bev.DOMAIN, opset)}
    assert new and {node.op_type for node in nodes if node.domain == onnx_bev.DOMAIN} >= new


def test_the_command_runs_a_released_detector_and_names_its_classes(tmp_path, capsys):
    path = Path(__file__).parent / "detector/0789614.onnx"
    sweep, result = tmp_path / "sweep.bin", tmp_path / "boxes.json"
    stored(path, "input")["points"].tofile(sweep)
    assert main(["run", str(path), str(sweep), "-o", str(result)]) == 0

    printed, found = capsys.readouterr(), json.loads(result.read_text())
    assert "Car 0, Pedestrian 5, Cyclist 0" in printed.out and not printed.err
    assert [box["class"] for box in found] == ["Pedestrian"] * 5
    assert_same([np.float32([box["box"] for box in found])], [stored(path, "output")["boxes"]])
