"""A user's operator in PyTorch."""

import io

import numpy as np
import onnx
import pytest

import onnx_bev
from tests.support import assert_same

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def picked_shapes(x, bias, **attrs):
    return (None, 2 * x[1]), ()


def define(factor):
    @onnx_bev.operator(
        "com.acme::Picked",
        inputs={"x": "float32[N, C]", "bias": "float32[C]?"},
        outputs={"rows": "float32", "count": "int64"},
        shapes=picked_shapes,
    )
    def picked(x, bias=None, *, op: float, float: int | None = None, pad: list[int] = (), on=True):
        assert (bias, float, pad, on) == (None, None, (), True)
        rows = x[x[:, 0] > op] * factor
        return np.hstack([rows, -rows]), np.int64(len(rows))

    return picked


class Network(torch.nn.Module):
    def __init__(self, picked):
        super().__init__()
        self.picked = picked

    def forward(self, x):
        rows, count = self.picked.torch(x, op=0)
        return rows + 1, count


@pytest.mark.parametrize("dynamo", [False, True])
def test_exports_as_one_node_also_when_it_is_defined_again(dynamo):
    old, network = define(1), Network(define(2)).eval()
    file, example, x = io.BytesIO(), (torch.randn(5, 3),), torch.linspace(-1, 1, 27).view(9, 3)
    if dynamo:
        shapes = [{0: torch.export.Dim.DYNAMIC}]
        model = torch.onnx.export(network, example, dynamic_shapes=shapes).model_proto
    else:
        axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
        torch.onnx.export(network, example, file, dynamo=False, **axes)
        model = onnx.load_from_string(file.getvalue())
    assert [node.op_type for node in model.graph.node if node.domain] == ["Picked"]
    onnx_bev.check_model(model)
    results = onnx_bev.InferenceSession(model).run(None, {"x": x.numpy()})
    assert_same(results, network(x))
    assert_same(results[:1], [old.torch(x, op=0)[0] * 2 + 1])


def test_compiles_without_a_graph_break():
    network, x = Network(define(1)), torch.randn(9, 3)
    assert_same(torch.compile(network, backend="aot_eager", fullgraph=True)(x), network(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(2, 3).double()}, "'x' is float64, expected float32"),
        ({"x": torch.ones(3)}, r"expected \[N, C\]"),
        ({"op": None}, "'op' is missing"),
        ({"op": [1]}, "expected a finite float"),
        ({"pads": [1]}, "did you mean 'pad'"),
        ({"on": False}, "its function raised AssertionError"),
    ],
)
def test_bad_calls(change, message):
    with pytest.raises(onnx_bev.Error, match=f"(?s)^Picked: .*{message}"):
        define(1).torch(**{"x": torch.ones(2, 3), "op": 0} | change)


def test_a_gradient_is_refused_and_not_zero():
    rows, _ = define(1).torch(torch.ones(2, 3, requires_grad=True), op=0)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        rows.sum().backward()
