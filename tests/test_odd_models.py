"""Files as other tools leave them: valid ones work on every route, and the rest get a ModelError."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_bev
from tests.support import assert_same, example, feeds, model_of, parse, reference, stock

OP, CASE = example("BEVPoolV3", 2)


def verify(model, feed, expected):
    onnx_bev.check_model(model)
    lowered = [stock(onnx_bev.lower(model, keep_nodes=keep_nodes)) for keep_nodes in (False, True)]
    for session in (
        onnx_bev.InferenceSession(model),
        onnx_bev.InferenceSession(onnx_bev.convert(model)),
        *lowered,
    ):
        assert_same(session.run(None, feed), expected)


def test_sizes_of_minus_one():
    model = model_of(OP, CASE)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_value = -1
    verify(model, feeds(CASE), reference(OP, CASE))


def test_a_size_left_over_from_an_example():
    model = parse("""g (float[3, 7] boxes, float[3] scores) => (int64[1] kept) <int64[3] keep>
        { keep = onnx_bev.RotatedBoxNms <iou_threshold = 0.5> (boxes, scores)  kept = Shape(keep) }""")
    verify(model, feeds(example("RotatedBoxNms")[1]), [np.array([2])])


def test_a_function_that_returns_an_input_and_a_value_twice():
    model = parse("""g (float[1, 1] x, bool[1, 1] m) => (float[1, 1] a, float[1, 1] b, float[1, 1] c)
            { a, b, c = local.F(x, m) }
        <domain: "local", opset_import: ["onnx_bev": 1]>
        F (v, k) => (y, v, y) { y = onnx_bev.SelectWithBytesMask(v, v, k) }""")
    x = np.ones((1, 1), "f4")
    verify(model, {"x": x, "m": x > 0}, [x, x, x])


@pytest.mark.parametrize("opset", [13, 18])
def test_external_data_in_a_constant_node(opset, tmp_path):
    model = model_of(OP, CASE, opset=opset)
    del model.graph.input[1]
    feat = numpy_helper.from_array(CASE.inputs["feat"], "feat")
    model.graph.node.insert(0, helper.make_node("Constant", [], ["feat"], value=feat))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, convert_attribute=True)
    verify(tmp_path / "m.onnx", feeds(CASE, ["feat"]), reference(OP, CASE))


def undefined_attribute(graph):
    graph.node[0].attribute.add(name="extra")


def reference_outside_a_function(graph):
    graph.node[0].attribute[0].ref_attr_name = "outer"


def malformed_constant(graph):
    del graph.input[0]
    graph.node.insert(0, helper.make_node("Constant", [], ["depth"], value=3))


def sparse_initializer(graph):
    parts = (
        numpy_helper.from_array(np.ones(1, "f4"), "thin"),
        numpy_helper.from_array(np.zeros(1, "i8")),
    )
    graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [9]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (undefined_attribute, "node 'tested'.*'extra' has no value"),
        (reference_outside_a_function, "node 'tested'.*'b' has no value"),
        (malformed_constant, "value"),
        (sparse_initializer, "sparse initializers are not supported.*thin"),
    ],
)
def test_refused(spoil, message):
    model = model_of(OP, CASE)
    spoil(model.graph)
    opened = (
        [] if spoil is malformed_constant else [onnx_bev.InferenceSession]
    )  # onnxruntime reads such a Constant
    for function in (onnx_bev.check_model, onnx_bev.lower, *opened):
        with pytest.raises(onnx_bev.ModelError, match=message):
            function(model)
