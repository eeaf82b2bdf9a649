"""Finding the inputs that a model fixes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._passes.loading import read

# Exporters leave such arithmetic on large constants unfolded. None of these creates data from a shape.
_FOLDED = {
    *("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
    *("Concat", "Gather", "Slice", "Split", "Where"),
    *("Add", "Clip", "Max", "Min", "Mul", "Sub"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or"),
}
_DEEPEST = 64
_MOST_ELEMENTS = 2**26


class Constants:
    """Evaluates values that depend on no graph input. An initializer that a feed can override is no constant."""

    def __init__(self, model: ir.Model) -> None:
        self._opset = model.opset_imports.get("", 18)
        self._known: dict[ir.Value, Array | None] = {}

    def get(self, value: ir.Value | None, depth: int = 0) -> Array | None:
        if value is None or value.is_graph_input() or depth > _DEEPEST:
            return None
        if value not in self._known:
            self._known[value] = None  # also ends a cycle
            self._known[value] = self._evaluate(value, depth)
        return self._known[value]

    def _evaluate(self, value: ir.Value, depth: int) -> Array | None:
        node = value.producer()
        try:
            tensor = ir.convenience.get_const_tensor(value)
        except (ValueError, TypeError):  # a sparse or malformed Constant
            return None
        if tensor is not None:
            return (
                None
                if isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir
                else read(tensor)
            )
        if node is None or node.domain or node.op_type not in _FOLDED:
            return None
        feeds = {}
        for source in filter(None, node.inputs):
            array = self.get(source, depth + 1)
            if array is None:
                return None
            feeds[source.name or ""] = array
        if (
            value.shape is not None
            and value.shape.is_static()
            and np.prod(value.shape.numpy(), dtype=float) > _MOST_ELEMENTS
        ):
            return None

        import onnx
        from onnx.reference import ReferenceEvaluator

        names = [onnx.ValueInfoProto(name=name) for name in (*feeds, value.name)]
        graph = onnx.helper.make_graph([ir.to_proto(node)], "fold", names[:-1], names[-1:])
        try:
            (result,) = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feeds)
            return np.array(result, order="C")
        except Exception:  # folding is optional; onnxruntime reports a broken node itself
            return None
