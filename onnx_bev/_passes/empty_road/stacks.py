"""A stack is the nodes after a canvas, or after an image, that can be computed on rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import Shape, known
from onnx_bev._passes.empty_road import entries
from onnx_bev._passes.empty_road.canvases import canvases
from onnx_bev._passes.empty_road.layers import CONVOLUTIONS, OP_TYPES, Layers, is_plain_3x3
from onnx_bev._passes.empty_road.maps import Map
from onnx_bev._passes.files.weights import byte_size
from onnx_bev._passes.graph.editing import replace
from onnx_bev._passes.graph.matching import Unmatched, attribute, matching, only_reader, require
from onnx_bev._passes.graph.values import fixed_shape, shape_of
from onnx_bev._passes.standard.constants import Constants, ReadConstants
from onnx_bev._tracing import Trace

_LEAST_IMAGE = 2**19
"""In elements. On a smaller map, the copies into and out of the rows cost what Winograd saves."""
_MOST_BYTES = 2**28
"""Of a stack's weights. They are held twice, and may end up in a message of at most 2 GB."""


@dataclass
class Selection:
    """A Gather of some cells of a map, or of some parts of cells such as anchors."""

    node: ir.Node
    shape: tuple[int, ...]
    """Of its result, with -1 for the number of indices."""

    @property
    def width(self) -> int:
        return -math.prod(self.shape)


@dataclass
class Result:
    """A value of a stack that the rest of the model reads."""

    value: ir.Value
    map: Map
    is_channels_last: bool
    shape: Shape
    """The sizes that are known."""
    selections: list[Selection]
    """If there are any, nothing else reads it."""


@dataclass
class Stack:
    canvas: ir.Value
    entry: entries.Entry
    nodes: list[ir.Node]
    constants: dict[ir.Value, Array | None]
    """The nodes' constant inputs."""
    results: list[Result]

    @property
    def title(self) -> str:
        count = sum(node.op_type in CONVOLUTIONS for node in self.nodes)
        return f"{count} convolution{'s' * (count != 1)} after {self.canvas.name!r}"


def find_stacks(
    model: ir.Model,
    read_constants: ReadConstants,
    is_wanted: Callable[[Stack], bool],
    on_images: bool = False,
) -> Iterator[Stack]:
    """The stacks of the main graph, whose values must have their inferred shapes."""
    starts = [(canvas, conv, False) for canvas, conv in canvases(model.graph)]
    if on_images:
        starts += [(image, conv, True) for image, conv in images(model.graph)]
    tried: set[tuple[ir.Value, bool]] = set()
    taken: set[ir.Node] = set()
    is_fixed = Constants(model).is_fixed
    for canvas, conv, is_image in starts:
        if (canvas, is_image) in tried or not taken.isdisjoint([conv, canvas.producer()]):
            continue
        tried.add((canvas, is_image))
        nodes = _followers(model, canvas, is_fixed, taken, is_image)
        if conv not in nodes or len(conv.inputs) < 2:
            continue
        blank = None if is_image else entries.blank_of(canvas)
        inputs = [blank, *(value for node in nodes for value in node.inputs)]
        weights = Constants(model).initializers_behind(inputs)
        tensors = [value.const_value for value in weights if value.const_value is not None]
        if sum(map(byte_size, tensors)) > _MOST_BYTES:
            continue
        stack = _read(canvas, conv, nodes, read_constants(weights), is_image)
        if stack is not None and is_wanted(stack):
            taken.update(stack.nodes)
            yield stack


def images(graph: ir.Graph) -> Iterator[tuple[ir.Value, ir.Node]]:
    """Each large map of a known size, with a plain 3x3 Conv that reads it."""
    for conv in [node for node in graph if not node.domain and is_plain_3x3(node)]:
        image = conv.inputs[0]
        sizes = fixed_shape(image) or ()
        if image and len(sizes) == 4 and math.prod(sizes) >= _LEAST_IMAGE:
            yield image, conv


