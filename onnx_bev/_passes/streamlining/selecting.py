"""Computing only the rows that a Gather reads.

A detector decodes every anchor's box, and then picks the few whose scores pass. But a box depends
only on its own row, so the Gather can move in front of the decoding:

    (Exp(sizes) * anchors)[rows]    becomes    Exp(sizes[rows]) * anchors[rows]

On the way up, the gathered axis may turn out to be several, as the cells of `[1, C, H, W]` are.
Those are its `Axes`. A picked tensor keeps its rank, with the sizes K, 1, ... in their place, so
each node's attributes still hold. The Gathers end at a Conv, and the session then computes only
those cells of it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnx_bev._passes.graph.editing import replace, trace_for
from onnx_bev._passes.graph.matching import Unmatched, attribute, matching, require, source
from onnx_bev._passes.graph.values import fixed_shape, shape_of
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._tracing import Term, Trace

Axes = range
"""Neighbouring axes, which the indices count through as if they were one."""

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_ELEMENTWISE = {
    *("Abs", "Add", "Ceil", "Clip", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Sub"),
    *("Atan", "Cos", "Exp", "Log", "Pow", "Reciprocal", "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Xor"),
    *("Cast", "Identity", "IsNaN", "Sign", "Where"),
}
_REDUCTIONS = ("ArgMax", "ArgMin", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_CELLS = range(2, 4)
_LEAST_ELEMENTS = 2**13
"""A Gather stays where it is unless it spares a tensor of this size."""


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    if (shape := fixed_shape(value)) is None:
        raise Unmatched
    return shape


def _rank(value: ir.Value | None) -> int | None:
    shape = None if value is None else shape_of(value)
    return None if shape is None else len(shape)


def _picked_shape(value: ir.Value, axes: Axes) -> list[int]:
    shape = _shape(value)
    return [*shape[: axes.start], -1, *[1] * (len(axes) - 1), *shape[axes.stop :]]


def as_vector(g: Trace, value: ir.Value) -> Term:
    """A Reshape that knows its result's type and size, as this pass needs it to."""
    vector, shape = g.term(value).reshape(-1), fixed_shape(value)
    vector.value.type = value.type
    vector.value.shape = ir.Shape([None if shape is None else math.prod(shape)])
    return vector


def _as_a_gather(node: ir.Node) -> tuple[int, ir.Value | None]:
    """The axis and the indices of `x[mask]`, or of one frame's `x.gather(1, rows.expand())`."""
    data, indices = node.inputs
    if node.op_type == "GatherND":
        sizes = (indices and shape_of(indices)) or ()
        require(len(sizes) == 2 and sizes[1] == 1 and not attribute(node, "batch_dims"))
        return 0, indices
    matching(node, "GatherElements", axis=1)
    batch, _, width = _shape(data) if _rank(data) == 3 else (0, 0, 0)
    require(batch == 1 and _shape(indices)[::2] == (1, width))
    if width > 1:
        indices = source(indices, "Expand").inputs[0]
        require(_shape(indices) == (*_shape(node.outputs[0])[:2], 1))
    return 1, indices


def as_plain_gathers(model: ir.Model) -> None:
    """The tracer writes a choice of rows in three ways."""
    for node in [node for node in model.graph if node.op_type in ("GatherElements", "GatherND")]:
        with contextlib.suppress(Unmatched):
            axis, indices = _as_a_gather(node)
            g = trace_for(node, model.opset_imports[""])
            assert indices is not None
            replace(node, g, [g.term(node.inputs[0]).take(as_vector(g, indices), axis)])


