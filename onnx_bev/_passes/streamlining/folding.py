"""Working out the sizes that are the same in every run. A trace computes each of them in nodes."""

from __future__ import annotations

import contextlib
import math

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import known
from onnx_bev._passes.graph.editing import prune, replace, trace_for
from onnx_bev._passes.graph.matching import Unmatched, attribute, operand, source
from onnx_bev._passes.graph.values import fixed_shape, shape_of
from onnx_bev._passes.shapes.sweep import Sweep
from onnx_bev._passes.standard.constants import Constants, stored_tensor

_MOST_ELEMENTS = 16
_ALSO_FOLDED = ("Ceil", "Div", "Floor", "Mod", "Neg", "ReduceProd", "ReduceSum")


def _measured(shape_node: ir.Node) -> Array:
    """What a Shape node gives, with None or a name for each size that is not known."""
    measured = operand(shape_node, 0)
    if measured is None or (sizes := shape_of(measured)) is None:
        raise Unmatched
    return np.array(sizes[attribute(shape_node, "start") : attribute(shape_node, "end")], object)


def _known_result(node: ir.Node, constants: Constants) -> Array | None:
    sizes = None
    with contextlib.suppress(Unmatched):
        if node.op_type == "Shape":
            sizes = _measured(node)
        elif node.op_type == "Gather" and (axes := constants.get(node.inputs[1])) is not None:
            sizes = np.array(_measured(source(node.inputs[0], "Shape"))[axes], object)
    if sizes is not None and known(*sizes.flat):
        return sizes.astype(np.int64)
    shape = fixed_shape(node.outputs[0])
    is_small = shape is not None and math.prod(shape) <= _MOST_ELEMENTS
    return constants.get(node.outputs[0]) if is_small else None


def _changes_nothing(node: ir.Node, constants: Constants) -> bool:
    before, after = operand(node, 0), node.outputs[0]
    if before is None or before.dtype is None or before.dtype != after.dtype:
        return False
    if node.op_type == "Gather" and (sizes := shape_of(before)):  # as in `points[:, [0, 1, 2, 3]]`
        size, indices = sizes[attribute(node, "axis", 0)], constants.get(node.inputs[1])
        return isinstance(size, int) and np.array_equal(indices, range(size))  # type: ignore[arg-type]
    keeps_the_shape = fixed_shape(before) is not None and fixed_shape(before) == fixed_shape(after)
    return node.op_type == "Cast" or (node.op_type in ("Expand", "Reshape") and keeps_the_shape)


def fold_sizes(model: ir.Model) -> None:
    """For a resolved model. Each size that becomes a constant may show the shapes after it."""
    shapes, constants = Sweep(model), Constants(model, also_folded=_ALSO_FOLDED)
    for node in list(model.graph):
        if node.domain or node.graph is None:
            continue
        shapes.infer(node)
        result, *others = node.outputs
        if others or result.is_graph_output() or stored_tensor(result) is not None:
            continue
        if (array := _known_result(node, constants)) is not None:
            g = trace_for(node, model.opset_imports[""])
            replace(node, g, [g.term(array)])
            shapes.infer(g.tape.nodes[0])
        elif _changes_nothing(node, constants):
            result.replace_all_uses_with(node.inputs[0])  # type: ignore[arg-type]
            prune([result])
