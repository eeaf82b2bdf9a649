"""Writing our nodes from both of PyTorch's ONNX exporters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from onnx_bev._spec import DOMAIN, OPSET, Operator
from onnx_bev.torch._library import OPERATORS, describe, device_of, pack, split, torch_op


def emit(op: Operator, args: Sequence[Any]) -> Any:
    """Record a node while the dynamo exporter traces the model."""
    attrs, dtypes, shapes = describe(op, args)
    inputs = split(op, args)[0]

    def unknown_size() -> Any:
        """A fresh symbol, which only `.item()` gives here. The exporter drops the nodes behind it."""
        size = next(tensor for tensor in inputs if tensor is not None).sum().long().item()
        torch._check(size >= 0)
        return size

    sizes = [[unknown_size() if dim is None else dim for dim in shape] for shape in shapes]
    name = f"{DOMAIN}::{op.name}"
    results = torch.onnx.ops.symbolic_multi_out(name, inputs, attrs, dtypes=dtypes, shapes=sizes, version=OPSET)
    return pack([result.to(device_of(inputs)) for result in results])


def _torchscript(op: Operator) -> Callable[..., Any]:
    def symbolic(g: Any, *args: Any) -> Any:
        inputs, given = split(op, args)
        attrs = {}
        for attribute in op.attributes:
            kind: Literal["f", "i"] = "f" if attribute.kind is float else "i"
            attrs[f"{attribute.name}_{kind}"] = torch.onnx.symbolic_helper._parse_arg(given[attribute.name], kind)
        results = g.op(f"{DOMAIN}::{op.name}", *inputs, outputs=len(op.outputs), **attrs)
        # Later nodes need each result's rank. The traced sizes are the example's, so keep only the fixed ones.
        fixed = op.infer_sizes(
            {name[:-2]: value for name, value in attrs.items()},
            {
                spec.name: _sizes(value)
                for spec, value in zip(op.inputs, inputs, strict=True)
                if not value.node().mustBeNone()
            },
        ).outputs
        outputs = results if len(op.outputs) > 1 else [results]
        for spec, result, traced in zip(op.outputs, outputs, g.original_node.outputs(), strict=True):
            shape = fixed.get(spec.name) or [None] * traced.type().dim()
            result.setType(traced.type().with_sizes(list(shape)))
        return results

    return symbolic


def _sizes(value: Any) -> tuple[int | None, ...] | None:
    sizes = value.type().varyingSizes()
    return None if sizes is None else tuple(sizes)


def _translation(op: Operator) -> Callable[..., Any]:
    def translate(*args: Any) -> Any:
        import onnxscript

        inputs, given = split(op, args)
        attrs = op.parse_attributes(given)[0]
        return onnxscript.values.Op(onnxscript.values.Opset(DOMAIN, OPSET), op.name)(*inputs, **attrs)

    return translate


def translation_table() -> dict[Callable[..., Any], Callable[..., Any]]:
    """The `custom_translation_table` for exporting a program that already went through `torch.export`."""
    return {torch_op(op): _translation(op) for op in OPERATORS.values()}


for _op in OPERATORS.values():
    torch.onnx.register_custom_op_symbolic(f"{DOMAIN}::{_op.function_name}", _torchscript(_op), 9)
