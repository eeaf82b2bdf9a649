"""A user's lowering."""

import numpy as np
import onnx
import pytest

import onnx_bev
from tests.custom.support import model_of
from tests.support import assert_same, run_in_openvino, stock

X = np.float32([[1, 5, 0], [4, 2, 3]])


def defined(lowering=None, types="float32"):
    @onnx_bev.operator("acme::Top", inputs={"x": f"{types}[N, C]"}, outputs={"y": f"{types}[N, k]"})
    def top(x, *, k: int = 2):
        return 1 - np.sort(x)[:, ::-1][:, :k] * 2

    if lowering:
        top.lowering(lowering)
    return top


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_numbers_take_the_tensors_type(dtype):
    top = defined(lambda op, x, k: 1 - op.TopK(x, [k])[0] * 2, "float16|float32|float64|int32")
    feed = {"x": X.astype(dtype)}
    lowered = onnx_bev.lower(model_of("acme::Top", feed))
    assert [item.domain for item in lowered.opset_import] == [""]
    assert_same(stock(lowered).run(None, feed), [top(feed["x"])])


@pytest.mark.slow
def test_in_openvino():
    top = defined(lambda op, x, k: 1 - op.TopK(x, [k])[0] * 2.0)
    assert_same(
        run_in_openvino(onnx_bev.lower(model_of("acme::Top", {"x": X})), {"x": X}), [top(X)]
    )


@pytest.mark.parametrize(("hollow", "opset"), [({}, 1), ({"min_radius": 1}, 3)])
def test_a_renamed_plugin_becomes_our_node_in_its_least_opset(hollow, opset):
    @onnx_bev.operator("fork::Balls", inputs={"xyz": "float32[2, 3]"}, outputs={"y": "int32[2, 4]"})
    def balls(xyz):
        query = onnx_bev.functional.stack_ball_query
        return query(xyz.T, xyz, [2], [2], max_radius=9, sample_num=4, **hollow)

    @balls.lowering
    def _(op, xyz):
        inputs = op.Transpose(xyz), xyz, [2], [2]
        return op.StackBallQuery(*inputs, max_radius=9, sample_num=4, **hollow)

    kept = onnx_bev.lower(model_of("fork::Balls", {"xyz": X}, opset=11), keep_nodes=True)
    onnx.checker.check_model(kept, full_check=True)
    assert {item.domain: item.version for item in kept.opset_import} == {"": 18, "onnx_bev": opset}
    for session in (stock(kept), onnx_bev.InferenceSession(kept)):
        assert_same(session.run(None, {"xyz": X}), [balls(X)])


@pytest.mark.parametrize(
    ("lowering", "message"),
    [
        (None, "acme::Top has no lowering"),
        (lambda op, x, k: 1 / 0, r"its lowering raised ZeroDivisionError.*test_lowering.py, line"),
        (lambda op, x, k: op.ReduceMaks(x), "did you mean 'ReduceMax'"),
        (lambda op, x, k: op.loop(x), "has an operator 'loop'"),
        (lambda op, x, k: x.cut(0), "no attribute 'cut'"),
        (lambda op, x, k: x if x > 0 else -x, "cannot branch"),
        (lambda op, x, k: X, "must return a result of `op`"),
        (lambda op, x, k: op.FurthestPointSampling(x), "'num_points' is missing"),
        (lambda op, x, k: op.FurthestPointSampling(x, num_points=k), r"expected \[B, 3, N\]"),
        (lambda op, x, k: op.TopK(x, [k])[1], "its lowering gives int64 for output 'y'"),
        (lambda op, x, k: op.TopK(x, [1])[0], r"its lowering gives shape \[2, 1\]"),
    ],
)
def test_a_bad_lowering_names_the_node(lowering, message):
    defined(lowering)
    with pytest.raises(onnx_bev.ModelError, match=f"(?s)tested.*{message}"):
        onnx_bev.lower(model_of("acme::Top", {"x": X}, dynamic=False))


def test_a_lowering_with_other_parameters_is_refused_where_it_is_written():
    with pytest.raises(onnx_bev.InputError, match="a lowering takes `op`"):
        defined(lambda op, x: x)