def _followers(
    model: ir.Model,
    canvas: ir.Value,
    is_fixed: Callable[[ir.Value], bool],
    taken: set[ir.Node],
    is_image: bool,
) -> list[ir.Node]:
    """The nodes of suitable types that depend on nothing but the canvas and constants.

    On an image, onnxruntime is the faster for all convolutions but the plain 3x3.
    """
    nodes, maps = [], {canvas}
    for node in model.graph:
        if node.domain or node.op_type not in OP_TYPES or node in taken:
            continue
        if is_image and node.op_type in CONVOLUTIONS and not is_plain_3x3(node):
            continue
        others = [value for value in node.inputs if value not in maps]
        reads_a_map = len(others) < len(node.inputs)
        if reads_a_map and all(value is None or is_fixed(value) for value in others):
            nodes.append(node)
            maps.update(node.outputs)
    return nodes


def _read(
    canvas: ir.Value, conv: ir.Node, candidates: list[ir.Node], constants: Constants, is_image: bool
) -> Stack | None:
    weight = constants.get(conv.inputs[1])
    if weight is None or weight.ndim != 4:
        return None
    layers = Layers(canvas, weight.shape[1], constants)
    covered: set[ir.Node] = set()
    fused: set[ir.Node] = set()
    for node in candidates:
        if node not in covered and any(value in layers.maps for value in node.inputs):
            with contextlib.suppress(Unmatched):
                read = layers.read(node)
                covered.update(read)
                fused.update(read if node.op_type in CONVOLUTIONS else ())
    nodes = [node for node in candidates if node in covered]
    nodes = _leading_to(fused, nodes) if is_image else _around_convolutions(nodes)

    for node in (*([] if is_image else entries.making_of(canvas)), *nodes):
        _fold_shapes(node.outputs[0])
    transposes = [reader for node in nodes for reader in _to_channels_last(node)]
    members = {*nodes, *transposes}
    results = [
        _result(node, layers)
        for node in (*nodes, *transposes)
        if node.outputs[0].is_graph_output() or not members.issuperset(node.outputs[0].consumers())
    ]
    if not results:
        return None
    entry = entries.Whole() if is_image else entries.entry_for(canvas, constants)
    inputs = {value for node in nodes for value in node.inputs if value is not None}
    arrays = {value: constants.get(value) for value in inputs if constants.is_fixed(value)}
    return Stack(canvas, entry, [*nodes, *transposes], arrays, results)


def _around_convolutions(nodes: list[ir.Node]) -> list[ir.Node]:
    """The nodes that follow a convolution or lead to one. Others only happen to read the canvas."""
    kept: set[ir.Node] = set()
    for node in nodes:
        if node.op_type in CONVOLUTIONS or not kept.isdisjoint(node.predecessors()):
            kept.add(node)
    return _leading_to(kept, nodes)


def _leading_to(ends: set[ir.Node], nodes: list[ir.Node]) -> list[ir.Node]:
    kept = set(ends)
    for node in reversed(nodes):
        if not kept.isdisjoint(node.successors()):
            kept.add(node)
    return [node for node in nodes if node in kept]


def _fold_shapes(value: ir.Value) -> None:
    """Give Shape nodes their known results, so that a map need not be made just to be measured."""
    sizes, readers = fixed_shape(value), value.consumers()
    measurers = [reader for reader in readers if (reader.domain, reader.op_type) == ("", "Shape")]
    if sizes is None:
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
    selections = []
    with contextlib.suppress(Unmatched):
        require(is_channels_last)
        selections = _selections(only_reader(node), layers.maps[source].channels)
    return Result(value, layers.maps[source], is_channels_last, shape, selections)


def _selections(reader: ir.Node | None, channels: int) -> list[Selection]:
    """The Gathers that are all that read a Reshape of cells to such as `[1, anchors, 7]`."""
    rows = matching(reader, "Reshape").outputs[0]
    sizes = fixed_shape(rows) or ()
    require(sizes and all(sizes) and not rows.is_graph_output())
    selections = []
    for node, slot in rows.uses():
        axis = attribute(matching(node, "Gather"), "axis", 0) % len(sizes)
        indices = node.inputs[1]
        require(slot == 0 and node.graph is rows.graph and math.prod(sizes[:axis]) == 1)
        require(indices is not None and len(shape_of(indices) or ()) == 1)
        selections.append(Selection(node, (*sizes[:axis], -1, *sizes[axis + 1 :])))
    require(all(channels % selection.width == 0 for selection in selections))
    return selections
