"""Applying a threshold on the scores before the tests that need a box.

CenterPoint keeps a box if `is_in_range & (score > 0.1)`. So it decodes 500 boxes a head, of which a
few dozen pass. Here the range is tested only where the score passes, and `selecting` can then leave
the other boxes out.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnx_bev._passes.graph.editing import replace, trace_for
from onnx_bev._passes.graph.values import fixed_shape
from onnx_bev._passes.streamlining.selecting import RESHAPES, as_vector
from onnx_bev._tracing import Term


def _count(value: ir.Value | None) -> int | None:
    shape = fixed_shape(value)
    return None if shape is None else math.prod(shape)


def _conditions(mask: ir.Value) -> Iterator[ir.Value]:
    """The masks, of as many elements, that must all hold for this one to."""
    node = mask.producer()
    if node is not None and not node.domain:
        # `mask[0]` of a batch of one is a reshape too.
        is_a_reshape = node.op_type in RESHAPES or (
            node.op_type == "Gather" and fixed_shape(node.inputs[1]) == ()
        )
        parts = node.inputs if node.op_type == "And" else node.inputs[:1] if is_a_reshape else ()
        if parts and all(_count(part) == _count(mask) for part in parts):
            for part in filter(None, parts):
                yield from _conditions(part)
            return
    yield mask


def _heads_behind(value: ir.Value) -> set[ir.Node]:
    """The last convolutions that a value depends on."""
    pending, seen = [value.producer()], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += () if node.op_type == "Conv" else node.predecessors()
    return {node for node in seen if node.op_type == "Conv"}


def _all(masks: list[Term]) -> Term:
    return functools.reduce(operator.and_, masks)


def apply_cheap_masks_first(model: ir.Model) -> None:
    for node in [node for node in model.graph if (node.domain, node.op_type) == ("", "NonZero")]:
        mask = node.inputs[0]
        if mask is None or mask.dtype != ir.DataType.BOOL or len(fixed_shape(mask) or ()) != 1:
            continue
        heads = {condition: _heads_behind(condition) for condition in _conditions(mask)}
        fewest = min(heads.values(), key=len)
        cheap = [condition for condition in heads if heads[condition] <= fewest]
        costly = [condition for condition in heads if condition not in cheap]
        if costly:
            g = trace_for(node, model.opset_imports[""])
            passing = g.where_true(_all([as_vector(g, condition) for condition in cheap]))
            also_pass = _all([as_vector(g, condition).take(passing) for condition in costly])
            replace(node, g, [passing.take(g.where_true(also_pass)).new_axis(0)])
            _declare_vectors(g.tape.nodes)


def _declare_vectors(nodes: Iterable[ir.Node]) -> None:
    """`selecting` moves only a Gather whose indices it knows to be a vector."""
    for node in nodes:
        if node.op_type == "Gather" and (indices := node.inputs[1]) is not None:
            indices.dtype, indices.shape = ir.DataType.INT64, ir.Shape([None])
