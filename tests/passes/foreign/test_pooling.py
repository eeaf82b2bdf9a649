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
BROKEN = {  # starts, lengths, the error
    "unpaired": ([0, 2], [1], "starts .* lengths"),
    "past the end": ([0, 7], [0, 3], r"interval 1\b.* leaves the"),
    "before the start": ([-1], [1], r"interval 0\b.* leaves the"),
    "negative length": ([0], [-1], r"interval 0\b.* leaves the"),
    "one cell twice": ([9, 0, 7], [0, 1, 1], "intervals? 1 .*shares? "),
    "overlapping": ([0, 2], [9, 7], "intervals.* overlap"),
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


def pillars(count, x=2, frame=0):
    voxels = np.array([[0, 0, 1, x], [frame, 0, 0, 1], [0, 9, 99, -5]], "i4")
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
        ("", "MultiScaleDeformableAttn", {}, "i4"),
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
    inputs = seven(*BROKEN[cause][:2])
    return foreign(
        "mmdeploy",
        "bev_pool_v2",
        inputs,
        {"out_height": 2, "out_width": 3},
        list(inputs)[2:] * constant,
    ), inputs


@pytest.mark.parametrize("cause", BROKEN)
def test_constant_intervals_that_cannot_be_right(cause):
    with pytest.raises(onnx_bev.ModelError, match=f"node 'theirs'.*{BROKEN[cause][2]}"):
        onnx_bev.convert(broken(cause, constant=True)[0])


def bad_runs():
    for cause, (*_, message) in BROKEN.items():
        yield *broken(cause, constant=False), message
    for count in (4, -1):
        yield *pillars(count), "the pillar count of frame 0 is out of range"
    yield *pillars(2, x=3), "pillar 0 is off the grid"
    yield *pillars(2, frame=1), "pillar 1 is of another frame"
    for changes, message in (
        ({"ranks_depth": RANKS["ranks_depth"][:5]}, "interval 1 leaves the ranks"),
        ({"ranks_bev": CELLS + 6}, "the cell of interval 1 is off the grid"),
        ({"ranks_feat": RANKS["ranks_feat"].astype("i8") + 2**32}, "'ranks_feat' has 2147483647"),
    ):
        inputs = seven([0, 0], [0, 9]) | changes
        yield (
            foreign("", "BEVPoolV2TRT", inputs, {"out_height": 2, "out_width": 3}),
            inputs,
            message,
        )


def test_inputs_that_cannot_be_right():
    python("""
        from tests.passes.foreign.test_pooling import *
        for model, inputs, message in bad_runs():
            for form in (model, onnx_bev.convert(model)):
                with pytest.raises(onnx_bev.InputError, match=f"node 'theirs'.*{message}"):
                    onnx_bev.InferenceSession(form).run(None, inputs)
    """)


def test_a_pillar_count_for_each_of_two_frames_is_refused():
    _, inputs = pillars(2)
    inputs["voxel_num"] = np.int32([1, 1])
    with pytest.raises(onnx_bev.ModelError, match="one at a time"):
        onnx_bev.convert(foreign("", "PPScatterPlugin", inputs, {"dense_shape": [2, 3]}))


@pytest.mark.parametrize("dynamic_batch", [False, True])
def test_tensorrts_scatter_keeps_frames_apart(dynamic_batch):
    _, frame = pillars(2)
    inputs = {name: np.stack([array, array]) for name, array in frame.items()}
    inputs["voxel_num"] = np.int32([2, 1])
    model = foreign("", "PillarScatterPlugin", inputs, {"dense_shape": [2, 3]})
    for value in model.graph.input if dynamic_batch else ():
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    expected = np.zeros((2, 2, 2, 3), "f4")
    expected[:, :, 1, 2], expected[0, :, 0, 1] = (1, 2), (3, 4)
    onnx.checker.check_model(onnx_bev.convert(model), full_check=True)
    for session in (onnx_bev.InferenceSession(model), stock(onnx_bev.lower(model))):
        assert_same(session.run(None, inputs), [expected])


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
        "g (float[1] x) => (float[1] y) { a = spconv.Conv(x) b = spconv.Conv(a) y = MysteryTRT(b) }",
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
        assert "1 node of type 'MysteryTRT' in domain 'ai.onnx'" in str(raised.value)