class _Rules:
    """For each kind of node: which axes of each input lead to the given axes of its output."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants

    def gathered_axis(self, node: ir.Node) -> Axes | None:
        """None unless the node is a Gather by a vector that changes from run to run."""
        if (node.domain, node.op_type) != ("", "Gather"):
            return None
        data, indices = node.inputs
        if not (rank := _rank(data)) or _rank(indices) != 1 or self._constants.is_fixed(indices):  # type: ignore[arg-type]
            return None
        axis = attribute(node, "axis", 0) % rank
        return range(axis, axis + 1)

    def input_axes(self, node: ir.Node, axes: Axes) -> list[Axes | None]:
        """None stands for an input that is used whole. Raises `Unmatched` if rows are mixed."""
        result = _shape(node.outputs[0])
        require(node.inputs and not node.domain and math.prod(result[axes.start : axes.stop]) > 1)
        if node.op_type in _ELEMENTWISE:
            return [_broadcast(_shape(x), result, axes) if x else None for x in node.inputs]
        if node.op_type in RESHAPES:
            first = _before_reshape(_shape(node.inputs[0]), result, axes)
        elif node.op_type == "Transpose":
            order = list(attribute(node, "perm", ())[axes.start : axes.stop])
            require(order and order == list(first := range(order[0], order[0] + len(axes))))
        else:
            first = self._beside_its_own_axes(node, axes)
        count = len(node.inputs)
        return [first] * count if node.op_type == "Concat" else [first, *[None] * (count - 1)]

    def _beside_its_own_axes(self, node: ir.Node, axes: Axes) -> Axes:
        """For a node that works along some axes, and may drop them."""
        rank = len(_shape(node.inputs[0]))
        own = {axis % rank for axis in self._own_axes(node)}
        drops_them = len(_shape(node.outputs[0])) < rank
        sources = [axis for axis in range(rank) if not (drops_them and axis in own)]
        require(len(sources) == len(_shape(node.outputs[0])))
        found = range(sources[axes.start], sources[axes.stop - 1] + 1)
        require(own and own.isdisjoint(found))
        return found

    def _own_axes(self, node: ir.Node) -> Sequence[int]:
        if node.op_type == "Gather":
            require(len(self._constants.required(node, 1).shape) <= 1)
        if node.op_type in ("ArgMax", "ArgMin", "Concat", "Gather", "Split"):
            return [attribute(node, "axis", 0)]
        require(node.op_type in (*_REDUCTIONS, "Slice"))
        return self._constants.required(node, 3 if node.op_type == "Slice" else 1).tolist()


def _broadcast(shape: tuple[int, ...], result: tuple[int, ...], axes: Axes) -> Axes | None:
    missing = len(result) - len(shape)
    sizes = ((1,) * missing + shape)[axes.start : axes.stop]
    if set(sizes) == {1}:
        return None
    require(sizes == result[axes.start : axes.stop] and missing <= axes.start)
    return range(axes.start - missing, axes.stop - missing)


def _before_reshape(shape: tuple[int, ...], result: tuple[int, ...], axes: Axes) -> Axes:
    """The fewest axes that hold the same elements. The sizes before them have the same product."""
    products = [math.prod(shape[:end]) for end in range(len(shape) + 1)]
    before, through = math.prod(result[: axes.start]), math.prod(result[: axes.stop])
    require(before < through and before in products and through in products)
    return range(len(products) - 1 - products[::-1].index(before), products.index(through))


class _Plan:
    """The nodes that can work on picked rows, since nothing reads any other row of theirs."""

    def __init__(self, graph: ir.Graph, rules: _Rules) -> None:
        self.input_axes: dict[ir.Node, list[Axes | None]] = {}
        self.gathers: dict[ir.Node, Axes] = {}
        self._demands: dict[tuple[ir.Node, int], Axes] = {}
        for node in reversed(graph):
            if axis := rules.gathered_axis(node):
                self.gathers[node] = self._demands[node, 0] = axis
                continue
            with contextlib.suppress(Unmatched):
                found = self.input_axes[node] = rules.input_axes(node, self._demand_on(node))
                self._demands |= {(node, slot): axes for slot, axes in enumerate(found) if axes}

    def _demand_on(self, node: ir.Node) -> Axes:
        require(not any(value.is_graph_output() for value in node.outputs))
        demands = {self._demands.get(use) for value in node.outputs for use in value.uses()}
        axes = demands.pop() if len(demands) == 1 else None
        if axes is None:
            raise Unmatched
        return axes

    def spares_much(self, gather: ir.Node) -> bool:
        pending, seen = [gather.inputs[0]], set()
        while pending:
            value: Any = pending.pop()
            node = value.producer()
            if node in seen or not (node in self.input_axes or node in self.gathers):
                continue
            seen.add(node)
            if node in self.input_axes and math.prod(_shape(value)) >= _LEAST_ELEMENTS:
                return True
            slots = self.input_axes.get(node) or [self.gathers[node], None]
            pending += (x for x, axes in zip(node.inputs, slots, strict=True) if axes)
        return False


class _Picker:
    """Traces picked copies of nodes. Gathers with the same indices share those."""

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan
        self._picked: dict[tuple[ir.Value, Axes, ir.Value], ir.Value] = {}
        self._indices: dict[tuple[ir.Value, ir.Value], ir.Value] = {}

    def pick(self, g: Trace, value: ir.Value, axes: Axes, rows: ir.Value) -> Term:
        if (value, axes, rows) not in self._picked:
            self._picked[value, axes, rows] = self._compute(g, value, axes, rows).value
        return g.term(self._picked[value, axes, rows])

    def _compute(self, g: Trace, value: ir.Value, axes: Axes, rows: ir.Value) -> Term:
        node: Any = value.producer()
        if self._plan.gathers.get(node) == axes:  # `x[first][rows]` is `x[first[rows]]`
            return self.pick(g, node.inputs[0], axes, self._composed(g, node.inputs[1], rows))
        if node not in self._plan.input_axes:
            return _gathered(g, value, axes, rows)
        pairs = zip(node.inputs, self._plan.input_axes[node], strict=True)
        inputs = [self.pick(g, x, own, rows) if own else x for x, own in pairs]
        if node.op_type in RESHAPES:
            return inputs[0].reshape(*_picked_shape(value, axes))
        results = g.op(node.op_type, *inputs, outputs=len(node.outputs), **node.attributes)
        for old, new in zip(node.outputs, results, strict=True):
            self._picked[old, axes, rows] = new.value
        return results[node.outputs.index(value)]

    def _composed(self, g: Trace, first: ir.Value, rows: ir.Value) -> ir.Value:
        key = _before_reshapes(first), rows
        if key not in self._indices:
            self._indices[key] = g.term(first).take(rows).value
        return self._indices[key]


def _before_reshapes(value: Any) -> ir.Value:
    while (node := value.producer()) is not None and node.op_type in RESHAPES:
        value = node.inputs[0]
    return value


def _gathered(g: Trace, value: ir.Value, axes: Axes, rows: ir.Value) -> Term:
    whole = g.term(value)
    if len(axes) == 1:
        return whole.take(rows, axes.start)
    shape, picked = _shape(value), _picked_shape(value, axes)
    if axes == _CELLS and len(shape) == 4 and shape[0] == 1:  # as the session holds a map
        cells = whole.transpose(0, 2, 3, 1).reshape(math.prod(shape[2:]), shape[1])
        return cells.take(rows).transpose(1, 0).reshape(*picked)
    merged = whole.reshape(*shape[: axes.start], -1, *shape[axes.stop :])
    return merged.take(rows, axes.start).reshape(*picked)


def select_early(model: ir.Model, constants: Constants) -> None:
    plan = _Plan(model.graph, _Rules(constants))
    picker = _Picker(plan)
    # All are traced before any is replaced, since a later one may pick from an earlier one's input.
    traced = []
    for node in filter(plan.spares_much, reversed(plan.gathers)):
        g, (data, rows) = trace_for(node, model.opset_imports[""]), node.inputs
        assert data is not None and rows is not None
        traced.append((node, g, g.Identity(picker.pick(g, data, plan.gathers[node], rows))))
    for node, g, _ in traced:
        model.graph.insert_before(node, g.tape.nodes)
    for node, _, result in traced:
        old = node.outputs[0]
        ir.convenience.replace_all_uses_with(old, result.value, replace_graph_outputs=True)
        result.value.name, old.name = old.name, f"{old.name}/unused"
        result.value.type, result.value.shape = old.type, old.shape
        result.value.meta.update(old.meta)
