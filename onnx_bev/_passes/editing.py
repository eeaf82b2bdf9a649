"""Graph edits that the passes share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_bev._errors import ModelError
from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.loading import graphs, without_weights
from onnx_bev._tracing import Term, Trace


def label(node: ir.Node) -> str:
    """How errors name a node."""
    if node.name:
        return f"node {node.name!r} ({node.op_type})"
    output = next((value.name for value in node.outputs if value.name), None)
    return f"unnamed node with output {output!r} ({node.op_type})"


def trace_for(node: ir.Node) -> Trace:
    """A trace whose names derive from one that is unique in the node's scope."""
    return Trace(next((value.name for value in node.outputs if value.name), node.op_type))


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def replace(node: ir.Node, trace: Trace, results: Sequence[Term | None]) -> None:
    """Put the traced nodes in the place of `node`; `results` take over its outputs' names and uses."""
    assert node.graph is not None
    pairs = [
        (old, new.value)
        for old, new in zip(node.outputs, results, strict=True)
        if old.name and new is not None
    ]
    inputs = node.inputs
    ir.convenience.replace_nodes_and_values(
        node.graph,
        node,
        [node],
        trace.tape.nodes,
        [old for old, _ in pairs],
        [new for _, new in pairs],
    )
    prune(inputs)


def prune(values: Iterable[ir.Value | None]) -> None:
    """Remove those of `values` that nothing uses any more, and whatever only they needed."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if value is None or value.graph is None or is_used(value) or value.is_graph_input():
            continue
        producer = value.producer()
        if value.is_initializer():
            del value.graph.initializers[value.name or ""]
        elif (
            producer
            and producer.graph
            and not producer.domain
            and not any(map(is_used, producer.outputs))
        ):
            pending += producer.inputs
            producer.graph.remove(producer, safe=True)


def inline(model: ir.Model, wanted: Callable[[ir.Node], bool]) -> None:
    """Inline every local function that holds a wanted node, at any depth, and drop unused functions.

    The bodies that `lower` embeds for our own operators are dropped too: the kernels stand for them.
    """
    for key in [key for key in model.functions if key[0] == DOMAIN]:
        del model.functions[key]
    for graph in graphs(model):
        for node in graph:
            if node.domain == DOMAIN:
                node.overload = ""
    holders: set[ir.OperatorIdentifier] = set()
    while found := [
        function
        for key, function in model.functions.items()
        if key not in holders
        and any(wanted(n) or n.op_identifier() in holders for n in function.all_nodes())
    ]:
        for function in found:
            holders.add(function.identifier())
            # onnx lets a function import another standard opset, where its operators are the same in both.
            if "" in function.opset_imports and "" in model.opset_imports:
                function.opset_imports[""] = model.opset_imports[""]
            for slot, value in enumerate(
                function.outputs
            ):  # the inliner would rename a value returned as it is
                if value.is_graph_input() or value in function.outputs[:slot]:
                    function.opset_imports.setdefault("", model.opset_imports.get("", 18))
                    function.append(copy := ir.node("Identity", [value]))
                    function.outputs[slot] = copy.outputs[0]
            for node in function.all_nodes():
                node.name = f"{function.name}/{node.name or node.op_type}"
    if holders:
        try:
            common.InlinePass(lambda function: function.identifier() in holders)(model)
        except Exception as error:
            raise ModelError(
                f"cannot inline the model's functions: {error.__cause__ or error}"
            ) from None
        common.RemoveUnusedFunctionsPass()(model)
        common.NameFixPass()(model)


def raise_opset(model: ir.Model, version: int) -> None:
    """Convert the standard nodes of an older model to opset `version`."""
    current = model.opset_imports[""]
    inline(model, lambda node: True)  # onnx's converter leaves functions out
    common.NameFixPass()(model)
    try:
        converted = ir.from_proto(
            onnx.version_converter.convert_version(without_weights(model), version)
        )
    except Exception as error:
        raise ModelError(
            f"cannot raise the model from opset {current} to {version}: {error}"
        ) from None
    # The converter rebuilds the graph from what it understands, so put the rest back.
    old, new = model.graph, converted.graph
    for name, value in new.initializers.items():
        if name in old.initializers:
            value.const_value = old.initializers[name].const_value
    old_values = ir.convenience.create_value_mapping(old)
    for name, value in ir.convenience.create_value_mapping(new).items():
        if (before := old_values.get(name)) is None:
            continue
        value.doc_string, value.shape = before.doc_string, before.shape
        value.type = before.type or value.type
        value.metadata_props.update(before.metadata_props)
        if (node := value.producer()) and (original := before.producer()):
            node.metadata_props.update(original.metadata_props)
    new.metadata_props.update(old.metadata_props)
    model.graph = new
    model.ir_version = max(
        model.ir_version,
        onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)]),
    )
