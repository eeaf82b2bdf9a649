"""Taking back what onnx-shape-inference only assumes.

It is made for optimisers, so it takes `x[:100]` to have 100 rows, say. We refuse nodes and results
by the shapes that are inferred, so each number must hold for every input.
"""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnx_bev._opdef.shapes import known

_BROADCASTING = {
    *("Add", "Div", "Max", "Mean", "Min", "Mod", "Mul", "Pow", "Sub", "Sum", "Where"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Or", "Xor"),
}


def take_back_guesses(node: ir.Node, new_symbol: Callable[[], ir.SymbolicDim]) -> None:
    """Correct the shape that the library gave to the output of its copy of a node."""
    inputs = [value for value in node.inputs if value is not None]
    if node.domain or not inputs or not node.outputs or node.outputs[0].shape is None:
        return
    output = node.outputs[0]
    dims = list(output.shape or ())
    if node.op_type == "Slice":
        doubtful = _sliced_axes(node, dims)
    elif node.op_type in _BROADCASTING:
        doubtful = [axis for axis in range(len(dims)) if _symbols_differ(inputs, axis - len(dims))]
    else:
        if node.op_type == "Squeeze" and _may_squeeze_more(node, inputs):
            output.shape = None
        return
    for axis in doubtful:
        if node.op_type == "Slice" or not known(dims[axis]):
            dims[axis] = new_symbol()
    output.shape = ir.Shape(dims)


def _sliced_axes(node: ir.Node, dims: list[int | ir.SymbolicDim]) -> list[int]:
    """The axes whose length is a guess. The others in `dims` are set to the input's."""
    data, starts, _, axes, steps = (*node.inputs, None, None, None, None)[:5]
    rank = len(dims)
    if data is None or data.shape is None or starts is None:
        return []
    if axes is not None and axes.const_value is not None:
        sliced = {axis % rank for axis in axes.const_value.numpy().ravel().tolist()}
    elif axes is None and starts.shape is not None and known(*starts.shape):
        sliced = set(range(starts.shape.numpy()[0]))
    else:
        return list(range(rank))
    for axis in set(range(rank)) - sliced:
        dims[axis] = data.shape[axis]
    steps_are_known = steps is None or steps.const_value is not None
    return [
        axis
        for axis in sliced
        if not steps_are_known or (known(dims[axis]) and not known(data.shape[axis]))
    ]


def _symbols_differ(inputs: list[ir.Value], axis_from_the_end: int) -> bool:
    """The library picks the first of two symbols, though that one may turn out to be 1."""
    shapes = [value.shape for value in inputs if value.shape is not None]
    dims = [shape[axis_from_the_end] for shape in shapes if len(shape) >= -axis_from_the_end]
    return len({str(dim) for dim in dims if not known(dim)}) > 1


def _may_squeeze_more(node: ir.Node, inputs: list[ir.Value]) -> bool:
    """Without known axes, the library removes only the sizes that it knows to be 1."""
    if len(inputs) > 1:
        return inputs[1].const_value is None
    return "axes" not in node.attributes and not known(*inputs[0].shape or ())
