"""Putting a bridge node and an If in the place of a stack, and taking them out again.

    is_done, rows, index, places = SparseLayers(the entry's operands)
    results = If(is_done, then: the maps, gathered from their rows, else: the stack's own nodes)

`rows` and `index` hold every result's rows and layout, flat and end to end. A line of `places`
says where a result starts and stops in each of the two, and then gives its B, H and W.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._passes.files.loading import deserialize, serialize
from onnx_bev._passes.graph.editing import prune
from onnx_bev._passes.graph.values import bodies, set_shape
from onnx_bev._passes.resolving.unknown import NodeKind
from onnx_bev._passes.standard.constants import stored_tensor
from onnx_bev._runtime import bridge
from onnx_bev._runtime.empty_road.node import OUTPUTS, SPARSE_LAYERS
from onnx_bev._runtime.empty_road.stacks import Result, Stack
from onnx_bev._tracing import Term, Trace, data_type


def rewrite(model: ir.Model, stack: Stack, handle: int) -> NodeKind:
    """Replace a stack's nodes. Returns the kind of its bridge node."""
    graph, name = model.graph, f"{stack.canvas.name}/empty_road"
    g = Trace(name, model.opset_imports[""])
    operands = stack.entry.operands(g, stack.canvas)
    kind = bridge.node_kinds[SPARSE_LAYERS, len(operands)]
    model.opset_imports[kind.domain] = kind.opset
    raw = g.op(kind.op_type, handle, *operands, outputs=len(OUTPUTS), domain=kind.domain)
    for term, output in zip(raw, OUTPUTS, strict=True):
        term.value.dtype = data_type(output.dtype)
    is_done = raw[0].without_axis(0).to(bool)
    graph.insert_before(stack.nodes[0], g.tape.nodes)

    outputs = [_successor(result, stack.nodes) for result in stack.results]
    branches = {
        "then_branch": _gathering(Trace(f"{name}/then", g.opset), stack.results, raw[1:]),
        "else_branch": _dense_layers(graph, stack, f"{name}/else"),
    }
    choice = ir.node("If", [is_done.value], branches, outputs=outputs, name=f"{name}/If")
    graph.insert_after(g.tape.nodes[-1], choice)
    return kind


def _successor(result: Result, inside: Sequence[ir.Node]) -> ir.Value:
    """A value that takes over a result's name, and its uses outside the stack."""
    old = result.value
    new = ir.Value(name=old.name, type=ir.TensorType(ir.DataType.FLOAT), doc_string=old.doc_string)
    # onnxruntime cannot infer sizes through the If, and folds much of the decoding if it has them.
    new.shape = old.shape if old.is_graph_output() else ir.Shape(result.shape)
    for reader, slot in old.uses():
        if reader not in inside:
            reader.replace_input_with(slot, new)
    assert old.graph is not None
    outputs = old.graph.outputs
    for slot in [slot for slot, value in enumerate(outputs) if value is old]:
        outputs[slot] = new
    old.name = f"{old.name}/dense"
    return new


def _gathering(g: Trace, results: Sequence[Result], raw: Sequence[Term]) -> ir.Graph:
    rows, index, places = (g.term(term.value).without_axis(0) for term in raw)
    outputs = []
    for number, result in enumerate(results):
        place = places.take(number)
        own_rows = rows.cut(place.take([0]), place.take([1])).reshape(-1, result.step.channels)
        own_index = g.Reshape(index.cut(place.take([2]), place.take([3])), place.cut(4))
        cells = own_rows.take(own_index)
        outputs.append((cells if result.is_channels_last else cells.transpose(0, 3, 1, 2)).value)
    return _branch(outputs, g.tape.nodes, [], f"{outputs[0].name}/graph")


def _dense_layers(graph: ir.Graph, stack: Stack, name: str) -> ir.Graph:
    """Move the stack's nodes into a graph of their own, with whatever only they need.

    They get copies of their constants, since onnxruntime optimises a Conv only if its weights
    belong to the same graph.
    """
    copies = {}
    for value, array in stack.constants.items():
        tensor = stored_tensor(value) if value.is_initializer() else ir.tensor(np.asarray(array))
        copies[value] = ir.Value(name=f"{name}/{value.name}", const_value=tensor)
    for node in stack.nodes:
        for slot, source in enumerate(node.inputs):
            if source in copies:
                node.replace_input_with(slot, copies[source])
    prune(copies)

    nodes = _with_what_only_they_need(graph, stack.nodes)
    graph.remove(nodes)
    return _branch([result.value for result in stack.results], nodes, list(copies.values()), name)


def _with_what_only_they_need(graph: ir.Graph, nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """That is the whole making of the canvas, if the bridge node takes the scatter's operands."""
    moved = set(nodes)
    for node in reversed(graph):
        is_plain = not node.domain and not bodies(node)
        is_final = any(value.is_graph_output() for value in node.outputs)
        if is_plain and not is_final and node.successors() and moved.issuperset(node.successors()):
            moved.add(node)
    return [node for node in graph if node in moved]


def _branch(
    outputs: list[ir.Value], nodes: Sequence[ir.Node], initializers: list[ir.Value], name: str
) -> ir.Graph:
    for value in outputs:
        value.dtype = ir.DataType.FLOAT
        set_shape(value, None)
    return ir.Graph([], outputs, nodes=nodes, initializers=initializers, name=name)


def with_dense_layers(private_model: bytes) -> bytes:
    """A session's model with each stack's own nodes back in place, for another provider."""
    model = deserialize(onnx.load_from_string(private_model))
    for node in list(model.graph):
        if node.domain and bridge.operator_behind(node.op_type) == SPARSE_LAYERS.full_name:
            _undo(model.graph, node)
    NameFixPass()(model)
    return serialize(model).SerializeToString()


def _undo(graph: ir.Graph, bridge_node: ir.Node) -> None:
    (squeeze,) = bridge_node.outputs[0].consumers()
    (cast,) = squeeze.successors()
    (choice,) = cast.successors()
    dense = choice.attributes["else_branch"].as_graph()
    nodes, results, weights = list(dense), list(dense.outputs), list(dense.initializers.values())
    dense.outputs.clear()
    dense.initializers.clear()
    dense.remove(nodes)
    for value in weights:
        graph.register_initializer(value)
    ir.convenience.replace_nodes_and_values(graph, choice, [choice], nodes, choice.outputs, results)

    added = [cast, squeeze, bridge_node]
    operands = [value for node in added for value in node.inputs]
    for node in added:
        for slot in range(len(node.inputs)):
            node.replace_input_with(slot, None)
    graph.remove(added)
    prune(operands)
