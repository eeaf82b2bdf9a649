"""Finding the values that a model fixes, and computing them on demand."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np
import onnx
import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._passes.files.weights import SMALL_BYTES, DataFiles, as_array, byte_size
from onnx_bev._passes.graph.matching import Unmatched, operand

FOLD_LIMIT = 256 * 2**20
"""The most bytes that are read and made to fold one model's constants. A value past the limit
counts as not constant, so the runtime computes it, and it is checked on each run."""

_DEEPEST = 64
# Exporters leave such arithmetic on constants unfolded. Each of these has an exact result, so it
# does not matter that the runtime is not the one to compute it.
_FOLDED = {
    *("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
    *("Concat", "Gather", "NonZero", "ScatterElements", "Slice", "Split", "Where"),
    *("ConstantOfShape", "Expand", "Range", "Shape"),
    *("Add", "Clip", "CumSum", "Max", "Min", "Mul", "Sub"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or"),
}


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor of an initializer or of a Constant node."""
    node = value.producer()
    if node is not None and node.op_type == "Constant" and not node.domain:
        # The usual case. onnx-ir would test the tensor against a protocol, which takes 0.1 ms.
        attribute = node.attributes.get("value")
        if attribute is not None and attribute.type == ir.AttributeType.TENSOR:
            return attribute.value
    try:
        return ir.convenience.get_const_tensor(value)
    except (ValueError, TypeError):  # a sparse or malformed Constant
        return None


class Constants:
    """The values that depend on no graph input. An initializer that is also an input is not one.

    Args:
        model: The model.
        files: Its external data. Without them, an external tensor does not count as constant.
        also_folded: More operators to fold, for a caller that can bear a difference in rounding.
    """

    def __init__(
        self, model: ir.Model, files: DataFiles | None = None, also_folded: Iterable[str] = ()
    ) -> None:
        self._folded = {*_FOLDED, *also_folded}
        self._opset = model.opset_imports.get("", 18)
        self._files = files
        self._bytes_left = FOLD_LIMIT
        self._is_fixed: dict[ir.Value, bool] = {}
        self._arrays: dict[ir.Value, Array | None] = {}

    def get(self, value: ir.Value | None) -> Array | None:
        """The value's data, or None if it is not constant. Nothing is read for one that is not."""
        if value is None or not self.is_fixed(value):
            return None
        if value not in self._arrays:
            tensor = stored_tensor(value)
            self._arrays[value] = self._fold(value) if tensor is None else self._read(tensor)
        return self._arrays[value]

    def required(self, node: ir.Node, slot: int) -> Array:
        """A node's input, for a rule that is `Unmatched` unless it is a constant."""
        if (array := self.get(operand(node, slot))) is None:
            raise Unmatched
        return array

    def is_fixed(self, value: ir.Value, depth: int = 0) -> bool:
        """Whether the value follows from stored tensors alone."""
        if value.is_graph_input() or depth > _DEEPEST:
            return False
        if value not in self._is_fixed:
            node = value.producer()
            if node is not None and not node.domain and node.op_type in self._folded:
                fixed = all(self.is_fixed(source, depth + 1) for source in node.inputs if source)
            else:
                fixed = stored_tensor(value) is not None
            self._is_fixed[value] = fixed
        return self._is_fixed[value]

    def initializers_behind(self, values: Iterable[ir.Value | None]) -> set[ir.Value]:
        """The initializers that `get` may read for `values`."""
        pending = [value for value in values if value is not None and self.is_fixed(value)]
        seen = set(pending)
        while pending:
            node = pending.pop().producer()
            sources = {source for source in node.inputs if source} - seen if node else set()
            seen |= sources
            pending += sources
        return {value for value in seen if value.is_initializer()}

    def _read(self, tensor: ir.TensorProtocol) -> Array | None:
        if not isinstance(tensor, ir.ExternalTensor):
            return as_array(tensor)
        return None if self._files is None else as_array(self._files.read(tensor))

    def _spend(self, size: int) -> bool:
        if size > self._bytes_left:
            return False
        self._bytes_left -= size
        return True

    def _fold(self, value: ir.Value) -> Array | None:
        node = value.producer()
        assert node is not None
        feeds = {}
        for source in filter(None, node.inputs):
            tensor = None if source in self._arrays else stored_tensor(source)
            if tensor is not None and not self._spend(byte_size(tensor)):
                return None
            array = self.get(source)
            if array is None:
                return None
            feeds[source.name or ""] = array
        try:
            return self._evaluate(ir.to_proto(node), feeds, value.name or "")
        except Exception:  # folding is optional, and the runtime reports a broken node itself
            return None

    def _evaluate(self, node: onnx.NodeProto, feeds: dict[str, Array], name: str) -> Array | None:
        if not self._spend(self._result_bytes(node, feeds)):
            return None
        # This import fails once any two domains have an operator of the same name.
        from onnx.reference import ReferenceEvaluator

        inputs = [onnx.ValueInfoProto(name=feed) for feed in feeds]
        graph = onnx.helper.make_graph([node], "fold", inputs, [onnx.ValueInfoProto(name=name)])
        (result,) = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feeds)
        return np.array(result, order="C")

    def _result_bytes(self, node: onnx.NodeProto, feeds: dict[str, Array]) -> int:
        """How much a node would allocate. Raises if onnx cannot tell."""
        if node.op_type == "NonZero":  # the one whose size depends on more than small inputs
            (array,) = feeds.values()
            return 8 * array.ndim * int(np.count_nonzero(array))
        types, small = {}, {}
        for name, array in feeds.items():
            elem_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            types[name] = onnx.helper.make_tensor_type_proto(elem_type, array.shape)
            if array.nbytes <= SMALL_BYTES:
                small[name] = onnx.numpy_helper.from_array(array, name)
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        opsets = [onnx.helper.make_opsetid("", self._opset)]
        results = onnx.shape_inference.infer_node_outputs(schema, node, types, small, None, opsets)
        total = 0
        for name in node.output:
            tensor = results[name].tensor_type
            dims = tensor.shape.dim
            if not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in dims):
                raise ValueError(f"the size of {name!r} is unknown")
            itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
            total += itemsize * math.prod(abs(dim.dim_value) for dim in dims)
        return total


ReadConstants = Callable[[set[ir.Value]], Constants]
"""Gives a model's constants, with these initializers as onnxruntime would have them."""
