"""Every size that is inferred holds for every input, and shape arithmetic is seen through."""

import numpy as np
import onnx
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
    "a split by fed sizes": (
        "r = Sub(five, i)  m = Add(r, one)  s = Concat <axis = 0> (i, m)  y, z = Split <axis = 1> (x, s)",
        ["N", None],
    ),
    "a broadcast in an Einsum": ('y = Einsum <equation = "ij,ij->ij"> (x, other)', [None, None]),
    "a backward slice to the largest integer": (
        "end = Neg(far_back)  y = Slice(x, two, end, one, back)",
        ["N", None],
    ),
    "NonZero of a scalar": ("s = Squeeze(i, zero)  y = NonZero(s)", [None, None]),
    "a last window in the padding": (
        """u = Unsqueeze(x, one)
        y = MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (u)""",
        ["N", 1, None],
    ),
    "unique rows": ("y = Unique <axis = 0> (x)", [None, 6]),
    "an expanded value without a rank": (
        """s = Shape(x)  t = Slice(s, zero, i)  z = ConstantOfShape(t)  y = Expand(z, one)""",
        [],
    ),
    "a shape sliced with a fed step": (
        "s = Shape(x)  k = Add(i, one)  t = Slice(s, zero, two, zero, k)  y = ConstantOfShape(t)",
        [],
    ),
    "a squeeze with no axes listed": (
        "e = Slice(one, zero, zero)  u = Unsqueeze(five, zero)  y = Squeeze(u, e)",
        [],
    ),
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
    assert dims == ([None] * len(dims) if expected is None else expected)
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


def declared_sizes(model):
    values = (*model.graph.value_info, *model.graph.output)
    return {dim.dim_value for value in values for dim in value.type.tensor_type.shape.dim}


RESIZES = {  # each takes 25 to 11, where onnx infers 10
    "in the graph": ('t = Resize(x, "", scales)', "", 18),
    "of an old opset": ("t = Resize(x, scales)", "", 10),
    "in a function": (
        "t = local.Shrunk(x, scales)",
        '<domain: "local", opset_import: ["": 18]> Shrunk (a, s) => (b) { b = Resize(a, "", s) }',
        18,
    ),
    "in a branch": (
        """yes = Constant <value = bool {1}> ()
        t = If (yes) <then_branch = a () => (float[?, ?] p) { p = Resize(x, "", scales) },
                      else_branch = b () => (float[?, ?] q) { q = Resize(x, "", scales) }>""",
        "",
        18,
    ),
}


@pytest.mark.parametrize("annotated", [False, True], ids=["plain", "annotated by onnx"])
@pytest.mark.parametrize("place", RESIZES)
def test_a_scale_that_onnx_rounds_down(place, annotated):
    resize, function, opset = RESIZES[place]
    if opset < 11 and onnx.__version__.startswith("1.23"):
        pytest.skip("this onnx cannot raise the opset of a Resize")
    text = f"""g (float[25, 1] x, bool[11, 1] m) => (float[11, 1] y) <float[2] scales = {{0.44, 1}}, float other = {{0}}>
        {{ {resize}  u = Relu(t)  y = onnx_bev.SelectWithBytesMask(u, other, m) }} {function}"""
    model = parse(text, opset)
    if annotated:
        model.graph.value_info.extend(
            onnx.helper.make_tensor_value_info(name, 1, [10, 1]) for name in "tu"
        )
    feed = {"x": np.ones((25, 1), "f4"), "m": np.ones((11, 1), bool)}
    onnx_bev.check_model(model)
    assert onnx_bev.InferenceSession(model).run(None, feed)[0].shape == (11, 1)
    for written in (onnx_bev.lower(model), onnx_bev.convert(model), onnx_bev.infer_shapes(model)):
        assert 10 not in declared_sizes(written)


def test_an_initializer_that_can_be_fed_is_no_constant():
    model = parse("""g (float[6] x, int64[2] to, bool[M, 1] m) => (y) <int64[2] to = {2, 3}, float other = {0}>
        { t = Reshape(x, to)  y = onnx_bev.SelectWithBytesMask(t, other, m) }""")
    feed = {"x": np.ones(6, "f4"), "to": np.array([6, 1]), "m": np.ones((6, 1), bool)}
    assert onnx_bev.InferenceSession(model).run(None, feed)[0].shape == (6, 1)
    assert not {2, 3} & declared_sizes(onnx_bev.infer_shapes(model))


def test_a_real_fault_beside_a_doubtful_size_is_still_found():
    model = parse("""g (float[25, 1] x, int64[1] i) => (float[?, ?] y) <float[2] scales = {0.44, 1}>
        { t = Resize(x, "", scales)  y = Add(t, i) }""")
    with pytest.raises(onnx_bev.ModelError, match="Add"):
        onnx_bev.check_model(model)
