"""Looking at an onnx-ir model: its graphs, and how its nodes and values are described."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from onnx_bev._opdef.shapes import Shape, known

_HAVE_BODIES = ("If", "Loop", "Scan", "SequenceMap")


def graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the functions' bodies, and all their subgraphs."""
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        yield root
        for node in nodes_of(root):
            yield from bodies(node)


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Every node, also of functions and subgraphs."""
    yield from nodes_of(model.graph)
    for function in model.functions.values():
        yield from nodes_of(function.graph)


def nodes_of(graph: ir.Graph) -> Iterator[ir.Node]:
    """Like `graph.all_nodes()`, which is five times slower, as it looks at every attribute."""
    for node in graph:
        yield node
        for body in bodies(node):
            yield from nodes_of(body)


def bodies(node: ir.Node) -> list[ir.Graph]:
    """The subgraphs in a node's attributes."""
    if not node.domain and node.op_type not in _HAVE_BODIES:
        return []
    attributes = (item for item in node.attributes.values() if not item.is_ref())
    return [item.value for item in attributes if item.type == ir.AttributeType.GRAPH]


def label(node: ir.Node) -> str:
    """How errors name a node."""
    if node.name:
        return f"node {node.name!r} ({node.op_type})"
    output = next((value.name for value in node.outputs if value.name), None)
    return f"unnamed node with output {output!r} ({node.op_type})"


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def shape_of(value: ir.Value) -> Shape | None:
    """A value's shape as the operators' rules take it."""
    if value.shape is None:
        return None
    return tuple(dim if isinstance(dim, int) else dim.value for dim in value.shape)


def fixed_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """A value's shape, or None unless every size is known."""
    sizes: Any = None if value is None else shape_of(value)
    return sizes if sizes is not None and known(*sizes) else None


def set_shape(value: ir.Value, shape: Shape | None) -> None:
    """Give a value a shape, if it has a type. A file cannot hold the one without the other."""
    value.shape = None if shape is None or value.type is None else ir.Shape(shape)


def dtype_of(value: ir.Value) -> str | None:
    """A value's element type as NumPy names it."""
    if value.type is None or value.dtype == ir.DataType.UNDEFINED:
        return None
    if not isinstance(value.type, ir.TensorType):
        return "not a tensor"
    return "string" if value.dtype == ir.DataType.STRING else value.type.dtype.numpy().name
