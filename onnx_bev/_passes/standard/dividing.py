"""Making a model's own divisions find the same cells in every runtime.

Dynamic voxel encoders find a point's cell with `floor((xyz - least) / size)`, and take a cell's
number apart with `//` and `%`. OpenVINO rounds all three its own way; see `Term.divided_by` and
`Term.__floordiv__`. In onnxruntime the replacements give the same results as the nodes did.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnx_bev._passes.graph.editing import replace, trace_for
from onnx_bev._passes.graph.values import dtype_of, nodes_of, shape_of
from onnx_bev._passes.standard.constants import Constants

_LEAST_OPSET = 12
"""For GreaterOrEqual."""
_ROUNDINGS = ("Ceil", "Floor", "Round")
_PASS_VALUES_ON = {
    *("Concat", "Expand", "Flatten", "Gather", "GatherND", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
    *("Abs", "Cast", "Clip", "Max", "Min", "Where"),
}


def make_divisions_exact(model: ir.Model, constants: Constants) -> None:
    """Edit a model whose types have been inferred."""
    opset = model.opset_imports.get("", 0)
    if opset < _LEAST_OPSET:
        return
    nodes = [node for node in nodes_of(model.graph) if not node.domain]
    for node in list(_rounded_divisions(nodes)):
        if _divides_data(node):
            _replace_float_division(node, opset)
    for node in nodes:
        if node.op_type in ("Div", "Mod") and node.graph is not None and _divides_data(node):
            _replace_integer_division(node, opset, constants)


def _has_type(value: ir.Value | None, *dtypes: str) -> bool:
    return value is not None and dtype_of(value) in dtypes


def _is_rounding(node: ir.Node) -> bool:
    is_truncation = node.op_type == "Cast" and _has_type(node.outputs[0], "int32", "int64")
    return is_truncation or node.op_type in _ROUNDINGS


def _rounded_divisions(nodes: list[ir.Node]) -> Iterator[ir.Node]:
    """Each float32 Div whose result becomes a whole number, maybe after more divisions."""
    pending = [node.inputs[0] for node in nodes if _is_rounding(node)]
    seen: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        node = value.producer() if value is not None and _has_type(value, "float32") else None
        if node is None or node.domain or node in seen:
            continue
        seen.add(node)
        if node.op_type == "Div":
            yield node
        if node.op_type == "Div" or node.op_type in _PASS_VALUES_ON:
            pending += node.inputs


def _divides_data(node: ir.Node) -> bool:
    """A single number is taken for a size. Runtimes must be able to follow those as they are."""
    return shape_of(node.outputs[0]) not in ((), (1,))


def _replace_float_division(node: ir.Node, opset: int) -> None:
    g = trace_for(node, opset)
    dividend, divisor = map(g.term, node.inputs)
    replace(node, g, [dividend.divided_by(divisor)])


def _replace_integer_division(node: ir.Node, opset: int, constants: Constants) -> None:
    """Only for a constant, positive divisor, such as a grid's size."""
    if not _has_type(node.outputs[0], "int32", "int64"):
        return
    divisors = constants.get(node.inputs[1])
    if divisors is None or (divisors < 1).any():
        return
    g = trace_for(node, opset)
    dividend, divisor = g.term(node.inputs[0]).to(np.int64), g.term(divisors.astype(np.int64))
    quotient = dividend // divisor
    if node.op_type == "Div" or node.attributes.get_int("fmod"):  # these round toward zero
        is_rounded_away = (dividend < 0) & ~(quotient * divisor).equals(dividend)
        quotient = quotient + is_rounded_away.to(np.int64)
    result = quotient if node.op_type == "Div" else dividend - quotient * divisor
    replace(node, g, [result.to(divisors.dtype)])
