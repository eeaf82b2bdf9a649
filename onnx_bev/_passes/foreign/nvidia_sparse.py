"""Converters for the `.scn.onnx` backbones of NVIDIA's Lidar_AI_Solution.

In those files an edge stands for features together with their sites, and the sites are nowhere in
the graph. `_prepare` gives the file an input for them, and makes the nodes between the layers
standard. Each layer then notes its sites for the layers after it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_bev._errors import ModelError
from onnx_bev._opdef.shapes import known
from onnx_bev._ops.sparse_conv.spec import SPARSE_CONV
from onnx_bev._ops.sparse_neighbors.geometry import Geometry
from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._passes.foreign.sparse import read_window, shared_table
from onnx_bev._passes.graph.matching import operand
from onnx_bev._passes.graph.values import label, set_shape, shape_of
from onnx_bev._passes.standard.constants import stored_tensor
from onnx_bev._tracing import Term, Trace

_INDICES = "indices"
_ACTIVATIONS = {"None": None, "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_LAYER_TYPES = ("SparseConvolution", "ScatterDense")


class _Rulebook(NamedTuple):
    """What a regular layer leaves for its inverse."""

    table: ir.Value
    input_sites: ir.Value
    output_sites: ir.Value


def _prepare(model: ir.Model) -> list[str]:
    graph = model.graph
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    if len(inputs) != 1 or inputs[0].name == _INDICES:
        names = [value.name for value in inputs]
        raise ModelError(f"a sparse backbone of NVIDIA's has one input, but this has {names}")
    (features,) = inputs
    set_shape(features, ("sites", (shape_of(features) or (None,))[-1]))
    first_layer = next(node for node in graph if node.op_type in _LAYER_TYPES)
    grid = first_layer.attributes.get("input_spatial_shape")
    columns = 1 + np.size(grid.value) if grid else 4
    graph.inputs.append(ir.val(_INDICES, ir.DataType.INT32, ["sites", columns]))

    changes = [f"added the input {_INDICES!r}: each voxel's batch, then its place on the grid"]
    if any("dynamic_range" in name for node in graph for name in node.attributes):
        changes.append("ignored the quantisation ranges, so this is the unquantised network")
    for node in list(graph):
        _make_standard(node)
    _compute_in_float32(graph, features)
    return changes


def _take_dims(node: ir.Node) -> list[int]:
    """Remove the attribute that holds a Transpose's order or a Reshape's shape, and return it."""
    attribute = node.attributes.pop("dims")
    dims = list(attribute.value) if attribute.type == ir.AttributeType.INTS else []
    if node.op_type == "Transpose":
        is_sound, expected = sorted(dims) == list(range(len(dims))), "an order of the axes"
    else:
        is_sound, expected = min(dims, default=0) >= -1 and dims.count(-1) <= 1, "a list of sizes"
    if not dims or not is_sound or len(node.inputs) != 1 or len(node.outputs) != 1:
        raise ModelError(
            f"{label(node)}: attribute 'dims' is {attribute.value!r:.60}, "
            f"expected {expected} for a node with one input and one output"
        )
    return dims


def _make_standard(node: ir.Node) -> None:
    if node.op_type in ("Add", "QuantAdd", "Relu"):
        node.op_type = node.op_type.removeprefix("Quant")
        node.attributes.clear()  # they are about quantisation
    elif node.op_type == "Transpose" and "dims" in node.attributes:
        node.attributes["perm"] = ir.AttrInt64s("perm", _take_dims(node))
    elif node.op_type == "Reshape" and "dims" in node.attributes:
        g = Trace(node.outputs[0].name or "")
        shape = g.term(np.array(_take_dims(node), np.int64))
        node.prepend(g.tape.nodes)
        node.resize_inputs(2)
        node.replace_input_with(1, shape.value)


def _compute_in_float32(graph: ir.Graph, features: ir.Value) -> None:
    """Cast after the input and before each output. Both keep their names and types."""
    readers = list(features.uses())
    wide = ir.Value(name=f"{features.name}/float32")
    graph[0].prepend(ir.node("Cast", [features], {"to": ir.DataType.FLOAT}, outputs=[wide]))
    for reader, slot in readers:
        reader.replace_input_with(slot, wide)
    for node in graph:
        for value in node.outputs:
            if not value.is_graph_output():
                value.type = value.shape = None

    for slot, value in enumerate(graph.outputs):
        narrow = ir.Value(name=value.name, type=value.type, shape=value.shape)
        value.name, value.type, value.shape = f"{value.name}/float32", None, None
        to = narrow.dtype or ir.DataType.FLOAT16
        graph.append(ir.node("Cast", [value], {"to": to}, outputs=[narrow]))
        graph.outputs[slot] = narrow


def _sites_of(node: Foreign, value: ir.Value) -> ir.Value:
    """The sites of an edge: those of the layer behind it, past any Relu, Add or Cast."""
    memory, path = node.shared.memory, []
    while ("sites", value) not in memory:
        path.append(value)
        source = value.producer()
        if source is None:
            return node.shared.model.graph.inputs[-1]
        if not source.inputs or source.inputs[0] is None:
            raise ModelError(f"its input comes from {label(source)}, which has no sites")
        value = source.inputs[0]
    sites = memory["sites", value]
    memory.update({("sites", passed): sites for passed in path})
    return sites


def _note_sites(node: Foreign, y: Term, sites: ir.Value) -> None:
    """Record a layer's sites, and test each Add whose later operand it is."""
    node.shared.memory["sites", y.value] = sites
    pending, seen = list(node.node.outputs[0].consumers()), set()
    while pending:
        user = pending.pop()
        if user in seen or user.op_type in _LAYER_TYPES:
            continue
        seen.add(user)
        pending += user.outputs[0].consumers()
        others = [value for value in user.inputs if value and _is_converted(value)]
        if user.op_type == "Add" and any(_sites_of(node, value) is not sites for value in others):
            raise ModelError(f"{label(user)} adds its result to features of other sites")


