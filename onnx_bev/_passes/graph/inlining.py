"""Inlining local functions, so that each of our nodes has one set of attributes and shapes."""

from __future__ import annotations

import graphlib
from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_bev._errors import ModelError
from onnx_bev._passes.graph.kept_nodes import drop_bodies

MOST_NODES = 2_000_000
"""Functions that each call the next twice can make a small file stand for any number of nodes."""


def inline(model: ir.Model, wanted: Callable[[ir.Node], bool]) -> None:
    """Inline every local function that holds a wanted node at any depth."""
    drop_bodies(model)
    if not model.functions:
        return
    functions = _callees_first(model)
    _refuse_too_many_nodes(model, functions)

    holders: set[ir.OperatorIdentifier] = set()
    for function in functions:
        if any(wanted(node) or node.op_identifier() in holders for node in function.all_nodes()):
            holders.add(function.identifier())
            _prepare(function, model.opset_imports.get(""))
    if not holders:
        return
    try:
        common.InlinePass(lambda function: function.identifier() in holders)(model)
    except Exception as error:
        cause = error.__cause__ or error
        raise ModelError(f"cannot inline the model's functions: {cause}") from None
    common.RemoveUnusedFunctionsPass()(model)
    common.NameFixPass()(model)


def _callees_first(model: ir.Model) -> list[ir.Function]:
    calls = {
        key: {node.op_identifier() for node in function.all_nodes()} & model.functions.keys()
        for key, function in model.functions.items()
    }
    try:
        return [model.functions[key] for key in graphlib.TopologicalSorter(calls).static_order()]
    except graphlib.CycleError as error:
        _, name, _ = error.args[1][0]
        raise ModelError(f"the model's function {name!r} calls itself") from None


def _refuse_too_many_nodes(model: ir.Model, callees_first: list[ir.Function]) -> None:
    sizes: dict[ir.OperatorIdentifier, int] = {}

    def size(graph: ir.Graph) -> int:
        return sum(sizes.get(node.op_identifier(), 1) for node in graph.all_nodes())

    for function in callees_first:
        sizes[function.identifier()] = size(function.graph)
    if size(model.graph) > MOST_NODES:
        raise ModelError(f"the model's functions expand to more than {MOST_NODES:,} nodes")


def _prepare(function: ir.Function, model_opset: int | None) -> None:
    """Work around what onnx-ir's inliner refuses or loses."""
    # onnx lets a function import another standard opset, if its operators are the same in both.
    if "" in function.opset_imports and model_opset is not None:
        function.opset_imports[""] = model_opset
    # The inliner would rename a value that is returned as it came in, or returned twice.
    for slot, value in enumerate(function.outputs):
        if value.is_graph_input() or value in function.outputs[:slot]:
            function.opset_imports.setdefault("", model_opset or 18)
            copy = ir.node("Identity", [value])
            function.append(copy)
            function.outputs[slot] = copy.outputs[0]
    for node in function.all_nodes():
        node.name = f"{function.name}/{node.name or node.op_type}"
