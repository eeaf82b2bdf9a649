"""Turning one of our nodes, in a session's private copy of the model, into a guarded bridge node."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_bev._compute.context import Context
from onnx_bev._errors import ModelError
from onnx_bev._opdef import TensorSpec
from onnx_bev._opdef.call import BoundCall, widened
from onnx_bev._opdef.shapes import Shape, known
from onnx_bev._passes.constants import Constants
from onnx_bev._passes.editing import is_used, label, replace, trace_for
from onnx_bev._passes.foreign import conversion_note
from onnx_bev._passes.inference import dtype_of
from onnx_bev._passes.sites import PRIVATE_DOMAIN, Site
from onnx_bev._runtime import bridge
from onnx_bev._runtime.padding import without_padding
from onnx_bev._tracing import Term, Trace


def _operand(g: Trace, tensor: TensorSpec, value: ir.Value) -> Term:
    """float16 aborts the bridge, and so could a value whose type we do not know."""
    safe = dtype_of(value) not in (None, "float16")
    return g.term(value) if safe else g.term(value).to(tensor.types.widest)


def _fixed_shape(
    model: ir.Model, value: ir.Value, dtype: str | None, shape: Shape | None
) -> Shape | None:
    """The shape of an output that the bridge may write straight to the caller, sparing a copy.

    A bridge node aborts the process if its output was allocated with another shape, by IO binding or by
    onnxruntime's reuse of buffers. Only for a graph output of fixed shape does onnxruntime check first.
    """
    final = value.graph is model.graph and value.is_graph_output() and not value.uses()
    return shape if final and dtype not in (None, "float16") and shape and known(*shape) else None


def rewrite(model: ir.Model, site: Site, model_constants: Constants, context: Context) -> int:
    """Replace the site's node, and return the handle that the caller must release."""
    node, op, inputs = site.node, site.op, site.inputs
    fed = [name for name in inputs if name not in site.constants]
    constants = {name: widened(array) for name, array in site.constants.items()}
    dtypes = [dtype_of(value) for value in node.outputs]
    if model.opset_imports[""] < 15 and any(
        v.name and t is None for v, t in zip(node.outputs, dtypes, strict=True)
    ):
        raise ModelError(
            f"{label(node)}: the type of its output is unknown; declare it in value_info"
        )
    fixed = [
        _fixed_shape(model, value, dtype, site.sizes.outputs.get(tensor.name))
        for tensor, value, dtype in zip(op.outputs, node.outputs, dtypes, strict=True)
    ]
    call = BoundCall(op, site.attrs, label(node), fed, constants, context, site.sizes.inputs)
    handle = bridge.add(
        bridge.Target(
            without_padding(site, call, model_constants), label(node), fixed, conversion_note(node)
        )
    )

    g = trace_for(node)
    operands = [
        _operand(g, tensor, inputs[tensor.name]) for tensor in op.inputs if tensor.name in fed
    ]
    *raw, status = g.op(
        bridge.op_type(op, len(fed)),
        handle,
        *operands,
        outputs=len(op.outputs) + 1,
        domain=PRIVATE_DOMAIN,
    )
    g.tape.nodes[-1].name = node.name or g.tape.nodes[-1].name
    # A ticket is out of this Gather's range, so onnxruntime fails the run with the ticket in its message.
    zero = g.Gather(np.zeros(1, np.int64), status)
    g.tape.nodes[-1].name = f"{zero.value.name}_raises_the_onnx_bev_error"

    results: list[Term | None] = []
    for tensor, value, dtype, result, shape in zip(
        op.outputs, node.outputs, dtypes, raw, fixed, strict=True
    ):
        if shape is None and is_used(value):
            result = g.Reshape(
                result, g.Shape(result) + zero
            )  # no copy, but consumers now wait for the guard
            g.Gather(
                result, np.zeros(0, np.int64)
            )  # a second reader, or onnxruntime merges it into a next Reshape
            if dtype is None:
                result = g.CastLike(
                    result, next(inputs[t.name] for t in op.inputs if t.types == tensor.types)
                )
            elif dtype == "float16":
                result = result.to(dtype)
        results.append(result if is_used(value) else None)
    replace(node, g, results)
    return handle
