"""Inferring types and shapes in one sweep, in files whose own declarations cannot be trusted.

Tools that edit a graph leave stale shapes behind, and an exporter can only guess what comes out of
a custom node. So every declaration is set aside first. It then only fills the gaps that inference
leaves, and a guessed shape does not even do that. What a tool copied from a wrong rule of onnx's is
a guess too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from onnx_bev._opdef.shapes import Shape, known, may_match
from onnx_bev._ops.registry import is_ours
from onnx_bev._passes.graph.values import bodies, nodes_of, set_shape, shape_of
from onnx_bev._passes.shapes import by_onnx
from onnx_bev._passes.shapes.hidden_sizes import functions_may_mislead
from onnx_bev._passes.shapes.symbolic import Description, SymbolicShapes

_DECLARED = "onnx_bev.declared"
_GUESSED = "onnx_bev.guessed"
_NOTHING = Description(None, None)


def declared(value: ir.Value) -> Description:
    """What the file said about a value, once `set_aside` has run. A guessed shape is left out."""
    return value.meta.get(_DECLARED, _NOTHING)


def _computed_values(model: ir.Model) -> Iterator[ir.Value]:
    for node in nodes_of(model.graph):
        yield from node.outputs


def set_aside(model: ir.Model, foreign_nodes: Iterable[ir.Node] = ()) -> None:
    """Clear the declarations, and mark those at and after `foreign_nodes` as guessed."""
    for value in _computed_values(model):
        value.meta[_DECLARED] = Description(value.type, shape_of(value))
        value.type = value.shape = None

    _mark_as_guessed([value for node in foreign_nodes for value in node.outputs], model)


def _mark_as_guessed(pending: list[ir.Value], model: ir.Model) -> None:
    """Disbelieve the declared shapes of these values, and of all that is computed from them."""
    owners = {body: node for node in nodes_of(model.graph) for body in bodies(node)}
    while pending:
        value = pending.pop()
        if _GUESSED in value.meta:
            continue
        claimed = declared(value)
        value.meta[_GUESSED] = claimed.shape
        value.meta[_DECLARED] = Description(claimed.type, None)
        pending += [output for user in value.consumers() for output in user.outputs]
        if value.is_graph_output() and value.graph in owners:
            pending += owners[value.graph].outputs


def in_order(graph: ir.Graph) -> Iterator[ir.Node]:
    """The nodes, each after those of its subgraphs, and including any that replace the last."""
    for node in graph:
        for body in bodies(node):
            _type_body_inputs(node, body)
            yield from in_order(body)
        yield node


def _type_body_inputs(node: ir.Node, body: ir.Graph) -> None:
    """A Loop or a Scan hands its inputs on in order. Their shapes may change from step to step."""
    for outer, inner in zip(node.inputs, body.inputs, strict=False):
        if outer is not None and inner.type is None:
            inner.type = outer.type


def _from_bodies(node: ir.Node) -> list[Description]:
    """The outputs of an If, a Loop or a Scan have the types of its body's last outputs."""
    count = len(node.outputs)
    results = [body.outputs[-count:] for body in bodies(node)]
    if any(len(values) != count for values in results):
        return [_NOTHING] * count
    return [
        Description(values[0].type, _common_shape(values) if node.op_type == "If" else None)
        for values in zip(*results, strict=True)
    ]


def _common_shape(branches: Sequence[ir.Value]) -> Shape | None:
    first, last = shape_of(branches[0]), shape_of(branches[-1])
    if first is None or last is None or len(first) != len(last):
        return None
    return tuple(dim if dim == other else None for dim, other in zip(first, last, strict=True))


def refine(shape: Shape | None, other: Shape | None) -> Shape | None:
    """`shape` with its gaps filled from `other`, unless the two contradict each other."""
    if shape is None or other is None or not may_match(shape, other):
        return other if shape is None else shape
    return tuple(
        second if first is None or (known(second) and not known(first)) else first
        for first, second in zip(shape, other, strict=True)
    )


class Sweep:
    """Infers the outputs of the nodes that it is given. They must come `in_order`."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._symbolic = SymbolicShapes(model)
        if functions_may_mislead(model):
            _mark_as_guessed(_annotated_results_of_calls(model), model)
        # Only onnx sees through functions and loops.
        loops = (node for node in nodes_of(model.graph) if node.op_type != "If" and bodies(node))
        if model.functions or next(loops, None) is not None:
            by_onnx.fill_in(model)

    def infer(self, node: ir.Node) -> None:
        results = _from_bodies(node) if bodies(node) else self._symbolic.infer(node)
        for value, found in zip(node.outputs, results, strict=True):
            if _repeats_a_doubt(declared(value).shape, found):
                _mark_as_guessed([value], self._model)
            value.type = value.type or found.type or declared(value).type
            inferred = refine(shape_of(value), found.shape)
            set_shape(value, refine(inferred, declared(value).shape))


def _annotated_results_of_calls(model: ir.Model) -> list[ir.Value]:
    calls = [node for node in nodes_of(model.graph) if node.op_identifier() in model.functions]
    inner = [value for node in calls for value in node.outputs if not value.is_graph_output()]
    return [value for value in inner if declared(value).shape is not None]


def _repeats_a_doubt(claimed: Shape | None, found: Description) -> bool:
    """Whether a declaration has the very numbers that onnx gives, and that we do not believe."""
    if claimed is None or found.doubted is None:
        return False
    adds_numbers = found.shape is not None and refine(found.shape, found.doubted) != found.shape
    return adds_numbers and may_match(claimed, found.doubted)


def restore(model: ir.Model) -> None:
    """Give the standard nodes back the declarations that held, and drop what was inferred.

    A runtime takes declared shapes on trust, and has an inference of its own. So only the graphs'
    outputs, which a valid file must describe, keep what the sweep found.
    """
    if any(value.shape is None for value in model.graph.outputs):
        by_onnx.fill_in(model)  # it may see through a Loop that a converter wrote
    for value in _computed_values(model):
        producer = value.producer()
        if producer is not None and not is_ours(producer.domain, producer.op_type):
            _restore(value)


def _restore(value: ir.Value) -> None:
    claimed, inferred = declared(value), shape_of(value)
    holds = claimed.shape is not None and claimed.type == value.type
    if claimed.shape is not None and inferred is not None:
        holds = holds and may_match(inferred, claimed.shape)
    if not value.is_graph_output():
        set_shape(value, claimed.shape if holds else None)
    elif holds:
        set_shape(value, refine(claimed.shape, inferred))
    else:
        set_shape(value, _with_names(inferred, value.meta.get(_GUESSED, claimed.shape)))


def _with_names(inferred: Shape | None, doubtful: Shape | None) -> Shape | None:
    """An inferred shape, with the rank and the names of a declared one where it lacks them."""
    if doubtful is None or (inferred is not None and len(inferred) != len(doubtful)):
        return inferred
    # Exporters have been seen to give two sizes that differ the same name.
    names = tuple(dim if not known(dim) and doubtful.count(dim) == 1 else None for dim in doubtful)
    return refine(names, inferred)
