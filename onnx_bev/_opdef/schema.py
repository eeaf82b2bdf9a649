"""Operators as onnx schemas, each with its inference hook."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import secrets
from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper
from onnx.defs import OpSchema

from onnx_bev._opdef.attributes import Attribute
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._opdef.operator import DOMAIN, Operator
from onnx_bev._opdef.tensors import TensorSpec, Types, dtype_name, elem_type

_is_lenient = contextvars.ContextVar("is_lenient", default=False)


@contextlib.contextmanager
def lenient_hooks() -> Iterator[None]:
    """Change the hooks for as long as one of our passes runs onnx's inference.

    They raise nothing and name no size, since the pass goes on to do both with the node in hand.
    """
    token = _is_lenient.set(True)
    try:
        yield
    finally:
        _is_lenient.reset(token)


def _symbol(op: Operator, size: str) -> str | None:
    """A symbol for a size that depends on data, if it says something: that outputs share it."""
    if _is_lenient.get() or not op.outputs_share(size):
        return None
    # A hook sees neither its node's name nor the model's symbols. Two nodes must not get the same
    # symbol, even in models that are joined later, since runtimes take such sizes to be equal.
    return f"{size}_{secrets.token_hex(6)}"


def _tensor_type(proto: onnx.TypeProto) -> TensorType:
    tensor = proto.tensor_type
    dtype = dtype_name(tensor.elem_type)
    if not tensor.HasField("shape"):
        return TensorType(dtype, None)
    dims: list[int | str | None] = []
    for dim in tensor.shape.dim:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        dims.append(dim.dim_value if is_fixed else dim.dim_param or None)
    return TensorType(dtype, tuple(dims))


def _inference_hook(op: Operator, ctx: Any) -> None:
    attributes = {}
    for attribute in op.attributes:
        if (given := ctx.get_attribute(attribute.name)) is not None:
            attributes[attribute.name] = helper.get_attribute_value(given)
    inputs = {}
    for index, spec in enumerate(op.inputs):
        # An input whose type is unknown looks the same here as one that is omitted.
        if ctx.has_input(index) and (proto := ctx.get_input_type(index)) is not None:
            inputs[spec.name] = _tensor_type(proto)

    found = infer(op, attributes, inputs, complete=False, new_size=functools.partial(_symbol, op))
    if found.problems and not _is_lenient.get():
        raise onnx.shape_inference.InferenceError(
            f"{DOMAIN}::{op.name}: {'; '.join(found.problems)} "
            "(onnx_bev.check_model names the node)"
        )
    for index, spec in enumerate(op.outputs[: ctx.get_num_outputs()]):
        if dtype := found.output_dtypes[index]:
            shape = None if found.problems else found.sizes.outputs.get(spec.name)
            ctx.set_output_type(index, helper.make_tensor_type_proto(elem_type(dtype), shape))


def _parameter(spec: TensorSpec) -> OpSchema.FormalParameter:
    options = OpSchema.FormalParameterOption
    option = options.Optional if spec.optional else options.Single
    return OpSchema.FormalParameter(
        spec.name, f"T_{spec.types.name}", spec.doc, param_option=option
    )


def _type_constraint(types: Types) -> tuple[str, list[str], str]:
    names = [onnx.TensorProto.DataType.Name(elem_type(dtype)) for dtype in types.dtypes]
    return f"T_{types.name}", [f"tensor({name.lower()})" for name in names], str(types)


def _attribute(attribute: Attribute) -> OpSchema.Attribute:
    name, onnx_type = attribute.name, attribute.kind.onnx_type
    if attribute.default is not None:
        proto_type = getattr(onnx.AttributeProto, onnx_type)  # an empty list does not tell it
        value = attribute.parse(attribute.default)
        default = helper.make_attribute(name, value, attr_type=proto_type)
        return OpSchema.Attribute(name, default, attribute.doc)
    kind = getattr(OpSchema.AttrType, onnx_type)
    return OpSchema.Attribute(name, kind, attribute.doc, required=attribute.required)


def install(op: Operator) -> None:
    """Make onnx's checker and shape inference know an operator."""
    all_types = dict.fromkeys(spec.types for spec in op.inputs + op.outputs)
    schema = OpSchema(
        op.name,
        DOMAIN,
        op.since,
        op.doc,
        inputs=[_parameter(spec) for spec in op.inputs],
        outputs=[_parameter(spec) for spec in op.outputs],
        type_constraints=[_type_constraint(types) for types in all_types],
        attributes=[_attribute(attribute) for attribute in op.attributes],
    )
    schema.set_type_and_shape_inference_function(functools.partial(_inference_hook, op))
    onnx.defs.register_schema(schema)
