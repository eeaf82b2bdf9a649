"""Models saved by a release still give that release's results, on every route."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_bev
from tests.support import assert_same, stock

PATHS = sorted(Path(__file__).parent.glob("released/opset*/*.onnx"))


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
    "kept nodes": lambda path: stock(onnx_bev.lower(path, keep_nodes=True)),
    "newest opset": in_the_newest_opset,
}


def stored(path, kind):
    with np.load(path.with_suffix(".npz")) as arrays:
        keys = [key for key in arrays if key.startswith(f"{kind}/")]
        return {key.removeprefix(f"{kind}/"): arrays[key] for key in keys}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_is_valid(path):
    onnx_bev.check_model(path)
    onnx.checker.check_model(path, full_check=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_gives_the_released_results(path, route):
    expected = stored(path, "output")
    results = ROUTES[route](path).run(list(expected), stored(path, "input"))
    assert_same(results, list(expected.values()))


def test_every_operator_of_opset_1_is_among_them():
    nodes = [node for path in PATHS for node in onnx.load(path).graph.node]
    schemas = onnx.defs.get_all_schemas_with_history()
    first = {s.name for s in schemas if (s.domain, s.since_version) == (onnx_bev.DOMAIN, 1)}
    assert {node.op_type for node in nodes if node.domain == onnx_bev.DOMAIN} >= first
