"""Putting an If in the place of a stack, with the stack's own nodes to fall back on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnx_bev._passes.empty_road.stacks import Result, Stack
from onnx_bev._passes.graph.editing import prune
from onnx_bev._passes.graph.values import bodies, set_shape
from onnx_bev._passes.standard.constants import stored_tensor
from onnx_bev._tracing import Term


def branch(graph: ir.Graph, stack: Stack, condition: Term, results: Sequence[Term]) -> ir.Node:
    """Add the condition's trace, and an If whose first branch is the results' trace."""
    name, before = f"{stack.canvas.name}/empty_road", condition.trace.tape.nodes
    graph.insert_before(stack.nodes[0], before)
    outputs = [_successor(result, stack.nodes) for result in stack.results]
    skipping = [result.value for result in results]
    branches = {
        "then_branch": _branch(skipping, results[0].trace.tape.nodes, [], f"{name}/then"),
        "else_branch": _dense_layers(graph, stack, f"{name}/else"),
    }
    choice = ir.node("If", [condition.value], branches, outputs=outputs, name=f"{name}/If")
    graph.insert_after(before[-1], choice)
    return choice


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