def _is_converted(value: ir.Value) -> bool:
    """Whether the layer behind an edge has been converted, or the edge comes from the input."""
    while (source := value.producer()) is not None and not source.domain:
        if source.op_type in _LAYER_TYPES or not source.inputs or source.inputs[0] is None:
            return False
        value = source.inputs[0]
    return source is not None or value.is_graph_input()


def _inverse_table(g: Trace, rulebook: _Rulebook) -> Term:
    """`inverse[neighbors[m, t], t] = m`. A neighbour of -1 goes to a row that is then cut off."""
    table, rows = g.term(rulebook.table), g.term(rulebook.input_sites).size()
    sites = g.Expand(g.arange(table.size()).to(np.int32).new_axis(1), g.Shape(table))
    blank = g.full([rows + 1, table.size(1)], np.int32(-1))
    return g.ScatterElements(blank, table + np.int32(1), sites).cut(1)


def _table_and_sites(node: Foreign, sites: ir.Value) -> tuple[Term, ir.Value]:
    memory, name = node.shared.memory, node.attribute("rulebook", default="")
    if node.choice("inverse", (0, 1), default=0):
        rulebook = memory.get(("rulebook", name))
        if rulebook is None or rulebook.output_sites is not sites:
            raise ModelError(f"no regular layer with the rulebook {name!r} made its input's sites")
        return _inverse_table(node.g, rulebook), rulebook.input_sites
    window = read_window(node, "input_spatial_shape", "kernel_size")
    table, out_indices = shared_table(node, node.g.term(sites), window)
    memory["grid", out_indices.value] = Geometry.of(*window).output_shape
    if name and not window.submanifold:
        memory["rulebook", name] = _Rulebook(table.value, sites, out_indices.value)
    return table, out_indices.value


def _convolution(node: Foreign) -> list[Term]:
    features, weight, bias = node.inputs(2, optional=1)
    node.refuse_unless("transposed", 0)
    node.refuse_unless("groups", 1)
    activation = node.attribute("activation", default="None")
    if activation not in _ACTIVATIONS:
        raise ModelError(f"activation {activation!r} is not supported, only {list(_ACTIVATIONS)}")

    table, sites = _table_and_sites(node, _sites_of(node, features.value))
    y = node.emit(SPARSE_CONV, [features, table, weight, bias])
    if op_type := _ACTIVATIONS[activation]:
        y = node.g.op(op_type, y)
    _note_sites(node, y, sites)
    return [y]


def _require_grid_of_sites(node: Foreign, sites: ir.Value, grid: list[int]) -> None:
    """A ScatterDense has room for every site that the layer before it can make."""
    needed = list(node.shared.memory.get(("grid", sites), ()))
    if any(size < least for size, least in zip(grid, needed, strict=False)):
        raise ModelError(
            f"attribute 'output_shape' has the grid {grid}, but its input's is {needed}"
        )


def _require_fitting_moves(value: ir.Value, shape: list[int]) -> None:
    """The `dims` of the Transposes and Reshapes after a ScatterDense fit what they are given."""
    for reader in value.consumers():
        if reader.op_type == "Transpose":
            order = list(reader.attributes.get_ints("perm", range(len(shape))[::-1]))
            if sorted(order) != list(range(len(shape))):
                raise ModelError(f"{label(reader)} cannot put {shape} in the order {order}")
            _require_fitting_moves(reader.outputs[0], [shape[axis] for axis in order])
        elif reader.op_type == "Reshape" and (dims := _stored_shape(reader)) and 0 not in dims:
            quotient, rest = divmod(math.prod(shape), abs(math.prod(dims)))
            if rest or (quotient != 1 and -1 not in dims):
                raise ModelError(f"{label(reader)} cannot make {shape} into {dims}")


def _stored_shape(reshape: ir.Node) -> list[int]:
    value = operand(reshape, 1)
    tensor = None if value is None else stored_tensor(value)
    return [] if tensor is None else tensor.numpy().ravel().tolist()


def _scatter_dense(node: Foreign) -> list[Term]:
    g = node.g
    (features,) = node.inputs(1)
    if node.attribute("output_layout", default=""):
        node.refuse_unless("output_layout", "NCHW")
    sites = g.term(_sites_of(node, features.value))
    columns = node.dim(sites, 1)  # the batch and the grid's axes
    shape = node.sizes("output_shape", 1 + columns if known(columns) else 5)
    batch, channels, *grid = shape
    _require_grid_of_sites(node, sites.value, grid)
    if known(node.dim(features, 1)) and node.dim(features, 1) != channels:
        found = node.dim(features, 1)
        raise ModelError(f"attribute 'output_shape' is {shape}, but its input has {found} channels")
    _require_fitting_moves(node.node.outputs[0], shape)
    dense = g.ScatterND(g.full([batch, *grid, channels], 0.0), sites.to(np.int64), features)
    return [dense.transpose(0, len(grid) + 1, *range(1, len(grid) + 1))]


CONVERTERS = (
    Converter(
        "NVIDIA Lidar_AI_Solution",
        ("SparseConvolution",),
        _convolution,
        SPARSE_CONV,
        prepare=_prepare,
    ),
    Converter(
        "NVIDIA Lidar_AI_Solution", ("ScatterDense",), _scatter_dense, "ScatterND", prepare=_prepare
    ),
)
