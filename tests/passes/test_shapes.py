"""Every size that is inferred holds for every input, and shape arithmetic is seen through."""

import numpy as np
import pytest

import onnx_bev
from tests.support import parse, stock

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5},
    int64[1] back = {-1}, int64[1] far_back = {-9223372036854775807}>"""
BODIES = {  # the nodes, and what must be inferred
    "a slice of a dynamic axis": ("y = Slice(x, zero, five)", [None, 6]),
    "a slice from a fed start": ("y = Slice(x, i, five, zero)", [None, 6]),
    "a slice along a fed axis": ("y = Slice(x, zero, two, i)", [None, None]),
    "a slice with a fed step": ("y = Slice(x, zero, five, one, i)", ["N", None]),
    "a squeeze without axes": ("t = Squeeze(x)  y = Flatten <axis = 1> (t)", None),
    "a broadcast": ("y = Add(x, other)", [None, 6]),
    "sizes divided as floats": (
        """s = Shape <start = 1> (x)  f = Cast <to = 1> (s)  g = Cast <to = 1> (five)  q = Div(f, g)
        p = Mul(q, g)  n = Cast <to = 7> (p)  y = ConstantOfShape(n)""",
        [None],
    ),
    "a reversed shape": (
        "s = Shape(x)  r = Slice(s, back, far_back, zero, back)  y = Reshape(x, r)",
        [None, None],
    ),
    "a flattened shape": (
        "s = Shape(x)  c = Gather(s, one)  h = Div(c, two)  t = Concat <axis = 0> (back, h)  y = Reshape(x, t)",
        [None, 3],
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_inferred_sizes_hold(name):
    body, expected = BODIES[name]
    model = parse(
        f"g (float[N, 6] x, float[M, 6] other, int64[1] i) => (y) {CONSTANTS} {{ {body} }}"
    )
    tensor = onnx_bev.infer_shapes(model).graph.output[0].type.tensor_type
    dims = [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    assert dims == (expected or [None] * len(dims))
    for rows in (1, 9):
        feed = {"x": np.ones((rows, 6), "f4"), "other": np.ones((9, 6), "f4"), "i": np.array([1])}
        (y,) = stock(model).run(None, feed)
        assert all(
            dim in (None, size) or (dim, size) == ("N", rows)
            for dim, size in zip(dims, y.shape, strict=False)
        )


def test_fewer_rows_than_a_slice_takes():
    model = parse(f"""g (float[N, 1] x, float s, bool[M, 1] m) => (y) {CONSTANTS}
        {{ t = Slice(x, zero, five)  y = onnx_bev.SelectWithBytesMask(t, s, m) }}""")
    feed = {"x": np.ones((2, 1), "f4"), "s": np.ones((), "f4"), "m": np.ones((2, 1), bool)}
    assert onnx_bev.InferenceSession(model).run(None, feed)[0].shape == (2, 1)
