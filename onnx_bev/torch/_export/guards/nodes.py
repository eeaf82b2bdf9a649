"""Turning the guards that an exporter wrote as extra outputs into checks that fail a run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnx_bev._passes.files.loading import load
from onnx_bev._passes.graph.editing import prune
from onnx_bev._passes.resolving.resolve import resolve
from onnx_bev._passes.shapes.symbolic import known_elements
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._tracing import Term, Trace
from onnx_bev.torch._export.guards.recording import Guard

_ON_SIZES = ("Ceil", "Div", "Floor", "Mod", "Neg", "Pow", "ReduceProd", "ReduceSum", "Sqrt", "Xor")
"""What models compute from sizes, besides what is always folded."""


def _make_constant(value: ir.Value, elements: ir.TensorProtocol) -> None:
    constant = ir.node("Constant", [], {"value": elements})
    constant.outputs[0].name = f"{value.name}/known"
    assert value.graph is not None
    value.graph.insert_before(value.graph[0], constant)
    for user, slot in list(value.uses()):
        user.replace_input_with(slot, constant.outputs[0])


def _fold_pads(model: ir.Model) -> None:
    """The tracing exporter computes a Pad's amounts in ten nodes, which hides its result's size."""
    constants = Constants(model)
    for amounts in [node.inputs[1] for node in model.graph if _has_amounts(node)]:
        if amounts is not None and (array := constants.get(amounts)) is not None:
            _make_constant(amounts, ir.tensor(array))


def _has_amounts(node: ir.Node) -> bool:
    return node.op_type == "Pad" and len(node.inputs) > 1


def _can_fail(path: Path, count: int) -> list[bool]:
    """For the last `count` outputs. `x.shape[1] == 4` cannot fail if the file fixes that size."""
    loaded = load(path)
    graph = loaded.model.graph
    _fold_pads(loaded.model)
    resolve(loaded)
    for value in [value for node in graph for value in node.outputs if node.op_type != "Constant"]:
        if (elements := known_elements(value)) is not None:
            _make_constant(value, elements)
    constants = Constants(loaded.model, loaded.files, also_folded=_ON_SIZES)
    return [not constants.get(condition) for condition in graph.outputs[-count:]]


def _after(zero: Term, values: Term, dtype: Any) -> Term:
    """The same values, from a node that waits for the checks."""
    nothing = zero.trace.Cast(zero, to=int(dtype))
    return values | nothing if dtype == ir.DataType.BOOL else values - nothing


def _chain(model: ir.Model, checks: Sequence[tuple[ir.Value, Guard]]) -> None:
    """Each check waits for the one before it, and each output for the last.

    onnxruntime works through a node's newest input first. So it makes each check as soon as it
    can, before a later step fails in some other way for want of what the check asks for.
    """
    graph, g = model.graph, Trace("onnx_bev.guards", model.opset_imports.setdefault("", 18))
    zero = None
    for condition, guard in checks:
        zero = g.require(g.term(condition), guard.message, after=zero)
    assert zero is not None
    # The output's own node may become a newer one, by a fusion. A Reshape does not, and is free.
    olds = list(graph.outputs)
    reshaped = [g.Reshape(old, g.Shape(old)) for old in olds]
    for slot, (old, same) in enumerate(zip(olds, reshaped, strict=True)):
        new = graph.outputs[slot] = _after(zero, same, old.dtype).value
        new.type, new.shape = old.type, old.shape
        if not old.is_graph_input() and not old.is_initializer():
            old.name, new.name = new.name, old.name
    graph.extend(g.tape.nodes)


def add_checks(path: Path, guards: Sequence[Guard]) -> list[Guard]:
    """Rewrite a file whose last outputs are these guards' conditions. Returns the guards kept."""
    if not guards:
        return []
    can_fail = _can_fail(path, len(guards))
    model = ir.from_proto(onnx.load(path, load_external_data=False))
    conditions = [model.graph.outputs.pop() for _ in guards][::-1]
    pairs = zip(conditions, guards, strict=True)
    checks = [pair for pair, is_kept in zip(pairs, can_fail, strict=True) if is_kept]
    if checks:
        _chain(model, checks)
    prune(conditions)
    path.write_bytes(ir.to_proto(model).SerializeToString())
    return [guard for _, guard in checks]
