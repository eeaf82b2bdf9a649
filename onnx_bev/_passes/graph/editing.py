"""Replacing a node with traced ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from onnx_bev._passes.graph.values import is_used
from onnx_bev._tracing import Term, Trace


def trace_for(node: ir.Node, opset: int) -> Trace:
    """A trace whose names derive from one that is unique in the node's scope."""
    return Trace(next((value.name for value in node.outputs if value.name), node.op_type), opset)


def replace(node: ir.Node, trace: Trace, results: Sequence[Term | None]) -> None:
    """Put the traced nodes in the place of `node`.

    Each result must be a value that the trace made. It takes over the name, the uses and any type
    and shape of the node's output. An output whose result is None must have no use.
    """
    assert node.graph is not None
    pairs = {
        old: new.value
        for old, new in zip(node.outputs, results, strict=True)
        if old.name and new is not None
    }
    for old, new in pairs.items():
        new.meta.update(old.meta)
    inputs = node.inputs
    ir.convenience.replace_nodes_and_values(
        node.graph, node, [node], trace.tape.nodes, list(pairs), list(pairs.values())
    )
    prune(inputs)


def prune(values: Iterable[ir.Value | None]) -> None:
    """Remove those of `values` that nothing uses any more, and whatever only they needed."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if value is None or value.graph is None or is_used(value) or value.is_graph_input():
            continue
        producer = value.producer()
        if value.is_initializer():
            del value.graph.initializers[value.name or ""]
        elif producer is not None and producer.graph is not None and _is_dead(producer):
            pending += producer.inputs
            producer.graph.remove(producer, safe=True)


def _is_dead(node: ir.Node) -> bool:
    """A node of another domain stays even without uses, since it may check or do something."""
    return not node.domain and not any(map(is_used, node.outputs))
