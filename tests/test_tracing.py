"""The tracer raises for Python that it cannot record, and divides integers exactly."""

import numpy as np
import onnx_ir as ir
import pytest

from onnx_bev._tracing import REFUSAL, Trace, data_type
from tests.support import run_in_openvino, stock


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x == 0, TypeError, "use `equals`"),
        (lambda x: x != 0, TypeError, "use `equals`"),
        (lambda x: bool(x < 0), TypeError, "no value while tracing"),
        (lambda x: x.trace.Gahter(x, 0), AttributeError, "did you mean 'Gather'"),
        (lambda x: x.trace.op("Gahter", x, 0), AttributeError, "did you mean 'Gather'"),
    ],
)
def test_mistakes_raise(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Trace("test").term([1]))


@pytest.mark.parametrize("runtime", ["onnxruntime", "OpenVINO"])
def test_floor_division_is_exact(runtime):
    rng = np.random.default_rng(0)
    divisors = np.tile([1, 2, 3, 7, 41, 1408, 2**24 + 1], 300)
    near_multiples = rng.integers(2**31 - 2**25, size=2100) // divisors * divisors
    near_multiples[:700] = np.arange(-350, 350) // 7 * (divisors[:700] % 2**24)
    feed = {"a": near_multiples + rng.integers(-1, 2, 2100), "b": divisors}
    g = Trace("test")
    a, b = (ir.val(name, ir.DataType.INT64, [2100]) for name in feed)
    outputs = [(g.term(a) // divisor).value for divisor in (g.term(b), 3)]
    graph = ir.Graph([a, b], outputs, nodes=g.tape.nodes, opset_imports={"": 18}, name="test")
    model = ir.to_proto(ir.Model(graph, ir_version=8))
    results = (
        run_in_openvino(model, feed) if runtime == "OpenVINO" else stock(model).run(None, feed)
    )
    np.testing.assert_array_equal(results, [feed["a"] // divisors, feed["a"] // 3])


def run_traced(runtime, function, *arrays):
    """The results of `function(g, *terms)`, for vectors of any length."""
    g = Trace("test")
    inputs = [ir.val(f"x{at}", data_type(array.dtype), [None]) for at, array in enumerate(arrays)]
    outputs = [term.value for term in function(g, *map(g.term, inputs))]
    graph = ir.Graph(inputs, outputs, nodes=g.tape.nodes, opset_imports={"": 18}, name="test")
    model = ir.to_proto(ir.Model(graph, ir_version=8))
    feed = {value.name: array for value, array in zip(inputs, arrays, strict=True)}
    return run_in_openvino(model, feed) if runtime == "OpenVINO" else stock(model).run(None, feed)


@pytest.mark.parametrize("runtime", ["onnxruntime", "OpenVINO"])
@pytest.mark.parametrize(
    ("values", "fault"), [([-1, 1], "first"), ([1, -1], "second"), ([-1, -1], "first")]
)
def test_checks_in_a_row_fail_the_run_in_their_order(runtime, values, fault):
    def checked(g, x):
        first = g.require(x.take(0) > 0, "first")
        return [x - g.require(x.take(1) > 0, "second", after=first)]

    assert run_traced(runtime, checked, np.int64([3, 4]))[0].tolist() == [3, 4]
    with pytest.raises(Exception, match=f"{REFUSAL}{fault}"):
        run_traced(runtime, checked, np.int64(values))


@pytest.mark.parametrize("runtime", ["onnxruntime", "OpenVINO"])
def test_a_float_quotient_is_rounded_correctly(runtime):
    rng = np.random.default_rng(0)
    a, b = np.float32(rng.normal(size=(2, 20_000)) * 10 ** rng.uniform(-6, 6, (2, 20_000)))
    a[:6], b[:6] = [0, np.inf, 1, 3e38, np.nan, 1], [1, 1, 0, 2, 1, np.inf]
    results = run_traced(runtime, lambda g, x, y: [x.divided_by(y), x.divided_by(0.16)], a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results, [a / b, a / np.float32(0.16)])
