"""Inferring one node at a time, and following shape arithmetic with onnx-shape-inference.

An export without constant folding computes the target of each Reshape from Shape, Gather and
Concat nodes. onnx's inference loses even the rank there, while this library keeps the numbers. The
other nodes go to onnx, with the library's symbols as the names of sizes. See `trust.py`.

The library works on copies of the values. It writes its own symbols and constants into them, and
it would read a size called `num-points` as a subtraction.

Take `y = Concat(x, x)` and `z = Relu(x)`, where x is `[num-points, 4]`.

1. x gets a copy, `[_d0, 4]`. `_Symbols` remembers that `_d0` stands for `num-points`.
2. The library makes y's copy `[2*_d0, 4]`, and onnx makes z's `[_d0, 4]`.
3. The model is told `[?, 4]` for y and `[num-points, 4]` for z. But y's copy keeps `2*_d0`, so
   that a later node can still divide it by 2.
4. The caller may learn more about y, say from the file. So y's copy is brought up to date once,
   when a node first reads it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx_shape_inference import ShapeInferenceContext, registry

from onnx_bev._opdef.shapes import Dim, Shape, known, product
from onnx_bev._passes.graph.values import shape_of
from onnx_bev._passes.shapes import by_onnx, trust
from onnx_bev._passes.shapes.kept_axes import kept_sizes
from onnx_bev._passes.shapes.premises import small_tensor
from onnx_bev._passes.standard.constants import stored_tensor
from onnx_bev._passes.standard.opsets import can_be_fed

# These keep the work for a node bounded, however large its tensors are.
_LONGEST_VECTOR = 64
_MOST_SYMBOLS_PER_NODE = 256
_LONGEST_EXPRESSION = 48
_LARGEST_SIZE = 2**63 - 1

_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_DOUBTED = "onnx_bev.doubted"
_ELEMENTS = "onnx_bev.elements"
_Sizes = list[int | ir.SymbolicDim | None]


class Description(NamedTuple):
    """What is known about a value. Either part may be None."""

    type: ir.TypeProtocol | None
    shape: Shape | None
    doubted: Shape | None = None
    """What onnx gives as the shape, where that is not believed."""


def known_elements(value: ir.Value) -> ir.TensorProtocol | None:
    """The numbers in a value that is computed from known sizes, once it has been inferred."""
    return value.meta.get(_ELEMENTS)


class _BoundedContext(ShapeInferenceContext):
    def __init__(self, opsets: Mapping[str, int]) -> None:
        super().__init__(opsets)
        self.symbols_left = 0
        self._vectors: dict[ir.Value, list[Any]] = {}

    def new_symbolic_dim(self) -> ir.SymbolicDim:
        """Concat asks for one for every element of a vector, after it has set the shape."""
        self.symbols_left -= 1
        if self.symbols_left < 0:
            raise OverflowError("too many symbols")
        return super().new_symbolic_dim()

    def set_symbolic_value(self, value: ir.Value, data: list[Any]) -> None:
        """Note the elements of a shape. The library's own way takes most of a sweep's time."""
        if value.shape is None or not known(*value.shape) or not _is_plausible(value, data):
            return
        self._vectors[value] = data
        if value.dtype in _INDEX_TYPES and known(*data):
            array = np.array(data, value.dtype.numpy()).reshape(value.shape.numpy())
            value.const_value = ir.Tensor(array)

    def get_symbolic_value(self, value: ir.Value) -> list[Any] | None:
        return self._vectors.get(value) or super().get_symbolic_value(value)


def _is_plausible(value: ir.Value, data: list[Any]) -> bool:
    """The library would divide floats as integers, and loses an element of a reversed vector."""
    if len(data) > _LONGEST_VECTOR or len(data) != product(shape_of(value)):
        return False
    if value.dtype == ir.DataType.BOOL:
        return known(*data) and set(data) <= {0, 1}
    return value.dtype in _INDEX_TYPES and all(map(_is_modest, data))


def _is_modest(dim: int | ir.SymbolicDim) -> bool:
    if isinstance(dim, int):
        return abs(dim) <= _LARGEST_SIZE
    return dim.value is not None and len(dim.value) <= _LONGEST_EXPRESSION


class _Symbols:
    """The library's symbols for the sizes that the model names, and the way back."""

    def __init__(self, context: _BoundedContext) -> None:
        self._context = context
        self._symbol_of_name: dict[str, ir.SymbolicDim] = {}
        self._name_of_symbol: dict[str | None, str] = {}

    def to_library(self, dim: Dim, own: int | ir.SymbolicDim | None) -> int | ir.SymbolicDim:
        """The library's form of a size, for which it may have an expression of its `own`."""
        if known(dim):
            return dim
        if isinstance(own, ir.SymbolicDim) and _is_modest(own):
            return own
        if dim in self._symbol_of_name:
            return self._symbol_of_name[dim]
        self._context.symbols_left = 1
        symbol = self._context.new_symbolic_dim()
        if dim is not None:
            self._symbol_of_name[dim], self._name_of_symbol[symbol.value] = symbol, dim
        return symbol

    def from_library(self, dim: int | ir.SymbolicDim) -> Dim:
        """Only a number, or a name that the model has, means anything outside the library."""
        if isinstance(dim, int):
            return dim if 0 <= dim <= _LARGEST_SIZE else None
        return self._name_of_symbol.get(dim.value)


