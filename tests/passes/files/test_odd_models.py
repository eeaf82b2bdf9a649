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


@pytest.mark.parametrize("as_node", [False, True])
def test_a_sparse_constant(as_node):
    model = parse("""g (float x, bool[1, 4] m) => (float[1, 4] y)
        { y = onnx_bev.SelectWithBytesMask(w, x, m) }""")
    parts = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.array([1]))
    sparse = helper.make_sparse_tensor(*parts, [1, 4])
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    verify(
        model, {"x": np.ones((), "f4"), "m": np.eye(1, 4, dtype=bool)}, [np.float32([[1, 5, 0, 0]])]
    )


def test_an_output_of_maps():
    model = parse(
        """g (float[1, 2] x, float s, bool[1, 2] m) => (seq(map(int64, float)) y) {
            t = onnx_bev.SelectWithBytesMask(x, s, m)
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8]> (t) }""",
        domains=["ai.onnx.ml"],
    )
    feed = {"x": np.ones((1, 2), "f4"), "s": np.zeros((), "f4"), "m": np.eye(1, 2, dtype=bool)}
    onnx_bev.check_model(model)
    for session in (onnx_bev.InferenceSession(model), stock(onnx_bev.lower(model))):
        assert session.run(None, feed) == [[{7: 0, 8: 1}]]


def test_text_that_is_not_utf_8():
    model = model_of(OP, CASE)
    model.graph.node[0].doc_string = "C:/Users/Zo?/net.py"
    data = model.SerializeToString().replace(b"Zo?", "Zo\xeb".encode("latin-1"))
    verify(data, feeds(CASE), reference(OP, CASE))


def undefined_attribute(graph):
    graph.node[0].attribute.add(name="extra")


def reference_outside_a_function(graph):
    graph.node[0].attribute[0].ref_attr_name = "outer"


def malformed_constant(graph):
    del graph.input[0]
    graph.node.insert(0, helper.make_node("Constant", [], ["depth"], value=3))


def untyped_initializer(graph):
    graph.initializer.add(name="thin", dims=[1])


def cycle(graph):
    graph.node[0].input[0] = "out"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (undefined_attribute, "node 'tested'.*'extra' has no value"),
        (reference_outside_a_function, "node 'tested'.*'b' has no value"),
        (malformed_constant, "value"),
        (untyped_initializer, "'thin' has no element type"),
        (cycle, "form a cycle"),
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
