"""`lower`: every case in stock onnxruntime and in OpenVINO, and what the file keeps."""

import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_bev
from onnx_bev._tracing import REFUSAL
from tests.ops.support import declared
from tests.support import (
    assert_same,
    cases,
    example,
    feeds,
    integer_inputs,
    make_model,
    model_of,
    parse,
    python,
    reference,
    run_in_openvino,
    stock,
)


@cases()
@pytest.mark.parametrize("form", ["dynamic", "constant integers", "kept nodes"])
@pytest.mark.slow
def test_in_stock_onnxruntime_on_eight_threads(op, case, form):
    """The last two forms have fixed shapes."""
    constants = integer_inputs(case) if form == "constant integers" else []
    model = model_of(op, case, dynamic=form == "dynamic", constants=constants)
    lowered = onnx_bev.lower(model, keep_nodes=form == "kept nodes")
    onnx.checker.check_model(lowered, full_check=True)
    assert {node.domain for node in lowered.graph.node} == {
        "onnx_bev" if form == "kept nodes" else ""
    }
    assert_same(stock(lowered).run(None, feeds(case, constants)), reference(op, case))


@cases()
@pytest.mark.parametrize("form", ["dynamic", "constant integers"])
@pytest.mark.slow
def test_in_openvino(op, case, form):
    pytest.importorskip("openvino")
    expected = reference(op, case)
    if not all(
        array.size and np.isfinite(array).all() for array in (*case.inputs.values(), *expected)
    ):
        pytest.skip("docs/deploying.md: empty and non-finite tensors are not supported in OpenVINO")
    if reason := declared(op, "NOT_IN_OPENVINO", {}).get(case.name):
        pytest.skip(f"docs/deploying.md: {reason}")
    constants = [] if form == "dynamic" else integer_inputs(case)
    if op.data_sizes and len(constants) == len(case.inputs):
        pytest.skip("docs/deploying.md: OpenVINO cannot fold sizes that depend on constant data")
    model = model_of(op, case, dynamic=form == "dynamic", constants=constants)
    lowered = onnx_bev.lower(model)
    assert_same(run_in_openvino(lowered, feeds(case, constants)), expected)


@pytest.mark.parametrize("constant", [False, True])
def test_no_sum_is_lost_on_threads(constant):
    op, case = example("BEVPoolV3", 1)
    case = case.but(
        "", feat=np.ones((200_000, 2), "f4"), ranks_bev=np.arange(200_000, dtype="i4") % 3
    )
    constants = ["ranks_bev"] * constant
    session = stock(onnx_bev.lower(model_of(op, case, constants=constants)))
    assert (
        session.run(None, feeds(case, constants))[0].ravel().tolist() == [66667] * 4 + [66666] * 2
    )


def lowered_for_any_sizes(op, case, **options):
    if case.name == "result_too_large":
        pytest.skip("a runtime may allocate gigabytes for such attributes while it loads the file")
    try:
        return onnx_bev.lower(model_of(op, case, dynamic=True), **options)
    except onnx_bev.ModelError as error:
        assert "attribute" in str(error)
        pytest.skip("a bad attribute is refused before any run")


REFUSED = rf"{REFUSAL}node 'tested'"


@cases(bad=True)
@pytest.mark.parametrize("keep_nodes", [False, True])
def test_what_the_session_refuses_fails_the_run(op, case, keep_nodes):
    session = stock(lowered_for_any_sizes(op, case, keep_nodes=keep_nodes), threads=1)
    for output in session.get_outputs():  # whichever of them a model reads
        with pytest.raises(Exception, match=REFUSED):
            session.run([output.name], feeds(case))


@cases(bad=True)
@pytest.mark.slow
def test_what_the_session_refuses_fails_the_run_in_openvino(op, case):
    with pytest.raises(RuntimeError, match=REFUSED):
        run_in_openvino(lowered_for_any_sizes(op, case), feeds(case))


