"""Writing our nodes from both of PyTorch's ONNX exporters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnx_bev._opdef import DOMAIN, Operator
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._ops.registry import INSTALLED, install_with
from onnx_bev.torch._binding.exporter_hooks import Patch
from onnx_bev.torch._binding.library import split, torch_op
from onnx_bev.torch._binding.opsets import DEFAULT_STAMP, SINCE_ATTRIBUTE, TRACING_STAMP

_OLDEST_STANDARD_OPSET = 9


def _node_attributes(op: Operator, given: dict[str, Any]) -> dict[str, Any]:
    present = [item for item in op.attributes if given[item.name] is not None]
    return {item.name: item.parse(given[item.name]) for item in present}


def _translation(op: Operator) -> Callable[..., Any]:
    def translate(*args: Any) -> Any:
        from onnxscript import values

        if op.since > 1:
            DEFAULT_STAMP.require()
        inputs, given = split(op, args)
        node = values.Op(values.Opset(op.domain, op.since), op.name)
        return node(*inputs, **_node_attributes(op, given))

    return translate


def translation_table() -> dict[Callable[..., Any], Callable[..., Any]]:
    """Our operators' ONNX forms. `torch.onnx.export` knows them without being given this.

    Returns:
        A `custom_translation_table`.
    """
    return {torch_op(op): _translation(op) for op in INSTALLED}


def _registry_with_ours(stock_registry: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The default exporter's table of operators, which has no public way to add to it for good.

    The public `torch.onnx.ops.symbolic` is no cure. Strict capture does not reach it, and a size
    that depends on data could not be read from the node's output.
    """
    registry = stock_registry(*args, **kwargs)
    for target, translate in translation_table().items():
        registry.register_op(target, translate)
    return registry


REGISTRY = Patch(
    "torch.onnx._internal.exporter._registration:ONNXRegistry.from_torchlib",
    "Exporting our nodes without `custom_translation_table=onnx_bev.torch.translation_table()`",
    _registry_with_ours,
)


def _traced_constant(value: Any) -> Any:
    """An attribute's value, which the tracer recorded as a constant or as a list of them."""
    node = value.node()
    if node.mustBeNone():
        return None
    if node.kind() == "prim::ListConstruct":
        return [_traced_constant(item) for item in node.inputs()]
    return node.s("value") if node.kindOf("value") == "s" else node.t("value").tolist()


def _traced_type(value: Any) -> TensorType:
    sizes = value.type().varyingSizes()
    return TensorType(None, None if sizes is None else tuple(sizes))


def _torchscript_symbolic(op: Operator) -> Callable[..., Any]:
    """What the tracing exporter calls to turn the torch op into a node."""

    def symbolic(g: Any, *args: Any) -> Any:
        inputs, given = split(op, args)
        attrs = _node_attributes(op, {name: _traced_constant(item) for name, item in given.items()})
        # The exporter reads a type from a name's suffix: "_i" for INT and INTS, "_f" or "_s".
        suffixed = {
            f"{attribute.name}_{attribute.kind.onnx_type[0].lower()}": attrs[attribute.name]
            for attribute in op.attributes
            if attribute.name in attrs
        }
        if op.since > 1:
            TRACING_STAMP.require()
            suffixed[f"{SINCE_ATTRIBUTE}_i"] = op.since
        results = g.op(op.full_name, *inputs, outputs=len(op.outputs), **suffixed)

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


def _install(op: Operator) -> None:
    name = f"{DOMAIN}::{op.function_name}"
    torch.onnx.register_custom_op_symbolic(name, _torchscript_symbolic(op), _OLDEST_STANDARD_OPSET)


if hasattr(torch.onnx, "register_custom_op_symbolic"):  # it will go with the tracing exporter
    install_with(_install)
