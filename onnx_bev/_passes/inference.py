"""onnx's shape inference, on an onnx-ir model."""

from __future__ import annotations

import itertools

import onnx
import onnx_ir as ir

from onnx_bev._opdef.schema import own_inference
from onnx_bev._opdef.shapes import Shape
from onnx_bev._passes.loading import without_weights


def shape_of(value: ir.Value) -> Shape | None:
    """A value's shape as the rules take it."""
    if value.shape is None:
        return None
    return tuple(dim if isinstance(dim, int) else dim.value for dim in value.shape)


def dtype_of(value: ir.Value) -> str | None:
    if value.type is None or value.dtype == ir.DataType.UNDEFINED:
        return None
    if not isinstance(value.type, ir.TensorType):
        return "not a tensor"
    return "string" if value.dtype == ir.DataType.STRING else value.type.dtype.numpy().name


def infer(model: ir.Model, *, strict: bool = False) -> str | None:
    """Fill in types and shapes; return what onnx objects to, which onnx-ir's own pass would swallow."""
    proto = without_weights(model)
    # Propagating shapes' values would try to read the weights that are left out, so make them inputs.
    inputs = {value.name for value in proto.graph.input}
    for index, weight in reversed(list(enumerate(proto.graph.initializer))):
        if onnx.external_data_helper.uses_external_data(weight):
            if weight.name not in inputs:
                proto.graph.input.append(
                    onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                )
            del proto.graph.initializer[index]
    numbers = itertools.count()
    try:
        with own_inference(lambda size: f"{size}_{next(numbers)}"):
            proto = onnx.shape_inference.infer_shapes(
                proto, check_type=strict, strict_mode=strict, data_prop=not strict
            )
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        ValueError,
        RuntimeError,
    ) as error:
        return str(error)
    for graph, inferred in zip(model.graphs(), ir.from_proto(proto).graphs(), strict=True):
        values = ir.convenience.create_value_mapping(inferred, include_subgraphs=False)
        for name, value in ir.convenience.create_value_mapping(
            graph, include_subgraphs=False
        ).items():
            found = values.get(name)
            if found is None or (graph is model.graph and value.is_graph_input()):
                continue
            value.type = found.type or value.type
            if (shape := shape_of(found)) is not None:
                declared = (
                    shape_of(value) or ()
                )  # keep the user's names, and drop those that onnx invents
                value.shape = ir.Shape(
                    None if str(dim).startswith("unk__") and dim not in declared else dim
                    for dim in shape
                )
    return None