def test_a_result_that_is_too_large_is_refused_before_it_is_made():
    op, case = example("StackBallQuery")
    centres = np.zeros((2**17, 3), "f4")
    case = case.but("", sample_num=2**15, center_xyz=centres, center_xyz_batch_cnt=[2**17, 0])
    with pytest.raises(Exception, match=r"output 'idx' exceeds 2\^31 elements"):
        stock(lowered_for_any_sizes(op, case)).run(None, feeds(case))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("BEVPoolV3", {"feat": np.ones((1, 2), "f4")}, "'ranks_feat' must index the rows"),
        ("StackBallQuery", {"center_xyz": np.ones((9, 3), "f4")}, "number of centres"),
    ],
)
def test_constant_indices_are_checked_against_fed_sizes(name, changes, message):
    op, case = example(name)
    constants = integer_inputs(case)
    session = stock(onnx_bev.lower(model_of(op, case, dynamic=True, constants=constants)))
    assert_same(session.run(None, feeds(case, constants)), reference(op, case))
    with pytest.raises(Exception, match=message):
        session.run(None, feeds(case.but("", **changes), constants))


def test_what_the_model_settles_is_not_checked_again():
    op, case = example("BEVPoolV3")
    lowered = onnx_bev.lower(model_of(op, case, constants=integer_inputs(case)))
    assert not any(REFUSAL in node.name for node in lowered.graph.node)


def test_kept_nodes_use_our_kernels_and_can_be_lowered_again():
    op, case = example("BEVPoolV3")
    kept = onnx_bev.lower(model_of(op, case), keep_nodes=True)
    onnx_bev.check_model(kept)
    with pytest.raises(
        onnx_bev.InputError, match="node 'tested'"
    ):  # only the kernels name the node
        onnx_bev.InferenceSession(kept).run(None, feeds(case.but("", ranks_bev=[0, 0, 9])))
    again = onnx_bev.lower(kept)
    assert not again.functions
    assert_same(stock(again).run(None, feeds(case)), reference(op, case))


TWO_RADII = """g (float[3, N] xyz, float[M, 3] centres, int32[1] n, int32[1] m) => (near, far) {
    near = onnx_bev.StackBallQuery <max_radius = 0.2, sample_num = 4> (xyz, centres, n, m)
    far = onnx_bev.StackBallQuery <max_radius = 0.6, sample_num = 4> (xyz, centres, n, m)
}"""
POINTS = np.random.default_rng(0).random((3, 200), "f4")
BALLS = {"xyz": POINTS, "centres": POINTS.T[:50].copy(), "n": np.int32([200]), "m": np.int32([50])}


def test_kept_nodes_of_one_operator_need_no_overloads():
    """onnxruntime before 1.27 ignores that field."""
    model = parse(TWO_RADII, domains=())
    expected = onnx_bev.InferenceSession(model).run(None, BALLS)
    kept = onnx_bev.lower(onnx_bev.lower(model, keep_nodes=True), keep_nodes=True)
    assert len({(item.domain, item.name) for item in kept.functions}) == len(kept.functions) == 2
    assert not any(item.overload for item in (*kept.functions, *kept.graph.node))
    onnx.checker.check_model(kept, full_check=True)
    onnx_bev.check_model(kept)
    assert_same(stock(kept).run(None, BALLS), expected)
    assert_same(stock(onnx_bev.lower(kept)).run(None, BALLS), expected)
    plain = onnx_bev.convert(kept)
    assert [node.domain for node in plain.graph.node] == ["onnx_bev"] * 2
    assert plain.opset_import == model.opset_import
    assert not plain.functions


def test_a_later_kept_node_uses_the_kernel_without_the_first():
    kept = onnx_bev.lower(parse(TWO_RADII), keep_nodes=True)
    del kept.graph.node[0], kept.graph.output[0], kept.functions[0]
    kept.opset_import.remove(helper.make_opsetid("onnx_bev", 1))
    with pytest.raises(onnx_bev.InputError, match="adds up to 999"):
        onnx_bev.InferenceSession(kept).run(None, BALLS | {"n": np.int32([999])})


