"""Finding the nodes that float16 would harm.

float16 has steps of 3 cm at 60 m and no odd number above 2048. So a position that passes through
it can land in another cell, while features and weights only gain a little noise.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Operator
from onnx_bev._passes.graph.values import bodies, nodes_of
from onnx_bev._passes.standard.constants import Constants

_POSITION_SLOTS = {
    "Ceil": 0,
    "DeformConv": 2,
    "Floor": 0,
    "GridSample": 1,
    "NonMaxSuppression": 0,
    "RoiAlign": 1,
    "Round": 0,
}
"""The standard operators that take positions, and at which input."""
_DECISIONS = ("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LAYERS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "SparseConv")
_WIDE_RANGING = ("CumSum", "Exp", "Pow")
"""Their results often exceed float16's greatest number, 65504."""


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype is not None and value.dtype.is_floating_point()


def _is_traced(node: ir.Node) -> bool:
    """Whether `lower` or `convert` wrote the node. `Trace` gives such names, in every release."""
    return re.search(rf"/\d+_{re.escape(node.op_type)}$", node.name or "") is not None


def _positions_read(node: ir.Node, op: Operator | None) -> list[ir.Value | None]:
    """The inputs of a node that are coordinates, boxes, sampling locations or indices."""
    if op is not None:
        return [value for spec, value in zip(op.inputs, node.inputs, strict=False) if spec.position]
    if node.op_type in _POSITION_SLOTS:
        slot = _POSITION_SLOTS[node.op_type]
        return list(node.inputs[slot : slot + 1])
    makes_integers = node.op_type == "Cast" and not _is_float(node.outputs[0])
    # A lowered operator has no spec to ask, but its positions all end in a comparison.
    decides = _is_traced(node) and node.op_type in _DECISIONS
    return [value for value in node.inputs if _is_float(value)] if makes_integers or decides else []


def _values_read(node: ir.Node) -> Iterator[ir.Value | None]:
    """The values on whose elements a node's results depend, also through its subgraphs."""
    if node.op_type not in ("Shape", "Size"):
        yield from node.inputs
    for body in bodies(node):
        yield from body.outputs


def _behind_positions(graph: ir.Graph, ops: Mapping[ir.Node, Operator]) -> set[ir.Value]:
    """Every position that a node reads, and all that goes into one."""
    owners = {body: node for node in nodes_of(graph) for body in bodies(node)}
    pending = [value for node in nodes_of(graph) for value in _positions_read(node, ops.get(node))]
    found: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        if value is None or value in found:
            continue
        found.add(value)
        source = value.producer()
        if source is None and value.is_graph_input() and value.graph is not None:
            source = owners.get(value.graph)
        if source is not None:
            pending += _values_read(source)
    return found


def _is_out_of_range(value: ir.Value, constants: Constants) -> bool:
    """Whether a constant would become infinite or, like an epsilon, all but vanish."""
    array = constants.get(value) if _is_float(value) else None
    if array is None:
        return False
    largest = np.abs(array[np.isfinite(array)]).max(initial=0)
    limits = np.finfo(np.float16)
    return bool(largest > limits.max or 0 < largest < limits.smallest_normal)


def precise_nodes(
    graph: ir.Graph, ops: Mapping[ir.Node, Operator], constants: Constants
) -> set[ir.Node]:
    """The nodes of the main graph that stay float32. `ops` has the operators of our nodes.

    Those are all that feed a position. And arithmetic on a position, such as subtracting a pillar's
    centre, stays precise until a layer turns it into features.
    """
    behind = _behind_positions(graph, ops)
    delicate = set(filter(_is_float, behind))
    precise = set()
    for node in graph:
        inputs = list(filter(None, node.inputs))
        is_layer = node.op_type in _LAYERS
        out_of_range = any(_is_out_of_range(value, constants) for value in inputs)
        passes_on = out_of_range or node.op_type in _WIDE_RANGING or not delicate.isdisjoint(inputs)
        if passes_on and not is_layer:
            delicate.update(filter(_is_float, node.outputs))
        feeds_position = not behind.isdisjoint(node.outputs)
        if feeds_position or out_of_range or _is_traced(node) or (passes_on and not is_layer):
            precise.add(node)
    return precise
