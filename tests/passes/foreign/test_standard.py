"""Other exporters' nodes that become standard ones, against plain statements of their kernels."""

import io

import numpy as np
import onnx
import pytest

import onnx_bev
from tests.support import assert_same, parse, stock

rng = np.random.default_rng(0)


def converted(graph, opset=17):
    model = onnx_bev.convert(parse(f"g {graph}", opset, domains=("nv", "autoware")))
    onnx.checker.check_model(model, full_check=True)
    assert not any(node.domain for node in model.graph.node)
    return stock(model)


def layer_norm(dtype="float", attrs="axis = -1, epsilon = 0.01"):
    return f"""({dtype}[2, N, 4] x, {dtype}[4] w, {dtype}[4] b) => ({dtype}[2, N, 4] y) {{
        y = nv.CustomLayerNormalization <{attrs}> (x, w, b) }}"""


def segment_csr(reduce, dtype="float"):
    return f"""({dtype}[N, 3] x, int64[S] p) => ({dtype}[N, 3] y) {{
        [pool] y = autoware.SegmentCSR <reduce = "{reduce}"> (x, p) }}"""


def argsort(tensor="int64[N]"):
    return f"({tensor} x) => (int64[N] y) {{ y = autoware.Argsort(x) }}"


@pytest.mark.parametrize(("name", "dtype", "axis"), [("float", "f4", -1), ("float16", "f2", 2)])
def test_layer_norm(name, dtype, axis):
    x, w, b = (rng.standard_normal(shape).astype(dtype) for shape in ((2, 5, 4), 4, 4))
    wide = x.astype("f8")
    normal = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + 0.01)
    session = converted(layer_norm(name, f"axis = {axis}, epsilon = 0.01"), opset=13)
    assert_same(session.run(None, {"x": x, "w": w, "b": b}), [(normal * w + b).astype(dtype)])


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_argsort_is_stable_and_exact_for_long_codes(count):
    x = rng.integers(-3, 4, count) * 2**60 + rng.integers(3, size=count)
    assert_same(converted(argsort(), 11).run(None, {"x": x}), [np.argsort(x, kind="stable")])


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_unique(dtype, count):
    """The outputs are declared as the exporter does: all as long as the input, and then `[1]`."""
    session = converted(
        f"""({dtype}[N] x) => ({dtype}[N] y, int64[N] inverse, int64[N] counts, int64[1] n) {{
            y, inverse, counts, n = autoware.CustomUnique(x) }}"""
    )
    x = rng.integers(-5, 9, count, dtype)
    expected = np.unique(x, return_inverse=True, return_counts=True)
    assert_same(session.run(None, {"x": x}), [*expected, np.int64(len(expected[0]))])


@pytest.mark.parametrize("pointers", [[0, 2, 3, 9], [1, 1, 4, 4, 4, 7, 7], [3], [9, 9]])
@pytest.mark.parametrize("reduce", ["sum", "mean", "mul", "min", "max"])
def test_segment_csr(reduce, pointers):
    x = rng.standard_normal((9, 3), "f4")
    expected = np.full((len(pointers) - 1, 3), reduce == "mul", "f4")
    for segment, rows in enumerate(np.split(x, pointers)[1:-1]):
        if len(rows):
            expected[segment] = getattr(rows, reduce.replace("mul", "prod"))(axis=0)
    session = converted(segment_csr(reduce))
    assert_same(session.run(None, {"x": x, "p": np.int64(pointers)}), [expected])


@pytest.mark.parametrize("pointers", [[0, 10], [-1, 4], [0, 5, 4, 9], [0, 2**62, 9]])
def test_segment_csr_names_wrong_pointers(pointers):
    session = converted(segment_csr("max", "float16"))
    with pytest.raises(Exception, match="pool: its 'indptr' must not fall"):
        session.run(None, {"x": np.ones((9, 3), "f2"), "p": np.int64(pointers)})


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (layer_norm(attrs="axis = 1, epsilon = 0.01"), "'axis' is 1"),
        (layer_norm(attrs='epsilon = "small"'), "'epsilon' is 'small'"),
        (segment_csr("div"), "'reduce' is 'div'"),
        (segment_csr("max", "int64"), "'x' is int64, expected floats"),
        (argsort("float[N]"), "'x' is float32"),
        (argsort("int64[N, 2]"), r"expected \[N\]"),
    ],
)
def test_refusals(graph, message):
    with pytest.raises(onnx_bev.ModelError, match=message):
        converted(graph)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_pooling_by_codes_as_pytorch_exports_it():
    """Its nodes claim that every result has the input's rows, as those of PTv3's export do."""
    torch = pytest.importorskip("torch")

    def foreign(op_type, function, outputs=1, **attrs):
        def symbolic(g, *inputs):
            results = g.op(op_type, *inputs, outputs=outputs, **attrs)
            for result in results if outputs > 1 else [results]:
                result.setType(inputs[0].type())
            return results

        forward = staticmethod(lambda ctx, *inputs: function(*inputs))
        members = {"symbolic": staticmethod(symbolic), "forward": forward}
        return type("Foreign", (torch.autograd.Function,), members).apply

    def plain_unique(x):
        return *x.unique(return_inverse=True, return_counts=True), x.new_zeros(())

    def plain_max(x, pointers):
        return torch.segment_reduce(x, "max", offsets=pointers)

    unique = foreign("autoware::CustomUnique", plain_unique, 4)
    order = foreign("autoware::Argsort", lambda x: x.argsort(stable=True))
    maxima = foreign("autoware::SegmentCSR", plain_max, reduce_s="max")

    class Pool(torch.nn.Module):
        def forward(self, x, codes):
            _, cluster, counts, _ = unique(codes)
            pointers = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
            pooled = maxima(x[order(cluster)], pointers).relu()
            return pooled, pooled[cluster]

    def inputs(count):
        return torch.randn(count, 3), torch.randint(7, (count,))

    file, axes = io.BytesIO(), {"x": {0: "N"}, "codes": {0: "N"}}
    options = {"input_names": list(axes), "dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(Pool(), inputs(9), file, dynamo=False, **options)
    x, codes = inputs(40)
    session = onnx_bev.InferenceSession(file.getvalue())
    assert_same(session.run(None, {"x": x.numpy(), "codes": codes.numpy()}), Pool()(x, codes))
