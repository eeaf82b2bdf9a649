"""Other exporters' nodes, against a plain statement of what their kernels do."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_bev
from tests.support import (
    assert_same,
    example,
    make_model,
    parse,
    python,
    reference,
    stock,
    value_info,
)

rng = np.random.default_rng(0)
DEPTH, FEAT = rng.random((2, 3, 2, 2), "f4"), rng.standard_normal((2, 2, 2, 5), "f4")
RANKS = {
    "ranks_depth": rng.integers(24, size=9, dtype="i4"),
    "ranks_feat": rng.integers(8, size=9, dtype="i4"),
}
CELLS = np.array([0, 0, 2, 3, 4, 5, 5, 0, 0], "i4")
INTERVALS = {  # starts, lengths
    "padded ranks": ([0, 2, 3, 4, 5], [2, 1, 1, 1, 2]),
    "padded intervals": ([0, 2, 0, 77, -1], [2, 1, 0, 0, 0]),
    "unsorted, with gaps and mixed cells": ([5, 2], [4, 2]),
    "only padding": ([0], [0]),
}
BROKEN = {
    "lengths": ([0, 2], [1]),
    "leaves the": ([7], [3]),
    "leaves": ([-1], [1]),
    "leave": ([0], [-1]),
    "share": ([0, 7], [1, 1]),
    "overlap": ([0, 2], [9, 7]),
}


def foreign(domain, op_type, inputs, attrs, constants=(), opset=11):
    node = helper.make_node(op_type, list(inputs), ["out"], "theirs", domain=domain, **attrs)
    return make_model(
        [node],
        [
            value_info(name, array, array.shape)
            for name, array in inputs.items()
            if name not in constants
        ],
        [
            helper.make_tensor_value_info(
                "out", helper.np_dtype_to_tensor_dtype(next(iter(inputs.values())).dtype), ["wrong"]
            )
        ],
        [numpy_helper.from_array(inputs[name], name) for name in constants],
        opset,
        domains=[domain] if domain else [],
    )


def by_intervals(rows, cells, starts, lengths, count):
    out = np.zeros((count, rows.shape[1]), "f4")
    for start, length in zip(starts, lengths, strict=True):
        if length:
            out[cells[start]] = rows[start : start + length].sum(axis=0)
    return out


def seven(starts, lengths):
    intervals = {"starts": np.array(starts, "i4"), "lengths": np.array(lengths, "i4")}
    return {"depth": DEPTH, "feat": FEAT, **RANKS, "ranks_bev": CELLS, **intervals}


def verify(model, inputs, expected):
    feed = {value.name: inputs[value.name] for value in model.graph.input}
    onnx_bev.check_model(model)
    converted = onnx_bev.convert(model)
    onnx.checker.check_model(converted, full_check=True)
    assert [node.name for node in converted.graph.node if node.domain] == ["theirs"]
    assert converted.opset_import[0] == model.opset_import[0]
    for session in (
        onnx_bev.InferenceSession(model),
        onnx_bev.InferenceSession(converted),
        stock(onnx_bev.lower(model)),
    ):
        assert_same(session.run(None, feed), [expected])


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("intervals", INTERVALS)
@pytest.mark.parametrize(
    ("domain", "op_type", "attrs", "opset"),
    [
        ("mmdeploy", "bev_pool_v2", {"out_height": 2, "out_width": 3}, 11),
        ("mmdeploy", "bev_pool_v2", {"output_height": 2, "output_width": 3, "output_z": 1}, 11),
        ("mmdeploy", "bev_pool_v3", {"output_height": 1, "output_width": 3, "output_z": 2}, 12),
        ("", "BEVPoolV2TRT", {"out_height": 2, "out_width": 3}, 13),
        ("", "BEVPoolV2TRT2", {"out_height": 2, "out_width": 3}, 20),
    ],
)
def test_bevdet_family(domain, op_type, attrs, opset, intervals, constant):
    inputs = seven(*INTERVALS[intervals])
    rows = DEPTH.ravel()[RANKS["ranks_depth"], None] * FEAT.reshape(-1, 5)[RANKS["ranks_feat"]]
    out = by_intervals(rows, CELLS, *INTERVALS[intervals], 6)
    expected = (
        out.T.reshape(1, 5, 2, 1, 3) if attrs.get("output_z") == 2 else out.reshape(1, 2, 3, 5)
    )
    verify(
        foreign(domain, op_type, inputs, attrs, list(inputs)[2:] * constant, opset),
        inputs,
        expected,
    )


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("intervals", INTERVALS)
def test_autoware(intervals, constant):
    starts, lengths = INTERVALS[intervals]
    b, d, h, w = np.unravel_index(CELLS * 4 + 1, (2, 2, 2, 3))
    inputs = {
        "x": rng.random((9, 4), "f4"),
        "geom": np.stack([h, w, d, b], 1),
        "lengths": np.array(lengths),
        "starts": np.array(starts),
    }
    attrs = {"batch_size": 2, "dimension": 2, "height": 2, "width": 3}
    expected = by_intervals(inputs["x"], CELLS * 4 + 1, starts, lengths, 24).reshape(2, 2, 2, 3, 4)
    verify(
        foreign("autoware", "QuickCumsumCuda", inputs, attrs, list(inputs)[1:] * constant, 17),
        inputs,
        expected,
    )


def pillars(count, x=2):
    voxels = np.array([[0, 0, 1, x], [0, 0, 0, 1], [9, 9, 99, -5]], "i4")
    inputs = {
        "features": np.arange(1, 7, dtype="f4").reshape(3, 2),
        "voxel_idxs": voxels,
        "voxel_num": np.array([count], "i4"),
    }
    return foreign("", "PPScatterPlugin", inputs, {"dense_shape": [2, 3]}), inputs


def test_pillar_scatter_with_its_invalid_keepdims():
    model, inputs = pillars(2)
    model.graph.node.append(
        helper.make_node("ReduceMax", ["out"], ["most"], axes=[0], keepdims=[1])
    )
    model.graph.output[0].name = "most"
    verify(model, inputs, np.array([[[[0, 3, 0], [0, 0, 1]], [[0, 4, 0], [0, 0, 2]]]], "f4"))


@pytest.mark.parametrize(
    ("domain", "op_type", "attrs", "dtype"),
    [
        ("mmdeploy", "MMCVMultiScaleDeformableAttention", {"im2col_step": 64}, "i8"),
        ("npu", "MultiScaleDeformableAttn", {}, "i4"),
    ],
)
def test_attention(domain, op_type, attrs, dtype):
    op, case = example("MultiScaleDeformableAttn", 1)
    inputs = {
        name: array.astype(dtype) if array.dtype.kind == "i" else array
        for name, array in case.inputs.items()
    }
    verify(foreign(domain, op_type, inputs, attrs), inputs, reference(op, case)[0])


def broken(cause, constant):
    inputs = seven(*BROKEN[cause])
    return foreign(
        "mmdeploy",
        "bev_pool_v2",
        inputs,
        {"out_height": 2, "out_width": 3},
        list(inputs)[2:] * constant,
    ), inputs


@pytest.mark.parametrize("cause", BROKEN)
def test_constant_intervals_that_cannot_be_right(cause):
    with pytest.raises(onnx_bev.ModelError, match=f"node 'theirs'.*{cause}"):
        onnx_bev.convert(broken(cause, constant=True)[0])


def test_inputs_that_cannot_be_right():
    python("""
        from tests.test_convert import *
        runs = [(broken(cause, False), -2 if cause == "share" else -1) for cause in BROKEN]
        runs += [(pillars(4), -1), (pillars(-1), -1), (pillars(2, x=3), 2**31 - 1)]
        short = {**seven([0], [9]), "ranks_depth": RANKS["ranks_depth"][:5]}
        runs += [((foreign("", "BEVPoolV2TRT", short, {"out_height": 2, "out_width": 3}), short), -1)]
        for (model, inputs), code in runs:
            with pytest.raises(onnx_bev.InputError, match=f"node 'theirs'.* has {code} at .*Converted from .*{code}"):
                onnx_bev.InferenceSession(model).run(None, inputs)
    """)


def test_channels_come_through_an_earlier_converted_node():
    pool = "mmdeploy.bev_pool_v2 <out_height = 2, out_width = 3>"
    text = f"""g (float[?] d, float[2, 2, 2, 5] f, int32[P] r, int32[I] s) => (y)
        {{ a = {pool} (d, f, r, r, r, s, s)  b = Relu(a)  [second] y = {pool} (d, b, r, r, r, s, s) }}"""
    output = onnx_bev.convert(parse(text, 11, ["mmdeploy"])).graph.output[0]
    assert [dim.dim_value for dim in output.type.tensor_type.shape.dim] == [1, 2, 3, 5]
    with pytest.raises(onnx_bev.ModelError, match=r"node 'second'.*channel count"):
        onnx_bev.convert(parse(text.replace("2, 5]", "2, C]"), 11, ["mmdeploy"]))


def test_nodes_that_cannot_run_are_listed_together():
    model = parse(
        "g (float[1] x) => (float[1] y) { a = spconv.Conv(x) b = spconv.Conv(a) y = MultiScaleDeformableAttnTRT(b) }",
        13,
        ["spconv"],
    )
    for function in (
        onnx_bev.convert,
        onnx_bev.lower,
        onnx_bev.check_model,
        onnx_bev.InferenceSession,
    ):
        with pytest.raises(onnx_bev.ModelError) as raised:
            function(model)
        assert "2 nodes of type 'Conv' in domain 'spconv'" in str(raised.value)
        assert "1 node of type 'MultiScaleDeformableAttnTRT' in domain 'ai.onnx'" in str(
            raised.value
        )
