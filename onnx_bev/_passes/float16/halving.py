"""Rewriting nodes to compute in float16."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._errors import raise_problems
from onnx_bev._passes.convert import finish
from onnx_bev._passes.files.loading import load
from onnx_bev._passes.files.reading import Source
from onnx_bev._passes.float16.precision import precise_nodes
from onnx_bev._passes.graph.editing import prune
from onnx_bev._passes.graph.inlining import inline
from onnx_bev._passes.graph.values import bodies
from onnx_bev._passes.resolving.resolve import resolve
from onnx_bev._passes.resolving.unknown import unrunnable_nodes
from onnx_bev._passes.standard.constants import Constants, stored_tensor
from onnx_bev._passes.standard.opsets import unlist_initializers

_FLOAT, _HALF = ir.TensorType(ir.DataType.FLOAT), ir.TensorType(ir.DataType.FLOAT16)


def _type_variables(values: Sequence[ir.Value | None], formals: Sequence[Any]) -> dict[int, str]:
    """The type variable of each float32 value that could be float16, by the value's slot."""
    found = {}
    for slot, value in enumerate(values if formals else ()):
        formal = formals[min(slot, len(formals) - 1)]  # the last may stand for any number
        if value is not None and value.type == _FLOAT and "tensor(float16)" in formal.types:
            found[slot] = formal.type_str
    return found


def _half_slots(node: ir.Node, model: ir.Model) -> tuple[list[int], list[int]]:
    """The float32 inputs and outputs that the node's schema lets become float16 together."""
    try:
        version = model.opset_imports[node.domain]
        schema = onnx.defs.get_schema(node.op_type, version, node.domain)
    except (KeyError, onnx.defs.SchemaError):
        return [], []

    inputs = _type_variables(node.inputs, schema.inputs)
    outputs = _type_variables(node.outputs, schema.outputs)
    shared = set(inputs.values()) & set(outputs.values())
    return (
        [slot for slot, name in inputs.items() if name in shared],
        [slot for slot, name in outputs.items() if name in shared],
    )


class _Halving:
    """Gives values float16 twins. The float32 ones stay, for any node that needs them."""

    def __init__(self, graph: ir.Graph, constants: Constants) -> None:
        self._graph = graph
        self._constants = constants
        self.twins: dict[ir.Value, ir.Value] = {}

    def halve(self, node: ir.Node, input_slots: list[int], output_slots: list[int]) -> None:
        for slot in input_slots:
            value = node.inputs[slot]
            assert value is not None
            if value not in self.twins:
                self.twins[value] = self._make_twin(value, node)
            node.replace_input_with(slot, self.twins[value])
        for slot in output_slots:
            half = node.outputs[slot]
            restored = ir.Value(name=half.name, type=_FLOAT, shape=half.shape)
            restored.meta.update(half.meta)
            half.replace_all_uses_with(restored, replace_graph_outputs=True)
            half.name, half.type = f"{half.name}/float16", _HALF
            node.append(ir.node("Cast", [half], {"to": ir.DataType.FLOAT}, outputs=[restored]))
            self.twins[restored] = half

    def _make_twin(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        twin = ir.Value(name=f"{value.name}/float16", type=_HALF)
        array = None if stored_tensor(value) is None else self._constants.get(value)
        if array is None:
            reader.prepend(ir.node("Cast", [value], {"to": ir.DataType.FLOAT16}, outputs=[twin]))
        else:
            twin.const_value = ir.tensor(array.astype(np.float16))
            twin.shape = ir.Shape(array.shape)
            self._graph.register_initializer(twin)
        return twin


def to_float16(model: Source) -> onnx.ModelProto:
    """Compute and store in float16 wherever that cannot move a point to another cell.

    Everything that feeds a coordinate, a box or a sampling location stays float32, and so do the
    model's inputs and outputs and the nodes in subgraphs. Other exporters' nodes are converted
    first, and weights that are also listed as inputs become constants. A lowered model works too.

    Args:
        model: A path, bytes or a ModelProto.

    Returns:
        A copy, with any external data read in. It warns if nothing could become float16.

    Raises:
        ModelError: The model is invalid.
    """
    loaded = load(model)
    graph_model = loaded.model
    inline(graph_model, lambda node: True)
    unlist_initializers(graph_model)
    resolved = resolve(loaded)
    raise_problems(resolved.problems + unrunnable_nodes(graph_model))

    graph = graph_model.graph
    ops = {site.node: site.op for site in resolved.sites}
    precise = precise_nodes(graph, ops, resolved.constants)
    halving = _Halving(graph, resolved.constants)
    for node in list(graph):
        if node not in precise and not bodies(node):
            halving.halve(node, *_half_slots(node, graph_model))
    if not halving.twins:
        warnings.warn(
            "nothing became float16. Whatever feeds a coordinate, a box or a sampling location "
            "stays float32, so export a detector without its NMS to halve its layers",
            stacklevel=2,
        )
    prune(halving.twins)
    NameFixPass()(graph_model)
    finish(loaded)
    return loaded.to_proto()