def old_model(opset):
    """Our node between standard ones whose form changed after opset 11, with metadata and a large weight."""
    op, case = example("BEVPoolV3")
    nodes = [
        helper.make_node("Softmax", ["logits"], ["depth"], axis=0),
        *model_of(op, case).graph.node,
        helper.make_node("ReduceSum", ["out"], ["sum"], keepdims=0),
        helper.make_node("Mul", ["sum", "weight"], ["result"], "scale"),
    ]
    inputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["bins", 2])]
    inputs += model_of(op, case, dynamic=True).graph.input[1:]
    outputs = [helper.make_tensor_value_info("result", TensorProto.FLOAT, [1000])]
    model = make_model(
        nodes,
        inputs,
        outputs,
        [numpy_helper.from_array(np.arange(1000, dtype="f4"), "weight")],
        opset,
    )
    helper.set_model_props(model, {"licence": "mine"})
    model.doc_string, model.graph.doc_string, model.producer_name = "model text", "graph text", "me"
    feed = {"logits": np.array([[0, 1], [2, 3]], "f4"), **feeds(case, ["depth"])}
    return model, feed


@pytest.mark.parametrize("opset", [11, 13, 17, 18, 21])
def test_interface_metadata_and_external_data_are_kept(opset, tmp_path):
    model, feed = old_model(opset)
    expected = onnx_bev.InferenceSession(model).run(None, feed)
    original = model.SerializeToString()
    onnx_bev.lower(model)
    assert model.SerializeToString() == original
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    lowered = onnx_bev.lower(tmp_path / "m.onnx")
    assert [(entry.domain, entry.version) for entry in lowered.opset_import] == [
        ("", max(opset, 18))
    ]
    assert (list(lowered.graph.input), list(lowered.graph.output)) == (
        list(model.graph.input),
        list(model.graph.output),
    )
    assert (lowered.doc_string, lowered.graph.doc_string, lowered.producer_name) == (
        "model text",
        "graph text",
        "me",
    )
    assert list(lowered.metadata_props) == list(model.metadata_props)
    assert_same(stock(lowered).run(None, feed), expected)


def test_other_custom_nodes_are_refused():
    model, _ = old_model(18)
    model.graph.node[-1].domain, model.graph.node[-1].op_type = "com.microsoft", "BiasGelu"
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    with pytest.raises(
        onnx_bev.ModelError,
        match=r"cannot lower 1 node of type 'BiasGelu' in domain 'com\.microsoft'",
    ):
        onnx_bev.lower(model)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "Hardmax <axis = 1> (a)"),
        (11, "Softmax <axis = 1> (a)"),
        (10, 'Resize <mode = "linear"> (a, scales)'),
        (9, 'Upsample <mode = "linear"> (a, scales)'),
    ],
)
def test_old_standard_nodes_keep_their_results(opset, node):
    text = f"""g (float[1, 2, 4, 4] a, float[1, 1] x, bool[1, 1] m) => (float[1, 2, ?, ?] z, float[1, 1] y)
        <float[4] scales = {{1, 1, 2, 2}}> {{ z = {node}  y = onnx_bev.SelectWithBytesMask(x, x, m) }}"""
    model = parse(text, opset)
    if onnx.__version__.startswith("1.23") and "Softmax" not in node:
        with pytest.raises(onnx_bev.ModelError, match=r"needs onnx 1\.24"):
            onnx_bev.lower(model)
        return
    feed = {
        "a": np.random.default_rng(0).random((1, 2, 4, 4), "f4"),
        "x": np.ones((1, 1), "f4"),
        "m": np.ones((1, 1), bool),
    }
    assert_same(
        stock(onnx_bev.lower(model)).run(None, feed),
        onnx_bev.InferenceSession(model).run(None, feed),
    )


@pytest.mark.slow
def test_openvino_cannot_report_usage_from_a_test_or_its_child():
    openvino = pytest.importorskip("openvino")
    assert openvino and sys.modules["openvino_telemetry"] is None
    assert python("import openvino; print(sys.modules['openvino_telemetry'])") == "None\n"
