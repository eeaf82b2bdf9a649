"""Finding the maps that are scattered onto a blank canvas and then convolved.

This only says where it is worth looking. Which cells are empty is found in each run.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.files.reading import proto_nodes
from onnx_bev._passes.graph.values import nodes_of

_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")
_POOLING = (DOMAIN, "BEVPoolV3")
_KEEP_EMPTY_CELLS = {
    *("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
    *("Cast", "CastLike", "Identity", "Expand", "Gather", "Slice", "Split", "Concat"),
    *("ReduceMax", "ReduceMean", "ReduceSum", "Add", "Div", "Mul"),
}
_MAY_PRECEDE_A_CONV = ("BatchNormalization", "Pad", "Relu")


def may_have_canvas(proto: onnx.ModelProto) -> bool:
    """A quick test for a model without nodes of ours, which spares loading most of them."""
    scatters = any(node.op_type in _SCATTERS for node in proto_nodes(proto))
    return scatters and any(node.op_type == "Conv" for node in proto.graph.node)


def canvases(graph: ir.Graph) -> Iterator[tuple[ir.Value, ir.Node]]:
    """Each canvas, with a Conv that reads it."""
    for conv in [node for node in graph if (node.domain, node.op_type) == ("", "Conv")]:
        value = next(iter(conv.inputs), None)
        while value and (node := value.producer()) and node.op_type in _MAY_PRECEDE_A_CONV:
            value = next(iter(node.inputs), None)
        if value is not None and _is_scattered(value):
            yield value, conv


def _is_scattered(canvas: ir.Value) -> bool:
    pending, seen = [canvas], {canvas}
    while pending:
        node = pending.pop().producer()
        if node is None:
            continue
        if _scatters(node):
            return True
        if not node.domain and node.op_type in _KEEP_EMPTY_CELLS:
            data = node.inputs if node.op_type == "Concat" else node.inputs[:1]
            sources = {value for value in data if value is not None} - seen
            seen |= sources
            pending += sources
    return False


def _scatters(node: ir.Node) -> bool:
    if node.op_type == "Loop" and "body" in node.attributes:  # a frame at a time
        return any(map(_scatters, nodes_of(node.attributes["body"].value)))
    if not node.domain and node.op_type in _SCATTERS:
        return _is_blank(next(iter(node.inputs), None))
    return (node.domain, node.op_type) == _POOLING


def _is_blank(value: ir.Value | None) -> bool:
    """Whether a scatter starts from a constant. `image[:, 0] = ...` is a scatter that does not."""
    while value is not None and (node := value.producer()):
        if node.op_type in ("Constant", "ConstantOfShape"):
            return True
        if node.op_type not in _KEEP_EMPTY_CELLS and node.op_type not in _SCATTERS:
            return False
        value = next(iter(node.inputs), None)
    return value is not None and value.is_initializer()
