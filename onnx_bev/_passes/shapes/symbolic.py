"""Following shape arithmetic, one node at a time, with onnx-shape-inference.

An export without constant folding computes the target of each Reshape from Shape, Gather and
Concat nodes. onnx's inference loses even the rank there, while this library keeps the numbers.

The library works on copies of the values. It writes its own symbols and constants into them, and
it would read a size called `num-points` as a subtraction.

Take `y = Concat(x, x)` and `z = Relu(x)`, where x is `[num-points, 4]`.

1. x gets a copy, `[_d0, 4]`. `_Symbols` remembers that `_d0` stands for `num-points`.
2. The library makes the copies of y and z `[2*_d0, 4]` and `[_d0, 4]`.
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
import onnx_ir as ir
from onnx_shape_inference import ShapeInferenceContext, registry

from onnx_bev._opdef.shapes import Dim, Shape, known, product
from onnx_bev._passes.files.weights import SMALL_BYTES, byte_size
from onnx_bev._passes.graph.values import bodies, shape_of
from onnx_bev._passes.shapes.caution import take_back_guesses
from onnx_bev._passes.standard.constants import stored_tensor

# These keep the work for a node bounded, however large its tensors are.
_LONGEST_VECTOR = 64
_MOST_SYMBOLS_PER_NODE = 256
_LONGEST_EXPRESSION = 48
_LARGEST_SIZE = 2**63 - 1

_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)


class Description(NamedTuple):
    """What is known about a value. Either part may be None."""

    type: ir.TypeProtocol | None
    shape: Shape | None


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

    def __init__(self, opsets: Mapping[str, int]) -> None:
        registry.collect()
        self._context = _BoundedContext(opsets)
        self._copies: dict[ir.Value, ir.Value] = {}
        self._up_to_date: set[ir.Value] = set()
        self._symbols = _Symbols(self._context)

    def rule(self, node: ir.Node) -> Any:
        """The library's function for a node, or None. Subgraphs are left to the caller."""
        if bodies(node):
            return None
        return registry.get(node.domain, node.op_type, self._context.get_opset_version(node.domain))

    def infer(self, node: ir.Node) -> list[Description]:
        """What the library finds for each output. It finds nothing for a node that is broken."""
        if node.op_type == "Constant" and len(node.outputs) == 1:
            tensor = stored_tensor(node.outputs[0])
            if tensor is not None:
                return [Description(ir.TensorType(tensor.dtype), tuple(tensor.shape.numpy()))]
        context, rule = self._context, self.rule(node)
        if rule is None:
            return [Description(None, None)] * len(node.outputs)
        inputs = [None if value is None else self._as_input(value) for value in node.inputs]
        outputs = [ir.Value(name=value.name) for value in node.outputs]
        copy = ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs)
        context.symbols_left = _MOST_SYMBOLS_PER_NODE
        with contextlib.suppress(Exception):  # onnx's checker or the runtime reports the node
            rule(context, copy)
        context.symbols_left = _MOST_SYMBOLS_PER_NODE
        with contextlib.suppress(ArithmeticError, IndexError):  # also only for a broken node
            take_back_guesses(copy, context.new_symbolic_dim)
        self._copies.update(zip(node.outputs, outputs, strict=True))
        return [self._describe(output) for output in outputs]

    def _describe(self, copy: ir.Value) -> Description:
        if copy.shape is None or not isinstance(copy.type, ir.TensorType):
            return Description(copy.type, None)
        return Description(copy.type, tuple(map(self._symbols.from_library, copy.shape)))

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
        tensor = stored_tensor(value)
        in_memory = tensor is not None and not isinstance(tensor, ir.ExternalTensor)
        if tensor is not None and in_memory and byte_size(tensor) <= SMALL_BYTES:
            copy.const_value = tensor
        return copy
