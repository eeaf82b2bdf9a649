"""`to_float16` halves features and weights, and moves no point."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_bev
from tests.support import parse, stock

rng = np.random.default_rng(0)
PILLARS = """
    g (float[N, 4] raw) => (int32[3000, 3] coors, float[3000, 2, 8] features, float[3000, 2, 4] offsets)
    <float[3] size = {0.16, 0.16, 4}, float[6] range = {0, -40, -3, 70.4, 40, 1}, float tiny = {1e-9}> {
        points = MatMul(raw, calibration)
        voxels, coors, counts, found = onnx_bev.Voxelization <max_points = 2, max_voxels = 3000>
            (points, size, range)
        mean = ReduceMean <axes = [1]> (voxels)
        offsets = Sub(voxels, mean)
        hidden = MatMul(offsets, weight)
        active = Relu(hidden)
        divisor = Add(active, tiny)
        features = Div(active, divisor)
    }"""


def with_weights(text, opset=17, domains=(), **weights):
    model = parse(text, opset, domains)
    model.graph.initializer.extend(
        numpy_helper.from_array(array.astype("f4"), name) for name, array in weights.items()
    )
    return model


def halved_weights(model):
    onnx.checker.check_model(model, full_check=True)
    return {
        item.name.split("/")[0]
        for item in model.graph.initializer
        if item.data_type == item.FLOAT16
    }


@pytest.mark.parametrize(
    "route",
    [
        onnx_bev.to_float16,
        lambda model: onnx_bev.to_float16(onnx_bev.lower(model)),
        lambda model: onnx_bev.to_float16(onnx_bev.lower(model, keep_nodes=True)),
        lambda model: onnx_bev.lower(onnx_bev.to_float16(model)),
    ],
    ids=["ours", "lowered first", "kept nodes", "lowered after"],
)
def test_no_pillar_moves(route):
    model = with_weights(PILLARS, calibration=np.eye(4) * 1.001, weight=rng.standard_normal((4, 8)))
    feed = {"raw": rng.uniform([0, -40, -3, 0], [70, 40, 1, 1], (2500, 4)).astype("f4")}
    coors, _, offsets = onnx_bev.InferenceSession(model).run(None, feed)
    half = route(model)
    assert halved_weights(half) == {"weight"}
    results = onnx_bev.InferenceSession(half).run(None, feed)
    np.testing.assert_array_equal(results[0], coors)
    np.testing.assert_array_equal(results[2], offsets)
    assert results[1].dtype == np.float32 and np.isfinite(results[1]).all()


@pytest.mark.parametrize("first", [lambda model: model, onnx_bev.lower], ids=["theirs", "lowered"])
def test_float_ranks_and_listed_weights(first):
    text = """g (float[1] d, float[1, 2] x, float[1] cell, int32[1] z, int32[1] n, float[2, 2] w) => (y)
        <float one = {1}> {
            feat = MatMul(x, w)  shifted = Add(cell, one)  rank = Cast <to = 6> (shifted)
            y = mmdeploy.bev_pool_v2 <out_height = 1, out_width = 5000> (d, feat, z, z, rank, z, n) }"""
    half = onnx_bev.to_float16(first(with_weights(text, 13, ["mmdeploy"], w=np.eye(2))))
    assert halved_weights(half) == {"w"}
    feed = {"d": np.float32([1]), "x": np.float32([[1, 2]]), "cell": np.float32([4096])}
    (y,) = onnx_bev.InferenceSession(half).run(
        None, feed | {"z": np.int32([0]), "n": np.int32([1])}
    )
    assert y[0, 0, 4097].tolist() == [1, 2]


@pytest.mark.parametrize("first", [lambda model: model, onnx_bev.lower], ids=["ours", "lowered"])
def test_sampling_locations_stay_float32(first):
    text = """g (float[1, 4, 1, 2] x, float[1, 1, 1, 1, 1, 2] query, float[1, 1, 1, 1, 1] weights)
        => (float[1, 1, 2] y) <int32[1, 2] shapes = {2, 2}, int32[1] starts = {0}> {
            value = MatMul(x, project)  locations = MatMul(query, locate)
            y = onnx_bev.MultiScaleDeformableAttn(value, shapes, starts, locations, weights) }"""
    model = with_weights(text, project=np.eye(2), locate=np.eye(2))
    assert halved_weights(onnx_bev.to_float16(first(model))) == {"project"}


def test_a_detector_with_its_nms_says_that_nothing_changed():
    text = """g (float[N, 7] x, float[N] scores) => (int64[?] keep)
        { boxes = MatMul(x, w)  keep = onnx_bev.RotatedBoxNms <iou_threshold = 0.1> (boxes, scores) }"""
    with pytest.warns(UserWarning, match="without its NMS"):
        assert halved_weights(onnx_bev.to_float16(with_weights(text, w=np.eye(7)))) == set()


def test_a_subgraph_still_reads_float32():
    text = """g (float[2, 2] x, bool flag) => (float[2, 2] y) {
        t = MatMul(x, w)
        y = If(flag) <then_branch = a () => (float[2, 2] p) { p = Add(t, w) },
                      else_branch = b () => (float[2, 2] q) { q = Neg(t) }> }"""
    half = onnx_bev.to_float16(with_weights(text, w=np.eye(2)))
    assert halved_weights(half) == {"w"}
    feed = {"x": np.ones((2, 2), "f4"), "flag": np.array(True)}
    assert stock(half).run(None, feed)[0].tolist() == [[2, 1], [1, 2]]
