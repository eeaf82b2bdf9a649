"""Writing our nodes from both of PyTorch's ONNX exporters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry

from onnx_bev._opdef import DOMAIN, Operator
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._ops.registry import OPERATORS
from onnx_bev.torch._library import split, torch_op
from onnx_bev.torch._opsets import SINCE_ATTRIBUTE

_OLDEST_STANDARD_OPSET = 9
_stock_registry = ONNXRegistry.from_torchlib


def _node_attributes(op: Operator, given: dict[str, Any]) -> dict[str, Any]:
    return {attribute.name: attribute.parse(given[attribute.name]) for attribute in op.attributes}


def _translation(op: Operator) -> Callable[..., Any]:
    def translate(*args: Any) -> Any:
        from onnxscript import values

        inputs, given = split(op, args)
        node = values.Op(values.Opset(DOMAIN, op.since), op.name)
        return node(*inputs, **_node_attributes(op, given))

    return translate


def translation_table() -> dict[Callable[..., Any], Callable[..., Any]]:
    """Our operators' ONNX forms. `torch.onnx.export` knows them without being given this.

    Returns:
        A `custom_translation_table`.
    """
    return {torch_op(op): _translation(op) for op in OPERATORS}


def _registry_with_ours(*args: Any, **kwargs: Any) -> ONNXRegistry:
    """The default exporter's table of operators, which has no public way to add to it for good.

    The public `torch.onnx.ops.symbolic` is no cure. Strict capture does not reach it, and a size
    that depends on data could not be read from the node's output.
    """
    registry = _stock_registry(*args, **kwargs)
    for target, translate in translation_table().items():
        registry.register_op(target, translate)
    return registry


def _traced_type(value: Any) -> TensorType:
    sizes = value.type().varyingSizes()
    return TensorType(None, None if sizes is None else tuple(sizes))


def _torchscript_symbolic(op: Operator) -> Callable[..., Any]:
    """What the tracing exporter calls to turn the torch op into a node."""

    def symbolic(g: Any, *args: Any) -> Any:
        inputs, given = split(op, args)
        attrs, suffixed = {}, {}
        for attribute in op.attributes:
            code: Any = attribute.kind.torchscript_code
            value = torch.onnx.symbolic_helper._parse_arg(given[attribute.name], code)
            attrs[attribute.name] = value
            suffixed[f"{attribute.name}_{code[0]}"] = value  # a list has its elements' suffix
        if op.since > 1:
            suffixed[f"{SINCE_ATTRIBUTE}_i"] = op.since
        results = g.op(f"{DOMAIN}::{op.name}", *inputs, outputs=len(op.outputs), **suffixed)

        # Later nodes need each result's rank. The traced sizes are only the example's, so the
        # types get those that follow from the spec.
        types = {
            spec.name: _traced_type(value)
            for spec, value in zip(op.inputs, inputs, strict=True)
            if not value.node().mustBeNone()
        }
        shapes = infer(op, attrs, types).sizes.outputs
        outputs = results if len(op.outputs) > 1 else [results]
        for spec, output, traced in zip(
            op.outputs, outputs, g.original_node.outputs(), strict=True
        ):
            shape = shapes.get(spec.name) or [None] * traced.type().dim()
            output.setType(traced.type().with_sizes(list(shape)))
        return results

    return symbolic


ONNXRegistry.from_torchlib = staticmethod(_registry_with_ours)  # type: ignore[method-assign]
for _op in OPERATORS:
    torch.onnx.register_custom_op_symbolic(
        f"{DOMAIN}::{_op.function_name}", _torchscript_symbolic(_op), _OLDEST_STANDARD_OPSET
    )
