"""Putting a bridge node and an If in the place of a stack, and taking them out again.

    is_done, rows, index, places = SparseLayers(the entry's operands)
    results = If(is_done, then: the maps, gathered from their rows, else: the stack's own nodes)

`rows` and `index` hold every result's rows and layout, flat and end to end. A line of `places`
says where a result starts and stops in each of the two, and then gives its B, H and W.

A map of which only some cells are gathered, as a box head's, is not made at all. Each such Gather
gets a second bridge node, which computes those cells. Only one side of this Concat has any rows:

    Concat(SelectedCells(is_done, indices), Gather(the If's map, no indices if is_done))
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._opdef import Operator
from onnx_bev._passes.empty_road.branching import branch
from onnx_bev._passes.empty_road.stacks import Result, Selection, Stack
from onnx_bev._passes.files.loading import deserialize, serialize
from onnx_bev._passes.graph.editing import prune, replace, trace_for
from onnx_bev._passes.resolving.unknown import NodeKind
from onnx_bev._runtime import bridge
from onnx_bev._runtime.empty_road.node import SELECTED_CELLS, SPARSE_LAYERS, outputs_of
from onnx_bev._runtime.empty_road.program import Program
from onnx_bev._tracing import END, Term, Trace, data_type

AddNode = Callable[[Trace, Operator, bridge.Runner, Sequence[Term]], list[Term]]


def rewrite(model: ir.Model, stack: Stack, program: Program, handles: list[int]) -> set[NodeKind]:
    """Replace a stack's nodes, and add to `handles`. Returns the kinds of its bridge nodes."""
    kinds = set()

    def add_node(g: Trace, op: Operator, run: bridge.Runner, inputs: Sequence[Term]) -> list[Term]:
        outputs, kind = outputs_of(op), bridge.node_kinds[op, len(inputs)]
        handles.append(bridge.add(bridge.Target(run, outputs, program.title, "")))
        kinds.add(kind)
        model.opset_imports[kind.domain] = kind.opset
        raw = g.op(kind.op_type, handles[-1], *inputs, outputs=len(outputs), domain=kind.domain)
        for term, output in zip(raw, outputs, strict=True):
            term.value.dtype = data_type(output.dtype)
        return raw

    name = f"{stack.canvas.name}/empty_road"
    g = Trace(name, model.opset_imports[""])
    raw = add_node(g, SPARSE_LAYERS, program, stack.entry.operands(g, stack.canvas))
    is_done = raw[0].without_axis(0).to(bool)
    maps = _gathered(Trace(f"{name}/then", g.opset), stack.results, raw[1:])
    choice = branch(model.graph, stack, is_done, maps)
    for number, (result, value) in enumerate(zip(stack.results, choice.outputs, strict=True)):
        for selection in result.selections:
            value.shape = ir.Shape([None] * 4)
            _select(selection, value, is_done, program.selector(number, selection.width), add_node)
    return kinds


def _gathered(g: Trace, results: Sequence[Result], raw: Sequence[Term]) -> list[Term]:
    rows, index, places = (g.term(term.value).without_axis(0) for term in raw)
    maps = []
    for number, result in enumerate(results):
        place = places.take(number)
        own_rows = rows.cut(place.take([0]), place.take([1])).reshape(-1, result.map.channels)
        own_index = g.Reshape(index.cut(place.take([2]), place.take([3])), place.cut(4))
        cells = own_rows.take(own_index)
        maps.append(cells if result.is_channels_last else cells.transpose(0, 3, 1, 2))
    return maps


def _select(
    selection: Selection, cells: ir.Value, is_done: Term, run: bridge.Runner, add_node: AddNode
) -> None:
    g = trace_for(selection.node, is_done.trace.opset)
    indices, done = g.term(selection.node.inputs[1]).to(np.int64), g.term(is_done.value)
    (computed,) = add_node(g, SELECTED_CELLS, run, [done.to(np.uint8), indices])
    unless_done = indices.cut(0, g.Where(done, [0], [END]))
    dense = g.term(cells).reshape(-1, selection.width).take(unless_done)
    rows = g.Concat(computed.without_axis(0), dense, axis=0)
    replace(selection.node, g, [rows.reshape(*selection.shape)])


def with_dense_layers(private_model: bytes) -> bytes:
    """A session's model with each stack's own nodes back in place, for another provider."""
    model = deserialize(onnx.load_from_string(private_model))
    for op, undo in ((SELECTED_CELLS, _undo_selecting), (SPARSE_LAYERS, _undo)):
        for node in list(model.graph):
            if node.domain and bridge.operator_behind(node.op_type) == op.full_name:
                undo(model.graph, node)
    NameFixPass()(model)
    return serialize(model).SerializeToString()


def _undo_selecting(graph: ir.Graph, bridge_node: ir.Node) -> None:
    (squeeze,) = bridge_node.successors()
    (concat,) = squeeze.successors()
    gather = concat.predecessors()[1]
    unused = [gather.inputs[1], *bridge_node.inputs]
    gather.replace_input_with(1, bridge_node.inputs[2])
    concat.outputs[0].replace_all_uses_with(gather.outputs[0])
    graph.remove([concat, squeeze, bridge_node], safe=True)
    prune(unused)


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
