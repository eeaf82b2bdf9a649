"""onnx's own shape inference, on an onnx-ir model or on one node."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import onnx
import onnx_ir as ir

from onnx_bev._opdef.schema import lenient_hooks
from onnx_bev._passes.files.reading import subgraphs
from onnx_bev._passes.graph.values import set_shape, shape_of
from onnx_bev._passes.shapes.hidden_sizes import without_doubtful_sizes

_FAILURES = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
)


def _run(model: ir.Model, strict: bool) -> onnx.ModelProto:
    """onnx can also follow the values of shapes, but that takes memory without any bound."""
    with lenient_hooks():
        return onnx.shape_inference.infer_shapes(without_doubtful_sizes(model), strict, strict)


def objections(model: ir.Model) -> list[str]:
    """What strict inference finds wrong with the standard nodes."""
    try:
        _run(model, strict=True)
    except _FAILURES as error:
        return [line for line in str(error).splitlines() if line.strip()]
    return []


def fill_in(model: ir.Model) -> None:
    """Give values the types and shapes that onnx finds. A broken model is left as it is."""
    try:
        inferred = _run(model, strict=False).graph
    except _FAILURES:
        return
    protos = (inferred, *subgraphs(inferred.node))
    for graph, proto in zip(model.graphs(), protos, strict=True):
        values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        body_inputs = () if graph is model.graph else proto.input
        for found in (*body_inputs, *proto.value_info, *proto.output):
            value = values.get(found.name)
            if value is not None and not value.is_initializer():
                with contextlib.suppress(ir.serde.SerdeError):  # onnx-ir has no map type
                    _take(value, found.type)


def of_node(node: ir.Node, opsets: Mapping[str, int]) -> list[onnx.TypeProto]:
    """What onnx finds for each output, right or wrong. It finds nothing for a broken node."""
    inputs = {value.name or "": value for value in node.inputs if value is not None}
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
        types = {name: ir.to_proto(value).type for name, value in inputs.items()}
        data = {
            name: ir.serde.serialize_tensor(value.const_value)
            for name, value in inputs.items()
            if value.const_value is not None
        }
        imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
        proto = ir.serde.serialize_node(node)
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, None, imports)
    except (*_FAILURES, onnx.defs.SchemaError, LookupError):
        found = {}
    return [found.get(value.name or "", onnx.TypeProto()) for value in node.outputs]


def _take(value: ir.Value, found: onnx.TypeProto) -> None:
    value.type = ir.serde.deserialize_type_proto_for_type(found) or value.type
    shape = ir.serde.deserialize_type_proto_for_shape(found)
    if shape is None:
        return
    own_names = shape_of(value) or ()

    def kept(dim: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(dim, int):
            return dim if dim >= 0 else None
        is_invented = str(dim).startswith("unk__") and dim.value not in own_names
        return None if is_invented else dim.value

    set_shape(value, tuple(map(kept, shape)))
