"""NVIDIA's and Autoware's sparse nodes, against our NumPy functions."""

import logging

import numpy as np
import onnx
import pytest

import onnx_bev
from onnx_bev import functional
from tests.support import assert_same, parse, stock

rng = np.random.default_rng(0)
INDICES = np.int32(
    np.column_stack(np.unravel_index(rng.choice(120, 30, replace=False), (1, 4, 5, 6)))
)
X = rng.standard_normal((30, 2)).astype("f2")
W = (rng.standard_normal((2, 3, 3, 3, 2)) / 4).astype("f2")
WINDOW = {"spatial_shape": [4, 5, 6], "kernel_shape": [3, 3, 3]}
FINE, _ = functional.sparse_neighbors(INDICES, **WINDOW, submanifold=True)
DOWN, COARSE = functional.sparse_neighbors(INDICES, **WINDOW, strides=[2] * 3, pads=[1] * 3)


def convolved(x, table):
    return functional.sparse_conv(x.astype("f4"), table, W)


def verify(model, feed, expected, tables):
    converted = onnx_bev.convert(model)
    onnx.checker.check_model(converted, full_check=True)
    assert [node.op_type for node in converted.graph.node].count("SparseNeighbors") == tables
    for session in (onnx_bev.InferenceSession(model), stock(onnx_bev.lower(model))):
        assert_same(session.run(None, feed), expected)


LAYER = "SparseConvolution <kernel_size = [3, 3, 3], input_spatial_shape = [4, 5, 6], padding = [1, 1, 1]"
NVIDIA = f"""g (float16[1, 2] x) => (float16[1, 8, 5, 6] y) {{
    a = {LAYER}, subm = 1, activation = "ReLU", input_dynamic_range = 8.0> (x, w)
    b = {LAYER}, subm = 0, stride = [2, 2, 2], rulebook = "down"> (a, w)
    [up] c = {LAYER}, subm = 0, inverse = 1, rulebook = "down"> (b, w)
    [sum] d = QuantAdd <input0_dynamic_range = 8.0> (c, a)
    e = {LAYER}, subm = 1> (d, w)
    f = ScatterDense <output_shape = [1, 2, 4, 5, 6], format = "zyx"> (e)
    t = Transpose <dims = [0, 2, 1, 3, 4]> (f)
    y = Reshape <dims = [1, 8, 5, 6]> (t) }}"""


def model_of(text, opset, dtype, domains=()):
    model = parse(text, opset, domains)
    del model.opset_import[1]
    model.graph.initializer.append(onnx.numpy_helper.from_array(W.astype(dtype), "w"))
    return model


def test_nvidias_backbone(caplog):
    inverse = np.full((30, 27), -1)
    sites, taps = np.nonzero(DOWN >= 0)
    inverse[DOWN[sites, taps], taps] = sites
    first = convolved(X, FINE).clip(0)
    dense = np.zeros((1, 4, 5, 6, 2), "f2")
    dense[tuple(INDICES.T)] = convolved(convolved(convolved(first, DOWN), inverse) + first, FINE)
    model = model_of(NVIDIA, 11, "f2")
    model.opset_import[0].domain = "ai.onnx"
    with caplog.at_level(logging.INFO, "onnx_bev"):
        verify(
            model,
            {"x": X, "indices": INDICES},
            [dense.transpose(0, 1, 4, 2, 3).reshape(1, 8, 5, 6)],
            2,
        )
    assert "unquantised" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"ReLU"', '"LeakyReLU"', "'LeakyReLU' is not supported"),
        ("inverse = 1", "transposed = 1", "'transposed' is 1"),
        ("inverse = 1", "groups = 2", "'groups' is 2"),
        ('format = "zyx"', 'output_layout = "NCHW32"', "'output_layout'"),
        ("(c, a)", "(b, a)", "node 'sum'.* of other sites"),
        ('1, rulebook = "down"', '1, rulebook = "other"', "node 'up'.*rulebook 'other'"),
    ],
)
def test_nvidias_refusals(old, new, message):
    with pytest.raises(onnx_bev.ModelError, match=message):
        onnx_bev.convert(model_of(NVIDIA.replace(old, new), 11, "f2"))


