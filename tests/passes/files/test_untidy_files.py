"""Exports as they really come: unfolded, unsorted, and with shapes that are stale or made up."""

import logging

import numpy as np
import onnx
import pytest

import onnx_bev
from onnx_bev._passes.shapes import by_onnx
from onnx_bev._passes.shapes.symbolic import SymbolicShapes
from tests.support import assert_same, parse, stock

POOL = "mmdeploy.bev_pool_v2 <out_height = 1, out_width = 2>"
INDICES = "float[P] d, int32[P] r, int32[I] s, int32[I] n"
FEED = {"d": np.float32([2]), "r": np.int32([0]), "s": np.int32([0]), "n": np.int32([1])}
UNFOLDED = f"""
    g (float[num, 2, 3] x, {INDICES}, float[3] w) => (float[7, 7, 7, made] y)
    <float[3] w = {{1, 2, 3}}, float[5, 1, 9] scaled, float[9] pooled> {{
        y = Relu(pooled)
        pooled = {POOL} (d, feat, r, r, r, s, n)
        feat = Reshape(scaled, target)
        target = Concat <axis = 0> (rest, last)
        rest = Constant <value = int64[1] {{-1}}> ()
        last = Slice(shape, two, three)
        two = Constant <value = int64[1] {{2}}> ()
        three = Constant <value = int64[1] {{3}}> ()
        shape = Shape(scaled)
        scaled = Mul(x, w)
    }}"""


def untidy(ir_version=7):
    model = parse(UNFOLDED, 13, ["mmdeploy"])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "num-frames"
    model.graph.name, model.ir_version = "", ir_version
    return model


@pytest.mark.parametrize("ir_version", [3, 7])
def test_every_route_takes_it(ir_version):
    model = untidy(ir_version)
    onnx_bev.check_model(model)
    converted, lowered = onnx_bev.convert(model), onnx_bev.lower(model)
    for result in (converted, lowered):
        onnx.checker.check_model(result, full_check=True)
        assert [dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim] == [
            1,
            1,
            2,
            3,
        ]
    feed = {**FEED, "x": np.ones((4, 2, 3), "f4")}
    expected = [np.float32([[[[2, 4, 6], [0, 0, 0]]]])]
    for session in (
        onnx_bev.InferenceSession(model),
        onnx_bev.InferenceSession(converted),
        stock(lowered),
    ):
        assert_same(session.run(None, feed), expected)


def test_shapes_are_inferred_past_a_foreign_node():
    inferred = onnx_bev.infer_shapes(untidy()).graph
    (pooled,) = [value for value in inferred.value_info if value.name == "pooled"]
    assert [dim.dim_value for dim in pooled.type.tensor_type.shape.dim] == [1, 1, 2, 3]
    assert "bev_pool_v2" in [node.op_type for node in inferred.node]


def test_convert_logs_what_it_changed(caplog):
    with caplog.at_level(logging.INFO, "onnx_bev"):
        onnx_bev.convert(untidy())
    assert "converted 1 bev_pool_v2 node to BEVPoolV3" in caplog.messages


def test_each_node_of_a_chain_is_inferred_once(monkeypatch):
    visits, infer = [], SymbolicShapes.infer
    monkeypatch.setattr(
        SymbolicShapes, "infer", lambda self, node: visits.append(node) or infer(self, node)
    )
    monkeypatch.setattr(by_onnx, "fill_in", None)
    body = " ".join(f"a{i + 1} = {POOL} (d, a{i}, r, r, r, s, n)" for i in range(12))
    model = parse(f"g (float[1, 3] a0, {INDICES}) => (a12) {{ {body} }}", 11, ["mmdeploy"])
    converted = onnx_bev.convert(model)
    assert len(set(visits)) == len(visits) == len(converted.graph.node) - 12


@pytest.mark.parametrize(
    ("node", "advice"),
    [
        ("mmcv.bev_pool_v2", "known in domain 'mmdeploy'"),
        ("Voxelization", "known in domain 'onnx_bev'"),
        ("mmcv.Mystery", "export that layer with standard operators"),
    ],
)
def test_a_refusal_says_what_to_do(node, advice):
    model = parse(f"g (float[1] x) => (float[1] y) {{ y = {node}(x) }}", 13, ["mmcv"])
    for function in (onnx_bev.check_model, onnx_bev.convert, onnx_bev.InferenceSession):
        with pytest.raises(onnx_bev.ModelError, match=advice):
            function(model)