class SymbolicShapes:
    """Call `infer` for the nodes in their order, and settle each one's outputs before the next."""

    def __init__(self, model: ir.Model) -> None:
        registry.collect()
        self._model = model
        self._context = _BoundedContext(model.opset_imports)
        self._copies: dict[ir.Value, ir.Value] = {}
        self._up_to_date: set[ir.Value] = set()
        self._symbols = _Symbols(self._context)

    def infer(self, node: ir.Node) -> list[Description]:
        """What is sure of each output of a node without subgraphs. Nothing is, if it is broken."""
        if node.op_type == "Constant" and len(node.outputs) == 1:
            tensor = stored_tensor(node.outputs[0])
            if tensor is not None:
                return [Description(ir.TensorType(tensor.dtype), tuple(tensor.shape.numpy()))]
        inputs = [None if value is None else self._as_input(value) for value in node.inputs]
        outputs = [ir.Value(name=value.name) for value in node.outputs]
        copy = ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs)
        self._copies.update(zip(node.outputs, outputs, strict=True))
        if trust.is_believed(trust.LIBRARY, copy):
            self._ask_library(copy)
        if not all(output.shape is not None for output in outputs):
            self._ask_onnx(copy)
        for value, output in zip(node.outputs, outputs, strict=True):
            if output.const_value is not None:
                value.meta[_ELEMENTS] = output.const_value
        return [self._describe(output) for output in outputs]

    def _ask_library(self, copy: ir.Node) -> None:
        context = self._context
        context.symbols_left = _MOST_SYMBOLS_PER_NODE
        with contextlib.suppress(Exception):  # onnx's checker or the runtime reports the node
            rule = registry.get(copy.domain, copy.op_type, context.get_opset_version(copy.domain))
            if rule is not None:
                rule(context, copy)

    def _ask_library_for_types(self, copy: ir.Node) -> None:
        """It knows onnxruntime's own operators, and needs no input's type for a comparison's."""
        spare = [ir.Value(name=value.name) for value in copy.outputs]
        attributes = copy.attributes.values()
        self._ask_library(
            ir.Node(copy.domain, copy.op_type, copy.inputs, attributes, outputs=spare)
        )
        for output, other in zip(copy.outputs, spare, strict=True):
            output.type = output.type or other.type

    def _ask_onnx(self, copy: ir.Node) -> None:
        is_believed, kept = trust.is_believed(trust.ONNX, copy), kept_sizes(copy)
        inputs = [value for value in copy.inputs if value is not None]
        symbols = {str(dim): dim for value in inputs for dim in value.shape or ()}
        results = by_onnx.of_node(copy, self._model.opset_imports)
        for output, found in zip(copy.outputs, results, strict=True):
            with contextlib.suppress(ir.serde.SerdeError):  # onnx-ir has no map type
                output.type = ir.serde.deserialize_type_proto_for_type(found) or output.type
            dims = _sizes_in(found, symbols)
            if dims is not None and not is_believed:
                output.meta[_DOUBTED] = tuple(dim if isinstance(dim, int) else None for dim in dims)
                dims = None
            output.shape = _merged(dims, kept)
        if any(output.type is None for output in copy.outputs):
            self._ask_library_for_types(copy)

    def _describe(self, copy: ir.Value) -> Description:
        if copy.shape is None or not isinstance(copy.type, ir.TensorType):
            return Description(copy.type, None)
        shape = tuple(map(self._symbols.from_library, copy.shape))
        return Description(copy.type, shape, copy.meta.get(_DOUBTED))

    def _as_input(self, value: ir.Value) -> ir.Value:
        """A value's copy, with whatever has become known about the value by other means."""
        if value not in self._copies:
            self._copies[value] = ir.Value(name=value.name)
        copy = self._copies[value]
        if value in self._up_to_date:
            return copy
        self._up_to_date.add(value)
        copy.type = value.type
        if (shape := shape_of(value)) is not None:
            same_rank = copy.shape is not None and len(copy.shape) == len(shape)
            own = copy.shape if copy.shape is not None and same_rank else [None] * len(shape)
            copy.shape = ir.Shape(map(self._symbols.to_library, shape, own))
        if not can_be_fed(value, self._model) and (tensor := small_tensor(value)) is not None:
            copy.const_value = tensor
        return copy


def _sizes_in(found: onnx.TypeProto, symbols: Mapping[str, int | ir.SymbolicDim]) -> _Sizes | None:
    """The shape that onnx found, with the library's `symbols` for the names that it handed on."""
    if not found.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param)
        for dim in found.tensor_type.shape.dim
    ]


def _merged(first: _Sizes | None, second: _Sizes | None) -> ir.Shape | None:
    if first is None or second is None or len(first) != len(second):
        either = second if first is None else first
        return None if either is None else ir.Shape(either)
    return ir.Shape(other if dim is None else dim for dim, other in zip(first, second, strict=True))
