"""Operators as onnx schemas, each with its inference hook."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import os
import secrets
import threading
from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper
from onnx.defs import OpSchema

from onnx_bev._opdef.attributes import Attribute
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._opdef.operator import Operator
from onnx_bev._opdef.tensors import TensorSpec, Types, dtype_name, elem_type

_is_lenient = contextvars.ContextVar("is_lenient", default=False)
_latest: dict[tuple[str, int], Operator] = {}
"""The operator behind each schema, by its full name and version. A user's can be replaced."""
_in_use = threading.RLock()
"""Held while our passes have onnx inside a schema, since replacing one frees it."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


@contextlib.contextmanager
def lenient_hooks() -> Iterator[None]:
    """Change the hooks for as long as one of our passes runs onnx's inference.

    They raise nothing and name no size, since the pass goes on to do both with the node in hand.
    """
    token = _is_lenient.set(True)
    try:
        with _in_use:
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


def _inference_hook(key: tuple[str, int], ctx: Any) -> None:
    op = _latest[key]
    attributes = {}
    for attribute in op.attributes:
        if (given := ctx.get_attribute(attribute.name)) is not None:
            attributes[attribute.name] = helper.get_attribute_value(given)
    inputs = {}
    for index, spec in enumerate(op.inputs):
        # An input whose type is unknown looks the same here as one that is omitted.
        if ctx.has_input(index) and (proto := ctx.get_input_type(index)) is not None:
            inputs[spec.name] = _tensor_type(proto)

    complete = len(inputs) == ctx.get_num_inputs()
    new_size = functools.partial(_symbol, op)
    found = infer(op, attributes, inputs, complete=complete, new_size=new_size)
    if found.problems and not _is_lenient.get():
        raise onnx.shape_inference.InferenceError(
            f"{op.full_name}: {'; '.join(found.problems)} (onnx_bev.check_model names the node)"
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


def _formalities(op: Operator) -> tuple[Any, ...]:
    """What onnx reads from a schema. All else is the hook's to judge."""
    tensors = [(spec.name, spec.types, spec.optional) for spec in op.inputs + op.outputs]
    attributes = [(item.name, item.kind, item.required, item.default) for item in op.attributes]
    return len(op.inputs), tensors, repr(attributes)  # a default may be an array


def _schema(op: Operator) -> OpSchema:
    all_types = dict.fromkeys(spec.types for spec in op.inputs + op.outputs)
    return OpSchema(
        op.name,
        op.domain,
        op.since,
        op.doc,
        inputs=[_parameter(spec) for spec in op.inputs],
        outputs=[_parameter(spec) for spec in op.outputs],
        type_constraints=[_type_constraint(types) for types in all_types],
        attributes=[_attribute(attribute) for attribute in op.attributes],
    )


def install(op: Operator) -> None:
    """Make onnx's checker and shape inference know an operator."""
    if op.is_custom:
        _make_room_for_a_namesake(op)
    key, schema = (op.full_name, op.since), _schema(op)
    schema.set_type_and_shape_inference_function(functools.partial(_inference_hook, key))
    with _in_use:
        earlier, _latest[key] = _latest.get(key), op
        if earlier is not None and _formalities(earlier) == _formalities(op):
            return  # the user's own threads may be inside it, so it is replaced only if it must be
        if earlier is not None:
            onnx.defs.deregister_schema(op.name, op.since, op.domain)
        onnx.defs.register_schema(schema)


def _make_room_for_a_namesake(op: Operator) -> None:
    """onnx's evaluator cannot be imported once two domains have a schema of the same name."""
    schemas = onnx.defs.get_all_schemas()
    if any(other.name == op.name and other.domain != op.domain for other in schemas):
        importlib.import_module("onnx.reference")
