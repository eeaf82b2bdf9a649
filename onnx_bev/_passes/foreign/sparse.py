"""What the converters of sparse backbones share."""

from __future__ import annotations

from typing import NamedTuple

from onnx_bev._errors import ModelError
from onnx_bev._ops.sparse_neighbors.spec import SPARSE_NEIGHBORS
from onnx_bev._passes.foreign.node import Foreign
from onnx_bev._tracing import Term


class Window(NamedTuple):
    """The attributes of a SparseNeighbors node."""

    spatial_shape: tuple[int, ...]
    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]
    submanifold: int


def read_window(node: Foreign, shape_name: str, kernel_name: str) -> Window:
    """A node's window. As in spconv, a submanifold layer's stride and padding have no effect."""
    shape = node.attribute(shape_name)
    if not isinstance(shape, list | tuple) or len(shape) not in (2, 3):
        raise ModelError(f"attribute {shape_name!r} is {shape!r:.60}, expected 2 or 3 sizes")
    axes, submanifold = len(shape), node.choice("subm", (0, 1))
    lists = (
        node.sizes(shape_name, axes),
        node.sizes(kernel_name, axes),
        [1] * axes if submanifold else node.sizes("stride", axes, default=1),
        [0] * axes if submanifold else node.sizes("padding", axes, least=0, default=0),
        node.sizes("dilation", axes, default=1),
    )
    shape, kernel, strides, pads, dilations = map(tuple, lists)
    return Window(shape, kernel, strides, pads, dilations, submanifold)


def shared_table(node: Foreign, indices: Term, window: Window) -> tuple[Term, Term]:
    """The table and the output sites, from an earlier node if one had these sites and window."""
    memory, key = node.shared.memory, (node.node.graph, indices.value, window)
    if key not in memory:
        attrs = window._asdict()
        neighbors, sites = node.emit(SPARSE_NEIGHBORS, [indices], suffix="/table", **attrs)
        # Later layers must see that a submanifold layer's sites are the ones that it was given.
        memory[key] = neighbors.value, (indices if window.submanifold else sites).value
    table, out_indices = memory[key]
    return node.g.term(table), node.g.term(out_indices)
