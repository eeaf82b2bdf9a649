"""Turning our nodes, in a session's private copy of the model, into bridge nodes."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_bev._compute.context import Context
from onnx_bev._opdef import TensorSpec
from onnx_bev._opdef.call import BoundCall, widened
from onnx_bev._opdef.tensors import without_half
from onnx_bev._passes.graph.editing import replace, trace_for
from onnx_bev._passes.graph.values import dtype_of, fixed_shape, is_used, label, shape_of
from onnx_bev._passes.resolving.sites import Site
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._runtime import bridge, padding
from onnx_bev._tracing import Term, Trace, data_type

_LARGEST_DIRECT_BYTES = 2**29
"""A direct output is allocated even to report an error, and the extension aborts if that fails."""


def bind(
    model: ir.Model, site: Site, constants: Constants, context: Context
) -> tuple[bridge.Target, list[str]]:
    """Make what will run for a node. Also returns the names of the inputs that it must be fed."""
    node = site.node
    arrays = {name: widened(array) for name, array in site.constant_inputs(constants).items()}
    fed = [name for name in site.inputs if name not in arrays]
    call = BoundCall(site.op, site.attrs, label(node), fed, arrays, context, site.sizes.inputs)
    run = padding.without_padding(site, call, padding.trimmable(site, constants))
    outputs = [
        bridge.Output(np.dtype(spec.types.carrier), shape_of(value), _is_direct(model, spec, value))
        for spec, value in zip(site.op.outputs, node.outputs, strict=True)
    ]
    return bridge.Target(run, outputs, label(node), node.doc_string or ""), fed


def _is_direct(model: ir.Model, spec: TensorSpec, value: ir.Value) -> bool:
    """Whether the bridge node may write an output straight to the caller, which spares a copy.

    It aborts the process if its output was allocated with another shape, by IO binding or by
    onnxruntime's reuse of buffers. Only for a graph output of fixed shape does onnxruntime check.
    """
    is_final = value.graph is model.graph and value.is_graph_output() and not value.uses()
    shape = fixed_shape(value)
    if not is_final or dtype_of(value) != spec.types.carrier or not shape:
        return False
    return math.prod(shape) * np.dtype(spec.types.carrier).itemsize <= _LARGEST_DIRECT_BYTES


def rewrite(
    model: ir.Model, site: Site, target: bridge.Target, fed: list[str], handle: int
) -> None:
    """Replace the site's node with a bridge node that passes `handle` and the `fed` inputs."""
    node, op = site.node, site.op
    g = trace_for(node, model.opset_imports[""])
    operands = [_operand(g, spec, site.inputs[spec.name]) for spec in op.inputs if spec.name in fed]
    domain, op_type, opset = bridge.node_kinds[op, len(fed)]
    model.opset_imports[domain] = opset
    raw_results = g.op(op_type, handle, *operands, outputs=len(op.outputs), domain=domain)
    g.tape.nodes[-1].name = node.name or g.tape.nodes[-1].name

    results: list[Term | None] = []
    for slot, (raw, output) in enumerate(zip(raw_results, target.outputs, strict=True)):
        _declare(raw.value, output)
        if output.is_direct:
            results.append(raw)
        elif is_used(node.outputs[slot]):
            results.append(_in_output_type(site, slot, raw.without_axis(0)))
        else:
            results.append(None)
    replace(node, g, results)


def _operand(g: Trace, spec: TensorSpec, value: ir.Value) -> Term:
    """float16 aborts a bridge node, and so could a value whose type we do not know."""
    return g.term(value).to(without_half(dtype_of(value) or spec.types.widest))


def _declare(value: ir.Value, output: bridge.Output) -> None:
    """Give a bridge node's output a type and a rank, which OpenVINO's provider needs.

    Its sizes stay unknown, or onnxruntime would plan to reuse another value's buffer for it.
    """
    value.dtype = data_type(output.dtype)
    if output.declared is not None:
        value.shape = ir.Shape([None] * (1 + len(output.declared)))


def _in_output_type(site: Site, slot: int, result: Term) -> Term:
    spec, dtype = site.op.outputs[slot], dtype_of(site.node.outputs[slot])
    if dtype is None:
        peer = next(other for other in site.op.inputs if other.types == spec.types)
        return result.trace.CastLike(result, site.inputs[peer.name])
    return result if dtype == spec.types.carrier else result.to(dtype)
