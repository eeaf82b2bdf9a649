"""A model as onnx's inference may see it: without the sizes that it could get wrong.

onnx hands a wrong size on to every later node, and then finds fault with those.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from onnx_bev._ops.registry import is_ours
from onnx_bev._passes.files.loading import without_weights
from onnx_bev._passes.files.reading import subgraphs
from onnx_bev._passes.graph.values import graphs, nodes_of
from onnx_bev._passes.shapes import trust
from onnx_bev._passes.standard.opsets import can_be_fed

_FIRST_OPSET_WITH_FED_RESHAPE = 5


def without_doubtful_sizes(model: ir.Model) -> onnx.ModelProto:
    """The model without its weights. Every value of the model keeps its name."""
    proto = without_weights(model)
    _drop_defaults(model, proto.graph)
    if model.opset_imports.get("", 0) < _FIRST_OPSET_WITH_FED_RESHAPE:
        return proto
    roots: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    twins = [twin for root in roots for twin in (root, *subgraphs(root.node))]
    main_graphs = set(model.graphs())
    for graph, twin in zip(graphs(model), twins, strict=True):
        for position, node in reversed(list(enumerate(graph))):
            if _is_doubtful(node, in_function=graph not in main_graphs):
                _hide_sizes(twin, position)
    return proto


def _drop_defaults(model: ir.Model, graph: onnx.GraphProto) -> None:
    """onnx reads an initializer as a constant, even if a run may feed another value for it."""
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        value = model.graph.initializers[tensor.name]
        if can_be_fed(value, model) and value.type is not None:
            del graph.initializer[position]


def functions_may_mislead(model: ir.Model) -> bool:
    """Whether a local function holds a node whose sizes onnx is known to get wrong at times."""
    nodes = (node for function in model.functions.values() for node in nodes_of(function.graph))
    return any(
        node.op_type in trust.ONNX and _is_doubtful(node, in_function=True) for node in nodes
    )


def _is_doubtful(node: ir.Node, in_function: bool) -> bool:
    if is_ours(node.domain, node.op_type) or not onnx.defs.has(node.op_type, node.domain):
        return False
    if in_function and trust.ONNX.get(node.op_type) is not trust.always and _varies_by_call(node):
        return _gives_tensors(node)
    return not trust.is_believed(trust.ONNX, node) and _gives_tensors(node)


def _varies_by_call(node: ir.Node) -> bool:
    """onnx sees the constants that a caller hands to a function, and a premise does not."""
    takes_attribute = any(item.is_ref() for item in node.attributes.values())
    return takes_attribute or any(value and value.is_graph_input() for value in node.inputs[1:])


def _gives_tensors(node: ir.Node) -> bool:
    outputs = onnx.defs.get_schema(node.op_type, domain=node.domain).outputs
    return all(name.startswith("tensor") for output in outputs for name in output.types)


def _hide_sizes(graph: onnx.GraphProto | onnx.FunctionProto, position: int) -> None:
    """Pass each output of a node through nodes of which onnx infers only the type."""
    outputs = graph.node[position].output
    for slot, name in enumerate(outputs):
        if name:
            outputs[slot] = f"{name}/onnx_bev.hidden"
            for node in reversed(_without_shape(outputs[slot], name)):
                graph.node.insert(position + 1, node)


def _without_shape(source: str, result: str) -> Sequence[onnx.NodeProto]:
    """`Reshape(x, Shape(x))` hides the sizes. Doing that to the shape itself hides the rank."""
    shape, rank, target = (f"{source}/{part}" for part in ("shape", "rank", "target"))
    return (
        onnx.helper.make_node("Shape", [source], [shape]),
        onnx.helper.make_node("Shape", [shape], [rank]),
        onnx.helper.make_node("Reshape", [shape, rank], [target]),
        onnx.helper.make_node("Reshape", [source, target], [result]),
    )
