"""Specs as onnx schemas, each with its inference hook."""

from __future__ import annotations

import atexit
import contextvars
import functools
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.defs import OpSchema

from onnx_bev._registry import OPERATORS
from onnx_bev._shapes import Shape
from onnx_bev._spec import DOMAIN, Attribute, Operator, Tensor

lenient = contextvars.ContextVar("lenient", default=False)
"""While set, hooks infer what they can and raise nothing, so that `check_model` can list every problem."""


def dtype_name(elem_type: int) -> str | None:
    """NumPy's name for an ONNX element type; None if it is undefined."""
    if elem_type not in helper.get_all_tensor_dtypes():
        return None
    return "string" if elem_type == onnx.TensorProto.STRING else helper.tensor_dtype_to_np_dtype(elem_type).name


def elem_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _shape(tensor: onnx.TypeProto.Tensor) -> Shape | None:
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )


def _infer(op: Operator, ctx: Any) -> None:
    given = {a.name: ctx.get_attribute(a.name) for a in op.attributes}
    attrs, problems = op.parse_attributes(
        {name: helper.get_attribute_value(proto) for name, proto in given.items() if proto is not None}
    )
    types = {t.name: ctx.get_input_type(i) for i, t in enumerate(op.inputs) if ctx.has_input(i)}
    inputs = {name: proto.tensor_type for name, proto in types.items() if proto is not None}
    dtypes, type_problems = op.infer_types({name: dtype_name(t.elem_type) for name, t in inputs.items()})
    sizes = op.infer_sizes(attrs, {name: _shape(t) for name, t in inputs.items()}, complete=False)
    problems += type_problems + sizes.problems
    if problems and not lenient.get():
        raise onnx.shape_inference.InferenceError(
            f"{DOMAIN}::{op.name}: {'; '.join(problems)} (onnx_bev.check_model names the node)"
        )
    for index, (tensor, dtype) in enumerate(zip(op.outputs[: ctx.get_num_outputs()], dtypes, strict=False)):
        if dtype:
            shape = None if problems else sizes.outputs.get(tensor.name)
            ctx.set_output_type(index, helper.make_tensor_type_proto(elem_type(dtype), shape))


def _parameter(tensor: Tensor) -> OpSchema.FormalParameter:
    options = OpSchema.FormalParameterOption
    option = options.Optional if tensor.optional else options.Single
    return OpSchema.FormalParameter(tensor.name, f"T_{tensor.types.name}", tensor.doc, param_option=option)


def _attribute(attribute: Attribute) -> OpSchema.Attribute:
    if attribute.default is not None:
        default = helper.make_attribute(attribute.name, attribute.default)
        return OpSchema.Attribute(attribute.name, default, attribute.doc)
    kind = OpSchema.AttrType.FLOAT if attribute.kind is float else OpSchema.AttrType.INT
    return OpSchema.Attribute(attribute.name, kind, attribute.doc, required=attribute.required)


def _type_string(dtype: str) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(elem_type(dtype)).lower()})"


@functools.cache
def register() -> None:
    for op in OPERATORS:
        schema = OpSchema(
            op.name,
            DOMAIN,
            op.since,
            op.doc,
            inputs=[_parameter(tensor) for tensor in op.inputs],
            outputs=[_parameter(tensor) for tensor in op.outputs],
            type_constraints=[
                (f"T_{types.name}", [_type_string(dtype) for dtype in types.dtypes], str(types))
                for types in dict.fromkeys(tensor.types for tensor in op.inputs + op.outputs)
            ],
            attributes=[_attribute(attribute) for attribute in op.attributes],
        )
        schema.set_type_and_shape_inference_function(functools.partial(_infer, op))
        onnx.defs.register_schema(schema)
        # Before onnx 1.23, a schema that still holds a Python hook hangs or crashes the process at exit.
        atexit.register(onnx.defs.deregister_schema, op.name, op.since, DOMAIN)
