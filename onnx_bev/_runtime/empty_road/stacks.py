"""A stack is the nodes after a canvas that one program can stand for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import Shape, known
from onnx_bev._passes.files.weights import byte_size
from onnx_bev._passes.graph.editing import replace
from onnx_bev._passes.graph.matching import Unmatched
from onnx_bev._passes.graph.values import shape_of
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._runtime.empty_road import entries
from onnx_bev._runtime.empty_road.canvases import canvases
from onnx_bev._runtime.empty_road.layers import CONVOLUTIONS, OP_TYPES, Layers
from onnx_bev._runtime.empty_road.program import may_pay
from onnx_bev._runtime.empty_road.steps import Step
from onnx_bev._runtime.supplied_weights import ReadConstants
from onnx_bev._tracing import Trace

_MOST_BYTES = 2**28
"""Of a stack's weights. They are held twice, and may end up in a message of at most 2 GB."""


@dataclass
class Result:
    """A value of a stack that the rest of the model reads."""

    value: ir.Value
    step: Step
    is_channels_last: bool
    shape: Shape
    """The sizes that are known."""


@dataclass
class Stack:
    canvas: ir.Value
    entry: entries.Entry
    nodes: list[ir.Node]
    constants: dict[ir.Value, Array | None]
    """The nodes' constant inputs."""
    results: list[Result]


def find_stacks(model: ir.Model, read_constants: ReadConstants) -> Iterator[Stack]:
    """The stacks of the main graph, whose values must have their inferred shapes."""
    tried: set[ir.Value] = set()
    taken: set[ir.Node] = set()
    for canvas, conv in canvases(model.graph):
        if canvas in tried or not taken.isdisjoint([conv, canvas.producer()]):
            continue
        tried.add(canvas)
        nodes = _followers(model, canvas, taken)
        if conv not in nodes or len(conv.inputs) < 2:
            continue
        inputs = [entries.blank_of(canvas), *(value for node in nodes for value in node.inputs)]
        weights = Constants(model).initializers_behind(inputs)
        tensors = [value.const_value for value in weights if value.const_value is not None]
        if sum(map(byte_size, tensors)) > _MOST_BYTES:
            continue
        stack = _read(canvas, conv, nodes, read_constants(weights))
        if stack is not None:
            taken.update(stack.nodes)
            yield stack


def _followers(model: ir.Model, canvas: ir.Value, taken: set[ir.Node]) -> list[ir.Node]:
    """The nodes of suitable types that depend on nothing but the canvas and constants."""
    is_fixed = Constants(model).is_fixed
    nodes, maps = [], {canvas}
    for node in model.graph:
        if node.domain or node.op_type not in OP_TYPES or node in taken:
            continue
        others = [value for value in node.inputs if value not in maps]
        reads_a_map = len(others) < len(node.inputs)
        if reads_a_map and all(value is None or is_fixed(value) for value in others):
            nodes.append(node)
            maps.update(node.outputs)
    return nodes


def _read(
    canvas: ir.Value, conv: ir.Node, candidates: list[ir.Node], constants: Constants
) -> Stack | None:
    weight = constants.get(conv.inputs[1])
    if weight is None or weight.ndim != 4:
        return None
    layers = Layers(canvas, weight.shape[1], constants)
    covered: set[ir.Node] = set()
    for node in candidates:
        if node not in covered and any(value in layers.maps for value in node.inputs):
            with contextlib.suppress(Unmatched):
                covered.update(layers.read(node))
    nodes = _around_convolutions([node for node in candidates if node in covered])

    for node in (*entries.making_of(canvas), *nodes):
        _fold_shapes(node.outputs[0])
    transposes = [reader for node in nodes for reader in _to_channels_last(node)]
    members = {*nodes, *transposes}
    results = [
        _result(node, layers)
        for node in (*nodes, *transposes)
        if node.outputs[0].is_graph_output() or not members.issuperset(node.outputs[0].consumers())
    ]
    entry = entries.entry_for(canvas, constants)
    if not may_pay([result.step for result in results], entry, shape_of(canvas)):
        return None
    inputs = {value for node in nodes for value in node.inputs if value is not None}
    arrays = {value: constants.get(value) for value in inputs if constants.is_fixed(value)}
    return Stack(canvas, entry, [*nodes, *transposes], arrays, results)


def _around_convolutions(nodes: list[ir.Node]) -> list[ir.Node]:
    """The nodes that follow a convolution or lead to one. Others only happen to read the canvas."""
    kept: set[ir.Node] = set()
    for node in nodes:
        if node.op_type in CONVOLUTIONS or not kept.isdisjoint(node.predecessors()):
            kept.add(node)
    for node in reversed(nodes):
        if not kept.isdisjoint(node.successors()):
            kept.add(node)
    return [node for node in nodes if node in kept]


def _fold_shapes(value: ir.Value) -> None:
    """Give Shape nodes their known results, so that a map need not be made just to be measured."""
    sizes, readers = shape_of(value), value.consumers()
    measurers = [reader for reader in readers if (reader.domain, reader.op_type) == ("", "Shape")]
    if sizes is None or not known(*sizes):
        return
    if len(measurers) == len(readers):  # `replace` would then prune nodes of the stack
        return
    for node in measurers:
        axes = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
        g = Trace(f"{node.outputs[0].name}/known")
        replace(node, g, [g.term(np.array(sizes[axes], np.int64))])


def _to_channels_last(node: ir.Node) -> Iterator[ir.Node]:
    """The readers that put a node's channels last, as anchor heads do, and as rows have them."""
    for reader in node.outputs[0].consumers():
        is_transpose = (reader.domain, reader.op_type) == ("", "Transpose")
        order = tuple(reader.attributes.get_ints("perm", ())) if is_transpose else ()
        if order == (0, 2, 3, 1) and reader.graph is node.graph:
            yield reader


def _result(node: ir.Node, layers: Layers) -> Result:
    value, is_channels_last = node.outputs[0], node.op_type == "Transpose"
    source = node.inputs[0] if is_channels_last else value
    assert source is not None
    shape = tuple(size if known(size) else None for size in shape_of(value) or [None] * 4)
    return Result(value, layers.maps[source], is_channels_last, shape)