def test_nvidias_default_layout_may_be_spelt_out():
    spelt_out = NVIDIA.replace('format = "zyx"', 'output_layout = "NCHW"')
    usual, other = (onnx_bev.convert(model_of(text, 11, "f2")) for text in (NVIDIA, spelt_out))
    assert spelt_out != NVIDIA and other.graph.node == usual.graph.node


SIZES = "spatial_shape = [4, 5, 6], ksize = [3, 3, 3], padding = [1, 1, 1], transpose = 0"
AUTOWARE = f"""g (float[N, 2] x, int32[N, 4] indices) => (float[M, 2] y, int32[M, 4] sites, int32 count)
    <float[2] bias = {{1, -1}}> {{
    i1, p1, m1, s1, n1 = autoware.GetIndicePairsImplicitGemm <{SIZES}, subm = 1> (indices)
    a = autoware.ImplicitGemm <output_scale = 1.0, act_type = 3, act_alpha = 0.5> (x, w, p1, m1, s1, bias)
    i2, p2, t2, n2 = autoware.GetIndicePairs <{SIZES}, subm = 1> (i1)
    b = autoware.IndiceConv(a, w, p2, t2, n2)
    sites, p3, m3, s3, count = autoware.GetIndicePairsImplicitGemm <{SIZES}, subm = 0, stride = [2, 2, 2]> (i2)
    y = autoware.ImplicitGemm(b, w, p3, m3, s3) }}"""


def test_autowares_backbone():
    first = convolved(X, FINE) + np.float32([1, -1])
    y = convolved(convolved(np.maximum(first, first / 2), FINE), DOWN)
    feed = {"x": X.astype("f4"), "indices": INDICES}
    verify(model_of(AUTOWARE, 17, "f4", ["autoware"]), feed, [y, COARSE, np.int32(len(y))], 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("transpose = 0", "transpose = 1", "'transpose' is 1"),
        ("output_scale = 1.0", "output_scale = 2.0", "'output_scale' is 2"),
        ("float[N, 2] x", "int8[N, 2] x", "int8 inputs"),
        ("    y = ", "    [spy] z = Neg(m3)  y = ", "'m3', not node 'spy'"),
    ],
)
def test_autowares_refusals(old, new, message):
    with pytest.raises(onnx_bev.ModelError, match=message):
        onnx_bev.convert(model_of(AUTOWARE.replace(old, new), 17, "f4", ["autoware"]))


@pytest.mark.parametrize(
    ("right", "damaged", "message"),
    [
        ("dims = [1, 8, 5, 6]", 'dims = "x"', "'dims' is 'x', expected a list of sizes"),
        ("dims = [1, 8, 5, 6]", "dims = [1.5, 8.0]", "expected a list of sizes"),
        ("dims = [1, 8, 5, 6]", "dims = [-1, -1]", "expected a list of sizes"),
        ("dims = [1, 8, 5, 6]", "dims = [1, 8, 5, 7]", "cannot make"),
        ("dims = [0, 2, 1, 3, 4]", "dims = 3", "expected an order of the axes"),
        ("dims = [0, 2, 1, 3, 4]", "dims = [0, 2, 2, 3, 4]", "expected an order of the axes"),
        ("dims = [0, 2, 1, 3, 4]", "dims = [0, 2, 1]", "cannot put"),
        ("[1, 2, 4, 5, 6]", "[1, 2, 4, 30]", "expected 5 sizes"),
        ("[1, 2, 4, 5, 6]", "[1, 3, 4, 5, 6]", "its input has 2 channels"),
        ("[1, 2, 4, 5, 6]", "[1, 2, 6, 5, 4]", "has the grid"),
    ],
)
def test_damaged_sizes_in_nvidias_backbone_are_refused(right, damaged, message):
    with pytest.raises(onnx_bev.ModelError, match=message):
        onnx_bev.convert(model_of(NVIDIA.replace(right, damaged), 11, "f2"))
